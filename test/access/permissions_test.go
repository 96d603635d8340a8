package access

import (
	"regexp"
	"strings"
	"testing"

	"github.com/rabbitmq/amqp091-go"

	"runnel/test/harness"
)

// Each method must succeed with exactly the rights listed, and fail without any one of them.
func TestEachMethodNeedsExactlyItsRights(t *testing.T) {
	t.Parallel()
	n := harness.AnyBrokerWithAPI(t).NewTenant(t)
	admin := n.ConnectAs("guest", "guest")
	for _, name := range []string{"q", "doomed-q"} {
		must(t, admin.DeclareQueue(name, harness.QueueFlags{}, nil))
	}
	must(t, admin.DeclareStream("s", nil))
	for _, name := range []string{"x", "y", "doomed-x"} {
		must(t, admin.ExchangeDeclare(name, "direct", true, false, false, false, nil))
	}
	declareQueue := func(name string, args table) func(*harness.Client) error {
		return func(c *harness.Client) error { return c.DeclareQueue(name, harness.QueueFlags{}, args) }
	}
	declareExchange := func(name string, args table) func(*harness.Client) error {
		return func(c *harness.Client) error {
			return c.ExchangeDeclare(name, "direct", true, false, false, false, args)
		}
	}
	consume := func(name string, noAck bool) func(*harness.Client) error {
		return func(c *harness.Client) error {
			_, err := c.Prefetch(1).Consume(name, "", noAck, false, false, false, nil)
			return err
		}
	}
	for _, method := range []struct {
		name, needs string
		call        func(c *harness.Client) error
	}{
		{"queue.declare", "configure:new-q", declareQueue("new-q", nil)},
		{"queue.declare again", "configure:q", declareQueue("q", nil)},
		{"queue.declare with dead letters", "configure:d read:d write:x", declareQueue("d", table{"x-dead-letter-exchange": "x"})},
		{"the same again", "configure:d", declareQueue("d", table{"x-dead-letter-exchange": "x"})},
		{"dead letters to the default exchange", "configure:e read:e write:amq.default", declareQueue("e", table{"x-dead-letter-exchange": ""})},
		{"queue.declare without a name", "configure:amq.gen-", func(c *harness.Client) error {
			_, err := c.QueueDeclare("", false, true, true, false, nil)
			return err
		}},
		{"passive queue.declare", "", func(c *harness.Client) error {
			_, err := c.QueueDeclarePassive("q", true, false, false, false, nil)
			return err
		}},
		{"queue.delete", "configure:doomed-q", func(c *harness.Client) error {
			_, err := c.QueueDelete("doomed-q", false, false, false)
			return err
		}},
		{"queue.delete of nothing", "configure:absent", func(c *harness.Client) error {
			_, err := c.QueueDelete("absent", false, false, false)
			return err
		}},
		{"queue.purge", "read:q", func(c *harness.Client) error {
			_, err := c.QueuePurge("q", false)
			return err
		}},
		{"queue.bind", "write:q read:x", func(c *harness.Client) error { return c.QueueBind("q", "k", "x", false, nil) }},
		{"queue.unbind", "write:q read:x", func(c *harness.Client) error { return c.QueueUnbind("q", "k", "x", nil) }},
		{"exchange.declare", "configure:new-x", declareExchange("new-x", nil)},
		{"exchange.declare again", "configure:x", declareExchange("x", nil)},
		{"exchange.declare with an alternate", "configure:a read:a write:x", declareExchange("a", table{"alternate-exchange": "x"})},
		{"that again", "configure:a", declareExchange("a", table{"alternate-exchange": "x"})},
		{"passive exchange.declare", "", func(c *harness.Client) error {
			return c.ExchangeDeclarePassive("x", "direct", true, false, false, false, nil)
		}},
		{"exchange.delete", "configure:doomed-x", func(c *harness.Client) error { return c.ExchangeDelete("doomed-x", false, false) }},
		{"exchange.bind", "write:y read:x", func(c *harness.Client) error { return c.ExchangeBind("y", "k", "x", false, nil) }},
		{"exchange.unbind", "write:y read:x", func(c *harness.Client) error { return c.ExchangeUnbind("y", "k", "x", false, nil) }},
		{"basic.publish", "write:x", func(c *harness.Client) error { return c.TryPublish("x", "k", harness.Persistent("m")) }},
		{"basic.publish to a queue", "write:amq.default", func(c *harness.Client) error { return c.TryPublish("", "q", harness.Persistent("m")) }},
		{"basic.get", "read:q", func(c *harness.Client) error {
			_, _, err := c.Get("q", true)
			return err
		}},
		{"basic.consume", "read:q", consume("q", false)},
		{"basic.consume of a stream", "read:s", consume("s", false)},
		{"basic.consume of direct replies", "", consume("amq.rabbitmq.reply-to", true)},
	} {
		t.Run(method.name, func(t *testing.T) {
			n := &harness.Tenant{T: t, Broker: n.Broker, User: n.User, Password: n.Password, Vhost: n.Vhost}
			needs := strings.Fields(method.needs)
			// The last round lacks nothing.
			for lacking := range len(needs) + 1 {
				patterns := map[string]string{}
				for i, need := range needs {
					if right, name, _ := strings.Cut(need, ":"); i != lacking {
						patterns[right] = "^" + regexp.QuoteMeta(name)
					}
				}
				n.Grant(patterns["configure"], patterns["write"], patterns["read"])
				c := n.Connect()
				if err := method.call(c); lacking == len(needs) {
					must(t, err)
				} else {
					right, name, _ := strings.Cut(needs[lacking], ":")
					harness.ExpectError(t, err, amqp091.AccessRefused, right+" access to", "'"+name, n.Vhost, n.User)
				}
				must(t, c.Conn.Close())
			}
		})
	}
}

