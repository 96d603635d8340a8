package amqp091

import (
	"slices"

	"runnel/amqp"
	"runnel/internal/broker"
	"runnel/internal/buffers"
)

// assembly is a message that is copied together from its frames, because it is
// large or they are mixed with others.
type assembly struct {
	message broker.Publication
	// body is nil until the header has come.
	body      *buffers.Buffer
	bodyBytes int
	// charged is what the message counts against incoming.
	charged  int64
	incoming *budget
}

func (c *connection) startAssembly(ch *channel, method *amqp.BasicPublish) error {
	ch.assembly = &assembly{incoming: &c.server.incoming}
	ch.assembly.message.Mandatory = method.Mandatory
	ch.assembly.message.Exchange, ch.assembly.message.Key = slices.Clone(method.Exchange), slices.Clone(method.RoutingKey)
	return ch.assembly.charge(len(method.Exchange) + len(method.RoutingKey))
}

// handleContent handles a header or a body frame.
func (c *connection) handleContent(ch *channel, frame *amqp.Frame) error {
	kind := "body"
	if frame.Type == amqp.FrameHeader {
		kind = "header"
	}
	if ch == nil && frame.Channel != 0 {
		return amqp.Errorf(amqp.ChannelError, "expected channel.open on channel %d, got a content %s", frame.Channel, kind)
	}
	if ch == nil || ch.assembly == nil || (ch.assembly.body == nil) != (frame.Type == amqp.FrameHeader) {
		return amqp.Errorf(amqp.UnexpectedFrame, "a content %s is out of order on channel %d", kind, frame.Channel)
	}
	a := ch.assembly
	var err error
	if frame.Type == amqp.FrameHeader {
		err = c.addHeader(a, frame.Payload)
	} else {
		err = a.addBody(frame.Payload)
	}
	if err != nil || len(a.body.B) < a.bodyBytes {
		return err
	}
	ch.assembly, a.message.Body = nil, a.body.B
	if ch.tx != nil {
		a.uncharge() // the transaction counts it from here on
	}
	c.batch.assembled = append(c.batch.assembled, a)
	if err := c.accept(ch, &a.message); err != nil || a.bodyBytes < maxReadBytes {
		return err
	}
	// The next message may need the memory that this one counts for.
	return c.storeMessages()
}

func (c *connection) addHeader(a *assembly, payload []byte) error {
	var header amqp.ContentHeader
	if err := header.Decode(payload); err != nil {
		return err
	}
	if err := c.checkSizes(&header); err != nil {
		return err
	}
	if err := a.charge(len(header.Properties)); err != nil {
		return err
	}
	a.message.Header, a.bodyBytes, a.body = slices.Clone(header.Properties), int(header.BodySize), buffers.Get(0)
	return nil
}

func (a *assembly) addBody(part []byte) error {
	received := len(a.body.B) + len(part)
	if received > a.bodyBytes {
		return amqp.Errorf(amqp.FrameError, "the body frames hold %d bytes, but the content header announced %d", received, a.bodyBytes)
	}
	if err := a.charge(len(part)); err != nil {
		return err
	}
	if received > cap(a.body.B) {
		// Memory follows the bytes that have come, not the size that was announced.
		a.body.Grow(int(min(4*int64(received), int64(a.bodyBytes))) - len(a.body.B))
	}
	a.body.B = append(a.body.B, part...)
	return nil
}

func (a *assembly) charge(bytes int) error {
	if !a.incoming.take(int64(bytes)) {
		return a.incoming.exhausted(amqp.ContentTooLarge)
	}
	a.charged += int64(bytes)
	return nil
}

func (a *assembly) uncharge() {
	a.incoming.giveBack(a.charged)
	a.charged = 0
}

func (a *assembly) release() {
	a.uncharge()
	if a.body != nil {
		a.body.Release()
	}
}
