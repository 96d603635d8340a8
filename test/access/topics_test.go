package access

import (
	"testing"

	"github.com/rabbitmq/amqp091-go"

	"runnel/test/harness"
	"runnel/test/support/testenv"
)

func limitTopics(n *harness.Tenant, exchange, write, read string) {
	n.T.Helper()
	n.Broker.MustCallAPI(n.T, "PUT", "topic-permissions/"+n.Vhost+"/"+n.User, table{"exchange": exchange, "write": write, "read": read})
}

func expectTopicRefusal(t *testing.T, err error, right, key string) {
	t.Helper()
	harness.ExpectError(t, err, amqp091.AccessRefused, right+" access to topic '"+key+"'")
}

func TestTopicPermissionsLimitPublishingAndBinding(t *testing.T) {
	t.Parallel()
	n := harness.AnyBrokerWithAPI(t).NewTenant(t)
	limitTopics(n, "amq.topic", `^{username}\.`, `^{vhost}\.`)
	limitTopics(n, "amq.direct", "", "")
	c, written, read := n.Connect(), n.User+".a", n.Vhost+".#"
	must(t, c.DeclareQueue("q", harness.QueueFlags{}, nil))
	must(t, c.ExchangeDeclare("free", "topic", true, false, false, false, nil))

	must(t, c.TryPublish("amq.topic", written, message{}))
	expectTopicRefusal(t, c.TryPublish("amq.topic", read, message{}), "write", read)
	must(t, c.QueueBind("q", read, "amq.topic", false, nil))
	must(t, c.QueueUnbind("q", read, "amq.topic", nil))
	must(t, c.ExchangeBind("free", read, "amq.topic", false, nil))
	expectTopicRefusal(t, c.NewChannel().QueueBind("q", written, "amq.topic", false, nil), "read", written)
	expectTopicRefusal(t, c.NewChannel().QueueUnbind("q", "#", "amq.topic", nil), "read", "#")
	expectTopicRefusal(t, c.NewChannel().ExchangeBind("free", "#", "amq.topic", false, nil), "read", "#")
	expectTopicRefusal(t, c.NewChannel().ExchangeUnbind("free", "#", "amq.topic", false, nil), "read", "#")

	// Only the exchange that is published to counts, and only if it is a topic exchange.
	must(t, c.ExchangeBind("amq.topic", "#", "free", false, nil))
	must(t, c.TryPublish("free", "other", message{}))
	must(t, c.TryPublish("amq.direct", "other", message{}))
	must(t, c.QueueBind("q", "other", "amq.direct", false, nil))
	must(t, c.DeclareQueue("keeps-keys", harness.QueueFlags{}, table{"x-dead-letter-exchange": "amq.topic"}))

	t.Run("CC and BCC", func(t *testing.T) {
		for _, header := range []string{"CC", "BCC"} {
			must(t, c.TryPublish("amq.topic", written, message{Headers: table{header: []any{written}}}))
			expectTopicRefusal(t, c.TryPublish("amq.topic", written, message{Headers: table{header: []any{written, "other"}}}), "write", "other")
		}
	})
	t.Run("the key of dead letters", func(t *testing.T) {
		harness.SkipOnPeer(t, "RabbitMQ lets dead letters have any key")
		limitTopics(n, "later", "", "")
		declare := func(name, exchange, key string) error {
			return c.NewChannel().DeclareQueue(name, harness.QueueFlags{}, table{"x-dead-letter-exchange": exchange, "x-dead-letter-routing-key": key})
		}
		must(t, declare("own", "amq.topic", written))
		must(t, declare("direct", "amq.direct", "other"))
		expectTopicRefusal(t, declare("d", "amq.topic", "other"), "write", "other")
		expectTopicRefusal(t, declare("d", "later", "other"), "write", "other")
	})
}

func TestATopicPermissionAppliesAtOnceToOpenChannels(t *testing.T) {
	t.Parallel()
	n := harness.StartBroker(t).NewTenant(t)
	c := n.Connect()
	// The same message each time, whose route the broker might remember.
	confirmed := func() bool {
		confirm, err := c.PublishWithDeferredConfirm("amq.topic", "a", false, false, message{Body: []byte("same")})
		must(t, err)
		return confirm.Wait()
	}
	harness.ExpectEqual(t, "confirmed with no limit", confirmed(), true)
	limitTopics(n, "amq.topic", "^a", "")
	harness.ExpectEqual(t, "confirmed within the limit", confirmed(), true)
	limitTopics(n, "amq.topic", "^b", "")
	harness.ExpectEqual(t, "confirmed outside the limit", confirmed(), false)
	expectTopicRefusal(t, testenv.Receive(t, "the broker's close", c.Closing), "write", "a")
	n.Broker.MustCallAPI(t, "DELETE", "topic-permissions/"+n.Vhost+"/"+n.User+"/amq.topic", nil)
	must(t, c.TryPublish("amq.topic", "a", message{}))
}

func TestCommandsLimitTopics(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)
	sh := b.Shell(t)
	sh.Ok("users", "topics").Is("No topic permissions.\n")
	sh.Fails(2, "--write, --read or both", "users", "set-topics", "guest")
	sh.Fails(2, "write pattern.*not valid", "users", "set-topics", "guest", "--write", "(")
	sh.Fails(2, "is a direct exchange", "users", "set-topics", "guest", "--write", "a", "--exchange", "amq.direct")
	sh.Fails(4, "no user", "users", "set-topics", "nobody", "--write", "a")
	sh.Start("users", "set-topics", "guest", "--read", "a", "--exchange", "later").End(0, `no exchange "later" yet`)
	sh.Ok("users", "set-topics", "guest", "--write", "^{username}").Shows("bind nothing")
	b.Kill()
	b.Start()
	sh = b.Shell(t)
	sh.Ok("users", "topics", "guest").Shows(`^guest .*amq.topic \^\{username\}`, `^guest .*later `)
	expectTopicRefusal(t, b.Connect(t).TryPublish("amq.topic", "a", message{}), "write", "a")
	sh.Ok("users", "clear-topics", "guest")
	sh.Fails(4, "no topic permission", "users", "clear-topics", "guest")
	must(t, b.Connect(t).TryPublish("amq.topic", "a", message{}))
}
