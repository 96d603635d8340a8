package amqp091

import (
	"bytes"
	"math/rand/v2"
	"strings"
	"testing"

	"runnel/amqp"
	"runnel/internal/broker/batch"
	"runnel/internal/broker/message"
)

// connectAsLink is connect for a client that chooses a version of batches, with confirms on channel 1.
func (r *rig) connectAsLink(version int32) *peer {
	r.t.Helper()
	p := r.dial(loopback)
	p.write([]byte(amqp.ProtocolHeader))
	var start amqp.ConnectionStart
	if p.expect(&start); !batch.Offered(start.ServerProperties) {
		r.t.Fatal("the server offers no batches")
	}
	chosen := amqp.Table(nil).With(batch.Property, amqp.Int32(version))
	p.call(0, &amqp.ConnectionStartOk{ClientProperties: chosen, Mechanism: "PLAIN", Response: "\x00guest\x00guest"}, &amqp.ConnectionTune{})
	p.write(frames(0, &amqp.ConnectionTuneOk{}))
	p.call(0, &amqp.ConnectionOpen{VirtualHost: "/"}, &amqp.ConnectionOpenOk{})
	p.call(1, &amqp.ChannelOpen{}, &amqp.ChannelOpenOk{})
	p.call(1, declareStream(testStream), &amqp.QueueDeclareOk{})
	p.call(1, &amqp.ConfirmSelect{}, &amqp.ConfirmSelectOk{})
	return p
}

func batchOf(e *batch.Encoder, channel uint16, frameMax int, bodies ...[]byte) []byte {
	for _, body := range bodies {
		e.Add(&batch.Record{Key: []byte(testStream), Properties: message.NoProperties(), Body: body})
	}
	return batch.AppendFrames(nil, channel, e.Pack(nil), frameMax)
}

func (r *rig) expectNothingIncoming() {
	r.t.Helper()
	r.stop()
	if incoming := &r.server.limits.Incoming; !incoming.Take(incoming.Limit()) || !incoming.Spent() {
		r.t.Error("what batches have counted for is not what they have given back")
	}
}

func TestBatchesComeInAnyPiecesAndAreConfirmedMessageByMessage(t *testing.T) {
	t.Parallel()
	r := startRig(t)
	p := r.connectAsLink(batch.Version)
	noise := make([]byte, 100_000)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	var e batch.Encoder
	var tags uint64
	for i, frameMax := range []int{testFrameMax, testFrameMax, amqp.MinFrameMax, 20} {
		for _, size := range []int{0, 10, len(noise)} {
			data := batchOf(&e, 1, frameMax, []byte("first"), noise[:size])
			for ; len(data) > 3000 && i > 0; data = data[3000:] {
				p.write(data[:3000])
			}
			p.write(data)
			tags += 2
			for ack := new(amqp.BasicAck); ack.DeliveryTag != tags; {
				p.expect(ack)
			}
		}
	}
	var declared amqp.QueueDeclareOk
	if p.call(1, declareStream(testStream), &declared); uint64(declared.MessageCount) != tags {
		t.Errorf("the stream has %d messages, want %d", declared.MessageCount, tags)
	}
	p.write(batchOf(&e, 1, testFrameMax, noise)[:50_000])
	p.socket.Close()
	r.expectNothingIncoming()
}

func TestABadBatchEndsItsConnectionAndSaysWhy(t *testing.T) {
	t.Parallel()
	r := startRig(t)
	sound := func(channel uint16) []byte { return batchOf(new(batch.Encoder), channel, testFrameMax, nil) }
	open := frames(2, &amqp.ChannelOpen{})
	// Each block is a run of 128 KiB, and takes four bytes.
	bomb := append(bytes.Repeat([]byte{2, 0, 0x10, 'x'}, 20_000), "\x01\x00\x00sum."...)
	for _, c := range []struct {
		version int32
		data    []byte
		want    string
	}{
		{batch.Version + 1, sound(1), "out of order"},
		{batch.Version, batch.AppendFrames(nil, 1, []byte("noise"), testFrameMax), "malformed batch"},
		{batch.Version, batch.AppendFrames(nil, 1, bomb, testFrameMax), "more than the limit"},
		{batch.Version, batch.AppendFrames(nil, 1, make([]byte, batch.MaxPackedBytes+1), testFrameMax), "over the limit"},
		{batch.Version, bytes.Join([][]byte{open, sound(2)}, nil), "not in confirm mode"},
		{batch.Version, bytes.Join([][]byte{sound(1), open, frames(2, &amqp.ConfirmSelect{}), sound(2)}, nil), "channel 1 carries them"},
	} {
		p := r.connectAsLink(c.version)
		p.write(c.data)
		frame := p.nextMethod()
		for frame.MethodID() != amqp.IDConnectionClose {
			frame = p.nextMethod()
		}
		var closing amqp.ConnectionClose
		must(t, closing.Decode(frame.Payload))
		if !strings.Contains(closing.Text, c.want) {
			t.Errorf("got %q, want %q", closing.Text, c.want)
		}
		p.socket.Close()
	}
	r.expectNothingIncoming()
}
