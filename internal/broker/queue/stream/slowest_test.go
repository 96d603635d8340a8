package stream

import (
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"

	"runnel/internal/broker/queue"
	"runnel/internal/ranges"
	"runnel/test/support/memfs"
	"runnel/test/support/queuetest"
)

var shared = queue.ConsumeOptions{Tag: "shared", Tracked: true}

// advance has a consumer acknowledge one message, and returns where it then stands.
func advance(c *queuetest.Client) int64 {
	id := c.Next().ID
	c.Pause()
	c.Settle(ranges.Range{From: id, To: id + 1}, queue.Acked)
	c.Save()
	return id + 1
}

func TestASharedBookmarkFollowsItsSlowestConsumer(t *testing.T) {
	for seed := range uint64(10) {
		rng, h := rand.New(rand.NewPCG(seed, 0)), queuetest.New(t, memfs.New())
		s := open(h)
		h.Publish(s, plain, strings.Repeat("a ", 1000))
		clients, positions := []*queuetest.Client{h.Consume(s, shared)}, []int64{1}
		for step := range 1000 {
			switch i, n := rng.IntN(len(clients)), rng.IntN(20); {
			case n == 0 && len(clients) < 12:
				clients, positions = append(clients, h.Consume(s, shared)), append(positions, slices.Min(positions))
			case n == 1 && len(clients) > 4:
				clients[i].Close(true)
				clients, positions = slices.Delete(clients, i, i+1), slices.Delete(positions, i, i+1)
			default:
				positions[i] = advance(clients[i])
			}
			if got := s.Bookmarks()[0].Offset; got != slices.Min(positions) {
				t.Fatalf("seed %d step %d: the bookmark is at %d, and its consumers at %v", seed, step, got, positions)
			}
		}
	}
}

func BenchmarkJoinAckAndLeaveASharedBookmark(b *testing.B) {
	for _, count := range []int{1, 6500, 65_000} {
		b.Run(fmt.Sprint(count), func(b *testing.B) {
			h := queuetest.New(b, memfs.New())
			s := open(h)
			h.Publish(s, plain, "a")
			for range count {
				h.Consume(s, shared)
			}
			for b.Loop() {
				c := h.Consume(s, shared)
				advance(c)
				c.Close(true)
			}
		})
	}
}

func BenchmarkNewTagPastTheLimit(b *testing.B) {
	for _, limit := range []int{1000, 10_000} {
		b.Run(fmt.Sprint(limit), func(b *testing.B) {
			h := queuetest.New(b, memfs.New())
			shared := h.Open("first", Open, "x-queue-type", "stream").Env.Shared
			shared.Config.Streams.MaxBookmarks, shared.Log = limit, slog.New(slog.DiscardHandler)
			s, count := open(h), 0
			use := func() {
				count++
				h.Consume(s, queue.ConsumeOptions{Tag: strconv.Itoa(count), Tracked: true}).Close(true)
			}
			for range limit {
				use()
			}
			for b.Loop() {
				use()
			}
		})
	}
}
