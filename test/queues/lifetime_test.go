package queues

import (
	"testing"

	"github.com/rabbitmq/amqp091-go"

	"runnel/test/harness"
)

// queueUses are the requests that need access to an existing queue.
var queueUses = map[string]func(q *harness.Queue) error{
	"passive declare": func(q *harness.Queue) error {
		_, err := q.QueueDeclarePassive(q.Name, true, false, true, false, nil)
		return err
	},
	"consume": func(q *harness.Queue) error {
		_, err := q.TrySubscribe(q.Name, harness.ConsumeFlags{}, nil)
		return err
	},
	"get":   func(q *harness.Queue) error { _, _, err := q.Get(q.Name, true); return err },
	"purge": func(q *harness.Queue) error { _, err := q.QueuePurge(q.Name, false); return err },
	"bind":  func(q *harness.Queue) error { return q.QueueBind(q.Name, "key", "amq.direct", false, nil) },
}

func TestUsingAMissingQueueGets404(t *testing.T) {
	t.Parallel()
	b := harness.AnyBroker(t)
	for name, use := range queueUses {
		harness.Parallel(t, name, func(t *testing.T) {
			q := &harness.Queue{Client: b.Connect(t), Name: harness.UniqueName("missing")}
			harness.ExpectError(t, use(q), amqp091.NotFound, q.Name)
			q.RoundTrip()
		})
	}
}

func TestExclusiveQueueIsLockedToItsConnection(t *testing.T) {
	t.Parallel()
	exclusive := harness.QueueFlags{Exclusive: true}
	q := harness.AnyClient(t).NewFlaggedQueue(exclusive, nil)
	must(t, queueUses["bind"](q))
	stranger := q.Reconnected()
	expectLocked := func(err error) {
		t.Helper()
		harness.ExpectError(t, err, amqp091.ResourceLocked, q.Name)
	}
	for _, use := range queueUses {
		expectLocked(use(q.On(stranger.NewChannel())))
	}
	expectLocked(stranger.NewChannel().DeclareQueue(q.Name, exclusive, nil))
	expectLocked(stranger.NewChannel().QueueUnbind(q.Name, "key", "amq.direct", nil))
	_, err := stranger.NewChannel().QueueDelete(q.Name, false, false, false)
	expectLocked(err)
	expectLocked(q.NewChannel().DeclareQueue(q.Name, harness.QueueFlags{}, nil))

	stranger.Put("a")
	must(t, q.Close())
	q.On(q.NewChannel()).Drain("a")
}

func TestExclusiveQueueGoesWithItsConnection(t *testing.T) {
	t.Parallel()
	b := harness.AnyBroker(t)
	for _, way := range []string{"connection close", "dropped socket"} {
		harness.Parallel(t, way, func(t *testing.T) {
			q := b.Confirming(t).NewFlaggedQueue(harness.QueueFlags{Exclusive: true}, nil).Put("a")
			harness.WaysToLeave[way](q.Subscribe(q))
			q = q.Reconnected()
			q.AwaitDeleted()
			must(t, q.DeclareQueue(q.Name, harness.QueueFlags{}, nil))
			q.Drain("")
		})
	}
}

func TestAutoDeleteQueueGoesWithItsLastConsumer(t *testing.T) {
	t.Parallel()
	b := harness.AnyBroker(t)
	run := func(name string, leave func(s *harness.Subscription)) {
		harness.Parallel(t, name, func(t *testing.T) {
			q := b.Confirming(t).NewFlaggedQueue(harness.QueueFlags{AutoDelete: true}, nil)
			first, last := q.NewConnection().Subscribe(q), q.NewConnection().Subscribe(q)
			leave(first)
			q.AwaitConsumers(1)
			q.Put("a")
			last.Expect("a")
			leave(last)
			q.AwaitDeleted()
		})
	}
	run("cancel", (*harness.Subscription).Unsubscribe)
	for name, leave := range harness.WaysToLeave {
		run(name, leave)
	}
}

func TestAutoDeleteQueueStaysUntilItHasHadAConsumer(t *testing.T) {
	t.Parallel()
	q := harness.AnyClient(t).NewFlaggedQueue(harness.QueueFlags{AutoDelete: true}, nil).Put("a b")
	must(t, q.Take("a")[0].Ack(false))
	must(t, q.Conn.Close())
	q.Reconnected().Drain("b")
}

