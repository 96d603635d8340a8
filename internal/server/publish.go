package server

import (
	"bytes"
	"errors"

	"runnel/amqp"
	"runnel/internal/broker"
)

// awaitContent is what publish returns to have its frame handled again once more
// input has come.
const awaitContent = -1

// route remembers, within one read, where the last message went and that its
// properties were sound. Its slices borrow from the batch's messages.
type route struct {
	known                bool
	exchange, routingKey []byte
	queues               []*broker.Queue
	properties           amqp.Properties
}

// publish handles basic.publish. A message whose header and one body frame
// follow in rest is taken where it lies, and their size is returned. Any other
// is copied as its frames come.
func (c *connection) publish(ch *channel, payload, rest []byte) (contentSize int, err error) {
	var method amqp.BasicPublish
	if err := method.Decode(payload); err != nil {
		return 0, err
	}
	if method.Immediate {
		return 0, amqp.Errorf(amqp.NotImplemented, "basic.publish with immediate=true is not supported")
	}
	if alarm := c.server.broker.Alarm(); alarm != nil {
		if err := c.block(alarm); err != nil || ch.closing {
			return 0, err
		}
	}
	frame, size, err := amqp.ParseFrame(rest, c.frameMax)
	if errors.Is(err, amqp.ErrIncomplete) {
		return awaitContent, nil
	}
	var header amqp.ContentHeader
	if err != nil || frame.Type != amqp.FrameHeader || frame.Channel != ch.id || header.Decode(frame.Payload) != nil ||
		header.BodySize > uint64(c.frameMax-amqp.FrameOverhead) {
		return 0, c.startAssembly(ch, &method)
	}
	if err := c.checkContent(&header); err != nil {
		return 0, err
	}
	message := broker.Message{Topic: method.Exchange, Key: method.RoutingKey, Header: header.Properties}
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
	return size, c.accept(ch, &message, method.Mandatory)
}

// checkContent refuses a message as soon as its header shows a fault.
func (c *connection) checkContent(header *amqp.ContentHeader) error {
	if limit := c.server.config.Limits.MaxMessageSize; header.BodySize > uint64(limit) {
		return amqp.Errorf(amqp.PreconditionFailed, "message size %d is larger than the limit of %d (limits.max_message_size)", header.BodySize, limit)
	}
	if r := &c.batch.route; r.known && bytes.Equal(header.Properties, r.properties) {
		return nil
	}
	if len(header.Properties) > broker.MaxPropertiesBytes {
		return amqp.Errorf(amqp.PreconditionFailed, "the message's properties take %d bytes; the limit is %d", len(header.Properties), broker.MaxPropertiesBytes)
	}
	return header.Properties.Validate()
}

// accept routes a whole message into the batch's outbox.
func (c *connection) accept(ch *channel, message *broker.Message, mandatory bool) error {
	r := &c.batch.route
	if !r.known || !bytes.Equal(message.Key, r.routingKey) || !bytes.Equal(message.Topic, r.exchange) {
		var err error
		r.known = false
		if r.queues, err = c.vhost.Route(r.queues[:0], message.Topic, message.Key); err != nil {
			return err
		}
		r.known, r.exchange, r.routingKey = true, message.Topic, message.Key
	}
	r.properties = message.Header
	if c.batch.outbox == nil {
		c.batch.outbox = c.server.broker.NewOutbox()
	}
	c.batch.outbox.Add(message, r.queues, ch.confirms)
	if mandatory && len(r.queues) == 0 {
		return c.sendReturn(ch, message)
	}
	return nil
}

func (c *connection) sendReturn(ch *channel, message *broker.Message) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.queue(&amqp.BasicReturn{Code: amqp.NoRoute, Text: []byte(amqp.NoRoute.String()), Exchange: message.Topic, RoutingKey: message.Key}, ch.id)
	out := c.output(contentBytes(len(message.Header), len(message.Body), c.frameMax))
	out.B = (&amqp.ContentHeader{BodySize: uint64(len(message.Body)), Properties: message.Header}).Append(out.B, ch.id)
	out.B = amqp.AppendBody(out.B, ch.id, message.Body, c.frameMax)
	return c.flushReplies()
}

// storeMessages writes the batch's messages, and gives back what they borrowed.
func (c *connection) storeMessages() error {
	b := &c.batch
	var err error
	if b.outbox != nil {
		err = b.outbox.Flush()
	}
	for _, a := range b.assembled {
		a.release()
	}
	clear(b.route.queues)
	b.outbox, b.assembled, b.route = nil, nil, route{queues: b.route.queues[:0]}
	return err
}
