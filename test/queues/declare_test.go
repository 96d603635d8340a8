package queues

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/rabbitmq/amqp091-go"

	"runnel/amqp"
	"runnel/test/harness"
)

func TestEveryKindOfQueueCarriesMessages(t *testing.T) {
	t.Parallel()
	b := harness.AnyBroker(t)
	for name, test := range map[string]struct {
		flags harness.QueueFlags
		args  table
	}{
		"durable":               {},
		"transient":             {flags: harness.QueueFlags{Transient: true}},
		"auto-delete":           {flags: harness.QueueFlags{AutoDelete: true}},
		"exclusive":             {flags: harness.QueueFlags{Exclusive: true}},
		"temporary":             {flags: harness.QueueFlags{Transient: true, AutoDelete: true, Exclusive: true}},
		"classic by name":       {args: table{"x-queue-type": "classic"}},
		"quorum":                {args: harness.Quorum(table{"x-quorum-initial-group-size": 1})},
		"lazy":                  {args: table{"x-queue-mode": "lazy", "x-queue-version": 2}},
		"with unknown argument": {args: table{"x-custom": "kept"}},
	} {
		harness.Parallel(t, name, func(t *testing.T) {
			q := b.Confirming(t).NewFlaggedQueue(test.flags, test.args)
			q.PutMessages(harness.Persistent("a"), message{Body: []byte("b")})
			must(t, q.DeclareQueue(q.Name, test.flags, test.args))
			q.Subscribe(q).Expect("a b")
		})
	}
}

func TestQueueDeclareCountsReadyMessagesAndConsumers(t *testing.T) {
	t.Parallel()
	q := harness.AnyClient(t).NewQueue(nil).Put("a b c")
	q.NewChannel().Prefetch(1).Subscribe(q).Expect("a")
	got, err := q.QueueDeclare(q.Name, true, false, false, false, nil)
	must(t, err)
	harness.ExpectEqual(t, "declare-ok", got, amqp091.Queue{Name: q.Name, Messages: 2, Consumers: 1})
}

func TestServerNamesAQueue(t *testing.T) {
	t.Parallel()
	c := harness.AnyClient(t)
	first, err := c.QueueDeclare("", false, false, true, false, nil)
	must(t, err)
	second, err := c.QueueDeclare("", false, false, true, false, nil)
	must(t, err)
	if !strings.HasPrefix(first.Name, "amq.gen-") || first.Name == second.Name {
		t.Fatalf("got names %q and %q, want two different amq.gen-…", first.Name, second.Name)
	}
	(&harness.Queue{Client: c, Name: first.Name}).Put("a").AwaitAndDrain("a")
	// The prefix is reserved even for a queue that exists.
	harness.ExpectError(t, c.DeclareQueue(first.Name, harness.QueueFlags{Transient: true, Exclusive: true}, nil), amqp091.AccessRefused, `amq\.`)
}

func TestEmptyNameMeansTheLastQueueDeclaredOnTheChannel(t *testing.T) {
	t.Parallel()
	e := harness.AnyClient(t).NewExchange("direct")
	e.NewQueue(nil)
	q := e.NewQueue(nil)
	last := &harness.Queue{Client: e.Client, Name: ""}

	e.Bind(last, "", nil) // the empty key stands for the queue's name too
	e.Put(q.Name, "a")
	last.Drain("a")
	q.Put("b")
	purged, err := q.QueuePurge("", false)
	must(t, err)
	harness.ExpectEqual(t, "purged", purged, 1)
	q.Put("c").Subscribe(last).Expect("c")
	last.Remove()
	q.ExpectNoQueue(q.Name)

	_, _, err = q.NewChannel().Get("", true)
	harness.ExpectError(t, err, amqp091.NotFound)
}

func TestQueueRedeclareMustRepeatTheFlags(t *testing.T) {
	t.Parallel()
	q := harness.AnyClient(t).NewQueue(nil).Put("a")
	q.ExpectRefusal(q.NewChannel().DeclareQueue(q.Name, harness.QueueFlags{Transient: true}, nil), q.Name, "durable")
	q.ExpectRefusal(q.NewChannel().DeclareQueue(q.Name, harness.QueueFlags{AutoDelete: true}, nil), q.Name, "auto.delete")
	harness.ExpectError(t, q.NewChannel().DeclareQueue(q.Name, harness.QueueFlags{Exclusive: true}, nil), amqp091.ResourceLocked, q.Name)
	q.Drain("a")
}

