package test

import (
	"testing"
	"time"

	"github.com/rabbitmq/amqp091-go"
)

// longTTL is a time to live, in milliseconds, that no test outlasts.
const longTTL = 3_600_000

func expiring(body, milliseconds string) message {
	m := persistent(body)
	m.Expiration = milliseconds
	return m
}

func TestMessagesExpireWithNobodyLookingButNotEarly(t *testing.T) {
	t.Parallel()
	const ttl = 300 * time.Millisecond
	b := anyBroker(t)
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
		parallel(t, name, func(t *testing.T) {
			q, dead := b.confirming(t).newDeadLettering(test.args)
			s, start := dead.newConnection().subscribe(dead), time.Now()
			q.putMessages(expiring("a", test.expiration), expiring("b", test.expiration))
			s.expect("a b")
			// The slack is for clocks that count whole milliseconds.
			if lived := time.Since(start); lived < ttl-5*time.Millisecond {
				t.Errorf("expired after %v, want at least %v", lived, ttl)
			}
			q.drain("")
		})
	}
}

func TestExpiredMessageIsDroppedWithoutADeadLetterExchange(t *testing.T) {
	t.Parallel()
	q := anyClient(t).newQueue(nil).putMessages(expiring("a", "1"), expiring("b", "3600000"), persistent("c"))
	q.awaitReady(2)
	q.drain("b c")
}

// outlast returns once a message published earlier with this TTL is overdue.
func (c *client) outlast(milliseconds int) {
	c.t.Helper()
	c.newQueue(table{"x-message-ttl": milliseconds + 10}).put("clock").awaitReady(0)
}

func TestMessageBehindALiveOneExpiresAtTheHead(t *testing.T) {
	t.Parallel()
	q, dead := anyClient(t).newDeadLettering(nil)
	q.putMessages(persistent("a"), expiring("b", "20"), persistent("c"))
	q.outlast(20)
	q.subscribe(q).expect("a c")
	dead.awaitAndDrain("b")
}

func TestZeroTTLDeliversOnlyToAConsumerWithRoom(t *testing.T) {
	t.Parallel()
	b := anyBroker(t)
	for name, test := range map[string]struct {
		args       table
		expiration string
	}{"by queue": {table{"x-message-ttl": 0}, ""}, "by message": {nil, "0"}} {
		parallel(t, name, func(t *testing.T) {
			q, dead := b.confirming(t).newDeadLettering(test.args)
			q.putMessages(expiring("unheard", test.expiration))
			dead.awaitAndDrain("unheard")

			s := q.newConnection().prefetch(1).subscribe(q)
			q.putMessages(expiring("heard", test.expiration))
			s.expect("heard")
			q.putMessages(expiring("excess", test.expiration))
			dead.awaitAndDrain("excess")
		})
	}
}

func TestDeliveredMessageExpiresOnlyOnceRequeued(t *testing.T) {
	t.Parallel()
	q, dead := anyClient(t).newDeadLettering(table{"x-message-ttl": 1500})
	s := q.subscribe(q)
	q.put("a b")
	held := s.expect("a b")
	q.outlast(1500)
	dead.drain("")

	// With a fresh TTL it would go straight back to the consumer.
	must(t, held[0].Ack(false))
	must(t, held[1].Reject(true))
	expectDeaths(t, dead.awaitAndDrain("b")[0], death(q, "expired", 1))
}

func TestBadExpirationClosesTheChannel(t *testing.T) {
	t.Parallel()
	q := anyClient(t).newQueue(nil)
	for _, expiration := range []string{"soon", "-1", "1.5", "10 ", "99999999999999999999"} {
		c := q.newChannel()
		must(t, c.Publish("", q.name, false, false, expiring("a", expiration)))
		c.expectClosed(amqp091.PreconditionFailed, "expiration")
	}
	q.drain("")
}
