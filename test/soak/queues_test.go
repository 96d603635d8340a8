//go:build soak

package soak

import (
	"errors"
	"fmt"
	"sync"

	"github.com/rabbitmq/amqp091-go"
)

const (
	jobBytes = 200
	// Of the jobs that reach a worker, every so many are requeued once, or rejected.
	requeueInterval, rejectInterval = 10, 25
	// rolledBack is the number of a job that must never arrive.
	rolledBack = -1
)

// jobs go through the topic exchange "jobs" to the queue "work", or to "delayed",
// where they expire. Dead letters of both go to "dead".
type jobs struct {
	mu     sync.Mutex
	issued int64
	// pending gives the queue in which each unfinished job should end.
	pending map[int64]string
}

func declareJobs(c *client) error {
	return errors.Join(
		c.ExchangeDeclare("jobs", "topic", true, false, false, false, nil),
		c.declare("dead", nil),
		c.declare("work", table{"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead", "x-max-priority": 2}),
		c.declare("delayed", table{"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead", "x-message-ttl": 500}),
		c.QueueBind("work", "*.now.#", "jobs", false, nil),
		c.QueueBind("delayed", "*.later.#", "jobs", false, nil),
	)
}

func (j *jobs) issue(count int, expire bool) (messages []amqp091.Publishing) {
	j.mu.Lock()
	defer j.mu.Unlock()
	for range count {
		j.issued++
		j.pending[j.issued] = "work"
		if expire || j.issued%rejectInterval == 0 {
			j.pending[j.issued] = "dead"
		}
		m := numbered(j.issued, jobBytes)
		m.Priority = uint8(j.issued % 3)
		messages = append(messages, m)
	}
	return messages
}

// publish uses new routing keys in every round, in case the broker remembers them.
func (j *jobs) publish(c *client, round int64) error {
	const now, later = 20, 4
	c.tally.add("jobs confirmed", now+later)
	return errors.Join(
		c.publishConfirmed("jobs", fmt.Sprint("job.now.", round), j.issue(now, false)...),
		c.publishConfirmed("jobs", fmt.Sprint("job.later.", round), j.issue(later, true)...),
	)
}

// transact rolls one transaction back, commits one, and leaves one open.
func (j *jobs) transact(c *client) error {
	const committed = 10
	publish := func(m amqp091.Publishing) error { return c.Publish("jobs", "job.now", false, false, m) }
	err := errors.Join(c.Tx(), publish(numbered(rolledBack, jobBytes)), c.TxRollback())
	for _, m := range j.issue(committed, false) {
		err = errors.Join(err, publish(m))
	}
	c.tally.add("jobs committed in transactions", committed)
	return errors.Join(err, c.TxCommit(), publish(numbered(rolledBack, jobBytes)))
}

func (j *jobs) consume(c *client, queue string) error {
	return c.consumeFor(stay, queue, "", nil, func(d amqp091.Delivery) error {
		number, err := numberOf(d, jobBytes)
		switch {
		case err != nil:
			return err
		case number == rolledBack:
			return errors.New("a job arrived that was never committed")
		case queue == "work" && number%requeueInterval == 0 && !d.Redelivered:
			return d.Nack(false, true)
		case queue == "work" && number%rejectInterval == 0:
			return d.Reject(false)
		}
		return errors.Join(j.finish(number, queue, d.Redelivered), d.Ack(false))
	})
}

func (j *jobs) finish(number int64, queue string, redelivered bool) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	// A reset may lose an ack, so a finished job may be redelivered.
	if want, pending := j.pending[number]; want != queue && (pending || !redelivered) {
		return fmt.Errorf("job %d ended in %q, and was expected in %q", number, queue, want)
	}
	delete(j.pending, number)
	return nil
}

func (j *jobs) missing() int64 {
	j.mu.Lock()
	defer j.mu.Unlock()
	return int64(len(j.pending))
}
