package server

import (
	"encoding/binary"

	"runnel/amqp"
	"runnel/internal/broker"
)

const (
	// Where the fields that differ between like deliveries lie, from the start of
	// their frame: the tag after the consumer's tag, and the body's size.
	frameStartBytes = amqp.FrameOverhead - 1
	deliveryTagAt   = frameStartBytes + 4 + 1
	bodySizeAt      = frameStartBytes + 4
	propertiesAt    = bodySizeAt + 8

	// maxDeliverBytes covers a basic.deliver frame, and offsetHeaderBytes what the offset adds to the properties.
	maxDeliverBytes   = amqp.FrameOverhead + 16 + 3*255
	offsetHeaderBytes = 32
	// maxKeptScratch is the most scratch space that an idle writer keeps.
	maxKeptScratch = 1 << 10
)

// preamble locates, in the output, the method and header frames of a delivery.
// The next delivery, if it is alike, copies them and changes three numbers.
type preamble struct {
	start, end int
	// These count from start.
	tagAt, bodySizeAt, offsetAt int
}

// serve adds a consumer's next messages to the output. The caller holds mu.
func (w *writer) serve(c *consumer) {
	if c.source == nil || c.cancelled {
		return
	}
	if c.source.Ended() {
		w.cancelByServer(c)
		return
	}
	c.unwritten = true
	w.served = append(w.served, c)
	w.deliverRun(c)
	c.source.Pause()
	if cap(w.properties) > maxKeptScratch {
		w.properties = nil
	}
}

// deliverRun delivers until the consumer, its credit or the output's room runs out.
func (w *writer) deliverRun(c *consumer) {
	ch := c.channel
	var last preamble
	for c.hasCredit() {
		if w.outputBytes() >= writeTargetBytes || w.file.pending() {
			c.Wake()
			break
		}
		d := c.source.Next()
		if d == nil {
			break
		}
		out := w.output(maxDeliverBytes + contentBytes(len(d.Header)+offsetHeaderBytes, len(d.Body), w.frameMax))
		tag := ch.lastTag + 1
		if d.Repeat && last.end > 0 {
			out.B = last.repeat(out.B, tag, d)
		} else if ok := w.appendPreamble(&last, c, tag, d); !ok {
			w.refuseDelivery(c, d)
			return
		}
		if d.FromFile {
			w.file = fileBody{d.File, ch.id}
		} else {
			out.B = amqp.AppendBody(out.B, ch.id, d.Body, w.frameMax)
		}
		ch.lastTag = tag
		if !c.noAck {
			ch.unacked.add(tag, c, d.Offset)
			c.unacked++
		}
	}
}

// appendPreamble encodes a delivery's method and header, unless the header
// cannot fit in one of this connection's frames.
func (w *writer) appendPreamble(p *preamble, c *consumer, tag int64, d *broker.Delivery) bool {
	var offsetAt int
	w.properties, offsetAt = amqp.Properties(d.Header).AppendWithHeader(w.properties[:0], broker.OffsetHeader, amqp.Int64(d.Offset))
	if propertiesAt+len(w.properties)+1 > w.frameMax {
		return false
	}
	out := w.out
	p.start = len(out.B)
	method := amqp.BasicDeliver{ConsumerTag: c.tag, DeliveryTag: uint64(tag), Redelivered: d.Redelivered, Exchange: d.Topic, RoutingKey: d.Key}
	out.B = method.Append(out.B, c.channel.id)
	headerAt := len(out.B) - p.start
	header := amqp.ContentHeader{BodySize: uint64(d.BodyBytes), Properties: w.properties}
	out.B = header.Append(out.B, c.channel.id)
	p.end = len(out.B)
	p.tagAt, p.bodySizeAt, p.offsetAt = deliveryTagAt+len(c.tag), headerAt+bodySizeAt, headerAt+propertiesAt+offsetAt
	return true
}

func (p *preamble) repeat(out []byte, tag int64, d *broker.Delivery) []byte {
	start := len(out)
	out = append(out, out[p.start:p.end]...)
	copied := out[start:]
	binary.BigEndian.PutUint64(copied[p.tagAt:], uint64(tag))
	binary.BigEndian.PutUint64(copied[p.bodySizeAt:], uint64(d.BodyBytes))
	binary.BigEndian.PutUint64(copied[p.offsetAt:], uint64(d.Offset))
	return out
}

// refuseDelivery ends the connection of a client whose frames are too small for
// a message's properties, which the protocol cannot split. The message stays unsettled.
func (w *writer) refuseDelivery(c *consumer, d *broker.Delivery) {
	if d.FromFile {
		d.File.Close()
	}
	// Not reporting the write keeps a no_ack consumer's bookmark before the message.
	w.served, c.unwritten = w.served[:len(w.served)-1], false
	c.channel.stopped = true
	w.abort(amqp.Errorf(amqp.FrameError, "the properties of the message at offset %d take %d bytes, which do not fit the frame_max of %d that this client chose",
		d.Offset, len(w.properties), w.frameMax))
}

// cancelByServer ends a consumer whose queue has gone, and tells a client that can take it.
func (w *writer) cancelByServer(c *consumer) {
	if w.takesCancel {
		w.queue(&amqp.BasicCancel{ConsumerTag: string(c.tag), NoWait: true}, c.channel.id)
	}
	c.cancel()
}
