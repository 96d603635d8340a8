package faults

import (
	"sync"
	"time"

	"runnel/amqp"
	"runnel/internal/broker"
	"runnel/internal/broker/queue"
	"runnel/internal/storage/definitions"
	"runnel/test/support/clocktest"
)

// runningClock moves with the time of a synctest bubble.
type runningClock struct {
	*clocktest.Source
	started time.Time
}

func (c runningClock) Wall() time.Time          { return c.Source.Wall().Add(time.Since(c.started)) }
func (c runningClock) SinceBoot() time.Duration { return c.Source.SinceBoot() + time.Since(c.started) }

// follower is a broker.Replicator that has copied everything, unless it is away.
// Only messages then wait, as with min_copies.
type follower struct {
	mu      sync.Mutex
	away    bool
	ended   error
	waiting []func(error)
}

func (f *follower) Redefined([]definitions.Change, uint64) {}
func (f *follower) Changed(*broker.Queue, int64)           {}
func (f *follower) Damaged()                               {}
func (f *follower) AwaitAll() error                        { return nil }

func (f *follower) AwaitMessages(copied func(error)) {
	f.mu.Lock()
	away, ended := f.away, f.ended
	if away {
		f.waiting = append(f.waiting, copied)
	}
	f.mu.Unlock()
	if !away {
		copied(ended)
	}
}

func (f *follower) isAway() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.away
}

func (f *follower) leave() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.away = true
}

// answer gives all who wait, now or later, a result.
func (f *follower) answer(result error) {
	f.mu.Lock()
	waiting := f.waiting
	f.away, f.ended, f.waiting = false, result, nil
	f.mu.Unlock()
	for _, copied := range waiting {
		copied(result)
	}
}

// republish sends a received message on with the headers that it came with, and reports whether it was confirmed.
func (n *node) republish(queue string, r receipt) (bool, error) {
	return n.session.Publish(broker.NewPublication("", queue, amqp.Properties(r.header), r.body()))
}

// ready returns the IDs of the messages that wait in a queue.
func (n *node) ready(name string) (ids []int, err error) {
	q, err := n.session.Queue(name)
	if err != nil {
		return nil, err
	}
	var from queue.Selection
	for {
		page, err := q.Browse(from, queue.PageLimits{Messages: queue.MaxPageMessages})
		if err != nil {
			return nil, err
		}
		for _, stored := range page.Messages {
			m, _ := recognize(stored.Body)
			ids = append(ids, m.id)
		}
		if page.End {
			return ids, nil
		}
		from.Start = queue.Position{Kind: queue.AtOffset, Value: page.Next}
	}
}

func (n *node) deleteIfEmpty(name string) error {
	_, err := n.session.DeleteQueue(name, false, true)
	return err
}

func (n *node) unsentDeadLetters() int64 { return n.broker.Totals().DeadLetters }
