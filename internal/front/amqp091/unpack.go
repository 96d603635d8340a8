package amqp091

import (
	"cmp"

	"runnel/amqp"
	"runnel/internal/broker"
	"runnel/internal/broker/batch"
	"runnel/internal/buffers"
)

// largestBatchBytes is the most that a batch counts for among the half-received messages.
var largestBatchBytes = int64(buffers.Capacity(batch.MaxPackedBytes) + batch.WorkBytes)

// unpacker is what a connection remembers between a link's compressed batches. They may
// come on one channel at a time, and each channel starts afresh.
type unpacker struct {
	channel *channel
	decoder batch.Decoder
}

// isBatch reports whether a frame is part of a batch: a body that belongs to no message.
func (r *reader) isBatch(ch *channel, frame *amqp.Frame) bool {
	return r.conn.client.batches && frame.Type == amqp.FrameBody && ch != nil && (ch.assembly == nil || ch.assembly.isBatch)
}

// receiveBatch takes a part of a batch, and publishes its messages once it is whole.
func (r *reader) receiveBatch(ch *channel, part []byte) error {
	p := &r.publishing
	if ch.assembly == nil {
		if alarm := p.broker.Alarm(); r.mustWait(alarm) {
			if err := r.block(alarm); err != nil || ch.closing {
				return err
			}
		}
		size, first, err := batch.CutSize(part)
		if err = cmp.Or(badBatch(err), p.beginBatch(ch)); err != nil {
			return err
		}
		a := &assembly{incoming: p.incoming, isBatch: true, bodyBytes: size, whole: batch.WorkBytes}
		if len(first) == size {
			return p.unpack(ch, a, first)
		}
		a.body, a.whole = buffers.Get(0), a.whole+int64(buffers.Capacity(size))
		ch.assembly, part = a, first
	}
	a := ch.assembly
	if err := p.addBody(a, part); err != nil || len(a.body.B) < a.bodyBytes {
		return err
	}
	ch.assembly = nil
	return p.unpack(ch, a, a.body.B)
}

func (p *publishing) beginBatch(ch *channel) error {
	u := p.unpacker
	switch {
	case ch.confirms == nil:
		return amqp.Errorf(amqp.CommandInvalid, "a batch came on channel %d, which is not in confirm mode", ch.id)
	case u != nil && u.channel == ch:
	case u != nil && p.conn.channels[u.channel.id] == u.channel:
		return amqp.Errorf(amqp.CommandInvalid, "a batch came on channel %d while channel %d carries them", ch.id, u.channel.id)
	default:
		p.unpacker = &unpacker{channel: ch}
	}
	return nil
}

// unpack waits for room, and takes each message as if it had been published as mandatory. It releases a.
func (p *publishing) unpack(ch *channel, a *assembly, packed []byte) error {
	defer a.release()
	if err := p.charge(a, a.whole); err != nil {
		return err
	}
	decoder := &p.unpacker.decoder
	defer decoder.Release()
	err := badBatch(decoder.Unpack(packed))
	for err == nil {
		var record *batch.Record
		if record, err = decoder.Next(); record == nil {
			err = badBatch(err)
			break
		}
		message := broker.Publication{Mandatory: true}
		message.Exchange, message.Key, message.Header, message.Body = record.Exchange, record.Key, record.Properties, record.Body
		if len(message.Header) == 0 {
			err = amqp.Errorf(amqp.CommandInvalid, "a message in a batch lacks the flags of its properties")
		} else {
			err = p.accept(ch, &message)
		}
	}
	// The publisher has borrowed from the decoder.
	return cmp.Or(p.flush(), err)
}

// badBatch gives a code for which no link blames one of its messages.
func badBatch(err error) error {
	if err == nil {
		return nil
	}
	return amqp.Errorf(amqp.CommandInvalid, "%v", err)
}
