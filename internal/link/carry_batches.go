package link

import (
	"context"
	"sync/atomic"

	"runnel/amqp"
	"runnel/internal/broker/batch"
	"runnel/internal/broker/uplink"
	"runnel/internal/buffers"
)

const (
	// Each transfer opens this channel anew.
	batchChannel = 1
	// headerFrameBytes is what a content header's frame has besides the properties.
	headerFrameBytes = amqp.FrameOverhead + 12
)

// batchCarrier sends compressed batches to a runnel, which confirms each message in them as
// if it had been published.
type batchCarrier struct {
	*amqpConn
	encoder batch.Encoder
	to      atomic.Pointer[answers]
	// closing says that the far side has closed the channel, and discards what comes.
	closing atomic.Bool
	// replied has a token for each open-ok and close-ok. failure is set before failed is closed.
	replied signal
	failed  chan struct{}
	failure error
}

func newBatchCarrier(conn *amqpConn) *batchCarrier {
	b := &batchCarrier{amqpConn: conn, replied: newSignal(), failed: make(chan struct{})}
	b.to.Store(new(answers))
	go func() { // it ends with the connection
		b.failure = b.explain(b.read())
		close(b.failed)
		b.to.Load().lost(b.failure)
	}()
	return b
}

func (b *batchCarrier) begin(ctx context.Context, to *answers) error {
	b.encoder = batch.Encoder{}
	b.to.Store(to)
	b.closing.Store(false)
	return b.request(ctx, (&amqp.ConfirmSelect{NoWait: true}).Append((&amqp.ChannelOpen{}).Append(nil, batchChannel), batchChannel))
}

// end is the same if the far side has closed the channel: a runnel takes a close as the answer to its own.
func (b *batchCarrier) end(ctx context.Context) error {
	return b.request(ctx, (&amqp.ChannelClose{Code: amqp.ReplySuccess}).Append(nil, batchChannel))
}

func (b *batchCarrier) request(ctx context.Context, frames []byte) error {
	return b.call(ctx, func() error {
		if err := b.write(frames); err != nil {
			return err
		}
		select {
		case <-b.replied:
			return nil
		case <-b.failed:
			return b.failure
		}
	})
}

// write leaves it to the reader to say why the connection has failed, as the far side may have given a reason.
func (b *batchCarrier) write(frames []byte) error {
	if b.direct.Write(frames) == nil {
		return nil
	}
	<-b.failed
	return b.failure
}

func (b *batchCarrier) send(messages []uplink.Outgoing) error {
	var record batch.Record
	for i := range messages {
		m := &messages[i]
		record.Offset, record.Properties, record.Body = m.Offset, m.Properties, m.Body
		record.Exchange, record.Key = append(record.Exchange[:0], m.Exchange...), append(record.Key[:0], m.RoutingKey...)
		// A batch is no way round the far side's limit on frames.
		fits := batch.Fits(&record) && len(m.Properties)+headerFrameBytes <= b.direct.FrameMax
		if fits && b.encoder.Add(&record) {
			continue
		}
		if err := b.flush(); err != nil {
			return err
		}
		if fits {
			b.encoder.Add(&record)
		} else if err := b.publish(&record); err != nil {
			return err
		}
	}
	return b.flush()
}

func (b *batchCarrier) flush() error {
	if b.encoder.Len() == 0 {
		return nil
	}
	packed := b.encoder.Pack(nil)
	return b.write(batch.AppendFrames(nil, batchChannel, packed, b.direct.FrameMax))
}

// publish sends one message as ordinary frames, without a second copy of its body.
func (b *batchCarrier) publish(r *batch.Record) error {
	out := buffers.Get(b.direct.FrameMax)
	defer out.Release()
	frames := (&amqp.BasicPublish{Exchange: r.Exchange, RoutingKey: r.Key, Mandatory: true}).Append(out.B, batchChannel)
	frames = (&amqp.ContentHeader{BodySize: uint64(len(r.Body)), Properties: r.Properties}).Append(frames, batchChannel)
	err := b.write(frames)
	for rest := r.Body; err == nil && len(rest) > 0 && !b.closing.Load(); {
		size := min(len(rest), b.direct.FrameMax-amqp.FrameOverhead)
		err = b.write(amqp.AppendBody(out.B, batchChannel, rest[:size], 0))
		rest = rest[size:]
	}
	return err
}

// read passes on the far side's answers until the connection ends.
func (b *batchCarrier) read() error {
	var back *returned // whose header comes next
	for {
		frame, err := b.direct.Next()
		if err != nil {
			return err
		}
		switch {
		case frame.Type == amqp.FrameMethod:
			back, err = b.handle(frame.Payload)
		case frame.Type == amqp.FrameHeader && back != nil:
			var header amqp.ContentHeader
			err = header.Decode(frame.Payload)
			back.producer, back.offset = producerOf(header.Properties.Headers())
			b.to.Load().giveBack(back)
			back = nil
		}
		if err != nil {
			b.socket.abort(err)
			return err
		}
	}
}

func (b *batchCarrier) handle(payload []byte) (*returned, error) {
	method, err := amqp.DecodeMethod(payload)
	if err != nil {
		return nil, err
	}
	switch to := b.to.Load(); m := method.(type) {
	case *amqp.BasicAck:
		to.confirm(answeredBy(m.DeliveryTag, m.Multiple))
	case *amqp.BasicNack:
		first, last := answeredBy(m.DeliveryTag, m.Multiple)
		to.decline(first, last, nacked)
	case *amqp.BasicReturn:
		return &returned{exchange: string(m.Exchange), routingKey: string(m.RoutingKey), reason: string(m.Text)}, nil
	case *amqp.ChannelClose:
		b.closing.Store(true)
		to.lost(channelClosed(int(m.Code), m.Text))
	case *amqp.ChannelOpenOk, *amqp.ChannelCloseOk:
		b.replied.Wake()
	}
	return nil, nil
}

func answeredBy(tag uint64, multiple bool) (first, last int64) {
	if multiple {
		return 1, int64(tag)
	}
	return int64(tag), int64(tag)
}
