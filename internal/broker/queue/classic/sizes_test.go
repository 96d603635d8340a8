package classic

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"runnel/internal/broker/queue"
	"runnel/internal/broker/settings"
	"runnel/internal/ranges"
	"runnel/test/support/memfs"
	"runnel/test/support/queuetest"
)

const backlog = 2000

// withBacklog opens a queue, and sends it many segments of messages.
func withBacklog(t *testing.T, arguments ...any) (*queuetest.Host, *queue.Queue) {
	h := queuetest.New(t, memfs.New())
	q := h.Open("q", Open, arguments...)
	for range backlog / 2 {
		h.Publish(q, plain, strings.Repeat(strings.Repeat("x", 3000)+" ", 2))
	}
	return h, q
}

func TestALimitOnBytesMakesADeliveryReadNoMore(t *testing.T) {
	var read []int64
	for _, limit := range []string{"x-max-length", "x-max-length-bytes"} {
		h, q := withBacklog(t, limit, 1<<30)
		c := h.Consume(q, queue.ConsumeOptions{NoAck: true})
		before := h.Disk.Counts().ReadBytes
		for range backlog / 100 {
			c.Want(100, strings.Repeat(strings.Repeat("x", 3000)+" ", 100))
		}
		read = append(read, h.Disk.Counts().ReadBytes-before)
	}
	if read[1] > read[0]*21/20 {
		t.Errorf("%d bytes were read with the limit, and %d without", read[1], read[0])
	}
}

func TestAStartDoesNotReadAQueueToSumItsBytes(t *testing.T) {
	const limit = 1 << 30
	for _, stored := range []string{"x-max-length-bytes", "x-max-length"} {
		h, q := withBacklog(t, stored, limit)
		// Without the limit no sizes were stored, as in format 1. The first start finds them.
		if stored == "x-max-length" {
			h = queuetest.New(t, h.Disk.Clone())
			q = h.Open("q", Open, "x-max-length-bytes", limit)
		}
		for _, compact := range []bool{false, true} {
			if compact {
				q.Parts.Backlog.(*store).fallBehind()
			}
			q.Tick()
			h = queuetest.New(t, h.Disk.Clone())
			q = h.Open("q", Open, "x-max-length-bytes", limit)
			const bytes = backlog * 3000
			if read := h.Disk.Counts().ReadBytes; read > bytes/20 {
				t.Errorf("a start read %d bytes of %d", read, bytes)
			}
			if q.Parts.Backlog.(*store).sizes.bytes != bytes {
				t.Errorf("the sum is not %d", bytes)
			}
		}
	}
}

// holder is a consumer, and what it has not settled.
type holder struct {
	*queuetest.Client
	ids []int64
}

func (c *holder) act(rng *rand.Rand) {
	c.Allow(rng.Int64N(8))
	for range rng.IntN(4) {
		if d := c.Next(); d != nil {
			c.ids = append(c.ids, d.ID)
		}
	}
	c.Pause()
	for len(c.ids) > 0 && rng.IntN(3) > 0 {
		i := rng.IntN(len(c.ids))
		outcome := [...]queue.Outcome{queue.Acked, queue.Rejected, queue.Requeued}[rng.IntN(3)]
		c.Settle(ranges.Range{From: c.ids[i], To: c.ids[i] + 1}, outcome)
		c.ids = slices.Delete(c.ids, i, i+1)
	}
	c.Save()
}

func TestAQueueRefusesExactlyAtItsLimitOnBytes(t *testing.T) {
	const limit = 6000
	arguments := []any{"x-max-length-bytes", limit, "x-overflow", settings.RejectPublish, "x-max-priority", 1}
	for seed := range uint64(10) {
		rng := rand.New(rand.NewPCG(seed, 0))
		var h *queuetest.Host
		var q *queue.Queue
		var holders [2]holder
		start := func(disk *memfs.FS) {
			h = queuetest.New(t, disk)
			q = h.Open("q", Open, arguments...)
			for i := range holders {
				holders[i] = holder{Client: h.Consume(q, queue.ConsumeOptions{})}
			}
		}
		start(memfs.New())
		for step := range 600 {
			switch n := rng.IntN(100); {
			case n < 50:
				properties := plain
				properties.Priority = uint8(rng.IntN(2))
				h.Publish(q, properties, strings.Repeat(strings.Repeat("x", 1+rng.IntN(200))+" ", 1+rng.IntN(3)))
			case n < 85:
				holders[n%2].act(rng)
			case n < 88:
				q.Tick()
			case n == 88:
				start(h.Disk.Clone())
			case n == 89:
				start(h.Disk.PowerCut(rng))
			case n == 90 && rng.IntN(3) == 0:
				_, err := q.Purge()
				h.Must(err)
			default:
				if !limitIsExact(h, q, limit) {
					t.Fatalf("seed %d step %d: the queue does not refuse at its limit", seed, step)
				}
			}
		}
	}
}

func limitIsExact(h *queuetest.Host, q *queue.Queue, room int) bool {
	page, err := q.Browse(queue.Selection{}, queue.PageLimits{Messages: queue.MaxPageMessages})
	h.Must(err)
	for _, m := range page.Messages {
		room -= len(m.Body)
	}
	return !q.Parts.Backlog.Refuses(1, room) && q.Parts.Backlog.Refuses(1, room+1)
}

func TestLostMessagesTakeNoRoomOnceTheyArePassed(t *testing.T) {
	const limit = 100_000
	h := queuetest.New(t, memfs.New())
	q := h.Open("q", Open, "x-max-length-bytes", limit, "x-overflow", settings.RejectPublish)
	for range 40 {
		h.Publish(q, plain, strings.Repeat("x", 1000))
	}
	h.Must(h.Disk.SetUnreadable(q.Env.Dir()+"/00000000000000000001.seg", 0, 2000))
	c := h.Consume(q, queue.ConsumeOptions{NoAck: true})
	for range 8 {
		c.Allow(1)
		c.Next()
		c.Pause()
		c.Written()
	}
	if q.Info().Damage == 0 || !limitIsExact(h, q, limit) {
		t.Errorf("after %d findings of damage, the queue does not refuse at its limit", q.Info().Damage)
	}
}
