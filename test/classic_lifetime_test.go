package test

import (
	"testing"

	"github.com/rabbitmq/amqp091-go"
)

// waysToLeave end a consumer that has a connection to itself.
var waysToLeave = map[string]func(s *subscription){
	"channel close":    func(s *subscription) { must(s.t, s.Close()) },
	"connection close": func(s *subscription) { must(s.t, s.conn.Close()) },
	"dropped socket":   func(s *subscription) { must(s.t, s.socket.Close()) },
	"channel error": func(s *subscription) {
		_, err := s.QueuePurge(uniqueName("missing"), false)
		expectError(s.t, err, amqp091.NotFound)
	},
}

// queueUses are the requests that need access to an existing queue.
var queueUses = map[string]func(q *queue) error{
	"passive declare": func(q *queue) error {
		_, err := q.QueueDeclarePassive(q.name, true, false, true, false, nil)
		return err
	},
	"consume": func(q *queue) error { _, err := q.trySubscribe(q.name, consumeFlags{}, nil); return err },
	"get":     func(q *queue) error { _, _, err := q.Get(q.name, true); return err },
	"purge":   func(q *queue) error { _, err := q.QueuePurge(q.name, false); return err },
	"bind":    func(q *queue) error { return q.QueueBind(q.name, "key", "amq.direct", false, nil) },
}

func TestUsingAMissingQueueGets404(t *testing.T) {
	t.Parallel()
	b := anyBroker(t)
	for name, use := range queueUses {
		parallel(t, name, func(t *testing.T) {
			q := &queue{b.connect(t), uniqueName("missing")}
			expectError(t, use(q), amqp091.NotFound, q.name)
			q.roundTrip()
		})
	}
}

func TestExclusiveQueueIsLockedToItsConnection(t *testing.T) {
	t.Parallel()
	exclusive := queueFlags{exclusive: true}
	q := anyClient(t).newFlaggedQueue(exclusive, nil)
	must(t, queueUses["bind"](q))
	stranger := q.reconnected()
	expectLocked := func(err error) {
		t.Helper()
		expectError(t, err, amqp091.ResourceLocked, q.name)
	}
	for _, use := range queueUses {
		expectLocked(use(q.on(stranger.newChannel())))
	}
	expectLocked(stranger.newChannel().declareQueue(q.name, exclusive, nil))
	expectLocked(stranger.newChannel().QueueUnbind(q.name, "key", "amq.direct", nil))
	_, err := stranger.newChannel().QueueDelete(q.name, false, false, false)
	expectLocked(err)
	expectLocked(q.newChannel().declareQueue(q.name, queueFlags{}, nil))

	stranger.put("a")
	must(t, q.Close())
	q.on(q.newChannel()).drain("a")
}

func TestExclusiveQueueGoesWithItsConnection(t *testing.T) {
	t.Parallel()
	b := anyBroker(t)
	for _, way := range []string{"connection close", "dropped socket"} {
		parallel(t, way, func(t *testing.T) {
			q := b.confirming(t).newFlaggedQueue(queueFlags{exclusive: true}, nil).put("a")
			waysToLeave[way](q.subscribe(q))
			q = q.reconnected()
			q.awaitDeleted()
			must(t, q.declareQueue(q.name, queueFlags{}, nil))
			q.drain("")
		})
	}
}

func TestAutoDeleteQueueGoesWithItsLastConsumer(t *testing.T) {
	t.Parallel()
	b := anyBroker(t)
	run := func(name string, leave func(s *subscription)) {
		parallel(t, name, func(t *testing.T) {
			q := b.confirming(t).newFlaggedQueue(queueFlags{autoDelete: true}, nil)
			first, last := q.newConnection().subscribe(q), q.newConnection().subscribe(q)
			leave(first)
			q.awaitConsumers(1)
			q.put("a")
			last.expect("a")
			leave(last)
			q.awaitDeleted()
		})
	}
	run("cancel", (*subscription).cancel)
	for name, leave := range waysToLeave {
		run(name, leave)
	}
}

