package test

import (
	"regexp"
	"strings"
	"testing"

	"github.com/rabbitmq/amqp091-go"
)

// Each method must succeed with exactly the rights listed, and fail without any one of them.
func TestEachMethodNeedsExactlyItsRights(t *testing.T) {
	t.Parallel()
	n := accessBroker(t).newTenant(t)
	admin := n.connectAs("guest", "guest")
	for _, name := range []string{"q", "doomed-q"} {
		must(t, admin.declareQueue(name, queueFlags{}, nil))
	}
	must(t, admin.declare("s", nil))
	for _, name := range []string{"x", "y", "doomed-x"} {
		must(t, admin.ExchangeDeclare(name, "direct", true, false, false, false, nil))
	}
	declareQueue := func(name string, args table) func(*client) error {
		return func(c *client) error { return c.declareQueue(name, queueFlags{}, args) }
	}
	declareExchange := func(name string, args table) func(*client) error {
		return func(c *client) error { return c.ExchangeDeclare(name, "direct", true, false, false, false, args) }
	}
	consume := func(name string, noAck bool) func(*client) error {
		return func(c *client) error {
			_, err := c.prefetch(1).Consume(name, "", noAck, false, false, false, nil)
			return err
		}
	}
	for _, method := range []struct {
		name, needs string
		call        func(c *client) error
	}{
		{"queue.declare", "configure:new-q", declareQueue("new-q", nil)},
		{"queue.declare again", "configure:q", declareQueue("q", nil)},
		{"queue.declare with dead letters", "configure:d read:d write:x", declareQueue("d", table{"x-dead-letter-exchange": "x"})},
		{"the same again", "configure:d", declareQueue("d", table{"x-dead-letter-exchange": "x"})},
		{"dead letters to the default exchange", "configure:e read:e write:amq.default", declareQueue("e", table{"x-dead-letter-exchange": ""})},
		{"queue.declare without a name", "configure:amq.gen-", func(c *client) error {
			_, err := c.QueueDeclare("", false, true, true, false, nil)
			return err
		}},
		{"passive queue.declare", "", func(c *client) error {
			_, err := c.QueueDeclarePassive("q", true, false, false, false, nil)
			return err
		}},
		{"queue.delete", "configure:doomed-q", func(c *client) error {
			_, err := c.QueueDelete("doomed-q", false, false, false)
			return err
		}},
		{"queue.delete of nothing", "configure:absent", func(c *client) error {
			_, err := c.QueueDelete("absent", false, false, false)
			return err
		}},
		{"queue.purge", "read:q", func(c *client) error {
			_, err := c.QueuePurge("q", false)
			return err
		}},
		{"queue.bind", "write:q read:x", func(c *client) error { return c.QueueBind("q", "k", "x", false, nil) }},
		{"queue.unbind", "write:q read:x", func(c *client) error { return c.QueueUnbind("q", "k", "x", nil) }},
		{"exchange.declare", "configure:new-x", declareExchange("new-x", nil)},
		{"exchange.declare again", "configure:x", declareExchange("x", nil)},
		{"exchange.declare with an alternate", "configure:a read:a write:x", declareExchange("a", table{"alternate-exchange": "x"})},
		{"that again", "configure:a", declareExchange("a", table{"alternate-exchange": "x"})},
		{"passive exchange.declare", "", func(c *client) error { return c.ExchangeDeclarePassive("x", "direct", true, false, false, false, nil) }},
		{"exchange.delete", "configure:doomed-x", func(c *client) error { return c.ExchangeDelete("doomed-x", false, false) }},
		{"exchange.bind", "write:y read:x", func(c *client) error { return c.ExchangeBind("y", "k", "x", false, nil) }},
		{"exchange.unbind", "write:y read:x", func(c *client) error { return c.ExchangeUnbind("y", "k", "x", false, nil) }},
		{"basic.publish", "write:x", func(c *client) error { return c.accessPublish("x", "k", persistent("m")) }},
		{"basic.publish to a queue", "write:amq.default", func(c *client) error { return c.accessPublish("", "q", persistent("m")) }},
		{"basic.get", "read:q", func(c *client) error {
			_, _, err := c.Get("q", true)
			return err
		}},
		{"basic.consume", "read:q", consume("q", false)},
		{"basic.consume of a stream", "read:s", consume("s", false)},
		{"basic.consume of direct replies", "", consume("amq.rabbitmq.reply-to", true)},
	} {
		t.Run(method.name, func(t *testing.T) {
			n := &tenant{t, n.broker, n.user, n.password, n.vhost}
			needs := strings.Fields(method.needs)
			// The last round lacks nothing.
			for lacking := range len(needs) + 1 {
				patterns := map[string]string{}
				for i, need := range needs {
					if right, name, _ := strings.Cut(need, ":"); i != lacking {
						patterns[right] = "^" + regexp.QuoteMeta(name)
					}
				}
				n.grant(patterns["configure"], patterns["write"], patterns["read"])
				c := n.connect()
				if err := method.call(c); lacking == len(needs) {
					must(t, err)
				} else {
					right, name, _ := strings.Cut(needs[lacking], ":")
					expectError(t, err, amqp091.AccessRefused, right+" access to", "'"+name, n.vhost, n.user)
				}
				must(t, c.conn.Close())
			}
		})
	}
}

