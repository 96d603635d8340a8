package broker

import (
	"runnel/internal/broker/message"
	"runnel/internal/broker/queue"
	"runnel/internal/broker/schema"
)

// A delayed exchange keeps its messages in a hidden queue, which gives them followers, backups,
// checks and repairs. That has the exchange's ID and no definition of its own, so the two are
// made and deleted by one write.

// addDelayedQueue makes that of a new exchange. The caller holds catalog.mu, or is alone.
func (v *VHost) addDelayedQueue(x *exchange) {
	if !x.Delays {
		return
	}
	x.delayedQueue = schema.DelayedQueuePrefix + x.Name
	if v.queues[x.delayedQueue] != nil {
		return // the start has opened it
	}
	q := v.broker.newQueue(x.DelayedQueue(), v)
	if err := q.open(); err != nil {
		q.Env.Logger().Error("the exchange cannot store delayed messages, and refuses them", "error", err)
	}
	q.start()
	q.register()
}

// dropDelayedQueue follows the delete of its exchange. The caller holds catalog.mu.
func (v *VHost) dropDelayedQueue(x *exchange) {
	b, q := v.broker, v.queues[x.delayedQueue]
	if !x.Delays {
		return
	}
	v.mu.Lock()
	delete(v.queues, q.def.Name)
	v.mu.Unlock()
	b.catalog.queues--
	b.vhosts.bytes -= q.cost()
	b.chores.tickers.Go(q.RemoveFiles) // it waits for a release, which must not be done under this lock
}

// followDelay reports whether a delayed exchange holds a message back.
func (r *router) followDelay(v *VHost, x *exchange, m *message.Message) bool {
	millis, err := message.DelayMillis(m.Header)
	if err != nil {
		r.refusal = err
	}
	if millis > 0 {
		r.queues = append(r.queues, v.queues[x.delayedQueue])
	}
	return millis > 0
}

// releasePublisher routes what is due from its delayed exchange, whichever one it was published to.
type releasePublisher struct {
	*deadLetterPublisher
	from *Queue
}

func (q *Queue) beginRelease() queue.DeadLetterPublisher {
	return releasePublisher{q.vhost.newDeadLetterPublisher(), q}
}

func (p releasePublisher) Route(m *message.Message) []*queue.Queue {
	v := p.session.vhost
	v.mu.RLock()
	defer v.mu.RUnlock()
	p.queues = p.queues[:0]
	if x := v.exchanges[p.from.def.DelayedExchangeName()]; x != nil && x.ID == p.from.def.ID {
		p.queues = appendCores(p.queues, p.router.route(v, x, m))
	}
	return p.queues
}

// addDelayed says what a delayed exchange holds. The caller holds no lock.
func (v *VHost) addDelayed(info *ExchangeInfo) {
	if !info.Delays {
		return
	}
	if q := v.findAnyQueue(schema.DelayedQueuePrefix + info.Name); q != nil {
		info.Delayed, _ = q.Counts()
		info.DelayedHeld = q.Unsent().Obstacle
		if fault := q.Fault(); fault != nil {
			info.DelayedHeld = "they cannot be opened: " + fault.Error()
		}
	}
}
