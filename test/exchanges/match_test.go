package exchanges

import (
	"strings"
	"testing"

	"github.com/rabbitmq/amqp091-go"

	"runnel/test/harness"
)

// putKeys publishes a message for each key, whose body is the key in brackets.
func putKeys(e *harness.Exchange, keys ...string) {
	e.T.Helper()
	for _, key := range keys {
		e.Put(key, "<"+key+">")
	}
}

func TestDirectExchangeMatchesTheWholeKey(t *testing.T) {
	t.Parallel()
	e := harness.AnyClient(t).NewExchange("direct")
	one, both, wild := e.BoundQueue("a"), e.BoundQueue("a", "a.b"), e.BoundQueue("#", "*", "")
	putKeys(e, "a", "A", "a.b", "#", "", "ab")
	one.Drain("<a>")
	both.Drain("<a> <a.b>")
	wild.Drain("<#> <>")
}

func TestFanoutExchangeIgnoresKeys(t *testing.T) {
	t.Parallel()
	e := harness.AnyClient(t).NewExchange("fanout")
	one, twice := e.BoundQueue(""), e.BoundQueue("x", "y")
	putKeys(e, "a", "")
	e.Unbind(twice, "x", nil)
	putKeys(e, "b")
	one.Drain("<a> <> <b>")
	twice.Drain("<a> <> <b>")
}

func TestTopicExchangeMatchesWords(t *testing.T) {
	t.Parallel()
	e := harness.AnyClient(t).NewExchange("topic")
	wanted := map[*harness.Queue]string{}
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
		wanted[e.BoundQueue(pattern)] = want
	}
	putKeys(e, "", "a", "b", "a.b", "a.b.c", "a.b.b.c", "a..c", "a.", ".", "a*")
	for q, want := range wanted {
		q.Drain(want)
	}
}

func TestTopicUnbindLeavesOverlappingPatterns(t *testing.T) {
	t.Parallel()
	e := harness.AnyClient(t).NewExchange("topic")
	q, other := e.BoundQueue("a.*", "a.*.c", "#.c"), e.BoundQueue("a.*")
	putKeys(e, "a.c")
	e.Unbind(q, "a.*", nil)
	e.Unbind(q, "#.c", nil)
	putKeys(e, "a.b", "a.b.c", "c")
	q.Drain("<a.c> <a.b.c>")
	other.Drain("<a.c> <a.b>")
}

func TestTopicPatternOfManyHashesIsMatched(t *testing.T) {
	t.Parallel()
	harness.SkipOnPeer(t, "RabbitMQ tries every way to split the key")
	e := harness.AnyClient(t).NewExchange("topic")
	e.BoundQueue(strings.Repeat("#.a.", 30) + "z")
	e.ExpectRoutable(strings.Repeat("a.", 100)+"y", false)
	e.ExpectRoutable(strings.Repeat("a.", 100)+"z", true)
}

func TestBindingTwiceMakesOneBindingUnlessArgumentsDiffer(t *testing.T) {
	t.Parallel()
	e := harness.AnyClient(t).NewExchange("direct")
	q, note := e.BoundQueue("key", "key"), table{"one": 1, "two": 2}
	e.Bind(q, "key", note)
	e.Put("key", "a")
	e.Unbind(q, "key", nil)
	e.Put("key", "b")
	e.Unbind(q, "key", note)
	e.Put("key", "c")
	q.Drain("a b")
}

func TestHeadersExchangeMatchesHeaders(t *testing.T) {
	t.Parallel()
	b := harness.AnyBroker(t)
	messages := []message{
		harness.WithHeaders("none", nil),
		harness.WithHeaders("red", table{"colour": "red"}),
		harness.WithHeaders("both", table{"colour": "red", "size": int32(1), "more": true}),
		harness.WithHeaders("wide", table{"colour": "blue", "size": int64(1)}),
		harness.WithHeaders("text", table{"size": "1"}),
		harness.WithHeaders("x", table{"x-tag": "t"}),
		harness.WithHeaders("redx", table{"colour": "red", "x-tag": "t"}),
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
		harness.Parallel(t, name, func(t *testing.T) {
			e := b.Confirming(t).NewExchange("headers")
			q := e.Bind(e.NewQueue(nil), "ignored", test.binding)
			e.Route(e.Name, "key", messages...)
			e.Unbind(q, "ignored", test.binding)
			e.Route(e.Name, "key", messages...)
			q.Drain(test.want)
		})
	}
}

func TestBadMatchModeIsRefused(t *testing.T) {
	t.Parallel()
	e := harness.AnyClient(t).NewExchange("headers")
	q := e.NewQueue(nil)
	for _, mode := range []any{"some", 1} {
		e.ExpectRefusal(e.NewChannel().QueueBind(q.Name, "", e.Name, false, table{"x-match": mode}), "x-match")
	}
}

func TestCCAndBCCAddRoutingKeys(t *testing.T) {
	t.Parallel()
	b := harness.AnyBroker(t)
	for _, kind := range []string{"direct", "topic"} {
		harness.Parallel(t, kind, func(t *testing.T) {
			e := b.Confirming(t).NewExchange(kind)
			queues := []*harness.Queue{e.BoundQueue("to"), e.BoundQueue("cc2"), e.BoundQueue("bcc"), e.BoundQueue("to", "cc1", "bcc")}
			other, visible := e.BoundQueue("other"), table{"CC": []any{"cc1", "cc2"}, "note": "kept"}
			e.Route(e.Name, "to", harness.WithHeaders("a", harness.With(visible, "BCC", []any{"bcc"})))
			for _, q := range queues {
				d := q.Drain("a")[0]
				harness.ExpectOrigin(t, d, e.Name, "to")
				harness.ExpectEqual(t, "headers", d.Headers, visible)
			}
			other.Drain("")
		})
	}
}

func TestCCNamesQueuesOnTheDefaultExchange(t *testing.T) {
	t.Parallel()
	q := harness.AnyClient(t).NewQueue(nil)
	m := harness.WithHeaders("a", table{"CC": []any{int32(1), q.Name, q.Name}}) // what is not a string is skipped
	harness.ExpectEqual(t, "returned", q.IsReturned("", harness.UniqueName("missing"), m), false)
	q.Drain("a")
}

func TestCCAndBCCMustBeArrays(t *testing.T) {
	t.Parallel()
	q := harness.AnyClient(t).NewQueue(nil)
	for _, header := range []string{"CC", "BCC"} {
		c := q.NewChannel()
		must(t, c.Publish("", q.Name, false, false, harness.WithHeaders("a", table{header: "key"})))
		c.ExpectClosed(amqp091.PreconditionFailed, header)
	}
	q.Drain("")
}
