package load

import (
	"fmt"
	"slices"

	"runnel/amqp"
	"runnel/internal/bench/task"
)

const (
	bulkPrefetch = 5000
	bulkAckEvery = 500

	offsetArgument = "x-stream-offset"
)

var (
	fromFirst = slices.Clip(amqp.Table{}.With(offsetArgument, amqp.String("first"))) // so that With copies it

	inBulk        = consumeOptions{bulkPrefetch, bulkAckEvery, fromFirst}
	filtering     = consumeOptions{bulkPrefetch, bulkAckEvery, fromFirst.With("x-stream-filter", amqp.String(rareFilterValue))}
	tracking      = consumeOptions{bulkPrefetch, 1, fromFirst.With("x-stream-automatic-offset-tracking", amqp.Bool(true))}
	classicInBulk = consumeOptions{prefetch: bulkPrefetch, ackEvery: bulkAckEvery}
	firstOnly     = consumeOptions{prefetch: 1, arguments: fromFirst}
)

type consumeOptions struct {
	prefetch  uint16
	ackEvery  int // 0 never acknowledges, and more than 1 uses multiple
	arguments amqp.Table
}

// consumer reads numbered messages from one queue.
type consumer struct {
	*task.Group
	consumeOptions
	conn       *conn
	queue, tag string
	body       bodyChecker
	varied     *variedChecker // takes the place of body, for varied messages

	wantOffset bool  // look in each delivery's headers, to set offset
	offset     int64 // of the last delivery

	deliver   amqp.BasicDeliver
	unacked   int
	unflushed int // deliveries since acknowledgements were last written
}

// prepare does what must come before start and is not to be timed.
func (c *consumer) prepare() {
	c.unacked, c.unflushed = 0, 0
	c.Check(refusal(c.conn.call(channel, &amqp.BasicQos{PrefetchCount: c.prefetch}, &amqp.BasicQosOk{})))
}

func (c *consumer) start() {
	consume := amqp.BasicConsume{Queue: c.queue, ConsumerTag: c.tag, Arguments: c.arguments}
	c.Check(refusal(c.conn.call(channel, &consume, &amqp.BasicConsumeOk{})))
}

// stop leaves the consumer ready to start again.
func (c *consumer) stop() {
	c.Check(c.conn.reopenChannel())
	c.prepare()
}

// readAll starts the consumer and expects the messages from 1 to count.
func (c *consumer) readAll(count int) {
	c.start()
	for number := range uint64(count) {
		c.expect(number + 1)
	}
	c.flushAcks()
}

// readMatches starts the consumer and expects every match up to count. It
// returns how many other messages came, which a Bloom filter lets through.
func (c *consumer) readMatches(count int) (others int) {
	c.start()
	var previous uint64
	for match := uint64(matchEvery); match <= uint64(count); {
		number, err := c.receive()
		switch {
		case err != nil:
			c.Failf("waiting for message %d: %w", match, err)
		case number <= previous || number > match:
			c.Failf("expected message %d after %d, got %d", match, previous, number)
		case number == match:
			match += matchEvery
		default:
			others++
		}
		previous = number
	}
	c.flushAcks()
	return others
}

func (c *consumer) expect(want uint64) {
	if c.varied != nil {
		c.varied.due = uint32(want)
	}
	got, err := c.receive()
	if err != nil {
		c.Failf("waiting for message %d: %w", want, err)
	}
	if got != want {
		c.Failf("expected message %d, got %d", want, got)
	}
}

// receive checks and acknowledges one delivery, and returns its message's number.
func (c *consumer) receive() (uint64, error) {
	payload, err := c.conn.nextMethod(amqp.IDBasicDeliver)
	if err != nil {
		return 0, err
	}
	if err := c.deliver.Decode(payload); err != nil {
		return 0, err
	}
	if c.varied != nil {
		number, err := c.varied.receive(c)
		if err != nil {
			return 0, err
		}
		return number, c.acknowledge()
	}
	var header amqp.ContentHeader
	if err := c.nextHeader(&header); err != nil {
		return 0, err
	}
	if header.BodySize != uint64(len(c.body.filler)) {
		return 0, fmt.Errorf("a body has %d bytes instead of %d", header.BodySize, len(c.body.filler))
	}
	for at := 0; at < len(c.body.filler); at += len(payload) {
		payload, err = c.nextContent(amqp.FrameBody)
		if err != nil {
			return 0, err
		}
		if err := c.body.check(payload, at); err != nil {
			return 0, err
		}
	}
	return c.body.number, c.acknowledge()
}

func (c *consumer) nextHeader(header *amqp.ContentHeader) error {
	payload, err := c.nextContent(amqp.FrameHeader)
	if err != nil {
		return err
	}
	if err := header.Decode(payload); err != nil {
		return err
	}
	if c.wantOffset {
		value, _ := header.Properties.Headers().Lookup(offsetArgument)
		offset, ok := value.Int()
		if !ok {
			return fmt.Errorf("a delivery's %s is %v", offsetArgument, value)
		}
		c.offset = offset
	}
	return nil
}

func (c *consumer) nextContent(want amqp.FrameType) ([]byte, error) {
	for {
		f, err := c.conn.next()
		if err != nil || f.Type == want {
			return f.Payload, err
		}
		if err := c.conn.handleOther(f); err != nil {
			return nil, err
		}
	}
}

// acknowledge does not wait for the next read to write its acknowledgements:
// one read can hold the whole prefetch, and the broker would idle meanwhile.
func (c *consumer) acknowledge() error {
	c.unacked++
	if c.unacked == c.ackEvery {
		c.appendAck()
	}
	c.unflushed++
	if c.unflushed < bulkAckEvery {
		return nil
	}
	c.unflushed = 0
	return c.conn.flush()
}

// flushAcks writes the acknowledgements that are still owed.
func (c *consumer) flushAcks() {
	if c.unacked > 0 && c.ackEvery > 0 {
		c.appendAck()
	}
	c.Check(c.conn.flush())
}

func (c *consumer) appendAck() {
	ack := amqp.BasicAck{DeliveryTag: c.deliver.DeliveryTag, Multiple: c.ackEvery > 1}
	c.conn.out = ack.Append(c.conn.out, channel)
	c.unacked = 0
}
