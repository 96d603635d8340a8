package amqp091

import (
	"runnel/amqp"
	"runnel/internal/broker/queue"
	"runnel/internal/buffers"
	"runnel/internal/front/wire"
)

const (
	// maxDeliverBytes covers a basic.deliver frame, and streamHeadersBytes what the offset, the lag and the time add to the properties.
	maxDeliverBytes    = amqp.FrameOverhead + 16 + 3*255
	streamHeadersBytes = 80
	// lagToOffsetBytes lies between the values of those two headers, which come last.
	lagToOffsetBytes = 8 + 1 + len(queue.OffsetHeader) + 1
	// maxKeptScratch is the most scratch space that an idle writer keeps.
	maxKeptScratch = 1 << 10
)

// serve adds a consumer's next messages to the output. The caller holds outbox.mu.
func (w *writer) serve(c *consumer) {
	if c.queueSide == nil || c.cancelled && !c.getting {
		return
	}
	if c.queueSide.Ended() {
		w.cancelByServer(c)
		return
	}
	if len(w.served) == 0 {
		w.size.Enlarge()
		w.out.fileBodyBytes = min(w.conn.fileBodyBytes(), w.size.Body)
	}
	c.unwritten = true
	w.served = append(w.served, c)
	if c.getting {
		w.answerGet(c)
	} else {
		w.deliverRun(c)
	}
	c.queueSide.Pause()
	w.conn.watchAcks(c)
	c.updateCredit()
	if max(cap(w.readable), cap(w.withTime), cap(w.withLag), cap(w.properties)) > maxKeptScratch {
		w.readable, w.withTime, w.withLag, w.properties = nil, nil, nil, nil
	}
}

func (w *writer) answerGet(c *consumer) {
	d := c.queueSide.Next()
	if d != nil {
		w.deliver(new(deliveryTemplate), c, d)
	} else {
		w.out.queue(&amqp.BasicGetEmpty{}, c.channel.id)
	}
	c.getting = false
}

// deliverRun delivers until the consumer, its credit or the output's room runs out.
func (w *writer) deliverRun(c *consumer) {
	var last deliveryTemplate
	for credit := c.credit(); credit > 0; credit-- {
		if w.isFull() {
			c.Wake()
			return
		}
		d := c.queueSide.Next()
		if d == nil {
			return
		}
		delivered := w.deliver(&last, c, d)
		if !delivered {
			return
		}
	}
	c.full = true
}

// deliver adds one message to the output, and reports whether it could.
func (w *writer) deliver(last *deliveryTemplate, c *consumer, d *queue.Delivery) bool {
	ch := c.channel
	copied := d.Body
	if d.FromFile || len(copied) >= wire.MinBorrowBytes && w.client.frameMax >= wire.MinBorrowBytes {
		copied = nil
	}
	out := w.out.frames.Room(maxDeliverBytes + contentBytes(len(d.Header)+streamHeadersBytes, len(copied), w.client.frameMax))
	tag := ch.lastTag + 1
	if d.Repeat && last.end > 0 {
		out.B = last.repeat(out.B, tag, d)
	} else if frames := last.build(out.B, c, tag, d, w.client); frames != nil {
		out.B = frames
	} else {
		fits := w.appendMethodAndHeader(last, c, tag, d)
		if !fits {
			w.refuseDelivery(c, d)
			return false
		}
	}
	switch {
	case d.FromFile:
		w.file = fileBody{d.File, ch.id}
	case len(copied) < len(d.Body):
		w.borrowBody(out, ch.id, d)
	case len(copied) > 0 && len(copied)+amqp.FrameOverhead <= min(w.client.frameMax, cap(out.B)-len(out.B)):
		// The usual body is one frame, and has room unless its properties were widened.
		start := len(out.B)
		out.B = out.B[:start+len(copied)+amqp.FrameOverhead]
		frame := out.B[start:]
		closeFrame(frame, amqp.FrameBody, ch.id)
		copy(frame[frameStartBytes:], copied)
	default:
		out.B = amqp.AppendBody(out.B, ch.id, copied, w.client.frameMax)
	}
	ch.lastTag = tag
	if !c.noAck {
		ch.unacked.add(tag, c, d.ID)
		c.unacked++
		if c.getting {
			ch.unackedGets++
		}
	}
	return true
}

