package memory

import (
	"flag"
	"math/rand/v2"
	"testing"
	"time"

	"runnel/test/harness"
)

var delayedCount = flag.Int("delayed", 10_000, "how many delayed messages wait at once; up to 1,048,576 fit")

func TestDelayedMessagesFitWhateverTheirOrder(t *testing.T) {
	b := startBox(t)
	c := b.Confirming(t)
	x := c.NewFlaggedExchange("x-delayed-message", harness.ExchangeFlags{}, table{"x-delayed-type": "fanout"})
	// Half are due in a random order, which leaves the most gaps among the rest.
	q, due, rng := x.BoundQueue(""), 0, rand.New(rand.NewPCG(1, 0))
	spread := *delayedCount / 12
	for range *delayedCount / 1000 {
		batch := make([]message, 1000)
		for i := range batch {
			millis := 1<<30 + rng.IntN(1<<20)
			if rng.IntN(2) == 0 {
				millis, due = spread+rng.IntN(spread), due+1
			}
			batch[i] = message{Headers: table{"x-delay": millis}, Body: make([]byte, 50)}
		}
		c.Route(x.Name, "", batch...)
	}
	t.Log("released while publishing:", q.Counts().Messages)
	time.Sleep(time.Duration(spread) * time.Millisecond / 2)
	for last := 0; last < due; time.Sleep(100 * time.Millisecond) {
		eventually(t, "more to be released", func() bool { return q.Counts().Messages > last })
		last = q.Counts().Messages
	}
	harness.ExpectEqual(t, "the released", q.Counts().Messages, due)
	b.expectSurvival()
	// Nothing is released until the start has read them all.
	q = q.Reconnected()
	q.Remove()
	q = x.On(q.Client).BoundQueue("")
	q.Route(x.Name, "", harness.WithHeaders("last", table{"x-delay": 1}))
	eventually(t, "one more", func() bool { return q.Counts().Messages > 0 })
	b.expectSurvival()
}
