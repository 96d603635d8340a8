package exchanges

import (
	"testing"

	"runnel/test/harness"
)

func newDirectWithAlternate(c *harness.Client, alternate string) *harness.Exchange {
	c.T.Helper()
	return c.NewFlaggedExchange("direct", harness.ExchangeFlags{}, table{"alternate-exchange": alternate})
}

func TestEachExchangeOfAChainFilters(t *testing.T) {
	t.Parallel()
	outer := harness.AnyClient(t).NewExchange("topic")
	inner := outer.Feed(outer.NewExchange("direct"), "a.*")
	q := inner.BoundQueue("a.1", "b.1")
	putKeys(outer, "a.1", "a.2", "b.1")
	harness.ExpectOrigin(t, q.Drain("<a.1>")[0], outer.Name, "a.1")
	outer.ExpectRoutable("a.2", false)

	must(t, outer.ExchangeUnbind(inner.Name, "a.*", outer.Name, false, nil))
	outer.ExpectRoutable("a.1", false)
}

func TestQueueGetsOneCopyHoweverManyPathsAndCycles(t *testing.T) {
	t.Parallel()
	top := harness.AnyClient(t).NewExchange("fanout")
	left, right := top.Feed(top.NewExchange("topic"), ""), top.Feed(top.NewExchange("direct"), "")
	left.Feed(top, "#")
	left.Feed(left, "#")
	right.Feed(left, "key")
	shared, far := left.BoundQueue("#", "*"), right.BoundQueue("key")
	right.Bind(shared, "key", nil)
	top.Bind(shared, "", nil)
	for _, e := range []*harness.Exchange{top, left, right} {
		e.Put("key", "a")
		shared.Drain("a")
		far.Drain("a")
	}
}

func TestCopiesInTwoQueuesAreIndependent(t *testing.T) {
	t.Parallel()
	e := harness.AnyClient(t).NewExchange("fanout")
	first, second := e.BoundQueue(""), e.BoundQueue("")
	e.Put("", "a b")
	held := first.Take("a b")
	must(t, held[0].Ack(false))
	must(t, held[1].Reject(true))
	first.Drain("b*")
	second.Drain("a b")
}

func TestAlternateExchangesTakeWhatNoBindingMatches(t *testing.T) {
	t.Parallel()
	last := harness.AnyClient(t).NewFlaggedExchange("topic", harness.ExchangeFlags{Internal: true}, nil)
	second := newDirectWithAlternate(last.Client, last.Name)
	first := newDirectWithAlternate(last.Client, second.Name)
	queues := map[string]*harness.Queue{"a": first.BoundQueue("a"), "b": second.BoundQueue("a", "b"), "c": last.BoundQueue("*")}
	for key, q := range queues {
		first.ExpectRoutable(key, true)
		harness.ExpectOrigin(t, q.Drain("probe")[0], first.Name, key)
	}
	first.ExpectRoutable("two.words", false)
	for _, q := range queues {
		q.Drain("")
	}
}

func TestAlternateIsSkippedOnceABindingToAnExchangeMatches(t *testing.T) {
	t.Parallel()
	alternate := harness.AnyClient(t).NewExchange("fanout")
	alternate.BoundQueue("")
	e := newDirectWithAlternate(alternate.Client, alternate.Name)
	e.Feed(e.NewExchange("fanout"), "dead end")
	e.ExpectRoutable("dead end", false)
}

func TestInnerExchangeUsesItsAlternateThoughTheOuterOneRouted(t *testing.T) {
	t.Parallel()
	outer := harness.AnyClient(t).NewExchange("fanout")
	alternate := outer.NewExchange("fanout")
	outer.Feed(newDirectWithAlternate(outer.Client, alternate.Name), "")
	direct, rest := outer.BoundQueue(""), alternate.BoundQueue("")
	outer.Put("", "a")
	direct.Drain("a")
	rest.Drain("a")
}

func TestMissingOrCircularAlternateRoutesNothing(t *testing.T) {
	t.Parallel()
	c := harness.AnyClient(t)
	late := &harness.Exchange{Client: c, Name: c.ExchangeName()}
	e := newDirectWithAlternate(c, late.Name)
	e.ExpectRoutable("key", false)
	must(t, c.DeclareExchange(late.Name, "direct", harness.ExchangeFlags{}, table{"alternate-exchange": e.Name}))
	e.ExpectRoutable("key", false)
	late.BoundQueue("key")
	e.ExpectRoutable("key", true)
}

func TestExchangesAndDeadLettersFeedStreams(t *testing.T) {
	t.Parallel()
	e := harness.AnyClient(t).NewExchange("topic")
	log := e.NewQueue(harness.StreamArgs(nil))
	e.Bind(log, "a.*", nil)
	e.Bind(log, "*.1", nil)
	q := e.Bind(e.NewQueue(harness.DeadLetteringTo(log.Name, nil)), "a.*", nil)
	putKeys(e, "a.1", "b.2", "b.1")
	q.Discard("<a.1>")

	run := e.Prefetch(10).SubscribeWith(log.Name, harness.ConsumeFlags{}, harness.From("first")).Expect("<a.1> <b.1> <a.1>")
	harness.ExpectOrigin(t, run[0], e.Name, "a.1")
	harness.ExpectEqual(t, "reason", run[2].Headers["x-first-death-reason"], "rejected")
}
