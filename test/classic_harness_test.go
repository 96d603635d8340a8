package test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/rabbitmq/amqp091-go"
)

// The tests of classic queues write a run of messages as their bodies, with
// spaces between. A star marks the redelivered flag: "a* b c".

// confirming opens a connection whose channel is in confirm mode.
func (b *broker) confirming(t *testing.T) *client {
	t.Helper()
	c := b.connect(t)
	must(t, c.Confirm(false))
	return c
}

// anyClient is a confirming client of anyBroker.
func anyClient(t *testing.T) *client {
	t.Helper()
	return anyBroker(t).confirming(t)
}

// newConnection connects to the same broker again.
func (c *client) newConnection() *client {
	c.t.Helper()
	return c.broker.connect(c.t)
}

func persistent(body string) message {
	return message{Body: []byte(body), DeliveryMode: amqp091.Persistent}
}

func persistentEach(bodies string) (messages []message) {
	for body := range strings.FieldsSeq(bodies) {
		messages = append(messages, persistent(body))
	}
	return messages
}

func withHeaders(body string, headers table) message {
	m := persistent(body)
	m.Headers = headers
	return m
}

// offer publishes on a confirming channel, and returns how many were nacked.
func (c *client) offer(exchange, key string, messages ...message) (nacked int) {
	c.t.Helper()
	confirms := make([]*amqp091.DeferredConfirmation, len(messages))
	for i, m := range messages {
		var err error
		confirms[i], err = c.PublishWithDeferredConfirm(exchange, key, false, false, m)
		must(c.t, err)
	}
	for _, confirm := range confirms {
		if !c.awaitConfirm(confirm) {
			nacked++
		}
	}
	return nacked
}

func (c *client) awaitConfirm(confirm *amqp091.DeferredConfirmation) (acked bool) {
	c.t.Helper()
	ctx, cancel := context.WithTimeout(c.t.Context(), patience)
	defer cancel()
	acked, err := confirm.WaitContext(ctx)
	must(c.t, err)
	if c.IsClosed() {
		c.t.Fatalf("the channel closed before a confirm: %v", <-c.closing)
	}
	return acked
}

// route publishes messages and waits until all are acked.
func (c *client) route(exchange, key string, messages ...message) {
	c.t.Helper()
	if nacked := c.offer(exchange, key, messages...); nacked > 0 {
		c.t.Fatalf("%d of %d publishes were nacked", nacked, len(messages))
	}
}

// isReturned publishes a mandatory message, and reports whether it came back
// before its confirm.
func (c *client) isReturned(exchange, key string, m message) bool {
	c.t.Helper()
	side := c.newChannel()
	defer side.Close()
	must(c.t, side.Confirm(false))
	returns := side.NotifyReturn(make(chan amqp091.Return, 1))
	confirm, err := side.PublishWithDeferredConfirm(exchange, key, true, false, m)
	must(c.t, err)
	side.awaitConfirm(confirm)
	return len(returns) == 1
}

// queueFlags are the flags of a declare. The zero value is a durable queue.
type queueFlags struct{ transient, autoDelete, exclusive bool }

func (c *client) declareQueue(name string, flags queueFlags, args table) error {
	_, err := c.QueueDeclare(name, !flags.transient, flags.autoDelete, flags.exclusive, false, args)
	return err
}

// queue is a classic queue, and the channel that publishes to it and gets from it.
type queue struct {
	*client
	name string
}

func (c *client) newQueue(args table) *queue {
	c.t.Helper()
	return c.newFlaggedQueue(queueFlags{}, args)
}

func (c *client) newFlaggedQueue(flags queueFlags, args table) *queue {
	c.t.Helper()
	name := c.queueName()
	must(c.t, c.declareQueue(name, flags, args))
	return &queue{c, name}
}

// queueName returns a name for a queue that the test is going to declare.
func (c *client) queueName() string {
	name := uniqueName("queue")
	c.tidyPeer(func(c *client) { _, _ = c.QueueDelete(name, false, false, false) })
	return name
}

// on returns the same queue as another channel sees it.
func (q *queue) on(c *client) *queue { return &queue{c, q.name} }

// reconnected returns the same queue on a new confirming connection.
func (q *queue) reconnected() *queue {
	q.t.Helper()
	return q.on(q.broker.confirming(q.t))
}

// put publishes persistent messages and waits until all are acked.
func (q *queue) put(bodies string) *queue {
	q.t.Helper()
	return q.putMessages(persistentEach(bodies)...)
}

func (q *queue) putMessages(messages ...message) *queue {
	q.t.Helper()
	q.route("", q.name, messages...)
	return q
}

func label(d amqp091.Delivery) string {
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
		if label(d) != want {
			t.Fatalf("got %q as message %d of %q", label(d), len(run)+1, bodies)
		}
		run = append(run, d)
	}
	return run
}

