package amqp091

import (
	"testing"
	"time"

	"runnel/internal/ranges"
)

func TestOnlyAConsumersOwnOldDeliveriesAreOverdue(t *testing.T) {
	start, ch := time.Now(), new(channel)
	other, c := new(consumer), &consumer{hasOwnTimeout: true, ownTimeoutMillis: 60_000}
	c.channel = ch
	for i, to := range []*consumer{other, c, c, c} {
		ch.unacked.add(int64(i+1), to, int64(i))
	}
	c.watch = &ackWatch{marks: []tagMark{{2, start}, {3, start.Add(30 * time.Second)}}}
	for _, step := range []struct {
		acked, seconds int64
		want           bool
	}{{0, 59, false}, {0, 60, true}, {2, 89, false}, {0, 90, true}, {3, 1000, false}} {
		ch.unacked.take(ranges.Range{From: step.acked, To: step.acked + 1}, func(run) {})
		if got := c.isOverdue(start.Add(time.Duration(step.seconds) * time.Second)); got != step.want {
			t.Errorf("%+v: got %v", step, got)
		}
	}
}
