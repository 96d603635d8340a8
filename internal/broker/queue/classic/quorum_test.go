package classic

import (
	"testing"
	"testing/synctest"
	"time"

	"runnel/amqp"
	"runnel/internal/broker/queue"
	"runnel/test/support/memfs"
	"runnel/test/support/queuetest"
)

func TestAQuorumQueueGivesTwoHighPrioritiesForEachNormalOne(t *testing.T) {
	h := queuetest.New(t, memfs.New())
	q := h.Open("q", Open, "x-queue-type", "quorum")
	h.Publish(q, amqp.BasicProperties{Priority: 4}, "a b c d")
	h.Publish(q, amqp.BasicProperties{Priority: 5}, "A B C")
	h.Publish(q, amqp.BasicProperties{Priority: 255}, "D E")
	h.Consume(q, queue.ConsumeOptions{}).Want(20, "A B a C D b E c d")
}

func TestEachPriorityOfAQuorumQueueExpiresByItself(t *testing.T) {
	for expiring, lasting := range map[uint8]uint8{0: 9, 9: 0} {
		synctest.Test(t, func(t *testing.T) {
			h := queuetest.New(t, memfs.New())
			q := h.Open("q", Open, "x-queue-type", "quorum")
			h.Publish(q, amqp.BasicProperties{Priority: lasting}, "lasting")
			h.Publish(q, amqp.BasicProperties{Priority: expiring, Expiration: "1000"}, "a b")
			h.Clock.Advance(2 * time.Second)
			time.Sleep(2 * time.Second)
			h.WantHeld(q, "lasting")
		})
	}
}

func TestCountsOfDeliveriesOutlastAKillAndACompaction(t *testing.T) {
	for _, compacts := range []bool{false, true} {
		h := queuetest.New(t, memfs.New())
		q := h.Open("q", Open, "x-delivery-limit", 2)
		h.Publish(q, plain, "a b c")
		c := h.Consume(q, queue.ConsumeOptions{})
		c.Want(2, "a b")
		c.Answer(queue.Requeued, "a b")
		c.Want(1, "a*")
		c.Answer(queue.Requeued, "a")
		if s := q.Parts.Store.(*store); compacts {
			s.acks.log.Roll()
			s.fallBehind()
			q.Tick()
		}

		h = queuetest.New(t, h.Disk.Clone())
		c = h.Consume(h.Open("q", Open, "x-delivery-limit", 2), queue.ConsumeOptions{})
		for _, words := range [][2]string{{"a* b* c*", "a b c"}, {"b* c*", "b c"}, {"c*", "c"}, {"", ""}} {
			c.Want(9, words[0])
			c.Answer(queue.Requeued, words[1])
		}
	}
}
