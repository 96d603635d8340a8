package segstore

// Dropped returns how many records from an offset on have been dropped from the
// front of the log, and the offset up to which it counted, which is [Stats].Start.
func (l *Log) Dropped(from int64) (records, start int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.droppedFrom(from), l.start
}
