package harness

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/rabbitmq/amqp091-go"

	"runnel/test/support/testenv"
)

// The tests of classic queues write a run of messages as their bodies, with
// spaces between. A star marks the redelivered flag: "a* b c".

// Confirming opens a connection whose channel is in confirm mode.
func (b *Broker) Confirming(t *testing.T) *Client {
	t.Helper()
	c := b.Connect(t)
	must(t, c.Confirm(false))
	return c
}

// AnyClient is a confirming client of AnyBroker.
func AnyClient(t *testing.T) *Client {
	t.Helper()
	return AnyBroker(t).Confirming(t)
}

// NewConnection connects to the same broker again.
func (c *Client) NewConnection() *Client {
	c.T.Helper()
	return c.Broker.Connect(c.T)
}

// Offer publishes on a confirming channel, and returns how many were nacked.
func (c *Client) Offer(exchange, key string, messages ...Message) (nacked int) {
	c.T.Helper()
	confirms := make([]*amqp091.DeferredConfirmation, len(messages))
	for i, m := range messages {
		var err error
		confirms[i], err = c.PublishWithDeferredConfirm(exchange, key, false, false, m)
		must(c.T, err)
	}
	for _, confirm := range confirms {
		if !c.AwaitConfirm(confirm) {
			nacked++
		}
	}
	return nacked
}

func (c *Client) AwaitConfirm(confirm *amqp091.DeferredConfirmation) (acked bool) {
	c.T.Helper()
	ctx, cancel := context.WithTimeout(c.T.Context(), testenv.Patience)
	defer cancel()
	acked, err := confirm.WaitContext(ctx)
	must(c.T, err)
	if c.IsClosed() {
		c.T.Fatalf("the channel closed before a confirm: %v", <-c.Closing)
	}
	return acked
}

// Route publishes messages and waits until all are acked.
func (c *Client) Route(exchange, key string, messages ...Message) {
	c.T.Helper()
	if nacked := c.Offer(exchange, key, messages...); nacked > 0 {
		c.T.Fatalf("%d of %d publishes were nacked", nacked, len(messages))
	}
}

// IsReturned publishes a mandatory message, and reports whether it came back
// before its confirm.
func (c *Client) IsReturned(exchange, key string, m Message) bool {
	c.T.Helper()
	side := c.NewChannel()
	defer side.Close()
	must(c.T, side.Confirm(false))
	returns := side.NotifyReturn(make(chan amqp091.Return, 1))
	confirm, err := side.PublishWithDeferredConfirm(exchange, key, true, false, m)
	must(c.T, err)
	side.AwaitConfirm(confirm)
	return len(returns) == 1
}

// QueueFlags are the flags of a declare. The zero value is a durable queue.
type QueueFlags struct{ Transient, AutoDelete, Exclusive bool }

func (c *Client) DeclareQueue(name string, flags QueueFlags, args Table) error {
	_, err := c.QueueDeclare(name, !flags.Transient, flags.AutoDelete, flags.Exclusive, false, args)
	return err
}

// Queue is a classic queue, and the channel that publishes to it and gets from it.
type Queue struct {
	*Client
	Name string
}

func (c *Client) NewQueue(args Table) *Queue {
	c.T.Helper()
	return c.NewFlaggedQueue(QueueFlags{}, args)
}

func (c *Client) NewFlaggedQueue(flags QueueFlags, args Table) *Queue {
	c.T.Helper()
	name := c.QueueName()
	must(c.T, c.DeclareQueue(name, flags, args))
	return &Queue{c, name}
}

// QueueName returns a name for a queue that the test is going to declare.
func (c *Client) QueueName() string {
	name := UniqueName("queue")
	c.tidyPeer(func(c *Client) { _, _ = c.QueueDelete(name, false, false, false) })
	return name
}

// On returns the same queue as another channel sees it.
func (q *Queue) On(c *Client) *Queue { return &Queue{c, q.Name} }

// Reconnected returns the same queue on a new confirming connection.
func (q *Queue) Reconnected() *Queue {
	q.T.Helper()
	return q.On(q.Broker.Confirming(q.T))
}

// Put publishes persistent messages and waits until all are acked.
func (q *Queue) Put(bodies string) *Queue {
	q.T.Helper()
	return q.PutMessages(PersistentEach(bodies)...)
}

func (q *Queue) PutMessages(messages ...Message) *Queue {
	q.T.Helper()
	q.Route("", q.Name, messages...)
	return q
}

func Label(d amqp091.Delivery) string {
	if d.Redelivered {
		return string(d.Body) + "*"
	}
	return string(d.Body)
}

// expectRun checks a delivery from next against each body in turn.
func expectRun(t *testing.T, bodies string, next func() amqp091.Delivery) (run []amqp091.Delivery) {
	t.Helper()
	for want := range strings.FieldsSeq(bodies) {
		d := next()
		if Label(d) != want {
			t.Fatalf("got %q as message %d of %q", Label(d), len(run)+1, bodies)
		}
		run = append(run, d)
	}
	return run
}

