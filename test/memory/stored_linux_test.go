package memory

import (
	"bytes"
	"fmt"
	"strings"
	"testing"

	"runnel/test/harness"
)

func TestAMessageExpiresInManyDeadLetteringQueues(t *testing.T) {
	b := startBox(t)
	c := b.Confirming(t)
	target := c.NewQueue(nil)
	for range 300 {
		q := c.NewQueue(table{"x-message-ttl": 500, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": target.Name})
		must(t, c.QueueBind(q.Name, "", "amq.fanout", false, nil))
	}
	c.Route("amq.fanout", "", message{DeliveryMode: 2, Body: make([]byte, 1e6)})
	eventually(t, "the first dead letters", func() bool { return target.Counts().Messages >= 50 })
	b.expectSurvival()
	target = target.Reconnected()
	eventually(t, "all dead letters", func() bool { return target.Counts().Messages >= 300 })
}

func TestLargeDefinitionsAreRefusedByNameAndTheRestStartAgain(t *testing.T) {
	long := strings.Repeat("x", 15*kiB)
	for name, declare := range map[string]func(c *harness.Client, name string) error{
		"priorities": func(c *harness.Client, name string) error {
			return c.DeclareQueue(name, harness.QueueFlags{}, table{"x-max-priority": 255})
		},
		"arguments of queues": func(c *harness.Client, name string) error {
			return c.DeclareQueue(name, harness.QueueFlags{}, table{"note": long})
		},
		"arguments of bindings": func(c *harness.Client, name string) error {
			return c.ExchangeBind("amq.fanout", "", "amq.headers", false, table{name: long})
		},
		"words of patterns": func(c *harness.Client, name string) error {
			return c.ExchangeBind("amq.fanout", name+strings.Repeat(".a", 120), "amq.topic", false, nil)
		},
	} {
		t.Run(name, func(t *testing.T) {
			b := startBox(t)
			c := b.Connect(t)
			// It keeps room for the check at the end.
			spare := c.NewQueue(table{"x-max-priority": 20})
			var err error
			for i := 0; i < 2000 && err == nil; i++ {
				err = declare(c, fmt.Sprint("n", i))
			}
			c.ExpectRefusal(err, `limits\.memory`)
			b.MustCallAPI(t, "GET", "definitions", nil)
			spare.On(c.NewChannel()).Remove()
			b.expectSurvival()
		})
	}
}

func TestAMessageStoredUnderHigherLimitsIsDeliveredAndHarmsNobody(t *testing.T) {
	b := newBox(t)
	b.Env = append(b.Env, "RUNNEL_LIMITS_MAX_MESSAGE_SIZE=64MiB")
	b.Start()
	c := b.Confirming(t)
	large := message{DeliveryMode: 2, Body: bytes.Repeat([]byte("0123456789abcdef"), 64*miB/16)}
	target := c.NewQueue(nil)
	q := c.NewQueue(table{"x-dead-letter-exchange": "", "x-dead-letter-routing-key": target.Name}).PutMessages(large)
	b.Stop()
	b.Env = b.Env[:len(b.Env)-1]
	b.start()

	status, text := b.CallAPI(t, "POST", "queues/%2F/"+q.Name+"/get", table{"ackmode": "ack_requeue_false"})
	if status != 400 || !strings.Contains(text, "limits.memory") {
		t.Errorf("a get over HTTP got %d %.200s, want a refusal by name", status, text)
	}
	q = q.Reconnected()
	d, found, err := q.Get(q.Name, false)
	must(t, err)
	if !found || !bytes.Equal(d.Body, large.Body) {
		t.Fatalf("got a body of %d bytes that is not the one published", len(d.Body))
	}

	// As a dead letter it would have to be in memory whole. It waits, and others pass it.
	must(t, d.Reject(false))
	must(t, q.Put("a").Take("a")[0].Reject(false))
	target.On(q.Client).AwaitAndDrain("a")
	b.Shell(t).Ok("queues", "show", q.Name).Shows(`limits\.memory`)
	b.expectSurvival()
	b.Stop()
	b.Env = append(b.Env, "RUNNEL_LIMITS_MAX_MESSAGE_SIZE=64MiB")
	b.Start()
	target = target.Reconnected()
	eventually(t, "the large dead letter", func() bool {
		d, _, err := target.Get(target.Name, true)
		must(t, err)
		return len(d.Body) == len(large.Body)
	})
}
