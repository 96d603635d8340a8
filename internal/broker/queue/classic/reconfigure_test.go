package classic

import (
	"strings"
	"sync"
	"testing"

	"runnel/internal/broker/queue"
	"runnel/internal/broker/settings"
	"runnel/test/support/memfs"
	"runnel/test/support/queuetest"
	"runnel/test/support/testenv"
)

func reconfigure(h *queuetest.Host, q *queue.Queue, arguments ...any) {
	resolved, err := settings.ResolveQueue(settings.Sources{Declared: queuetest.Table(arguments...)})
	h.Must(err)
	q.SetSettings(resolved)
	q.Parts.Backlog.Reconfigure()
}

func TestALimitOnBytesComesAndGoesWhileAQueueIsInUse(t *testing.T) {
	h, q := withBacklog(t)
	c := h.Consume(q, queue.ConsumeOptions{NoAck: true})
	var changing sync.WaitGroup
	changing.Go(func() { reconfigure(h, q, "x-max-length-bytes", 1<<30) })
	for range 50 {
		c.Want(1, strings.Repeat("x", 3000))
		h.Publish(q, plain, "12345")
	}
	changing.Wait()
	for _, step := range [][2]int{{1000*3000 + 250, 1050}, {1000*3000 + 249, 1049}, {14, 2}} {
		reconfigure(h, q, "x-max-length-bytes", step[0])
		if messages, _ := q.Counts(); messages != int64(step[1]) {
			t.Fatalf("within %d bytes there are %d messages, want %d", step[0], messages, step[1])
		}
	}
	reconfigure(h, q)
	h.Publish(q, plain, "a-longer-one")
	h.WantHeld(q, "12345 12345 a-longer-one")
}

func TestAQueueThatLosesItsDeadLetterExchangeLeaksNothing(t *testing.T) {
	h := queuetest.New(t, memfs.New())
	q := h.Open("q", Open, "x-dead-letter-exchange", "", "x-dead-letter-routing-key", "missing", "x-dead-letter-strategy", "at-least-once", "x-max-length", 1)
	first := h.Open("first", Open, "x-max-length", 0, "x-dead-letter-exchange", "", "x-dead-letter-routing-key", "q")
	h.Publish(first, plain, "held kept")
	testenv.Eventually(t, "a dead letter to be held", func() bool { return q.Unsent().Obstacle != "" })

	reconfigure(h, q)
	testenv.Eventually(t, "it to be dropped", func() bool { return q.Unsent().Count == 0 })
	h.WantHeld(q, "kept") // by its own key, the default exchange would have brought it back
	restarted := queuetest.New(t, h.Disk.Clone())
	for _, q := range []*queue.Queue{q, restarted.Open("q", Open)} {
		page, err := q.Browse(queue.Selection{}, queue.PageLimits{Messages: queue.MaxPageMessages})
		h.Must(err)
		if _, shown := page.Messages[len(page.Messages)-1].Properties.Headers().Lookup("x-runnel-trail"); shown {
			t.Error("a hidden header is shown")
		}
	}
}
