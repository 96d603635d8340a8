package load

func publish(s shape) func(*round) {
	return func(r *round) {
		p := r.newStreamPublisher(s)
		r.measureRate(r.count, func() { p.publishMany(r.count) })
		r.readBack(p)
	}
}

// replay shares the round's count among the consumers, which all read one stream.
func replay(s shape, consumers int, options consumeOptions) func(*round) {
	return func(r *round) {
		each := max(r.count/consumers, 1)
		r.measureRate(each*consumers, r.replayTasks(s, each, consumers, options)...)
	}
}

// replayTasks connects consumers, and returns for each a task that reads all
// count messages of one stream.
func (r *round) replayTasks(s shape, count, consumers int, options consumeOptions) (tasks []func()) {
	for range consumers {
		c := r.newConsumer(r.filledStream(s, count), s, options)
		tasks = append(tasks, func() { c.readAll(count) })
	}
	return tasks
}

// replayTracked first finds out whether a consumer resumes, since a broker that
// ignores the argument would be timed on less work.
func replayTracked(r *round) {
	p, c := r.newLivePair(tiny, tracking)
	c.stop()
	p.publishConfirmed()
	c.start()
	number, err := c.receive()
	r.Check(err)
	if number != p.sent {
		r.Failf("%w: the broker does not track offsets", errRefused)
	}
	replay(tiny, 1, tracking)(r)
}

func replayFiltered(r *round) {
	// The last message is a match, so that the end of the scan can be seen.
	count := max(r.count/matchEvery, 1) * matchEvery
	c := r.newConsumer(r.filledStream(filterable, count), filterable, filtering)
	var others int
	r.measureRate(count, func() { others = c.readMatches(count) })
	r.report("false_positives", "msg", float64(others))
}

func classicQueue(r *round) {
	p, c := r.newPair(nil, tiny, classicInBulk)
	r.measureRate(r.count, func() { p.publishMany(r.count) }, func() { c.readAll(r.count) })
}

// drainClassic reads a classic queue that was filled first, acknowledging each message.
func drainClassic(prefetch uint16) func(*round) {
	return func(r *round) {
		p, c := r.newPair(nil, typical, consumeOptions{prefetch: prefetch, ackEvery: 1})
		r.untimed(func() { p.publishMany(r.count) })
		r.measureRate(r.count, func() { c.readAll(r.count) })
	}
}

func declareStreams(r *round) {
	r.controlConn() // Connecting is not timed.
	elapsed := r.timed(r.count, func() { r.newStreams(r.count) })
	r.report("rate", "streams/s", float64(r.count)/elapsed.Seconds())
	r.report("time", "ms", milliseconds(elapsed))
	r.reportMemory()
}
