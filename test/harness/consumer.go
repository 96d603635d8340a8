package harness

import (
	"strconv"

	"github.com/rabbitmq/amqp091-go"

	"runnel/test/support/testenv"
)

const (
	OffsetKey   = "x-stream-offset"
	TrackingKey = "x-stream-automatic-offset-tracking"
)

// From returns the arguments of a consumer that starts at a position.
func From(position any) Table { return Table{OffsetKey: position} }

// Flagged returns the arguments with the tracking flag set.
func Flagged(args Table) Table { return With(args, TrackingKey, true) }

// Consumer reads the numbered messages of a stream.
type Consumer struct {
	*Client
	Stream     *Stream
	Deliveries <-chan amqp091.Delivery
}

// Consume starts a consumer on a connection of its own, with no prefetch limit.
// For an empty tag the library makes one up.
func (s *Stream) Consume(tag string, args Table) *Consumer {
	s.T.Helper()
	return s.Broker.Connect(s.T).ConsumeStream(s, tag, args)
}

func (c *Client) ConsumeStream(s *Stream, tag string, args Table) *Consumer {
	c.T.Helper()
	deliveries, err := c.Consume(s.Name, tag, false, false, false, false, args)
	must(c.T, err)
	return &Consumer{c, s, deliveries}
}

func (c *Client) ConsumeNoAck(s *Stream, tag string) *Consumer {
	c.T.Helper()
	deliveries, err := c.Consume(s.Name, tag, true, false, false, false, nil)
	must(c.T, err)
	return &Consumer{c, s, deliveries}
}

func (s *Stream) ExpectConsumeRefused(tag string, args Table, patterns ...string) {
	s.T.Helper()
	c := s.Broker.Connect(s.T)
	_, err := c.Consume(s.Name, tag, false, false, false, false, args)
	c.ExpectRefusal(err, patterns...)
}

// Delivery is a received message with its number and offset.
type Delivery struct {
	amqp091.Delivery
	Number int
	Offset int
}

func (c *Consumer) Next() Delivery {
	c.T.Helper()
	d := testenv.Receive(c.T, "a delivery", c.Deliveries)
	number, err := strconv.Atoi(d.MessageId)
	must(c.T, err)
	offset, ok := d.Headers[OffsetKey].(int64)
	if !ok {
		c.T.Fatalf("message %d has the offset header %#v, want an int64", number, d.Headers[OffsetKey])
	}
	if offset != int64(number) && !c.Broker.Crashed {
		c.T.Fatalf("message %d has offset %d, though nothing can have caused a gap", number, offset)
	}
	return Delivery{d, number, int(offset)}
}

// Expect checks the numbers of the next deliveries, and returns the last one.
func (c *Consumer) Expect(numbers ...int) (last Delivery) {
	c.T.Helper()
	for _, want := range numbers {
		last = c.Next()
		if last.Number != want {
			c.T.Fatalf("got message %d, want message %d", last.Number, want)
		}
	}
	return last
}

// ExpectRange is expect for first to last inclusive.
func (c *Consumer) ExpectRange(first, last int) (d Delivery) {
	c.T.Helper()
	for number := first; number <= last; number++ {
		d = c.Expect(number)
	}
	return d
}

// ExpectNoMore publishes a sentinel and expects it next.
func (c *Consumer) ExpectNoMore() Delivery {
	c.T.Helper()
	c.Stream.Publish(1)
	return c.Expect(c.Stream.Published)
}

// ExpectRest expects every message from first on, and then no more.
func (c *Consumer) ExpectRest(first int) {
	c.T.Helper()
	c.ExpectRange(first, c.Stream.Published)
	c.ExpectNoMore()
}

// Acknowledge acknowledges one delivery, and waits until the broker has handled that.
func (c *Consumer) Acknowledge(d Delivery) {
	c.T.Helper()
	must(c.T, d.Ack(false))
	c.RoundTrip()
}

// AcknowledgeThrough is ack for a delivery and all before it.
func (c *Consumer) AcknowledgeThrough(d Delivery) {
	c.T.Helper()
	must(c.T, d.Ack(true))
	c.RoundTrip()
}

// Drop closes the socket without a word, and waits until the broker has noticed.
func (c *Consumer) Drop() {
	c.T.Helper()
	others := c.Stream.Inspect().Consumers - 1
	must(c.T, c.Socket.Close())
	c.Stream.AwaitConsumers(others)
}

// Bookmark leaves a tag's bookmark just after the message with this number,
// for a tag that has none and a stream that has lost no message.
func (s *Stream) Bookmark(tag string, args Table, through int) {
	s.T.Helper()
	c := s.Broker.Connect(s.T).Prefetch(through).ConsumeStream(s, tag, args)
	c.AcknowledgeThrough(c.ExpectRange(1, through))
	c.Drop()
}

// ExpectResume checks the first message that a tag gets, and leaves its
// bookmark there. If that message is the next to come, it is published.
func (s *Stream) ExpectResume(tag string, number int) {
	s.T.Helper()
	c := s.Broker.Connect(s.T).Prefetch(1).ConsumeStream(s, tag, nil)
	if number > s.Published {
		s.Publish(1)
	}
	c.Expect(number)
	c.Drop()
}

// Oldest returns the number of the oldest message kept.
func (s *Stream) Oldest() int {
	s.T.Helper()
	c := s.Broker.Connect(s.T).Prefetch(1).ConsumeStream(s, "", From("first"))
	defer c.Drop()
	return c.Next().Number
}
