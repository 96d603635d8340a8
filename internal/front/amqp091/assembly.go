package amqp091

import (
	"slices"

	"runnel/amqp"
	"runnel/internal/broker"
	"runnel/internal/buffers"
	"runnel/internal/front/wire"
)

// assembly is a message that is copied together from its frames, because it is
// large or they are mixed with others.
type assembly struct {
	message broker.Publication
	// isBatch says that the body is a packed batch, and there is no message.
	isBatch bool
	// body is nil until the header has come.
	body      *buffers.Buffer
	bodyBytes int
	// charged is what the message counts against incoming, and whole what it will in the end.
	charged, whole int64
	incoming       *wire.Incoming
}

func (p *publishing) startAssembly(ch *channel, method *amqp.BasicPublish) {
	ch.assembly = &assembly{incoming: p.incoming}
	ch.assembly.message.Mandatory = method.Mandatory
	ch.assembly.message.Exchange, ch.assembly.message.Key = slices.Clone(method.Exchange), slices.Clone(method.RoutingKey)
}

// handleContent handles a header or a body frame.
func (p *publishing) handleContent(ch *channel, frame *amqp.Frame) error {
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
		err = p.addHeader(a, frame.Payload)
	} else {
		err = p.addBody(a, frame.Payload)
	}
	if err != nil || len(a.body.B) < a.bodyBytes {
		return err
	}
	ch.assembly, a.message.Body = nil, a.body.B
	if ch.tx != nil {
		a.uncharge() // the transaction counts it from here on
	}
	p.assembled = append(p.assembled, a)
	if err := p.accept(ch, &a.message); err != nil || a.bodyBytes < wire.MaxReadBytes {
		return err
	}
	// The next message may need the memory that this one counts for.
	return p.flush()
}

func (p *publishing) addHeader(a *assembly, payload []byte) error {
	var header amqp.ContentHeader
	if err := header.Decode(payload); err != nil {
		return err
	}
	if err := p.checkSizes(&header); err != nil {
		return err
	}
	a.whole = int64(len(header.Properties) + buffers.Capacity(int(header.BodySize)))
	if err := p.charge(a, int64(len(header.Properties))); err != nil {
		return err
	}
	a.message.Header, a.bodyBytes, a.body = slices.Clone(header.Properties), int(header.BodySize), buffers.Get(0)
	return nil
}

func (a *assembly) checkFits(more int) error {
	if received := len(a.body.B) + more; received > a.bodyBytes {
		return amqp.Errorf(amqp.FrameError, "the body frames hold %d bytes, but the content header announced %d", received, a.bodyBytes)
	}
	return nil
}

func (p *publishing) addBody(a *assembly, part []byte) error {
	if err := a.checkFits(len(part)); err != nil {
		return err
	}
	if received := len(a.body.B) + len(part); received > cap(a.body.B) {
		// Memory follows the bytes that have come, not the size that was announced.
		size := buffers.Capacity(int(min(4*int64(received), int64(a.bodyBytes))))
		if err := p.charge(a, int64(len(a.message.Header)+size)); err != nil {
			return err
		}
		if a.charged == a.whole {
			size = a.bodyBytes
		}
		larger := buffers.Get(size)
		larger.B = append(larger.B, a.body.B...)
		a.body.Release()
		a.body = larger
	}
	a.body.B = append(a.body.B, part...)
	return nil
}

func (a *assembly) uncharge() {
	a.incoming.Release(a.charged)
	a.charged = 0
}

func (a *assembly) release() {
	a.uncharge()
	if a.body != nil {
		a.body.Release()
	}
}
