package settings_test

import (
	"fmt"
	"testing"
	"time"

	"runnel/amqp"
	"runnel/internal/broker/settings"
	"runnel/internal/config"
	"runnel/test/support/queuetest"
)

var table = queuetest.Table

func resolve(t *testing.T, sources settings.Sources) *settings.Queue {
	t.Helper()
	resolved, err := settings.ResolveQueue(sources)
	if err != nil {
		t.Fatal(err)
	}
	return resolved
}

func TestAnOperatorOutranksTheDeclareAndThatTheConfig(t *testing.T) {
	declared := table("x-queue-type", "stream", "x-max-length", 5, "x-max-length-bytes", 100, "x-max-age", "1h")
	resolved := resolve(t, settings.Sources{
		Declared: declared, Changed: table("x-max-length", 7).With("x-max-age", amqp.Void()),
		Defaults: config.StreamDefaults{MaxAge: time.Minute, MaxLength: 1, MaxLengthBytes: 1, RetainFor: []string{"b"}}, Awaited: []string{"a"},
	})
	want := settings.Retention{MaxAge: time.Minute, MaxLength: 7, MaxLengthBytes: 100, RetainFor: []string{"a", "b"}}
	if fmt.Sprint(resolved.Retention) != fmt.Sprint(want) {
		t.Errorf("got %+v, want %+v", resolved.Retention, want)
	}
	if name := resolved.Difference(resolve(t, settings.Sources{Declared: declared})); name != "" {
		t.Errorf("the first declare now differs in %s", name)
	}
}

func TestOnlyKeepingLessIsAWeakness(t *testing.T) {
	for _, c := range []struct {
		has, wants           amqp.Table
		difference, weakness string
	}{
		{table("x-max-length", 1), table("x-max-length", 2), "x-max-length", "x-max-length"},
		{table("x-max-length", 2), table("x-max-length", 1), "x-max-length", ""},
		{table("x-expires", 1), nil, "x-expires", "x-expires"},
		{nil, table("x-dead-letter-exchange", ""), "x-dead-letter-exchange", "x-dead-letter-exchange"},
		{table("x-dead-letter-exchange", ""), nil, "x-dead-letter-exchange", ""},
		{table("x-queue-mode", "lazy"), nil, "", ""},
	} {
		has, wants := resolve(t, settings.Sources{Declared: c.has}), resolve(t, settings.Sources{Declared: c.wants})
		if has.Difference(wants) != c.difference || has.Weakness(wants) != c.weakness {
			t.Errorf("%q against %q: the difference is %q, and the weakness %q", c.has, c.wants, has.Difference(wants), has.Weakness(wants))
		}
	}
}