func TestAutoDeleteQueueStaysUntilItHasHadAConsumer(t *testing.T) {
	t.Parallel()
	q := anyClient(t).newFlaggedQueue(queueFlags{autoDelete: true}, nil).put("a b")
	must(t, q.take("a")[0].Ack(false))
	must(t, q.conn.Close())
	q.reconnected().drain("b")
}

// awaitExpiry watches by publishing, since a passive declare counts as use.
func (q *queue) awaitExpiry(meanwhile func()) {
	q.t.Helper()
	eventually(q.t, "the queue to expire", func() bool {
		meanwhile()
		return q.isReturned("", q.name, message{})
	})
	q.expectNoQueue(q.name)
}

func TestQueueExpiresOnlyWhileUnused(t *testing.T) {
	t.Parallel()
	c, args := anyClient(t), table{"x-expires": 3000}
	flags := queueFlags{transient: true} // so that no slow sync uses up the time
	consumed := c.newFlaggedQueue(flags, args)
	s := c.subscribe(consumed)
	polled, redeclared, inspected := c.newFlaggedQueue(flags, args), c.newFlaggedQueue(flags, args), c.newFlaggedQueue(flags, args)
	use := func() {
		polled.drain("")
		must(t, c.declareQueue(redeclared.name, flags, args))
		inspected.counts()
	}
	// Declared last and to last longer, so the others are overdue when it goes.
	c.newFlaggedQueue(flags, table{"x-expires": 3200}).awaitExpiry(use)
	use()
	consumed.put("a")
	s.expect("a")
}

func TestQueueExpiresAfterItsLastConsumerWithoutDeadLettering(t *testing.T) {
	t.Parallel()
	dead := anyClient(t).newQueue(nil)
	q := dead.newFlaggedQueue(queueFlags{transient: true}, deadLetteringTo(dead.name, table{"x-expires": 3000}))
	s := q.subscribe(q)
	q.put("a")
	held := s.expect("a")
	s.cancel()
	must(t, held[0].Reject(true))
	q.awaitExpiry(func() {})
	dead.drain("")
}

func TestPurgeSparesUnacknowledgedMessages(t *testing.T) {
	t.Parallel()
	q, dead := anyClient(t).newDeadLettering(nil)
	held := q.put("a b c d").take("a b")
	must(t, held[1].Reject(true))
	q.awaitReady(3)
	purged, err := q.QueuePurge(q.name, false)
	must(t, err)
	expectEqual(t, "purged", purged, 3)

	must(t, held[0].Reject(true))
	q.put("e").drain("a* e")
	dead.drain("")
}

func TestQueueDeleteCountsReadyMessagesAndLeavesNothing(t *testing.T) {
	t.Parallel()
	q, dead := anyClient(t).newDeadLettering(nil)
	e := q.newExchange("fanout")
	held := e.bind(q, "", nil).put("a b c d e").take("a b")
	expectEqual(t, "deleted", q.remove(), 3)
	expectEqual(t, "deleted again", q.remove(), 0)

	// Settling what came from the old queue must not touch the new one.
	must(t, q.declareQueue(q.name, queueFlags{}, nil))
	q.put("f")
	must(t, held[0].Ack(false))
	must(t, held[1].Reject(true))
	e.expectRoutable("", false)
	q.drain("f")
	dead.drain("")
}

func TestQueueDeleteIfUnused(t *testing.T) {
	t.Parallel()
	q := anyClient(t).newQueue(nil)
	s := q.subscribe(q)
	_, err := q.newChannel().QueueDelete(q.name, true, false, false)
	q.expectRefusal(err, q.name, "use|consumer")
	s.cancel()
	_, err = q.put("a").QueueDelete(q.name, true, false, false)
	must(t, err)
	q.expectNoQueue(q.name)
}

func TestQueueDeleteIfEmptyCountsOnlyReadyMessages(t *testing.T) {
	t.Parallel()
	q := anyClient(t).newQueue(nil).put("a")
	_, err := q.newChannel().QueueDelete(q.name, false, true, false)
	q.expectRefusal(err, q.name, "empty|message")
	q.take("a")
	_, err = q.QueueDelete(q.name, false, true, false)
	must(t, err)
	q.expectNoQueue(q.name)
}