// appendMethodAndHeader encodes any delivery's method and header, unless the header
// cannot fit in one of this connection's frames.
func (w *writer) appendMethodAndHeader(p *deliveryTemplate, c *consumer, tag int64, d *queue.Delivery) bool {
	header := amqp.ContentHeader{BodySize: uint64(d.BodyBytes), Properties: d.Header}
	offsetAt := 0
	if !header.Properties.InDialect(w.client.library.dialect) {
		w.readable = w.client.appendReadable(w.readable[:0], header.Properties)
		header.Properties = w.readable
	}
	if d.ShowTime {
		w.withTime, _ = header.Properties.AppendWithHeader(w.withTime[:0], queue.TimeHeader, amqp.Int64(d.Time))
		header.Properties = w.withTime
	}
	if d.ShowLag {
		w.withLag, _ = header.Properties.AppendWithHeader(w.withLag[:0], queue.LagHeader, amqp.Int64(d.Lag))
		header.Properties = w.withLag
	}
	if d.ShowOffset {
		w.properties, offsetAt = header.Properties.AppendWithHeader(w.properties[:0], queue.OffsetHeader, amqp.Int64(d.Offset))
		header.Properties = w.properties
	}
	if propertiesAt+len(header.Properties)+1 > w.client.frameMax {
		return false
	}
	out := w.out.frames.Room(0)
	*p = deliveryTemplate{start: len(out.B), tagAt: deliveryTagAt + len(c.tag)}
	if c.getting {
		left, _ := c.getsFrom.Counts()
		method := amqp.BasicGetOk{DeliveryTag: uint64(tag), Redelivered: d.Redelivered, Exchange: d.Exchange, RoutingKey: d.Key, MessageCount: count32(left)}
		out.B = method.Append(out.B, c.channel.id)
	} else {
		method := amqp.BasicDeliver{ConsumerTag: c.tag, DeliveryTag: uint64(tag), Redelivered: d.Redelivered, Exchange: d.Exchange, RoutingKey: d.Key}
		out.B = method.Append(out.B, c.channel.id)
	}
	headerAt := len(out.B) - p.start
	out.B = header.Append(out.B, c.channel.id)
	p.end, p.bodySizeAt = len(out.B), headerAt+bodySizeAt
	if d.ShowOffset {
		p.offsetAt = headerAt + propertiesAt + offsetAt
	}
	return true
}

// refuseDelivery ends the connection of a client whose frames are too small for
// a message's properties, which the protocol cannot split. The message stays unsettled.
func (w *writer) refuseDelivery(c *consumer, d *queue.Delivery) {
	if d.FromFile {
		d.File.Close()
	}
	// Not reporting the write keeps a no_ack consumer's bookmark before the message.
	w.served, c.unwritten = w.served[:len(w.served)-1], false
	c.channel.stopped = true
	w.out.wrote.Broadcast()
	w.conn.abort(amqp.Errorf(amqp.FrameError, "the properties of the message at offset %d take %d bytes, which do not fit the frame_max of %d that this client chose",
		d.Offset, len(d.Header), w.client.frameMax))
}

// cancelByServer ends a consumer that will get no more, and tells a client that can take it.
func (w *writer) cancelByServer(c *consumer) {
	if w.out.deleting {
		w.out.ended = append(w.out.ended, c)
		return
	}
	if w.client.takesCancel {
		w.out.queue(&amqp.BasicCancel{ConsumerTag: string(c.tag), NoWait: true}, c.channel.id)
	}
	c.cancel()
}

// borrowBody frames a delivery's body, and leaves its bytes where they are.
func (w *writer) borrowBody(out *buffers.Buffer, channel uint16, d *queue.Delivery) {
	w.borrowed.Hold(d.Hold())
	for rest := d.Body; len(rest) > 0; {
		size := min(len(rest), w.client.frameMax-amqp.FrameOverhead)
		out.B = amqp.AppendFrameStart(out.B, amqp.FrameBody, channel, size)
		w.borrowed.Insert(len(out.B), rest[:size])
		out.B, rest = append(out.B, amqp.FrameEnd), rest[size:]
	}
}
