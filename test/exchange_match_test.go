package test

import (
	"strings"
	"testing"

	"github.com/rabbitmq/amqp091-go"
)

// putKeys publishes a message for each key, whose body is the key in brackets.
func (e *exchange) putKeys(keys ...string) {
	e.t.Helper()
	for _, key := range keys {
		e.put(key, "<"+key+">")
	}
}

func TestDirectExchangeMatchesTheWholeKey(t *testing.T) {
	t.Parallel()
	e := anyClient(t).newExchange("direct")
	one, both, wild := e.boundQueue("a"), e.boundQueue("a", "a.b"), e.boundQueue("#", "*", "")
	e.putKeys("a", "A", "a.b", "#", "", "ab")
	one.drain("<a>")
	both.drain("<a> <a.b>")
	wild.drain("<#> <>")
}

func TestFanoutExchangeIgnoresKeys(t *testing.T) {
	t.Parallel()
	e := anyClient(t).newExchange("fanout")
	one, twice := e.boundQueue(""), e.boundQueue("x", "y")
	e.putKeys("a", "")
	e.unbind(twice, "x", nil)
	e.putKeys("b")
	one.drain("<a> <> <b>")
	twice.drain("<a> <> <b>")
}

func TestTopicExchangeMatchesWords(t *testing.T) {
	t.Parallel()
	e := anyClient(t).newExchange("topic")
	wanted := map[*queue]string{}
	for pattern, want := range map[string]string{
		"":        "<>",
		"a":       "<a>",
		"a.b":     "<a.b>",
		"*":       "<a> <b> <a*>",
		"*.*":     "<a.b> <a.> <.>",
		"a.*":     "<a.b> <a.>",
		"a.*.c":   "<a.b.c> <a..c>",
		"a.#":     "<a> <a.b> <a.b.c> <a.b.b.c> <a..c> <a.>",
		"#.b":     "<b> <a.b>",
		"a.#.c":   "<a.b.c> <a.b.b.c> <a..c>",
		"#.b.#":   "<b> <a.b> <a.b.c> <a.b.b.c>",
		"#.#.b.*": "<a.b.c> <a.b.b.c>",
		"*.#":     "<a> <b> <a.b> <a.b.c> <a.b.b.c> <a..c> <a.> <.> <a*>",
		"#":       "<> <a> <b> <a.b> <a.b.c> <a.b.b.c> <a..c> <a.> <.> <a*>",
		"a*":      "<a*>",
		"a#":      "",
		"a..c":    "<a..c>",
	} {
		wanted[e.boundQueue(pattern)] = want
	}
	e.putKeys("", "a", "b", "a.b", "a.b.c", "a.b.b.c", "a..c", "a.", ".", "a*")
	for q, want := range wanted {
		q.drain(want)
	}
}

func TestTopicUnbindLeavesOverlappingPatterns(t *testing.T) {
	t.Parallel()
	e := anyClient(t).newExchange("topic")
	q, other := e.boundQueue("a.*", "a.*.c", "#.c"), e.boundQueue("a.*")
	e.putKeys("a.c")
	e.unbind(q, "a.*", nil)
	e.unbind(q, "#.c", nil)
	e.putKeys("a.b", "a.b.c", "c")
	q.drain("<a.c> <a.b.c>")
	other.drain("<a.c> <a.b>")
}

func TestTopicPatternOfManyHashesIsMatched(t *testing.T) {
	t.Parallel()
	skipOnPeer(t, "RabbitMQ tries every way to split the key")
	e := anyClient(t).newExchange("topic")
	e.boundQueue(strings.Repeat("#.a.", 30) + "z")
	e.expectRoutable(strings.Repeat("a.", 100)+"y", false)
	e.expectRoutable(strings.Repeat("a.", 100)+"z", true)
}

func TestBindingTwiceMakesOneBindingUnlessArgumentsDiffer(t *testing.T) {
	t.Parallel()
	e := anyClient(t).newExchange("direct")
	q, note := e.boundQueue("key", "key"), table{"one": 1, "two": 2}
	e.bind(q, "key", note)
	e.put("key", "a")
	e.unbind(q, "key", nil)
	e.put("key", "b")
	e.unbind(q, "key", note)
	e.put("key", "c")
	q.drain("a b")
}

