package test

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/rabbitmq/amqp091-go"

	"runnel/amqp"
)

func TestEveryKindOfQueueCarriesMessages(t *testing.T) {
	t.Parallel()
	b := anyBroker(t)
	for name, test := range map[string]struct {
		flags queueFlags
		args  table
	}{
		"durable":               {},
		"transient":             {flags: queueFlags{transient: true}},
		"auto-delete":           {flags: queueFlags{autoDelete: true}},
		"exclusive":             {flags: queueFlags{exclusive: true}},
		"temporary":             {flags: queueFlags{transient: true, autoDelete: true, exclusive: true}},
		"classic by name":       {args: table{"x-queue-type": "classic"}},
		"quorum":                {args: quorum(table{"x-quorum-initial-group-size": 1})},
		"lazy":                  {args: table{"x-queue-mode": "lazy", "x-queue-version": 2}},
		"with unknown argument": {args: table{"x-custom": "kept"}},
	} {
		parallel(t, name, func(t *testing.T) {
			q := b.confirming(t).newFlaggedQueue(test.flags, test.args)
			q.putMessages(persistent("a"), message{Body: []byte("b")})
			must(t, q.declareQueue(q.name, test.flags, test.args))
			q.subscribe(q).expect("a b")
		})
	}
}

func quorum(args table) table { return with(args, "x-queue-type", "quorum") }

func TestQueueDeclareCountsReadyMessagesAndConsumers(t *testing.T) {
	t.Parallel()
	q := anyClient(t).newQueue(nil).put("a b c")
	q.newChannel().prefetch(1).subscribe(q).expect("a")
	got, err := q.QueueDeclare(q.name, true, false, false, false, nil)
	must(t, err)
	expectEqual(t, "declare-ok", got, amqp091.Queue{Name: q.name, Messages: 2, Consumers: 1})
}

func TestServerNamesAQueue(t *testing.T) {
	t.Parallel()
	c := anyClient(t)
	first, err := c.QueueDeclare("", false, false, true, false, nil)
	must(t, err)
	second, err := c.QueueDeclare("", false, false, true, false, nil)
	must(t, err)
	if !strings.HasPrefix(first.Name, "amq.gen-") || first.Name == second.Name {
		t.Fatalf("got names %q and %q, want two different amq.gen-…", first.Name, second.Name)
	}
	(&queue{c, first.Name}).put("a").awaitAndDrain("a")
	// The prefix is reserved even for a queue that exists.
	expectError(t, c.declareQueue(first.Name, queueFlags{transient: true, exclusive: true}, nil), amqp091.AccessRefused, `amq\.`)
}

func TestEmptyNameMeansTheLastQueueDeclaredOnTheChannel(t *testing.T) {
	t.Parallel()
	e := anyClient(t).newExchange("direct")
	e.newQueue(nil)
	q := e.newQueue(nil)
	last := &queue{e.client, ""}

	e.bind(last, "", nil) // the empty key stands for the queue's name too
	e.put(q.name, "a")
	last.drain("a")
	q.put("b")
	purged, err := q.QueuePurge("", false)
	must(t, err)
	expectEqual(t, "purged", purged, 1)
	q.put("c").subscribe(last).expect("c")
	last.remove()
	q.expectNoQueue(q.name)

	_, _, err = q.newChannel().Get("", true)
	expectError(t, err, amqp091.NotFound)
}

func TestQueueRedeclareMustRepeatTheFlags(t *testing.T) {
	t.Parallel()
	q := anyClient(t).newQueue(nil).put("a")
	q.expectRefusal(q.newChannel().declareQueue(q.name, queueFlags{transient: true}, nil), q.name, "durable")
	q.expectRefusal(q.newChannel().declareQueue(q.name, queueFlags{autoDelete: true}, nil), q.name, "auto.delete")
	expectError(t, q.newChannel().declareQueue(q.name, queueFlags{exclusive: true}, nil), amqp091.ResourceLocked, q.name)
	q.drain("a")
}

func TestQueueRedeclareMustRepeatTheArguments(t *testing.T) {
	t.Parallel()
	b := anyBroker(t)
	for key, values := range map[string][2]any{
		"x-message-ttl":             {60_000, 60_001},
		"x-expires":                 {600_000, 600_001},
		"x-max-length":              {5, 6},
		"x-max-length-bytes":        {500, 600},
		"x-overflow":                {"reject-publish", "drop-head"},
		"x-max-priority":            {5, 6},
		"x-dead-letter-exchange":    {"one", "other"},
		"x-dead-letter-routing-key": {"one", "other"},
		"x-single-active-consumer":  {true, false},
	} {
		parallel(t, key, func(t *testing.T) {
			base := table{}
			if key == "x-dead-letter-routing-key" {
				base["x-dead-letter-exchange"] = ""
			}
			c, args := b.connect(t), with(base, key, values[0])
			limited, plain := c.newQueue(args), c.newQueue(base)
			must(t, c.declareQueue(limited.name, queueFlags{}, args))
			c.expectRefusal(c.newChannel().declareQueue(limited.name, queueFlags{}, with(base, key, values[1])), key)
			c.expectRefusal(c.newChannel().declareQueue(limited.name, queueFlags{}, base), key)
			c.expectRefusal(c.newChannel().declareQueue(plain.name, queueFlags{}, args), key)
		})
	}
}

