package classic

import (
	"testing"
	"testing/synctest"
	"time"

	"runnel/amqp"
	"runnel/internal/broker/message"
	"runnel/internal/broker/queue"
	"runnel/internal/broker/settings"
	"runnel/test/support/memfs"
	"runnel/test/support/queuetest"
)

var plain amqp.BasicProperties

func TestWhatComesBackIsDeliveredFirstAndFlagged(t *testing.T) {
	h := queuetest.New(t, memfs.New())
	q := h.Open("q", Open)
	h.Publish(q, plain, "a b c d")
	first := h.Consume(q, queue.ConsumeOptions{})
	first.Want(3, "a b c")
	first.Answer(queue.Acked, "a")
	first.Answer(queue.Requeued, "c")
	first.Close(false)
	h.Consume(q, queue.ConsumeOptions{}).Want(9, "b* c* d")
}

func TestHigherPrioritiesGoFirst(t *testing.T) {
	h := queuetest.New(t, memfs.New())
	q := h.Open("q", Open, "x-max-priority", 2)
	for priority, words := range []string{"a b", "c", "d", "e"} {
		h.Publish(q, amqp.BasicProperties{Priority: uint8(priority)}, words)
	}
	h.Consume(q, queue.ConsumeOptions{}).Want(9, "d e c a b")
}

func TestAcknowledgementsOutlastAKill(t *testing.T) {
	h := queuetest.New(t, memfs.New())
	q := h.Open("q", Open)
	h.Publish(q, plain, "a b c")
	c := h.Consume(q, queue.ConsumeOptions{})
	c.Want(2, "a b")
	c.Answer(queue.Acked, "b")

	h = queuetest.New(t, h.Disk.Clone())
	h.Consume(h.Open("q", Open), queue.ConsumeOptions{}).Want(9, "a* c*")
}

func TestAFullQueueDropsItsHeadOrRefuses(t *testing.T) {
	for overflow, held := range map[string]string{settings.DropHead: "b c", settings.RejectPublish: "a b"} {
		h := queuetest.New(t, memfs.New())
		q := h.Open("q", Open, "x-max-length", 2, "x-overflow", overflow)
		confirmed := h.Publish(q, plain, "a b c")
		if confirmed != (overflow == settings.DropHead) {
			t.Errorf("%s: confirmed is %v", overflow, confirmed)
		}
		h.WantHeld(q, held)
	}
}

func TestAnExpiredMessageWaitsForRoomInItsTarget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := queuetest.New(t, memfs.New())
		target := h.Open("target", Open, "x-max-length", 1, "x-overflow", settings.RejectPublish)
		q := h.Open("q", Open, "x-message-ttl", 1000, "x-dead-letter-exchange", "", "x-dead-letter-routing-key", "target")
		h.Publish(target, plain, "filling")
		h.Publish(q, plain, "a")
		h.Clock.Advance(2 * time.Second)
		time.Sleep(2 * time.Second)
		h.WantHeld(q, "")
		if unsent := q.Unsent(); unsent != (queue.UnsentDeadLetters{Count: 1, Obstacle: "queue 'target' is full"}) {
			t.Fatalf("unsent is %+v", unsent)
		}

		_, err := target.Purge()
		h.Must(err)
		q.Tick()
		synctest.Wait()
		diedIn := message.LastDeathQueue(h.WantHeld(target, "a")[0].Properties.Headers())
		if string(diedIn) != "q" || q.Unsent().Count != 0 {
			t.Errorf("it died in %q, and unsent is %+v", diedIn, q.Unsent())
		}
	})
}