func TestPermissionPatterns(t *testing.T) {
	t.Parallel()
	n := accessBroker(t).newTenant(t)
	for pattern, names := range map[string]struct{ allowed, refused string }{
		`sensor`:               {"sensor my-sensor-1", "Sensor sens"},
		`^(a|b)\.\d+$`:         {"a.1 b.22", "a.x ab.1 a.1z"},
		`^(?!private\.|x$).*z`: {"z xz a.private.z", "private.z x a"},
	} {
		n.grant(pattern, "", "")
		c := n.connect()
		for name := range strings.FieldsSeq(names.allowed) {
			must(t, c.declareQueue(name, queueFlags{}, nil))
		}
		for name := range strings.FieldsSeq(names.refused) {
			expectError(t, c.newChannel().declareQueue(name, queueFlags{}, nil), amqp091.AccessRefused)
		}
	}
}

func TestOnlyAnImpersonatorSetsAnotherUserID(t *testing.T) {
	t.Parallel()
	n := accessBroker(t).newTenant(t)
	must(t, n.connect().accessPublish("", "none", message{UserId: n.user}))
	expectError(t, n.connect().accessPublish("", "none", message{UserId: "guest"}), amqp091.PreconditionFailed, "user_id")
	n.broker.accessChange(t, "PUT", "users/"+n.user, table{"password": n.password, "tags": "impersonator"})
	must(t, n.connect().accessPublish("", "none", message{UserId: "guest"}))
}

func TestAChangedPermissionAppliesToOpenConnections(t *testing.T) {
	t.Parallel()
	skipOnPeer(t, "RabbitMQ's channels and consumers keep what they were once allowed")
	n := startBroker(t).newTenant(t)
	publisher, kept, stopped := n.connect(), n.connect(), n.connect()
	keptQueue, stoppedQueue := kept.newQueue(nil), stopped.newQueue(nil)
	subscription := kept.subscribe(keptQueue)
	stopped.subscribe(stoppedQueue)

	n.grant("", `^amq\.default$`, "^"+keptQueue.name+"$")
	stopped.expectClosed(amqp091.ConnectionForced, "may no longer read", stoppedQueue.name)
	publisher.route("", keptQueue.name, persistent("a"))
	subscription.expect("a")

	n.grant("", "", ".*")
	must(t, publisher.Publish("", keptQueue.name, false, false, persistent("refused")))
	publisher.expectClosed(amqp091.AccessRefused, "write access", "amq.default")

	n.grant("", ".*", ".*")
	must(t, publisher.accessPublish("", keptQueue.name, persistent("b")))
	subscription.expect("b")

	n.broker.accessChange(t, "DELETE", "permissions/"+n.vhost+"/"+n.user, nil)
	kept.expectClosed(amqp091.ConnectionForced, "permission", "removed")
	_, err := n.broker.accessLogin(t, n.user, n.password, n.vhost)
	expectError(t, err, amqp091.NotAllowed, "no permission")
}

// Reading a stream removes nothing, so the right to read must not empty it for every other reader.
func TestPurgingAStreamNeedsConfigureToo(t *testing.T) {
	t.Parallel()
	n := startBroker(t).newTenant(t)
	must(t, n.connect().declare("s", nil))
	must(t, n.connect().accessPublish("", "s", persistent("m")))
	n.grant("", ".*", ".*")
	_, err := n.connect().QueuePurge("s", false)
	expectError(t, err, amqp091.AccessRefused, "configure access to", "'s'")
	n.grant(".*", "", ".*")
	purged, err := n.connect().QueuePurge("s", false)
	must(t, err)
	expectEqual(t, "the messages purged", purged, 1)
}