func TestQueueRedeclareIgnoresWhatMakesNoDifference(t *testing.T) {
	t.Parallel()
	q := anyClient(t).newQueue(table{"x-max-length": int16(5), "x-custom": "one"})
	for _, args := range []table{
		{"x-max-length": int64(5), "x-custom": "one"},
		{"x-max-length": 5, "x-custom": "other"},
		{"x-max-length": 5},
		{"x-max-length": 5, "x-queue-type": "classic"},
	} {
		if err := q.newChannel().declareQueue(q.name, queueFlags{}, args); err != nil {
			t.Errorf("redeclare with %v: %v", args, err)
		}
	}
}

func TestClassicAndQuorumQueuesAreNotEquivalent(t *testing.T) {
	t.Parallel()
	c := anyClient(t)
	c.expectRefusal(c.newChannel().declareQueue(c.newQueue(nil).name, queueFlags{}, quorum(nil)), "x-queue-type")
	c.expectRefusal(c.newChannel().declareQueue(c.newQueue(quorum(nil)).name, queueFlags{}, nil), "x-queue-type")
}

func TestQuorumQueueMustLast(t *testing.T) {
	t.Parallel()
	c := anyClient(t)
	for mention, flags := range map[string]queueFlags{
		"durable": {transient: true}, "auto.delete": {autoDelete: true}, "exclusive": {exclusive: true},
	} {
		c.expectRefusal(c.newChannel().declareQueue(c.queueName(), flags, quorum(nil)), mention)
	}
}

func TestBadQueueArgumentIsRefusedByName(t *testing.T) {
	t.Parallel()
	b := anyBroker(t)
	for key, values := range map[string][]any{
		"x-message-ttl":             {"1000", -1, 1.5, true},
		"x-expires":                 {"1000", -1, 0},
		"x-max-length":              {"10", -1, 1.5},
		"x-max-length-bytes":        {"10", -1},
		"x-overflow":                {1, "drop-tail"},
		"x-max-priority":            {"5", -1, 256},
		"x-dead-letter-exchange":    {1, true},
		"x-dead-letter-routing-key": {1, "without an exchange"},
		"x-single-active-consumer":  {"true", 1},
		"x-delivery-limit":          {"3", 1.5},
		"x-queue-type":              {1, "circular"},
	} {
		for _, value := range values {
			parallel(t, fmt.Sprintf("%s=%#v", key, value), func(t *testing.T) {
				c, args := b.connect(t), table{key: value}
				if key == "x-delivery-limit" {
					skipOnPeer(t, "RabbitMQ does not check this argument")
				}
				name := c.queueName()
				c.expectRefusal(c.declareQueue(name, queueFlags{}, args), strings.ReplaceAll(key[2:], "-", "."))
				c.expectNoQueue(name)
			})
		}
	}
}

func TestEveryIntegerTypeWorksAsAQueueLimit(t *testing.T) {
	t.Parallel()
	b := anyBroker(t)
	for _, seven := range sevens {
		parallel(t, seven[:1], func(t *testing.T) {
			if seven[0] == 'U' {
				skipOnPeer(t, "RabbitMQ does not know this type")
			}
			c := b.confirming(t)
			q := &queue{c, c.queueName()}
			args := slices.Concat(entry("x-max-length", seven), entry("x-custom", seven))
			b.connectRaw(t).call(1, &amqp.QueueDeclare{Queue: q.name, Durable: true, Arguments: args}, &amqp.QueueDeclareOk{})
			q.put("1 2 3 4 5 6 7 8 9").drain("3 4 5 6 7 8 9")
		})
	}
}

func TestHeadersOfRabbitMQsIntegerTypesCrossAQueueUnchanged(t *testing.T) {
	t.Parallel()
	q := anyClient(t).newQueue(nil)
	var headers amqp.Table
	for i, value := range slices.Concat(sevens, []string{"s\xff\xfe", "B\xff", "u\xff\xff", "i\xff\xff\xff\xff"}) {
		// RabbitMQ does not know U, and rewrites L as l.
		if value[0] != 'U' && value[0] != 'L' {
			headers = append(headers, entry(string(rune('A'+i)), value)...)
		}
	}
	c := q.broker.connectRaw(t)
	c.write(publishFrames(q.name, headers, nil))
	c.call(1, &amqp.BasicConsume{Queue: q.name}, &amqp.BasicConsumeOk{})
	if got := c.readDelivery().headers; !bytes.Equal(got, headers) {
		t.Fatalf("got headers %q, want %q", got, headers)
	}
}
