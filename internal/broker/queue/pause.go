package queue

// Paused reports whether an operator has stopped the deliveries.
func (e *Env) Paused() bool { return e.paused.Load() }

// SetPaused stops the deliveries to all consumers, or lets them go on. It stores nothing.
func (q *Queue) SetPaused(paused bool) {
	if q.Env.paused.Swap(paused) == paused || !q.Running() {
		return
	}
	if q.Parts.Backlog != nil {
		q.Parts.Backlog.Redispatch()
	}
	set := &q.Env.consumers
	set.mu.Lock()
	defer set.mu.Unlock()
	set.wakeAll()
}

// wakeAll needs mu.
func (s *consumerSet) wakeAll() {
	for c := range s.all {
		c.Waker.Wake()
	}
}
