package exchanges

import (
	"fmt"
	"strings"
	"testing"

	"runnel/test/harness"
	"runnel/test/support/testenv"
)

const pluginsAreOff = "RabbitMQ has these in plugins"

func TestADelayedExchangeHoldsMessagesBack(t *testing.T) {
	harness.SkipOnPeer(t, pluginsAreOff)
	t.Parallel()
	b := harness.AnyBroker(t)
	c := b.Confirming(t)
	x := c.NewFlaggedExchange("x-delayed-message", harness.ExchangeFlags{}, table{"x-delayed-type": "topic"})
	must(t, c.DeclareExchange(x.Name, "topic", harness.ExchangeFlags{}, table{"x-delayed-exchange": true}))
	q, front := x.BoundQueue("a.*"), c.NewExchange("fanout")
	front.Feed(x, "")
	c.Route(x.Name, "a.b", harness.WithHeaders("never", table{"x-delay": 1 << 30}), harness.Persistent("now"), harness.WithHeaders("text", table{"x-delay": "1"}))
	q.AwaitAndDrain("now text")
	c.Route(front.Name, "other", harness.WithHeaders("passed", table{"x-delay": 19.5, "BCC": []any{"a.c"}}))
	d := q.AwaitAndDrain("passed")[0]
	harness.ExpectOrigin(t, d, front.Name, "other")
	harness.ExpectEqual(t, "the headers", d.Headers, table{"x-delay": int32(-20)})
	testenv.Eventually(t, "the count", func() bool {
		_, text := b.CallAPI(t, "GET", "exchanges/%2F/"+x.Name, nil)
		return strings.Contains(text, `"messages_delayed":1`)
	})
	if _, text := b.CallAPI(t, "GET", "queues", nil); strings.Contains(text, "amq.delayed") {
		t.Errorf("its queue is listed: %s", text)
	}
	c.NewChannel().ExpectNoQueue("amq.delayed-" + x.Name)
	if _, text := b.CallAPI(t, "POST", "definitions?apply&prune&dry-run", table{"exchanges": []any{}}); !strings.Contains(text, "it holds messages (1)") {
		t.Errorf("pruning would do this: %s", text)
	}

	for _, delay := range []any{"soon", int64(1) << 50} {
		side := c.NewChannel()
		must(t, side.Publish(x.Name, "a.b", false, false, harness.WithHeaders("", table{"x-delay": delay})))
		side.ExpectClosed(406, "x-delay", "milliseconds")
	}
}

func TestKeysKeepTheirShardsAcrossARestart(t *testing.T) {
	harness.SkipOnPeer(t, pluginsAreOff)
	t.Parallel()
	b := harness.StartBroker(t)
	c := b.Confirming(t)
	x := c.NewFlaggedExchange("x-consistent-hash", harness.ExchangeFlags{}, table{"hash-header": "sensor"})
	shards := []*harness.Queue{x.BoundQueue("1"), x.BoundQueue("1"), x.BoundQueue("2")}
	c.ExpectRefusal(c.NewChannel().QueueBind(shards[0].Name, "a.b", x.Name, false, nil), "weight")
	var messages []message
	for i := range 100 {
		messages = append(messages, harness.WithHeaders(fmt.Sprint(i), table{"sensor": fmt.Sprint("s", i)}))
	}
	c.Route(x.Name, "before", messages...)
	b.KillAndRestart()
	c = b.Confirming(t)
	c.Route(x.Name, "after", messages...)
	total := 0
	for _, q := range shards {
		var bodies []string
		for range q.On(c).Counts().Messages / 2 {
			d, _, err := c.Get(q.Name, true)
			must(t, err)
			bodies = append(bodies, string(d.Body))
		}
		q.On(c).Drain(strings.Join(bodies, " "))
		total += len(bodies)
		harness.ExpectEqual(t, "it has some keys", len(bodies) > 0, true)
	}
	harness.ExpectEqual(t, "the keys", total, len(messages))
}

func TestAnExchangeDropsDuplicatesBeforeItRoutes(t *testing.T) {
	harness.SkipOnPeer(t, pluginsAreOff)
	t.Parallel()
	c := harness.AnyClient(t)
	x := c.NewFlaggedExchange("direct", harness.ExchangeFlags{}, table{"x-message-deduplication": true, "x-cache-size": 2, "x-deduplication-header": "id"})
	q := x.BoundQueue("a", "b")
	with := func(body string) message { return harness.WithHeaders(body, table{"id": body[:1]}) }
	c.Route(x.Name, "nowhere", with("a0"))
	c.Route(x.Name, "a", with("a1"), with("a1"), with("a1"), harness.Persistent("plain"), harness.Persistent("plain"), with("b1"))
	harness.ExpectEqual(t, "a duplicate is returned", c.IsReturned(x.Name, "b", with("a2")), false)
	c.Route(x.Name, "b", with("c1"), with("b2"), with("a3"))
	q.Drain("a1 plain plain b1 c1 a3")
}

func TestArgumentsOfTheseTypesAreChecked(t *testing.T) {
	harness.SkipOnPeer(t, pluginsAreOff)
	t.Parallel()
	c := harness.AnyClient(t)
	plain, hashed := c.NewExchange("topic"), c.NewFlaggedExchange("x-consistent-hash", harness.ExchangeFlags{}, table{"x-hash-on": "a"})
	for _, bad := range []struct {
		name, kind string
		args       table
		mention    string
	}{
		{"new", "x-delayed-message", nil, "needs the argument x-delayed-type"},
		{"new", "x-delayed-message", table{"x-delayed-type": "x-delayed-message"}, "x-delayed-type"},
		{"new", "topic", table{"x-delayed-exchange": 1}, "x-delayed-exchange"},
		{"new", "x-consistent-hash", table{"hash-property": "app_id"}, "message_id"},
		{"new", "x-consistent-hash", table{"hash-property": "message_id", "hash-header": "a"}, "hash-property"},
		{"new", "x-message-deduplication", table{"x-cache-size": -1}, "x-cache-size"},
		{"new", "x-message-deduplication", table{"x-cache-size": 1<<31 - 1}, `limits\.memory`},
		{plain.Name, "topic", table{"x-delayed-exchange": true}, "inequivalent arg 'x-delayed-exchange'"},
		{plain.Name, "topic", table{"x-message-deduplication": true}, "inequivalent arg 'x-message-deduplication'"},
		{hashed.Name, "x-consistent-hash", table{"x-hash-on": "b"}, "inequivalent arg 'x-hash-on'"},
	} {
		c.ExpectRefusal(c.NewChannel().DeclareExchange(bad.name, bad.kind, harness.ExchangeFlags{}, bad.args), bad.mention)
	}
}
