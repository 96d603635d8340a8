package dedup

import (
	"math/rand/v2"
	"slices"
	"testing"

	"runnel/amqp"
)

func identify(c *Cache, headers amqp.Table) ID {
	id, _ := c.Identify(amqp.BasicProperties{Headers: headers}.Append(nil))
	return id
}

func TestACacheHasTheLatestValuesThatAreStoredAndFresh(t *testing.T) {
	type known struct{ value, expires int64 }
	const size, ttl = 8, 30
	var model []known
	c, rng := New(Options{Size: 1000, TTLMillis: ttl, Header: "id"}, size*EntryBytes), rand.New(rand.NewPCG(1, 0))
	for now := range int64(5000) {
		next := known{rng.Int64N(20), now + ttl}
		headers := amqp.Table(nil).With("id", amqp.Int64(next.value))
		if own := rng.Int64N(200); own < 60 {
			headers, next.expires = headers.With(ArgTTL, amqp.Int64(own)), now+own
		}
		model = slices.DeleteFunc(model, func(k known) bool { return k.value == next.value && now >= k.expires })
		want, id := slices.ContainsFunc(model, func(k known) bool { return k.value == next.value }), identify(c, headers)
		if got := c.Find(id, now) != nil; got != want {
			t.Fatalf("at %d, finding %d gives %v", now, next.value, got)
		}
		if want {
			continue
		}
		entry, taken := c.Add(id, now), rng.IntN(5) > 0
		entry.Expect()
		entry.Written(taken, nil)
		if !taken {
			next.expires = now
		}
		model = append(model[max(len(model)-size+1, 0):], next)
	}
}

func TestValuesAreAlikeOnlyIfTheyMeanTheSame(t *testing.T) {
	c := New(Options{Size: 1, Header: "id"}, EntryBytes)
	of := func(value amqp.Value) ID { return identify(c, amqp.Table(nil).With("id", value)) }
	if of(amqp.Int32(7)) != of(amqp.Int64(7)) || of(amqp.Int32(7)) == of(amqp.String("7")) || of(amqp.Float64(0.5)) == of(amqp.Float64(1.5)) {
		t.Error("the width of an integer matters, or a type or a fraction does not")
	}
}