// take gets the next messages, waiting for each, and leaves them unacknowledged.
func (q *queue) take(bodies string) []amqp091.Delivery {
	q.t.Helper()
	return expectRun(q.t, bodies, func() (d amqp091.Delivery) {
		q.t.Helper()
		eventually(q.t, fmt.Sprintf("the messages %q", bodies), func() (found bool) {
			var err error
			d, found, err = q.Get(q.name, false)
			must(q.t, err)
			return found
		})
		return d
	})
}

// drain empties the queue and checks all that it held.
func (q *queue) drain(bodies string) (run []amqp091.Delivery) {
	q.t.Helper()
	var labels []string
	for {
		d, found, err := q.Get(q.name, true)
		must(q.t, err)
		if !found {
			break
		}
		run, labels = append(run, d), append(labels, label(d))
	}
	if got := strings.Join(labels, " "); got != bodies {
		q.t.Fatalf("the queue held %q, want %q", got, bodies)
	}
	return run
}

// awaitAndDrain is drain for messages that are still on their way.
func (q *queue) awaitAndDrain(bodies string) []amqp091.Delivery {
	q.t.Helper()
	want := len(strings.Fields(bodies))
	eventually(q.t, fmt.Sprintf("the messages %q", bodies), func() bool { return q.counts().Messages >= want })
	return q.drain(bodies)
}

func (q *queue) counts() amqp091.Queue {
	q.t.Helper()
	counts, err := q.QueueDeclarePassive(q.name, false, false, false, false, nil)
	must(q.t, err)
	return counts
}

// awaitReady waits until this many messages are ready for delivery.
func (q *queue) awaitReady(want int) {
	q.t.Helper()
	eventually(q.t, fmt.Sprintf("%d ready messages", want), func() bool { return q.counts().Messages == want })
}

func (q *queue) awaitConsumers(want int) {
	q.t.Helper()
	eventually(q.t, fmt.Sprintf("%d consumers", want), func() bool { return q.counts().Consumers == want })
}

func (q *queue) awaitDeleted() {
	q.t.Helper()
	q.awaitNotFound("the queue to go", func(c *client) error {
		_, err := c.QueueDeclarePassive(q.name, false, false, false, false, nil)
		return err
	})
}

// awaitNotFound repeats a request, each time on a new channel, until it gets 404.
func (c *client) awaitNotFound(what string, request func(c *client) error) {
	c.t.Helper()
	eventually(c.t, what, func() bool {
		side := c.newChannel()
		defer side.Close()
		var reply *amqp091.Error
		return errors.As(request(side), &reply) && reply.Code == amqp091.NotFound
	})
}

func (q *queue) remove() (messages int) {
	q.t.Helper()
	messages, err := q.QueueDelete(q.name, false, false, false)
	must(q.t, err)
	return messages
}

// subscription is a consumer of a classic queue.
type subscription struct {
	*client
	tag        string
	deliveries <-chan amqp091.Delivery
}

type consumeFlags struct{ noAck, exclusive bool }

func (c *client) trySubscribe(name string, flags consumeFlags, args table) (*subscription, error) {
	tag := uniqueName("consumer")
	deliveries, err := c.Consume(name, tag, flags.noAck, flags.exclusive, false, false, args)
	return &subscription{c, tag, deliveries}, err
}

func (c *client) subscribeWith(name string, flags consumeFlags, args table) *subscription {
	c.t.Helper()
	s, err := c.trySubscribe(name, flags, args)
	must(c.t, err)
	return s
}

func (c *client) subscribe(q *queue) *subscription {
	c.t.Helper()
	return c.subscribeWith(q.name, consumeFlags{}, nil)
}

func (s *subscription) next() amqp091.Delivery {
	s.t.Helper()
	return receive(s.t, "a delivery", s.deliveries)
}

// expect checks the next deliveries.
func (s *subscription) expect(bodies string) []amqp091.Delivery {
	s.t.Helper()
	return expectRun(s.t, bodies, s.next)
}

func (s *subscription) cancel() {
	s.t.Helper()
	must(s.t, s.Cancel(s.tag, false))
}

// expectEqual compares values as they print with their types.
func expectEqual(t *testing.T, what string, got, want any) {
	t.Helper()
	if g, w := typed(got), typed(want); g != w {
		t.Errorf("%s: got %s, want %s", what, g, w)
	}
}

// typed prints a value so that an int32 differs from an int64, at any depth.
func typed(value any) string {
	switch value := value.(type) {
	case table:
		entries := map[string]string{}
		for key, entry := range value {
			entries[key] = typed(entry)
		}
		return fmt.Sprint(entries)
	case []any:
		var items []string
		for _, item := range value {
			items = append(items, typed(item))
		}
		return fmt.Sprint(items)
	default:
		return fmt.Sprintf("%T(%v)", value, value)
	}
}