func TestHeadersExchangeMatchesHeaders(t *testing.T) {
	t.Parallel()
	b := anyBroker(t)
	messages := []message{
		withHeaders("none", nil),
		withHeaders("red", table{"colour": "red"}),
		withHeaders("both", table{"colour": "red", "size": int32(1), "more": true}),
		withHeaders("wide", table{"colour": "blue", "size": int64(1)}),
		withHeaders("text", table{"size": "1"}),
		withHeaders("x", table{"x-tag": "t"}),
		withHeaders("redx", table{"colour": "red", "x-tag": "t"}),
	}
	for name, test := range map[string]struct {
		binding table
		want    string
	}{
		"all by default":    {table{"colour": "red", "size": 1}, "both"},
		"all":               {table{"x-match": "all", "colour": "red", "size": 1}, "both"},
		"any":               {table{"x-match": "any", "colour": "red", "size": 1}, "red both wide redx"},
		"all of nothing":    {nil, "none red both wide text x redx"},
		"any of nothing":    {table{"x-match": "any"}, ""},
		"integer widths":    {table{"size": int16(1)}, "both wide"},
		"void for presence": {table{"size": nil}, "both wide text"},
		"all ignores x-":    {table{"colour": "red", "x-tag": "t"}, "red both redx"},
		"any ignores x-":    {table{"x-match": "any", "colour": "blue", "x-tag": "t"}, "wide"},
		"all-with-x":        {table{"x-match": "all-with-x", "colour": "red", "x-tag": "t"}, "redx"},
		"any-with-x":        {table{"x-match": "any-with-x", "colour": "blue", "x-tag": "t"}, "wide x redx"},
	} {
		parallel(t, name, func(t *testing.T) {
			e := b.confirming(t).newExchange("headers")
			q := e.bind(e.newQueue(nil), "ignored", test.binding)
			e.route(e.name, "key", messages...)
			e.unbind(q, "ignored", test.binding)
			e.route(e.name, "key", messages...)
			q.drain(test.want)
		})
	}
}

func TestBadMatchModeIsRefused(t *testing.T) {
	t.Parallel()
	e := anyClient(t).newExchange("headers")
	q := e.newQueue(nil)
	for _, mode := range []any{"some", 1} {
		e.expectRefusal(e.newChannel().QueueBind(q.name, "", e.name, false, table{"x-match": mode}), "x-match")
	}
}

func TestCCAndBCCAddRoutingKeys(t *testing.T) {
	t.Parallel()
	b := anyBroker(t)
	for _, kind := range []string{"direct", "topic"} {
		parallel(t, kind, func(t *testing.T) {
			e := b.confirming(t).newExchange(kind)
			queues := []*queue{e.boundQueue("to"), e.boundQueue("cc2"), e.boundQueue("bcc"), e.boundQueue("to", "cc1", "bcc")}
			other, visible := e.boundQueue("other"), table{"CC": []any{"cc1", "cc2"}, "note": "kept"}
			e.route(e.name, "to", withHeaders("a", with(visible, "BCC", []any{"bcc"})))
			for _, q := range queues {
				d := q.drain("a")[0]
				expectOrigin(t, d, e.name, "to")
				expectEqual(t, "headers", d.Headers, visible)
			}
			other.drain("")
		})
	}
}

func TestCCNamesQueuesOnTheDefaultExchange(t *testing.T) {
	t.Parallel()
	q := anyClient(t).newQueue(nil)
	m := withHeaders("a", table{"CC": []any{int32(1), q.name, q.name}}) // what is not a string is skipped
	expectEqual(t, "returned", q.isReturned("", uniqueName("missing"), m), false)
	q.drain("a")
}

func TestCCAndBCCMustBeArrays(t *testing.T) {
	t.Parallel()
	q := anyClient(t).newQueue(nil)
	for _, header := range []string{"CC", "BCC"} {
		c := q.newChannel()
		must(t, c.Publish("", q.name, false, false, withHeaders("a", table{header: "key"})))
		c.expectClosed(amqp091.PreconditionFailed, header)
	}
	q.drain("")
}
