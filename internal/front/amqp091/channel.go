package amqp091

import (
	"math"
	"sync/atomic"

	"runnel/amqp"
	"runnel/internal/broker/queue"
	"runnel/internal/front/wire"
)

// channel is one channel of a connection.
type channel struct {
	id        uint16
	out       *outbox
	published atomic.Int64

	// These belong to the reader.
	closing  bool      // we have sent channel.close, and wait for the answer
	assembly *assembly // the message whose content is arriving
	// lastQueue is what an empty queue name stands for.
	lastQueue string
	// replies is the last consumer of direct replies, if any, and replyAddress their reply-to.
	replies      *consumer
	replyAddress string
	// confirms is nil until confirm.select. Setting it takes outbox.mu too.
	confirms     *queue.Confirms
	confirmWaker waker

	// outbox.mu guards the rest.
	stopped bool // nothing more is delivered
	// consumers holds the live ones by tag, and all those too that are cancelled
	// but have deliveries outstanding.
	consumers map[string]*consumer
	all       map[*consumer]struct{}
	// getters holds those of them that serve basic.get, and unackedGets counts their
	// unacknowledged deliveries, to which prefetch does not apply.
	getters     map[getter]*consumer
	unackedGets int64
	// starved holds the consumers that wait for the channel's own limits.
	starved []*consumer
	// prefetch is for the next consumer, and globalPrefetch for all together. Zero is no limit.
	prefetch, globalPrefetch int64
	prefetchChange           *prefetchChange
	lastTag                  int64
	unacked                  unackedSet
	// unackedCharged is what those count for in unackedBudget.
	unackedCharged int64
	unackedBudget  *wire.Budget
	// budgetSpent is as of the last updateCredit, so that credit never changes unnoticed.
	budgetSpent bool
	// tx is nil until tx.select. Only the reader changes it, so it may read it unlocked.
	tx *transaction
}

func (ch *channel) takesMethods() bool { return !ch.closing && ch.assembly == nil }

func (ch *channel) reply(noWait bool, method amqp.Method) error {
	if noWait {
		return nil
	}
	return ch.out.send(method, ch.id)
}

func (ch *channel) selectConfirms() {
	if ch.confirms != nil {
		return
	}
	ch.out.mu.Lock()
	defer ch.out.mu.Unlock()
	ch.confirmWaker.list, ch.confirmWaker.channel = &ch.out.ready, ch
	ch.confirms = queue.NewConfirms(&ch.confirmWaker)
}

// queueConfirms adds the answers that are due to the output. The caller holds outbox.mu.
func (ch *channel) queueConfirms() {
	ch.confirms.Answer(func(tag uint64, multiple, stored bool) {
		out := ch.out.frames.Room(amqp.FrameOverhead + 16)
		if stored {
			out.B = (&amqp.BasicAck{DeliveryTag: tag, Multiple: multiple}).Append(out.B, ch.id)
		} else {
			out.B = (&amqp.BasicNack{DeliveryTag: tag, Multiple: multiple}).Append(out.B, ch.id)
		}
	})
}

// stopDeliveries also keeps the consumers from being given what others give back as they go.
func (ch *channel) stopDeliveries() {
	ch.out.mu.Lock()
	defer ch.out.mu.Unlock()
	ch.stopped = true
	ch.dropPrefetchChange()
	for consumer := range ch.all {
		consumer.updateCredit()
	}
}

// count32 fits a count to the protocol's fields.
func count32(n int64) uint32 {
	return uint32(min(n, math.MaxUint32))
}
