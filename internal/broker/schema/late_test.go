package schema

import (
	"testing"

	"runnel/amqp"
	"runnel/internal/broker/args"
	"runnel/internal/broker/settings"
)

func TestWhatFormat1StoredUncheckedOpensAndHasNoEffect(t *testing.T) {
	var junk amqp.Table
	for _, name := range []string{"x-consumer-timeout", "x-cache-size", "x-delayed-exchange"} {
		junk = junk.With(name, amqp.String("junk"))
	}
	d := Declared{ID: 1, Name: "old", Arguments: junk.With("x-message-deduplication", amqp.Bool(true))}
	if _, err := decodeQueue(d.encode()); err != nil {
		t.Errorf("the queue gives %v", err)
	}
	if s, _ := settings.ResolveQueue(settings.Sources{Declared: d.Arguments}); s.ConsumerTimeoutMillis != args.Unset || s.Dedup.Size != 0 || s.Unusable == nil {
		t.Errorf("its settings are %+v", s)
	}
	if x, err := decodeExchange(d.encode().With("type", amqp.String("topic"))); err != nil || x.Delays || x.Dedup.Size != 0 {
		t.Errorf("the exchange is %+v, %v", x, err)
	}
}