// awaitExpiry watches by publishing, since a passive declare counts as use.
func awaitExpiry(q *harness.Queue, meanwhile func()) {
	q.T.Helper()
	eventually(q.T, "the queue to expire", func() bool {
		meanwhile()
		return q.IsReturned("", q.Name, message{})
	})
	q.ExpectNoQueue(q.Name)
}

func TestQueueExpiresOnlyWhileUnused(t *testing.T) {
	t.Parallel()
	c, args := harness.AnyClient(t), table{"x-expires": 3000}
	flags := harness.QueueFlags{Transient: true} // so that no slow sync uses up the time
	consumed := c.NewFlaggedQueue(flags, args)
	s := c.Subscribe(consumed)
	polled, redeclared, inspected := c.NewFlaggedQueue(flags, args), c.NewFlaggedQueue(flags, args), c.NewFlaggedQueue(flags, args)
	use := func() {
		polled.Drain("")
		must(t, c.DeclareQueue(redeclared.Name, flags, args))
		inspected.Counts()
	}
	// Declared last and to last longer, so the others are overdue when it goes.
	awaitExpiry(c.NewFlaggedQueue(flags, table{"x-expires": 3200}), use)
	use()
	consumed.Put("a")
	s.Expect("a")
}

func TestQueueExpiresAfterItsLastConsumerWithoutDeadLettering(t *testing.T) {
	t.Parallel()
	dead := harness.AnyClient(t).NewQueue(nil)
	q := dead.NewFlaggedQueue(harness.QueueFlags{Transient: true}, harness.DeadLetteringTo(dead.Name, table{"x-expires": 3000}))
	s := q.Subscribe(q)
	q.Put("a")
	held := s.Expect("a")
	s.Unsubscribe()
	must(t, held[0].Reject(true))
	awaitExpiry(q, func() {})
	dead.Drain("")
}

func TestPurgeSparesUnacknowledgedMessages(t *testing.T) {
	t.Parallel()
	q, dead := harness.AnyClient(t).NewDeadLettering(nil)
	held := q.Put("a b c d").Take("a b")
	must(t, held[1].Reject(true))
	q.AwaitReady(3)
	purged, err := q.QueuePurge(q.Name, false)
	must(t, err)
	harness.ExpectEqual(t, "purged", purged, 3)

	must(t, held[0].Reject(true))
	q.Put("e").Drain("a* e")
	dead.Drain("")
}

func TestQueueDeleteCountsReadyMessagesAndLeavesNothing(t *testing.T) {
	t.Parallel()
	q, dead := harness.AnyClient(t).NewDeadLettering(nil)
	e := q.NewExchange("fanout")
	held := e.Bind(q, "", nil).Put("a b c d e").Take("a b")
	harness.ExpectEqual(t, "deleted", q.Remove(), 3)
	harness.ExpectEqual(t, "deleted again", q.Remove(), 0)

	// Settling what came from the old queue must not touch the new one.
	must(t, q.DeclareQueue(q.Name, harness.QueueFlags{}, nil))
	q.Put("f")
	must(t, held[0].Ack(false))
	must(t, held[1].Reject(true))
	e.ExpectRoutable("", false)
	q.Drain("f")
	dead.Drain("")
}

func TestQueueDeleteIfUnused(t *testing.T) {
	t.Parallel()
	q := harness.AnyClient(t).NewQueue(nil)
	s := q.Subscribe(q)
	_, err := q.NewChannel().QueueDelete(q.Name, true, false, false)
	q.ExpectRefusal(err, q.Name, "use|consumer")
	s.Unsubscribe()
	_, err = q.Put("a").QueueDelete(q.Name, true, false, false)
	must(t, err)
	q.ExpectNoQueue(q.Name)
}

func TestQueueDeleteIfEmptyCountsOnlyReadyMessages(t *testing.T) {
	t.Parallel()
	q := harness.AnyClient(t).NewQueue(nil).Put("a")
	_, err := q.NewChannel().QueueDelete(q.Name, false, true, false)
	q.ExpectRefusal(err, q.Name, "empty|message")
	q.Take("a")
	_, err = q.QueueDelete(q.Name, false, true, false)
	must(t, err)
	q.ExpectNoQueue(q.Name)
}
