package test

import "testing"

func (c *client) newDirectWithAlternate(alternate string) *exchange {
	c.t.Helper()
	return c.newFlaggedExchange("direct", exchangeFlags{}, table{"alternate-exchange": alternate})
}

func TestEachExchangeOfAChainFilters(t *testing.T) {
	t.Parallel()
	outer := anyClient(t).newExchange("topic")
	inner := outer.feed(outer.newExchange("direct"), "a.*")
	q := inner.boundQueue("a.1", "b.1")
	outer.putKeys("a.1", "a.2", "b.1")
	expectOrigin(t, q.drain("<a.1>")[0], outer.name, "a.1")
	outer.expectRoutable("a.2", false)

	must(t, outer.ExchangeUnbind(inner.name, "a.*", outer.name, false, nil))
	outer.expectRoutable("a.1", false)
}

func TestQueueGetsOneCopyHoweverManyPathsAndCycles(t *testing.T) {
	t.Parallel()
	top := anyClient(t).newExchange("fanout")
	left, right := top.feed(top.newExchange("topic"), ""), top.feed(top.newExchange("direct"), "")
	left.feed(top, "#")
	left.feed(left, "#")
	right.feed(left, "key")
	shared, far := left.boundQueue("#", "*"), right.boundQueue("key")
	right.bind(shared, "key", nil)
	top.bind(shared, "", nil)
	for _, e := range []*exchange{top, left, right} {
		e.put("key", "a")
		shared.drain("a")
		far.drain("a")
	}
}

func TestCopiesInTwoQueuesAreIndependent(t *testing.T) {
	t.Parallel()
	e := anyClient(t).newExchange("fanout")
	first, second := e.boundQueue(""), e.boundQueue("")
	e.put("", "a b")
	held := first.take("a b")
	must(t, held[0].Ack(false))
	must(t, held[1].Reject(true))
	first.drain("b*")
	second.drain("a b")
}

func TestAlternateExchangesTakeWhatNoBindingMatches(t *testing.T) {
	t.Parallel()
	last := anyClient(t).newFlaggedExchange("topic", exchangeFlags{internal: true}, nil)
	second := last.newDirectWithAlternate(last.name)
	first := last.newDirectWithAlternate(second.name)
	queues := map[string]*queue{"a": first.boundQueue("a"), "b": second.boundQueue("a", "b"), "c": last.boundQueue("*")}
	for key, q := range queues {
		first.expectRoutable(key, true)
		expectOrigin(t, q.drain("probe")[0], first.name, key)
	}
	first.expectRoutable("two.words", false)
	for _, q := range queues {
		q.drain("")
	}
}

func TestAlternateIsSkippedOnceABindingToAnExchangeMatches(t *testing.T) {
	t.Parallel()
	alternate := anyClient(t).newExchange("fanout")
	alternate.boundQueue("")
	e := alternate.newDirectWithAlternate(alternate.name)
	e.feed(e.newExchange("fanout"), "dead end")
	e.expectRoutable("dead end", false)
}

func TestInnerExchangeUsesItsAlternateThoughTheOuterOneRouted(t *testing.T) {
	t.Parallel()
	outer := anyClient(t).newExchange("fanout")
	alternate := outer.newExchange("fanout")
	outer.feed(outer.newDirectWithAlternate(alternate.name), "")
	direct, rest := outer.boundQueue(""), alternate.boundQueue("")
	outer.put("", "a")
	direct.drain("a")
	rest.drain("a")
}

func TestMissingOrCircularAlternateRoutesNothing(t *testing.T) {
	t.Parallel()
	c := anyClient(t)
	late := &exchange{c, c.exchangeName()}
	e := c.newDirectWithAlternate(late.name)
	e.expectRoutable("key", false)
	must(t, c.declareExchange(late.name, "direct", exchangeFlags{}, table{"alternate-exchange": e.name}))
	e.expectRoutable("key", false)
	late.boundQueue("key")
	e.expectRoutable("key", true)
}

func TestExchangesAndDeadLettersFeedStreams(t *testing.T) {
	t.Parallel()
	e := anyClient(t).newExchange("topic")
	log := e.newQueue(streamArgs(nil))
	e.bind(log, "a.*", nil)
	e.bind(log, "*.1", nil)
	q := e.bind(e.newQueue(deadLetteringTo(log.name, nil)), "a.*", nil)
	e.putKeys("a.1", "b.2", "b.1")
	q.discard("<a.1>")

	run := e.prefetch(10).subscribeWith(log.name, consumeFlags{}, from("first")).expect("<a.1> <b.1> <a.1>")
	expectOrigin(t, run[0], e.name, "a.1")
	expectEqual(t, "reason", run[2].Headers["x-first-death-reason"], "rejected")
}
