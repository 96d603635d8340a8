package harness

// DeadLetteringTo adds the arguments that send dead letters to a queue.
func DeadLetteringTo(name string, args Table) Table {
	return With(With(args, "x-dead-letter-exchange", ""), "x-dead-letter-routing-key", name)
}

// NewDeadLettering declares a queue, and another for its dead letters.
func (c *Client) NewDeadLettering(args Table) (q, dead *Queue) {
	c.T.Helper()
	dead = c.NewQueue(nil)
	return c.NewQueue(DeadLetteringTo(dead.Name, args)), dead
}

// Discard rejects the next messages without requeueing them.
func (q *Queue) Discard(bodies string) {
	q.T.Helper()
	for _, d := range q.Take(bodies) {
		must(q.T, d.Reject(false))
	}
}
