package broker

// SetPaused stops the deliveries from a queue or a stream, or lets them go on. Publishing,
// acknowledgements and expiry are not affected. It lasts as long as the queue does.
func (q *Queue) SetPaused(paused bool) error {
	b := q.vhost.broker
	b.catalog.mu.Lock()
	defer b.catalog.mu.Unlock()
	if !q.Exists() {
		return q.Env.Gone()
	}
	if q.def.Paused == paused {
		return nil
	}
	q.def.Paused = paused
	if q.def.Stored() {
		if err := q.storeDefinition(); err != nil {
			q.def.Paused = !paused
			return b.shared.StorageError("pause or resume a queue", err)
		}
	}
	q.Queue.SetPaused(paused)
	q.Env.Logger().Info("deliveries were paused or resumed", "paused", paused)
	return nil
}
