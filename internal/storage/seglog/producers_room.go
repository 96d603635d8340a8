package seglog

// When a store's logs together remember many producers, the logs with the most stop
// taking in more first, so that one cannot take all the room from the others.
const (
	// manyProducers is what a log may have until all of [Options].MaxProducersInAll is used. More need half of it free.
	manyProducers = 1000
	// leastProducers is what a log may always have.
	leastProducers = 8
)

// roomForProducers returns how many the log may have at present. The caller holds writeMu, or is alone.
func (l *Log) roomForProducers() int {
	options := &l.store.options
	if options.MaxProducersInAll == 0 {
		return options.MaxProducers
	}
	others := int(l.store.producers.Load()) - l.countedProducers
	room := max(options.MaxProducersInAll/2-others, min(options.MaxProducersInAll-others, manyProducers), leastProducers)
	return min(room, options.MaxProducers)
}

// countProducers tells the store how many the log has. It is called as roomForProducers is.
func (l *Log) countProducers(count int) {
	if count != l.countedProducers {
		l.store.producers.Add(int64(count - l.countedProducers))
		l.countedProducers = count
	}
}

// takeInProducers adds those that a scan has found. The log keeps at least as many as it had.
func (l *Log) takeInProducers(found marks) {
	l.producers.raiseAll(found, max(l.roomForProducers(), min(len(l.producers.marks), l.store.options.MaxProducers)))
	l.countProducers(len(l.producers.marks))
}
