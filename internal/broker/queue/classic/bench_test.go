package classic

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"runnel/internal/broker/queue"
	"runnel/internal/ranges"
	"runnel/test/support/memfs"
	"runnel/test/support/queuetest"
)

// withConsumers runs a benchmark beside one idle consumer, a tenth of limits.max_consumers, and nearly all of it.
func withConsumers(b *testing.B, run func(b *testing.B, h *queuetest.Host, q *queue.Queue)) {
	for _, count := range []int{1, 6500, 65_000} {
		b.Run(fmt.Sprint(count), func(b *testing.B) {
			h := queuetest.New(b, memfs.New())
			q := h.Open("q", Open)
			for range count {
				h.Consume(q, queue.ConsumeOptions{}).Allow(1)
			}
			run(b, h, q)
		})
	}
}

func BenchmarkConsumeAndCancel(b *testing.B) {
	withConsumers(b, func(b *testing.B, h *queuetest.Host, q *queue.Queue) {
		for b.Loop() {
			c := h.Consume(q, queue.ConsumeOptions{})
			c.Allow(1)
			c.Close(true)
		}
	})
}

func BenchmarkTurnOfAPreferredConsumer(b *testing.B) {
	withConsumers(b, func(b *testing.B, h *queuetest.Host, q *queue.Queue) {
		c := h.Consume(q, queue.ConsumeOptions{Priority: 1})
		c.Allow(1)
		h.Publish(q, plain, "a")
		for b.Loop() {
			id := c.Next().ID
			c.Pause()
			c.Settle(ranges.Range{From: id, To: id + 1}, queue.Requeued)
			c.Allow(1)
		}
	})
}

func BenchmarkAckInRandomOrder(b *testing.B) {
	for _, count := range []int{13_000, 130_000} {
		b.Run(fmt.Sprint(count), func(b *testing.B) {
			h := queuetest.New(b, memfs.New())
			q := h.Open("q", Open)
			c, order := h.Consume(q, queue.ConsumeOptions{}), rand.New(rand.NewPCG(1, 0)).Perm(count)
			for b.Loop() {
				b.StopTimer()
				h.Publish(q, plain, strings.Repeat("a ", count))
				var end int64
				for range count {
					c.Allow(1)
					end = c.Next().ID + 1
				}
				c.Pause()
				b.StartTimer()
				for i, back := range order {
					c.Settle(ranges.Range{From: end - int64(back) - 1, To: end - int64(back)}, queue.Acked)
					if i%1000 == 0 {
						c.Save()
					}
				}
			}
			b.ReportMetric(float64(b.Elapsed())/float64(b.N*count), "ns/ack")
		})
	}
}
