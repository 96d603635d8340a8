package load

import (
	"fmt"

	"runnel/amqp"
)

const (
	bulkPrefetch = 5000
	bulkAckEvery = 500

	offsetArgument = "x-stream-offset"
)

func fromFirst() amqp.Table { return amqp.Table{}.With(offsetArgument, amqp.String("first")) }

func rareFromFirst() amqp.Table {
	return fromFirst().With("x-stream-filter", amqp.String(rareFilterValue))
}

// reading is how a consumer reads.
type reading struct {
	prefetch  uint16
	ackEvery  int // 0 never acknowledges, and more than 1 uses multiple
	arguments amqp.Table
}

func bulkReading(arguments amqp.Table) reading {
	return reading{prefetch: bulkPrefetch, ackEvery: bulkAckEvery, arguments: arguments}
}

func trackedReading() reading {
	return reading{prefetch: bulkPrefetch, ackEvery: 1, arguments: fromFirst().With("x-stream-automatic-offset-tracking", amqp.Bool(true))}
}

// consumer reads numbered messages from one queue.
type consumer struct {
	reading
	conn       *conn
	queue, tag string
	body       bodyChecker

	wantOffset bool  // look in each delivery's headers, to set offset
	offset     int64 // of the last delivery

	deliver   amqp.BasicDeliver
	unacked   int
	unflushed int // deliveries since acknowledgements were last written
}

// prepare does what must come before start and is not to be timed.
func (c *consumer) prepare() error {
	c.unacked, c.unflushed = 0, 0
	return refusal(c.conn.call(channel, &amqp.BasicQos{PrefetchCount: c.prefetch}, &amqp.BasicQosOk{}))
}

func (c *consumer) start() error {
	consume := amqp.BasicConsume{Queue: c.queue, ConsumerTag: c.tag, Arguments: c.arguments}
	return refusal(c.conn.call(channel, &consume, &amqp.BasicConsumeOk{}))
}

// stop leaves the consumer ready to start again.
func (c *consumer) stop() error {
	if err := c.conn.reopenChannel(); err != nil {
		return err
	}
	return c.prepare()
}

// readAll starts the consumer and expects the messages from 1 to count.
func (c *consumer) readAll(count int) error {
	if err := c.start(); err != nil {
		return err
	}
	for number := uint64(1); number <= uint64(count); number++ {
		if err := c.expect(number); err != nil {
			return err
		}
	}
	return c.settle()
}

// readRepeatedly is readAll some times over. A new tag for each keeps a tracked
// consumer from resuming.
func (c *consumer) readRepeatedly(count, passes int) error {
	err := c.readAll(count)
	for pass, tag := 1, c.tag; pass < passes && err == nil; pass++ {
		c.tag = fmt.Sprint(tag, ".", pass)
		if err = c.stop(); err == nil {
			err = c.readAll(count)
		}
	}
	return err
}

// readMatches starts the consumer and expects every match up to count. It
// returns how many other messages came, which a Bloom filter lets through.
func (c *consumer) readMatches(count int) (others int, err error) {
	if err := c.start(); err != nil {
		return 0, err
	}
	var previous uint64
	for match := uint64(matchEvery); match <= uint64(count); {
		number, err := c.receive()
		switch {
		case err != nil:
			return 0, fmt.Errorf("waiting for message %d: %w", match, err)
		case number <= previous || number > match:
			return 0, fmt.Errorf("expected message %d after %d, got %d", match, previous, number)
		case number == match:
			match += matchEvery
		default:
			others++
		}
		previous = number
	}
	return others, c.settle()
}

func (c *consumer) expect(want uint64) error {
	got, err := c.receive()
	if err != nil {
		return fmt.Errorf("waiting for message %d: %w", want, err)
	}
	if got != want {
		return fmt.Errorf("expected message %d, got %d", want, got)
	}
	return nil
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
	if err := c.receiveHeader(); err != nil {
		return 0, err
	}
	for at := 0; at < len(c.body.filler); at += len(payload) {
		if payload, err = c.nextContent(amqp.FrameBody); err != nil {
			return 0, err
		}
		if err := c.body.check(payload, at); err != nil {
			return 0, err
		}
	}
	return c.body.number, c.acknowledge()
}

func (c *consumer) receiveHeader() error {
	payload, err := c.nextContent(amqp.FrameHeader)
	if err != nil {
		return err
	}
	var header amqp.ContentHeader
	if err := header.Decode(payload); err != nil {
		return err
	}
	if header.BodySize != uint64(len(c.body.filler)) {
		return fmt.Errorf("a body has %d bytes instead of %d", header.BodySize, len(c.body.filler))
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
		if err := c.conn.unasked(f); err != nil {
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

// settle writes the acknowledgements that are still owed.
func (c *consumer) settle() error {
	if c.unacked > 0 && c.ackEvery > 0 {
		c.appendAck()
	}
	return c.conn.flush()
}

func (c *consumer) appendAck() {
	ack := amqp.BasicAck{DeliveryTag: c.deliver.DeliveryTag, Multiple: c.ackEvery > 1}
	c.conn.out = ack.Append(c.conn.out, channel)
	c.unacked = 0
}