func TestPermissionPatterns(t *testing.T) {
	t.Parallel()
	n := harness.AnyBrokerWithAPI(t).NewTenant(t)
	for pattern, names := range map[string]struct{ allowed, refused string }{
		`sensor`:               {"sensor my-sensor-1", "Sensor sens"},
		`^(a|b)\.\d+$`:         {"a.1 b.22", "a.x ab.1 a.1z"},
		`^(?!private\.|x$).*z`: {"z xz a.private.z", "private.z x a"},
	} {
		n.Grant(pattern, "", "")
		c := n.Connect()
		for name := range strings.FieldsSeq(names.allowed) {
			must(t, c.DeclareQueue(name, harness.QueueFlags{}, nil))
		}
		for name := range strings.FieldsSeq(names.refused) {
			harness.ExpectError(t, c.NewChannel().DeclareQueue(name, harness.QueueFlags{}, nil), amqp091.AccessRefused)
		}
	}
}

func TestOnlyAnImpersonatorSetsAnotherUserID(t *testing.T) {
	t.Parallel()
	n := harness.AnyBrokerWithAPI(t).NewTenant(t)
	must(t, n.Connect().TryPublish("", "none", message{UserId: n.User}))
	harness.ExpectError(t, n.Connect().TryPublish("", "none", message{UserId: "guest"}), amqp091.PreconditionFailed, "user_id")
	n.Broker.MustCallAPI(t, "PUT", "users/"+n.User, table{"password": n.Password, "tags": "impersonator"})
	must(t, n.Connect().TryPublish("", "none", message{UserId: "guest"}))
}

func TestAChangedPermissionAppliesToOpenConnections(t *testing.T) {
	t.Parallel()
	harness.SkipOnPeer(t, "RabbitMQ's channels and consumers keep what they were once allowed")
	n := harness.StartBroker(t).NewTenant(t)
	publisher, kept, stopped := n.Connect(), n.Connect(), n.Connect()
	keptQueue, stoppedQueue := kept.NewQueue(nil), stopped.NewQueue(nil)
	subscription := kept.Subscribe(keptQueue)
	stopped.Subscribe(stoppedQueue)

	n.Grant("", `^amq\.default$`, "^"+keptQueue.Name+"$")
	stopped.ExpectClosed(amqp091.ConnectionForced, "may no longer read", stoppedQueue.Name)
	publisher.Route("", keptQueue.Name, harness.Persistent("a"))
	subscription.Expect("a")

	n.Grant("", "", ".*")
	must(t, publisher.Publish("", keptQueue.Name, false, false, harness.Persistent("refused")))
	publisher.ExpectClosed(amqp091.AccessRefused, "write access", "amq.default")

	n.Grant("", ".*", ".*")
	must(t, publisher.TryPublish("", keptQueue.Name, harness.Persistent("b")))
	subscription.Expect("b")

	n.Broker.MustCallAPI(t, "DELETE", "permissions/"+n.Vhost+"/"+n.User, nil)
	kept.ExpectClosed(amqp091.ConnectionForced, "permission", "removed")
	_, err := n.Broker.LogIn(t, n.User, n.Password, n.Vhost)
	harness.ExpectError(t, err, amqp091.NotAllowed, "no permission")
}

// Reading a stream removes nothing, so the right to read must not empty it for every other reader.
func TestPurgingAStreamNeedsConfigureToo(t *testing.T) {
	t.Parallel()
	n := harness.StartBroker(t).NewTenant(t)
	must(t, n.Connect().DeclareStream("s", nil))
	must(t, n.Connect().TryPublish("", "s", harness.Persistent("m")))
	n.Grant("", ".*", ".*")
	_, err := n.Connect().QueuePurge("s", false)
	harness.ExpectError(t, err, amqp091.AccessRefused, "configure access to", "'s'")
	n.Grant(".*", "", ".*")
	purged, err := n.Connect().QueuePurge("s", false)
	must(t, err)
	harness.ExpectEqual(t, "the messages purged", purged, 1)
}
