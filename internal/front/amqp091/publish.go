package amqp091

import (
	"bytes"
	"encoding/binary"
	"errors"

	"runnel/amqp"
	"runnel/internal/broker"
	"runnel/internal/broker/queue"
	"runnel/internal/buffers"
)

// awaitContent is what publish returns to have its frame handled again once more
// input has come.
const awaitContent = -1

// publish handles the basic.publish frame of methodSize bytes that data starts
// with. A message whose header and one body frame follow is taken where it lies,
// as are any like it, and the size of what followed is returned. Any other is
// copied as its frames come.
func (c *connection) publish(ch *channel, data []byte, methodSize int) (contentSize int, err error) {
	var method amqp.BasicPublish
	if err := method.Decode(data[frameStartBytes : methodSize-1]); err != nil {
		return 0, err
	}
	if method.Immediate {
		return 0, amqp.Errorf(amqp.NotImplemented, "basic.publish with immediate=true is not supported")
	}
	if alarm := c.server.broker.Alarm(); c.mustWait(alarm) {
		if err := c.block(alarm); err != nil || ch.closing {
			return 0, err
		}
	}
	rest := data[methodSize:]
	frame, size, err := amqp.ParseFrame(rest, c.frameMax)
	if errors.Is(err, amqp.ErrIncomplete) {
		return awaitContent, nil
	}
	var header amqp.ContentHeader
	if err != nil || frame.Type != amqp.FrameHeader || frame.Channel != ch.id || header.Decode(frame.Payload) != nil ||
		header.BodySize > uint64(c.frameMax-amqp.FrameOverhead) {
		return 0, c.startAssembly(ch, &method)
	}
	if err := c.checkSizes(&header); err != nil {
		return 0, err
	}
	first := publishPreamble{data[:methodSize+size], methodSize + bodySizeAt}
	message := broker.Publication{Mandatory: method.Mandatory}
	message.Exchange, message.Key, message.Header = method.Exchange, method.RoutingKey, header.Properties
	if header.BodySize > 0 {
		frame, bodySize, err := amqp.ParseFrame(rest[size:], c.frameMax)
		if errors.Is(err, amqp.ErrIncomplete) {
			return awaitContent, nil
		}
		if err != nil || frame.Type != amqp.FrameBody || frame.Channel != ch.id || uint64(len(frame.Payload)) != header.BodySize {
			return 0, c.startAssembly(ch, &method)
		}
		message.Body, size = frame.Payload, size+bodySize
	}
	err = c.accept(ch, &message)
	// Messages often differ only in their bodies, and then need no decoding or routing.
	for err == nil && ch.tx == nil && c.server.broker.Alarm() == nil {
		body, nextSize := first.match(rest[size:], ch.id, c.frameMax)
		if body == nil || c.server.broker.CheckSizes(uint64(len(body)), 0) != nil {
			break
		}
		message.Body, size = body, size+nextSize
		err = c.post(ch, &message, ch.confirms)
	}
	return size, err
}

// publishPreamble is the method and header frames of a message.
type publishPreamble struct {
	frames     []byte
	bodySizeAt int
}

// match returns the body and the whole size of the message that data starts with,
// if that has the same preamble but for its body's size, and one whole body frame.
func (p *publishPreamble) match(data []byte, channel uint16, frameMax int) (body []byte, size int) {
	at, end := p.bodySizeAt, len(p.frames)
	if len(data) < end || !bytes.Equal(data[:at], p.frames[:at]) || !bytes.Equal(data[at+8:end], p.frames[at+8:]) {
		return nil, 0
	}
	frame, size, err := amqp.ParseFrame(data[end:], frameMax)
	bodySize := binary.BigEndian.Uint64(data[at:])
	if err != nil || frame.Type != amqp.FrameBody || frame.Channel != channel || bodySize == 0 || uint64(len(frame.Payload)) != bodySize {
		return nil, 0
	}
	return frame.Payload, end + size
}

// checkSizes refuses a message as soon as its header shows it to be too large.
func (c *connection) checkSizes(header *amqp.ContentHeader) error {
	return c.server.broker.CheckSizes(header.BodySize, len(header.Properties))
}

// accept gives a whole message to the publisher, or to the channel's transaction.
func (c *connection) accept(ch *channel, message *broker.Publication) error {
	if err := c.publisher.Prepare(message); err != nil {
		return err
	}
	if message.HasReplyTo {
		if err := c.addressReply(ch, message); err != nil {
			return err
		}
	}
	if ch.tx != nil {
		return ch.tx.addMessage(message)
	}
	return c.post(ch, message, ch.confirms)
}

// post adds a prepared message to the batch.
func (c *connection) post(ch *channel, message *broker.Publication, confirms *queue.Confirms) error {
	if message.Returned() {
		if err := c.sendReturn(ch, message); err != nil {
			return err
		}
	}
	if c.batch.publishedOn != ch {
		c.batch.countPublished()
		c.batch.publishedOn = ch
	}
	c.batch.published++
	c.publisher.Add(message, confirms)
	return nil
}

func (b *readBatch) countPublished() {
	if b.publishedOn != nil {
		b.publishedOn.published.Add(b.published)
	}
	b.publishedOn, b.published = nil, 0
}

func (c *connection) sendReturn(ch *channel, message *broker.Publication) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.queue(&amqp.BasicReturn{Code: amqp.NoRoute, Text: []byte(amqp.NoRoute.String()), Exchange: message.Exchange, RoutingKey: message.Key}, ch.id)
	header := amqp.ContentHeader{BodySize: uint64(len(message.Body)), Properties: message.Header}
	if !header.Properties.InDialect(c.library.dialect) {
		scratch := buffers.Get(len(header.Properties))
		defer scratch.Release()
		header.Properties = c.appendReadable(scratch.B, header.Properties)
	}
	out := c.output(contentBytes(len(header.Properties), len(message.Body), c.frameMax))
	out.B = header.Append(out.B, ch.id)
	out.B = amqp.AppendBody(out.B, ch.id, message.Body, c.frameMax)
	return c.flushReplies()
}

// storeMessages writes the batch's messages, and gives back what they borrowed.
func (c *connection) storeMessages() error {
	b := &c.batch
	b.countPublished()
	err := c.publisher.Flush()
	for _, a := range b.assembled {
		a.release()
	}
	b.assembled = nil
	return err
}
