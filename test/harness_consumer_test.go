package test

import (
	"strconv"

	"github.com/rabbitmq/amqp091-go"
)

const (
	offsetKey   = "x-stream-offset"
	trackingKey = "x-stream-automatic-offset-tracking"
)

// from returns the arguments of a consumer that starts at a position.
func from(position any) table { return table{offsetKey: position} }

// flagged returns the arguments with the tracking flag set.
func flagged(args table) table { return with(args, trackingKey, true) }

// consumer reads the numbered messages of a stream.
type consumer struct {
	*client
	stream     *stream
	deliveries <-chan amqp091.Delivery
}

// consume starts a consumer on a connection of its own, with no prefetch limit.
// For an empty tag the library makes one up.
func (s *stream) consume(tag string, args table) *consumer {
	s.t.Helper()
	return s.broker.connect(s.t).consume(s, tag, args)
}

func (c *client) consume(s *stream, tag string, args table) *consumer {
	c.t.Helper()
	deliveries, err := c.Consume(s.name, tag, false, false, false, false, args)
	must(c.t, err)
	return &consumer{c, s, deliveries}
}

func (c *client) consumeNoAck(s *stream, tag string) *consumer {
	c.t.Helper()
	deliveries, err := c.Consume(s.name, tag, true, false, false, false, nil)
	must(c.t, err)
	return &consumer{c, s, deliveries}
}

func (s *stream) expectConsumeRefused(tag string, args table, patterns ...string) {
	s.t.Helper()
	c := s.broker.connect(s.t)
	_, err := c.Consume(s.name, tag, false, false, false, false, args)
	c.expectRefusal(err, patterns...)
}

// delivery is a received message with its number and offset.
type delivery struct {
	amqp091.Delivery
	number int
	offset int
}

func (c *consumer) next() delivery {
	c.t.Helper()
	d := receive(c.t, "a delivery", c.deliveries)
	number, err := strconv.Atoi(d.MessageId)
	must(c.t, err)
	offset, ok := d.Headers[offsetKey].(int64)
	if !ok {
		c.t.Fatalf("message %d has the offset header %#v, want an int64", number, d.Headers[offsetKey])
	}
	if offset != int64(number) && !c.broker.crashed {
		c.t.Fatalf("message %d has offset %d, though nothing can have caused a gap", number, offset)
	}
	return delivery{d, number, int(offset)}
}

// expect checks the numbers of the next deliveries, and returns the last one.
func (c *consumer) expect(numbers ...int) (last delivery) {
	c.t.Helper()
	for _, want := range numbers {
		if last = c.next(); last.number != want {
			c.t.Fatalf("got message %d, want message %d", last.number, want)
		}
	}
	return last
}

// expectRange is expect for first to last inclusive.
func (c *consumer) expectRange(first, last int) (d delivery) {
	c.t.Helper()
	for number := first; number <= last; number++ {
		d = c.expect(number)
	}
	return d
}

// expectNoMore publishes a sentinel and expects it next.
func (c *consumer) expectNoMore() delivery {
	c.t.Helper()
	c.stream.publish(1)
	return c.expect(c.stream.published)
}

// expectRest expects every message from first on, and then no more.
func (c *consumer) expectRest(first int) {
	c.t.Helper()
	c.expectRange(first, c.stream.published)
	c.expectNoMore()
}

// ack acknowledges one delivery, and waits until the broker has handled that.
func (c *consumer) ack(d delivery) {
	c.t.Helper()
	must(c.t, d.Ack(false))
	c.roundTrip()
}

// ackThrough is ack for a delivery and all before it.
func (c *consumer) ackThrough(d delivery) {
	c.t.Helper()
	must(c.t, d.Ack(true))
	c.roundTrip()
}

// drop closes the socket without a word, and waits until the broker has noticed.
func (c *consumer) drop() {
	c.t.Helper()
	others := c.stream.inspect().Consumers - 1
	must(c.t, c.socket.Close())
	c.stream.awaitConsumers(others)
}

// bookmark leaves a tag's bookmark just after the message with this number,
// for a tag that has none and a stream that has lost no message.
func (s *stream) bookmark(tag string, args table, through int) {
	s.t.Helper()
	c := s.broker.connect(s.t).prefetch(through).consume(s, tag, args)
	c.ackThrough(c.expectRange(1, through))
	c.drop()
}

// expectResume checks the first message that a tag gets, and leaves its
// bookmark there. If that message is the next to come, it is published.
func (s *stream) expectResume(tag string, number int) {
	s.t.Helper()
	c := s.broker.connect(s.t).prefetch(1).consume(s, tag, nil)
	if number > s.published {
		s.publish(1)
	}
	c.expect(number)
	c.drop()
}

// oldest returns the number of the oldest message kept.
func (s *stream) oldest() int {
	s.t.Helper()
	c := s.broker.connect(s.t).prefetch(1).consume(s, "", from("first"))
	defer c.drop()
	return c.next().number
}
