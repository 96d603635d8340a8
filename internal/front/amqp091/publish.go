package amqp091

import (
	"bytes"
	"encoding/binary"
	"errors"

	"runnel/amqp"
	"runnel/internal/broker"
	"runnel/internal/broker/queue"
	"runnel/internal/buffers"
	"runnel/internal/front/wire"
)

// awaitContent is what publish returns to have its frame handled again once more
// input has come.
const awaitContent = -1

// publishing turns a connection's publishes into calls of the broker's Publisher. It
// belongs to the reader. What it has not flushed borrows from the read buffer.
type publishing struct {
	conn      *connection
	broker    *broker.Broker
	publisher *broker.Publisher
	client    *client
	incoming  *wire.Incoming
	// published counts the latest messages, all from publishedOn.
	publishedOn *channel
	published   int64
	// assembled holds the copied messages that the publisher has borrowed.
	assembled []*assembly
	// unpacker is nil until a link sends a batch.
	unpacker *unpacker
}

// publish takes a message whose header and one body frame follow its method where it
// lies, as it does any like it, and returns the size of what followed. Any other is
// copied as its frames come.
func (p *publishing) publish(ch *channel, method *amqp.BasicPublish, data []byte, methodSize int) (contentSize int, err error) {
	rest := data[methodSize:]
	frame, size, err := amqp.ParseFrame(rest, p.client.frameMax)
	if err != nil && errors.Is(err, amqp.ErrIncomplete) {
		return awaitContent, nil
	}
	var header amqp.ContentHeader
	if err != nil || frame.Type != amqp.FrameHeader || frame.Channel != ch.id || header.Decode(frame.Payload) != nil ||
		header.BodySize > uint64(p.client.frameMax-amqp.FrameOverhead) {
		p.startAssembly(ch, method)
		return 0, nil
	}
	if err := p.checkSizes(&header); err != nil {
		return 0, err
	}
	first := publishTemplate{data[:methodSize+size], methodSize + bodySizeAt}
	message := broker.Publication{Mandatory: method.Mandatory}
	message.Exchange, message.Key, message.Header = method.Exchange, method.RoutingKey, header.Properties
	if header.BodySize > 0 {
		frame, bodySize, err := amqp.ParseFrame(rest[size:], p.client.frameMax)
		// A read buffer does not grow for a body.
		if err != nil && errors.Is(err, amqp.ErrIncomplete) && methodSize+size+bodySize <= max(p.conn.socket.In.Capacity(), wire.MinReadBytes) {
			return awaitContent, nil
		}
		if err != nil || frame.Type != amqp.FrameBody || frame.Channel != ch.id || uint64(len(frame.Payload)) != header.BodySize {
			p.startAssembly(ch, method)
			return 0, nil
		}
		message.Body, size = frame.Payload, size+bodySize
	}
	err = p.accept(ch, &message)
	// Messages often differ only in their bodies, and then need no decoding or routing.
	for message.Repeat && err == nil && ch.tx == nil && p.broker.Alarm() == nil {
		body, nextSize := first.match(rest[size:], ch.id, p.client.frameMax)
		if body == nil || p.broker.CheckSizes(uint64(len(body)), 0) != nil {
			break
		}
		message.Body, size = body, size+nextSize
		err = p.post(ch, &message, ch.confirms)
	}
	return size, err
}

// publishTemplate is the method and header frames of a message.
type publishTemplate struct {
	frames     []byte
	bodySizeAt int
}

// match returns the body and the whole size of the message that data starts with,
// if that has the same frames but for its body's size, and one whole body frame.
func (p *publishTemplate) match(data []byte, channel uint16, frameMax int) (body []byte, size int) {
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
func (p *publishing) checkSizes(header *amqp.ContentHeader) error {
	return p.broker.CheckSizes(header.BodySize, len(header.Properties))
}

// accept gives a whole message to the publisher, or to the channel's transaction.
func (p *publishing) accept(ch *channel, message *broker.Publication) error {
	if err := p.publisher.Prepare(message); err != nil {
		return err
	}
	if message.HasReplyTo {
		if err := ch.addressReply(message); err != nil {
			return err
		}
	}
	if ch.tx != nil {
		return ch.tx.addMessage(message)
	}
	return p.post(ch, message, ch.confirms)
}

// post adds a prepared message to the batch.
func (p *publishing) post(ch *channel, message *broker.Publication, confirms *queue.Confirms) error {
	if message.Returned() {
		if err := p.sendReturn(ch, message); err != nil {
			return err
		}
	}
	if p.publishedOn != ch {
		p.countPublished()
		p.publishedOn = ch
	}
	p.published++
	p.publisher.Add(message, confirms)
	return nil
}

func (p *publishing) countPublished() {
	if p.publishedOn != nil {
		p.publishedOn.published.Add(p.published)
	}
	p.publishedOn, p.published = nil, 0
}

func (p *publishing) sendReturn(ch *channel, message *broker.Publication) error {
	mustWait := p.queueReturn(ch, message)
	if !mustWait {
		return nil
	}
	// Other publishers must not wait for a client that is slow to read.
	if err := p.publisher.Yield(); err != nil {
		return err
	}
	ch.out.mu.Lock()
	defer ch.out.mu.Unlock()
	return ch.out.flushReplies()
}

// queueReturn adds a message to the output, and reports whether too much has piled up there.
func (p *publishing) queueReturn(ch *channel, message *broker.Publication) (full bool) {
	ch.out.mu.Lock()
	defer ch.out.mu.Unlock()
	ch.out.queue(&amqp.BasicReturn{Code: amqp.NoRoute, Text: []byte(amqp.NoRoute.String()), Exchange: message.Exchange, RoutingKey: message.Key}, ch.id)
	header := amqp.ContentHeader{BodySize: uint64(len(message.Body)), Properties: message.Header}
	if !header.Properties.InDialect(p.client.library.dialect) {
		scratch := buffers.Get(len(header.Properties))
		defer scratch.Release()
		header.Properties = p.client.appendReadable(scratch.B, header.Properties)
	}
	out := ch.out.frames.Room(contentBytes(len(header.Properties), len(message.Body), p.client.frameMax))
	out.B = header.Append(out.B, ch.id)
	out.B = amqp.AppendBody(out.B, ch.id, message.Body, p.client.frameMax)
	ch.out.ready.signal()
	return !ch.out.hasRoom()
}

// flush writes the batch's messages, and gives back what they borrowed.
func (p *publishing) flush() error {
	p.countPublished()
	err := p.publisher.Flush()
	for _, a := range p.assembled {
		a.release()
	}
	p.assembled = nil
	return err
}
