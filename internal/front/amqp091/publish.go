package amqp091

import (
	"bytes"
	"encoding/binary"
	"errors"

	"runnel/amqp"
	"runnel/internal/broker"
	"runnel/internal/buffers"
)

// awaitContent is what publish returns to have its frame handled again once more
// input has come.
const awaitContent = -1

// route remembers, within one read, what the last message meant and where it
// went. Its slices borrow from the batch's messages.
type route struct {
	known                bool
	exchange, routingKey []byte
	properties           amqp.Properties
	traits               broker.Traits
	// wantsReply says that reply-to asks for a direct reply.
	wantsReply bool
	queues     []*broker.Queue
}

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
	var message broker.Message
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
	err = c.accept(ch, &message, method.Mandatory)
	// Messages often differ only in their bodies, and then need no decoding or routing.
	for err == nil && ch.tx == nil && c.server.broker.Alarm() == nil {
		body, nextSize := first.match(rest[size:], ch.id, c.frameMax)
		if body == nil || c.server.broker.CheckSizes(uint64(len(body)), 0) != nil {
			break
		}
		message.Body, size = body, size+nextSize
		err = c.post(ch, &message, c.batch.route.queues, ch.confirms, method.Mandatory)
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

// accept routes a whole message into the batch's outbox, or the channel's transaction.
func (c *connection) accept(ch *channel, message *broker.Message, mandatory bool) error {
	r := &c.batch.route
	if !r.known || !bytes.Equal(message.Header, r.properties) || !bytes.Equal(message.Key, r.routingKey) || !bytes.Equal(message.Exchange, r.exchange) {
		if err := c.findRoute(message); err != nil {
			return err
		}
	}
	message.Traits = r.traits
	if message.Republished {
		message.DropPath()
	}
	if message.HasBCC {
		message.HideBCC()
	}
	if r.wantsReply {
		if err := c.addressReply(ch, message); err != nil {
			return err
		}
	}
	if ch.tx != nil {
		return ch.tx.addMessage(message, r.queues, mandatory)
	}
	return c.post(ch, message, r.queues, ch.confirms, mandatory)
}

// findRoute checks a message and makes it the batch's last.
func (c *connection) findRoute(message *broker.Message) (err error) {
	r := &c.batch.route
	r.known, r.exchange, r.routingKey, r.properties = false, message.Exchange, message.Key, message.Header
	if err := r.properties.Validate(); err != nil {
		return err
	}
	envelope := r.properties.Envelope()
	if err := broker.CheckUserID(&envelope, c.user); err != nil && !c.impersonates {
		return err
	}
	r.wantsReply = string(envelope.ReplyTo) == broker.ReplyQueue
	if r.traits, err = broker.TraitsOf(&envelope); err != nil {
		return err
	}
	message.Traits = r.traits
	if r.queues, err = c.session.Route(r.queues[:0], message); err == nil {
		err = broker.CheckProducer(message, r.queues)
	}
	r.traits, r.known = message.Traits, err == nil
	return err
}

// addressReply puts the address of the channel's reply consumer in reply-to.
func (c *connection) addressReply(ch *channel, message *broker.Message) error {
	if !c.awaitsReplies(ch) {
		return amqp.Errorf(amqp.PreconditionFailed, "fast reply consumer does not exist; consume from %s on this channel first", broker.ReplyQueue)
	}
	properties, err := amqp.Properties(message.Header).Decode()
	properties.ReplyTo = ch.replyAddress
	message.Header = properties.Append(nil)
	return err
}

// post adds a routed message to the batch's outbox.
func (c *connection) post(ch *channel, message *broker.Message, queues []*broker.Queue, confirms *broker.Confirms, mandatory bool) error {
	returned := mandatory && len(queues) == 0 && !message.Looped
	if returned {
		if err := c.sendReturn(ch, message); err != nil {
			return err
		}
	}
	if c.batch.outbox == nil {
		c.batch.outbox = c.server.broker.NewOutbox()
	}
	if c.batch.publisher != ch {
		c.batch.countPublished()
		c.batch.publisher = ch
	}
	c.batch.published++
	if returned {
		c.batch.outbox.AddReturned(message, confirms)
	} else {
		c.batch.outbox.Add(message, queues, confirms)
	}
	return nil
}

func (b *readBatch) countPublished() {
	if b.publisher != nil {
		b.publisher.published.Add(b.published)
	}
	b.publisher, b.published = nil, 0
}

func (c *connection) sendReturn(ch *channel, message *broker.Message) error {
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
	var err error
	if b.outbox != nil {
		b.countPublished()
		err = b.outbox.Flush()
	}
	for _, a := range b.assembled {
		a.release()
	}
	clear(b.route.queues)
	b.outbox, b.assembled, b.route = nil, nil, route{queues: b.route.queues[:0]}
	return err
}
