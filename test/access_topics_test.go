package test

import (
	"testing"

	"github.com/rabbitmq/amqp091-go"
)

func (n *tenant) limitTopics(exchange, write, read string) {
	n.t.Helper()
	n.broker.accessChange(n.t, "PUT", "topic-permissions/"+n.vhost+"/"+n.user, table{"exchange": exchange, "write": write, "read": read})
}

func expectTopicRefusal(t *testing.T, err error, right, key string) {
	t.Helper()
	expectError(t, err, amqp091.AccessRefused, right+" access to topic '"+key+"'")
}

func TestTopicPermissionsLimitPublishingAndBinding(t *testing.T) {
	t.Parallel()
	n := accessBroker(t).newTenant(t)
	n.limitTopics("amq.topic", `^{username}\.`, `^{vhost}\.`)
	n.limitTopics("amq.direct", "", "")
	c, written, read := n.connect(), n.user+".a", n.vhost+".#"
	must(t, c.declareQueue("q", queueFlags{}, nil))
	must(t, c.ExchangeDeclare("free", "topic", true, false, false, false, nil))

	must(t, c.accessPublish("amq.topic", written, message{}))
	expectTopicRefusal(t, c.accessPublish("amq.topic", read, message{}), "write", read)
	must(t, c.QueueBind("q", read, "amq.topic", false, nil))
	must(t, c.QueueUnbind("q", read, "amq.topic", nil))
	must(t, c.ExchangeBind("free", read, "amq.topic", false, nil))
	expectTopicRefusal(t, c.newChannel().QueueBind("q", written, "amq.topic", false, nil), "read", written)
	expectTopicRefusal(t, c.newChannel().QueueUnbind("q", "#", "amq.topic", nil), "read", "#")
	expectTopicRefusal(t, c.newChannel().ExchangeBind("free", "#", "amq.topic", false, nil), "read", "#")
	expectTopicRefusal(t, c.newChannel().ExchangeUnbind("free", "#", "amq.topic", false, nil), "read", "#")

	// Only the exchange that is published to counts, and only if it is a topic exchange.
	must(t, c.ExchangeBind("amq.topic", "#", "free", false, nil))
	must(t, c.accessPublish("free", "other", message{}))
	must(t, c.accessPublish("amq.direct", "other", message{}))
	must(t, c.QueueBind("q", "other", "amq.direct", false, nil))
	must(t, c.declareQueue("keeps-keys", queueFlags{}, table{"x-dead-letter-exchange": "amq.topic"}))

	t.Run("CC and BCC", func(t *testing.T) {
		for _, header := range []string{"CC", "BCC"} {
			must(t, c.accessPublish("amq.topic", written, message{Headers: table{header: []any{written}}}))
			expectTopicRefusal(t, c.accessPublish("amq.topic", written, message{Headers: table{header: []any{written, "other"}}}), "write", "other")
		}
	})
	t.Run("the key of dead letters", func(t *testing.T) {
		skipOnPeer(t, "RabbitMQ lets dead letters have any key")
		n.limitTopics("later", "", "")
		declare := func(name, exchange, key string) error {
			return c.newChannel().declareQueue(name, queueFlags{}, table{"x-dead-letter-exchange": exchange, "x-dead-letter-routing-key": key})
		}
		must(t, declare("own", "amq.topic", written))
		must(t, declare("direct", "amq.direct", "other"))
		expectTopicRefusal(t, declare("d", "amq.topic", "other"), "write", "other")
		expectTopicRefusal(t, declare("d", "later", "other"), "write", "other")
	})
}

func TestATopicPermissionAppliesAtOnceToOpenChannels(t *testing.T) {
	t.Parallel()
	n := startBroker(t).newTenant(t)
	c := n.connect()
	// The same message each time, whose route the broker might remember.
	confirmed := func() bool {
		confirm, err := c.PublishWithDeferredConfirm("amq.topic", "a", false, false, message{Body: []byte("same")})
		must(t, err)
		return confirm.Wait()
	}
	expectEqual(t, "confirmed with no limit", confirmed(), true)
	n.limitTopics("amq.topic", "^a", "")
	expectEqual(t, "confirmed within the limit", confirmed(), true)
	n.limitTopics("amq.topic", "^b", "")
	expectEqual(t, "confirmed outside the limit", confirmed(), false)
	expectTopicRefusal(t, receive(t, "the broker's close", c.closing), "write", "a")
	n.broker.accessChange(t, "DELETE", "topic-permissions/"+n.vhost+"/"+n.user+"/amq.topic", nil)
	must(t, c.accessPublish("amq.topic", "a", message{}))
}

func TestCommandsLimitTopics(t *testing.T) {
	t.Parallel()
	b := startBroker(t)
	sh := b.shell(t)
	sh.ok("users", "topics").is("No topic permissions.\n")
	sh.fails(2, "--write, --read or both", "users", "set-topics", "guest")
	sh.fails(2, "write pattern.*not valid", "users", "set-topics", "guest", "--write", "(")
	sh.fails(2, "is a direct exchange", "users", "set-topics", "guest", "--write", "a", "--exchange", "amq.direct")
	sh.fails(4, "no user", "users", "set-topics", "nobody", "--write", "a")
	sh.start("users", "set-topics", "guest", "--read", "a", "--exchange", "later").end(0, `no exchange "later" yet`)
	sh.ok("users", "set-topics", "guest", "--write", "^{username}").shows("bind nothing")
	b.kill()
	b.start()
	sh = b.shell(t)
	sh.ok("users", "topics", "guest").shows(`^guest .*amq.topic \^\{username\}`, `^guest .*later `)
	expectTopicRefusal(t, b.connect(t).accessPublish("amq.topic", "a", message{}), "write", "a")
	sh.ok("users", "clear-topics", "guest")
	sh.fails(4, "no topic permission", "users", "clear-topics", "guest")
	must(t, b.connect(t).accessPublish("amq.topic", "a", message{}))
}