// Take gets the next messages, waiting for each, and leaves them unacknowledged.
func (q *Queue) Take(bodies string) []amqp091.Delivery {
	q.T.Helper()
	return expectRun(q.T, bodies, func() (d amqp091.Delivery) {
		q.T.Helper()
		eventually(q.T, fmt.Sprintf("the messages %q", bodies), func() (found bool) {
			var err error
			d, found, err = q.Get(q.Name, false)
			must(q.T, err)
			return found
		})
		return d
	})
}

// Drain empties the queue and checks all that it held.
func (q *Queue) Drain(bodies string) (run []amqp091.Delivery) {
	q.T.Helper()
	var labels []string
	for {
		d, found, err := q.Get(q.Name, true)
		must(q.T, err)
		if !found {
			break
		}
		run, labels = append(run, d), append(labels, Label(d))
	}
	if got := strings.Join(labels, " "); got != bodies {
		q.T.Fatalf("the queue held %q, want %q", got, bodies)
	}
	return run
}

// AwaitAndDrain is drain for messages that are still on their way.
func (q *Queue) AwaitAndDrain(bodies string) []amqp091.Delivery {
	q.T.Helper()
	want := len(strings.Fields(bodies))
	eventually(q.T, fmt.Sprintf("the messages %q", bodies), func() bool { return q.Counts().Messages >= want })
	return q.Drain(bodies)
}

func (q *Queue) Counts() amqp091.Queue {
	q.T.Helper()
	counts, err := q.QueueDeclarePassive(q.Name, false, false, false, false, nil)
	must(q.T, err)
	return counts
}

// AwaitReady waits until this many messages are ready for delivery.
func (q *Queue) AwaitReady(want int) {
	q.T.Helper()
	eventually(q.T, fmt.Sprintf("%d ready messages", want), func() bool { return q.Counts().Messages == want })
}

func (q *Queue) AwaitConsumers(want int) {
	q.T.Helper()
	eventually(q.T, fmt.Sprintf("%d consumers", want), func() bool { return q.Counts().Consumers == want })
}

func (q *Queue) AwaitDeleted() {
	q.T.Helper()
	q.awaitNotFound("the queue to go", func(c *Client) error {
		_, err := c.QueueDeclarePassive(q.Name, false, false, false, false, nil)
		return err
	})
}

// awaitNotFound repeats a request, each time on a new channel, until it gets 404.
func (c *Client) awaitNotFound(what string, request func(c *Client) error) {
	c.T.Helper()
	eventually(c.T, what, func() bool {
		side := c.NewChannel()
		defer side.Close()
		var reply *amqp091.Error
		return errors.As(request(side), &reply) && reply.Code == amqp091.NotFound
	})
}

func (q *Queue) Remove() (messages int) {
	q.T.Helper()
	messages, err := q.QueueDelete(q.Name, false, false, false)
	must(q.T, err)
	return messages
}

// Subscription is a consumer of a classic queue.
type Subscription struct {
	*Client
	Tag        string
	Deliveries <-chan amqp091.Delivery
}

type ConsumeFlags struct{ NoAck, Exclusive bool }

func (c *Client) TrySubscribe(name string, flags ConsumeFlags, args Table) (*Subscription, error) {
	tag := UniqueName("consumer")
	deliveries, err := c.Consume(name, tag, flags.NoAck, flags.Exclusive, false, false, args)
	return &Subscription{c, tag, deliveries}, err
}

func (c *Client) SubscribeWith(name string, flags ConsumeFlags, args Table) *Subscription {
	c.T.Helper()
	s, err := c.TrySubscribe(name, flags, args)
	must(c.T, err)
	return s
}

func (c *Client) Subscribe(q *Queue) *Subscription {
	c.T.Helper()
	return c.SubscribeWith(q.Name, ConsumeFlags{}, nil)
}

func (s *Subscription) Next() amqp091.Delivery {
	s.T.Helper()
	return testenv.Receive(s.T, "a delivery", s.Deliveries)
}

// Expect checks the next deliveries.
func (s *Subscription) Expect(bodies string) []amqp091.Delivery {
	s.T.Helper()
	return expectRun(s.T, bodies, s.Next)
}

func (s *Subscription) Unsubscribe() {
	s.T.Helper()
	must(s.T, s.Cancel(s.Tag, false))
}

// WaysToLeave end a consumer that has a connection to itself.
var WaysToLeave = map[string]func(s *Subscription){
	"channel close":    func(s *Subscription) { must(s.T, s.Close()) },
	"connection close": func(s *Subscription) { must(s.T, s.Conn.Close()) },
	"dropped socket":   func(s *Subscription) { must(s.T, s.Socket.Close()) },
	"channel error": func(s *Subscription) {
		_, err := s.QueuePurge(UniqueName("missing"), false)
		ExpectError(s.T, err, amqp091.NotFound)
	},
}

// InTransaction returns the same queue on a new transactional channel.
func (q *Queue) InTransaction() *Queue {
	q.T.Helper()
	c := q.NewChannel()
	must(q.T, c.Tx())
	return q.On(c)
}

// Stage publishes without waiting for anything.
func (q *Queue) Stage(bodies string) {
	q.T.Helper()
	for _, m := range PersistentEach(bodies) {
		must(q.T, q.Publish("", q.Name, false, false, m))
	}
}