func TestQueueRedeclareMustRepeatTheArguments(t *testing.T) {
	t.Parallel()
	b := harness.AnyBroker(t)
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
		harness.Parallel(t, key, func(t *testing.T) {
			base := table{}
			if key == "x-dead-letter-routing-key" {
				base["x-dead-letter-exchange"] = ""
			}
			c, args := b.Connect(t), harness.With(base, key, values[0])
			limited, plain := c.NewQueue(args), c.NewQueue(base)
			must(t, c.DeclareQueue(limited.Name, harness.QueueFlags{}, args))
			c.ExpectRefusal(c.NewChannel().DeclareQueue(limited.Name, harness.QueueFlags{}, harness.With(base, key, values[1])), key)
			c.ExpectRefusal(c.NewChannel().DeclareQueue(limited.Name, harness.QueueFlags{}, base), key)
			c.ExpectRefusal(c.NewChannel().DeclareQueue(plain.Name, harness.QueueFlags{}, args), key)
		})
	}
}

func TestQueueRedeclareIgnoresWhatMakesNoDifference(t *testing.T) {
	t.Parallel()
	q := harness.AnyClient(t).NewQueue(table{"x-max-length": int16(5), "x-custom": "one"})
	for _, args := range []table{
		{"x-max-length": int64(5), "x-custom": "one"},
		{"x-max-length": 5, "x-custom": "other"},
		{"x-max-length": 5},
		{"x-max-length": 5, "x-queue-type": "classic"},
	} {
		if err := q.NewChannel().DeclareQueue(q.Name, harness.QueueFlags{}, args); err != nil {
			t.Errorf("redeclare with %v: %v", args, err)
		}
	}
}

func TestClassicAndQuorumQueuesAreNotEquivalent(t *testing.T) {
	t.Parallel()
	c := harness.AnyClient(t)
	c.ExpectRefusal(c.NewChannel().DeclareQueue(c.NewQueue(nil).Name, harness.QueueFlags{}, harness.Quorum(nil)), "x-queue-type")
	c.ExpectRefusal(c.NewChannel().DeclareQueue(c.NewQueue(harness.Quorum(nil)).Name, harness.QueueFlags{}, nil), "x-queue-type")
}

func TestQuorumQueueMustLast(t *testing.T) {
	t.Parallel()
	c := harness.AnyClient(t)
	for mention, flags := range map[string]harness.QueueFlags{
		"durable": {Transient: true}, "auto.delete": {AutoDelete: true}, "exclusive": {Exclusive: true},
	} {
		c.ExpectRefusal(c.NewChannel().DeclareQueue(c.QueueName(), flags, harness.Quorum(nil)), mention)
	}
}

func TestBadQueueArgumentIsRefusedByName(t *testing.T) {
	t.Parallel()
	b := harness.AnyBroker(t)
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
			harness.Parallel(t, fmt.Sprintf("%s=%#v", key, value), func(t *testing.T) {
				c, args := b.Connect(t), table{key: value}
				if key == "x-delivery-limit" {
					harness.SkipOnPeer(t, "RabbitMQ does not check this argument")
				}
				name := c.QueueName()
				c.ExpectRefusal(c.DeclareQueue(name, harness.QueueFlags{}, args), strings.ReplaceAll(key[2:], "-", "."))
				c.ExpectNoQueue(name)
			})
		}
	}
}

func TestEveryIntegerTypeWorksAsAQueueLimit(t *testing.T) {
	t.Parallel()
	b := harness.AnyBroker(t)
	for _, seven := range harness.Sevens {
		harness.Parallel(t, seven[:1], func(t *testing.T) {
			if seven[0] == 'U' {
				harness.SkipOnPeer(t, "RabbitMQ does not know this type")
			}
			c := b.Confirming(t)
			q := &harness.Queue{Client: c, Name: c.QueueName()}
			args := slices.Concat(harness.RawEntry("x-max-length", seven), harness.RawEntry("x-custom", seven))
			b.ConnectRaw(t).Call(1, &amqp.QueueDeclare{Queue: q.Name, Durable: true, Arguments: args}, &amqp.QueueDeclareOk{})
			q.Put("1 2 3 4 5 6 7 8 9").Drain("3 4 5 6 7 8 9")
		})
	}
}

func TestHeadersOfRabbitMQsIntegerTypesCrossAQueueUnchanged(t *testing.T) {
	t.Parallel()
	q := harness.AnyClient(t).NewQueue(nil)
	var headers amqp.Table
	for i, value := range slices.Concat(harness.Sevens, []string{"s\xff\xfe", "B\xff", "u\xff\xff", "i\xff\xff\xff\xff"}) {
		// RabbitMQ does not know U, and rewrites L as l.
		if value[0] != 'U' && value[0] != 'L' {
			headers = append(headers, harness.RawEntry(string(rune('A'+i)), value)...)
		}
	}
	c := q.Broker.ConnectRaw(t)
	c.Write(harness.PublishFrames(q.Name, headers, nil))
	c.Call(1, &amqp.BasicConsume{Queue: q.Name}, &amqp.BasicConsumeOk{})
	if got := c.ReadDelivery().Headers; !bytes.Equal(got, headers) {
		t.Fatalf("got headers %q, want %q", got, headers)
	}
}
