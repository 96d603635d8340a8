package amqp091

import (
	"cmp"
	"errors"
	"time"

	"runnel/amqp"
)

const (
	// heartbeatSlack lets a client that beats just on time be a little late.
	heartbeatSlack = 500 * time.Millisecond

	// frameSlack is how far a client's frame may exceed frame_max, as in RabbitMQ.
	// AMQPStorm and rabbitpy take that for the size of the payload.
	frameSlack = amqp.FrameOverhead

	classConnection = 10
)

// readBatch is the work that the frames of one read have piled up. It borrows
// from the read buffer, so it is finished before the next read, and before any
// method whose outcome could depend on it.
type readBatch struct {
	// published counts the latest messages, all from publishedOn.
	publishedOn *channel
	published   int64
	// assembled holds the copied messages that the publisher has borrowed.
	assembled []*assembly
	acks      ackRun
	// settled holds the consumers that have outcomes to save.
	settled []*consumer
}

// read handles frames until the connection ends, and returns why it did.
func (c *connection) read() error {
	defer c.noteClosed()
	for {
		err := c.handleFrames()
		if err = cmp.Or(c.finishRead(), err); err != nil {
			return err
		}
		var deadline time.Time
		if c.heartbeat > 0 {
			deadline = time.Now().Add(2*c.heartbeat + heartbeatSlack)
		}
		c.method = 0
		before := len(c.in.pending())
		if err := c.fill(deadline); err != nil {
			return err
		}
		c.noteReceived(len(c.in.pending()) - before)
	}
}

// finishRead finishes the last batch of a read. A client that has only
// acknowledged, or sent one message, is probably waiting for what that sets
// free. The reader then writes it, since waking the writer's thread takes
// longer than all the rest.
func (c *connection) finishRead() error {
	b := &c.batch
	awaited := len(b.settled) > 0 || b.acks.channel != nil
	if c.publisher.Pending() {
		// Deliveries must not wait for the disk.
		awaited = !c.consumes && c.publisher.ExpediteIfLone()
	}
	if !awaited {
		return c.finishBatch()
	}
	c.ready.hold()
	err := c.finishBatch()
	if c.ready.release() {
		c.writer.pumpHere()
	}
	return err
}

// finishBatch stores the messages, and then the acknowledgements: a client that
// publishes a result before it acknowledges the cause must not lose the result.
func (c *connection) finishBatch() error {
	storeErr := c.storeMessages()
	ackErr := c.applyAcks()
	c.saveSettled()
	return cmp.Or(storeErr, ackErr)
}

// handleFrames handles the whole frames in the input. An error ends the connection.
func (c *connection) handleFrames() error {
	for {
		data := c.in.pending()
		frame, size, err := amqp.ParseFrame(data, c.frameMax+frameSlack)
		if err != nil {
			if errors.Is(err, amqp.ErrIncomplete) {
				return nil
			}
			c.method = 0
			_, _, err = amqp.ParseFrame(data, c.frameMax) // to name the agreed limit
			return err
		}
		c.method = 0
		if frame.Type == amqp.FrameMethod {
			c.method = frame.MethodID()
		}
		ch := c.recent
		if ch == nil || ch.id != frame.Channel {
			ch = c.channels[frame.Channel]
			c.recent = ch
		}
		if c.method == amqp.IDBasicPublish && ch != nil && ch.takesMethods() {
			var contentSize int
			if contentSize, err = c.publish(ch, data, size); contentSize == awaitContent {
				return nil
			}
			size += contentSize
		} else {
			err = c.handleFrame(ch, &frame)
		}
		c.in.consume(size)
		if err != nil {
			if err := c.fail(ch, err); err != nil {
				return err
			}
		}
	}
}

// fail closes the channel if the error is of that kind, and else returns the error.
func (c *connection) fail(ch *channel, err error) error {
	fault, ok := asFault(err)
	if !ok || ch == nil || fault.Code.ClosesConnection() {
		return err
	}
	cause := c.method
	if cause == 0 {
		cause = amqp.IDBasicPublish
	}
	if err := c.finishBatch(); err != nil || ch.closing {
		return err
	}
	c.logger().Info("closing a channel", "channel", ch.id, "method", cause.String(), "reason", fault.Error())
	c.shutChannel(ch, false)
	ch.closing = true
	return c.send(&amqp.ChannelClose{Code: fault.Code, Text: fault.Error(), Cause: cause}, ch.id)
}

// handleFrame handles any frame but a publish that is in order. ch is nil if
// the frame's channel is not open.
func (c *connection) handleFrame(ch *channel, frame *amqp.Frame) error {
	switch {
	case frame.Type == amqp.FrameHeartbeat:
		if frame.Channel != 0 {
			return amqp.Errorf(amqp.FrameError, "a heartbeat came on channel %d; it belongs on channel 0", frame.Channel)
		}
		return nil
	case ch != nil && ch.closing:
		return c.handleWhileClosing(ch)
	case frame.Type != amqp.FrameMethod:
		return c.handleContent(ch, frame)
	case ch != nil && ch.assembly != nil:
		return amqp.Errorf(amqp.UnexpectedFrame, "expected the rest of a message on channel %d, got %s", ch.id, c.method)
	case ch != nil && (c.method == amqp.IDBasicAck || c.method == amqp.IDBasicNack || c.method == amqp.IDBasicReject):
		return c.settle(ch, frame.Payload)
	}
	method, err := amqp.DecodeMethod(frame.Payload)
	if err != nil {
		return err
	}
	id := c.method
	if err := c.finishBatch(); err != nil {
		return err
	}
	switch c.method = id; {
	case frame.Channel == 0:
		return c.handleConnectionMethod(method)
	case id>>16 == classConnection:
		return amqp.Errorf(amqp.CommandInvalid, "%s came on channel %d; it belongs on channel 0", id, frame.Channel)
	case ch == nil:
		return c.handleOnUnopened(frame.Channel)
	case ch.closing: // an acknowledgement just before was at fault
		return c.handleWhileClosing(ch)
	default:
		return c.handleChannelMethod(ch, method)
	}
}

func (c *connection) handleConnectionMethod(method amqp.Method) error {
	if closing, ok := method.(*amqp.ConnectionClose); ok {
		return &clientClose{closing.Code}
	}
	if c.method == amqp.IDConnectionUpdateSecret {
		// It renews a token. A login by password does not expire, so as in RabbitMQ nothing changes.
		return c.send(&amqp.ConnectionUpdateSecretOk{}, 0)
	}
	if c.method>>16 == classConnection {
		return amqp.Errorf(amqp.CommandInvalid, "%s is not expected on an open connection", c.method)
	}
	return amqp.Errorf(amqp.ChannelError, "%s came on channel 0, which is for the connection", c.method)
}
