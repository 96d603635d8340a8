package queues

import (
	"testing"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"runnel/test/harness"
)

// longTTL is a time to live, in milliseconds, that no test outlasts.
const longTTL = 3_600_000

func expiring(body, milliseconds string) message {
	m := harness.Persistent(body)
	m.Expiration = milliseconds
	return m
}

func TestMessagesExpireWithNobodyLookingButNotEarly(t *testing.T) {
	t.Parallel()
	const ttl = 300 * time.Millisecond
	b := harness.AnyBroker(t)
	for name, test := range map[string]struct {
		args       table
		expiration string
	}{
		"by queue":             {table{"x-message-ttl": 300}, ""},
		"by message":           {nil, "300"},
		"queue's is shorter":   {table{"x-message-ttl": 300}, "3600000"},
		"message's is shorter": {table{"x-message-ttl": longTTL}, "300"},
		"with priorities":      {table{"x-message-ttl": 300, "x-max-priority": 3}, ""},
	} {
		harness.Parallel(t, name, func(t *testing.T) {
			q, dead := b.Confirming(t).NewDeadLettering(test.args)
			s, start := dead.NewConnection().Subscribe(dead), time.Now()
			q.PutMessages(expiring("a", test.expiration), expiring("b", test.expiration))
			s.Expect("a b")
			// The slack is for clocks that count whole milliseconds.
			if lived := time.Since(start); lived < ttl-5*time.Millisecond {
				t.Errorf("expired after %v, want at least %v", lived, ttl)
			}
			q.Drain("")
		})
	}
}

func TestExpiredMessageIsDroppedWithoutADeadLetterExchange(t *testing.T) {
	t.Parallel()
	q := harness.AnyClient(t).NewQueue(nil).PutMessages(expiring("a", "1"), expiring("b", "3600000"), harness.Persistent("c"))
	q.AwaitReady(2)
	q.Drain("b c")
}

// outlast returns once a message published earlier with this TTL is overdue.
func outlast(c *harness.Client, milliseconds int) {
	c.T.Helper()
	c.NewQueue(table{"x-message-ttl": milliseconds + 10}).Put("clock").AwaitReady(0)
}

func TestMessageBehindALiveOneExpiresAtTheHead(t *testing.T) {
	t.Parallel()
	q, dead := harness.AnyClient(t).NewDeadLettering(nil)
	q.PutMessages(harness.Persistent("a"), expiring("b", "20"), harness.Persistent("c"))
	outlast(q.Client, 20)
	q.Subscribe(q).Expect("a c")
	dead.AwaitAndDrain("b")
}

func TestZeroTTLDeliversOnlyToAConsumerWithRoom(t *testing.T) {
	t.Parallel()
	b := harness.AnyBroker(t)
	for name, test := range map[string]struct {
		args       table
		expiration string
	}{"by queue": {table{"x-message-ttl": 0}, ""}, "by message": {nil, "0"}} {
		harness.Parallel(t, name, func(t *testing.T) {
			q, dead := b.Confirming(t).NewDeadLettering(test.args)
			q.PutMessages(expiring("unheard", test.expiration))
			dead.AwaitAndDrain("unheard")

			s := q.NewConnection().Prefetch(1).Subscribe(q)
			q.PutMessages(expiring("heard", test.expiration))
			s.Expect("heard")
			q.PutMessages(expiring("excess", test.expiration))
			dead.AwaitAndDrain("excess")
		})
	}
}

func TestDeliveredMessageExpiresOnlyOnceRequeued(t *testing.T) {
	t.Parallel()
	q, dead := harness.AnyClient(t).NewDeadLettering(table{"x-message-ttl": 1500})
	s := q.Subscribe(q)
	q.Put("a b")
	held := s.Expect("a b")
	outlast(q.Client, 1500)
	dead.Drain("")

	// With a fresh TTL it would go straight back to the consumer.
	must(t, held[0].Ack(false))
	must(t, held[1].Reject(true))
	expectDeaths(t, dead.AwaitAndDrain("b")[0], death(q, "expired", 1))
}

func TestBadExpirationClosesTheChannel(t *testing.T) {
	t.Parallel()
	q := harness.AnyClient(t).NewQueue(nil)
	for _, expiration := range []string{"soon", "-1", "1.5", "10 ", "99999999999999999999"} {
		c := q.NewChannel()
		must(t, c.Publish("", q.Name, false, false, expiring("a", expiration)))
		c.ExpectClosed(amqp091.PreconditionFailed, "expiration")
	}
	q.Drain("")
}
