package amqp091

import (
	"bytes"
	"context"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"runnel/amqp"
	"runnel/internal/front/wire"
	"runnel/test/support/memfs"
	"runnel/test/support/testenv"
)

func (p *peer) expectBody(want []byte) {
	p.t.Helper()
	var got []byte
	for len(got) < len(want) {
		frame, err := p.nextFrame()
		must(p.t, err)
		if frame.Type == amqp.FrameBody {
			got = append(got, frame.Payload...)
		} else if frame.Type != amqp.FrameHeader {
			p.t.Fatalf("%v came in the middle of a message", frame.MethodID())
		}
	}
	if !bytes.Equal(got, want) {
		p.t.Fatal("the body differs")
	}
}

// The reader begins the write that an acknowledgement sets free, whichever way the body goes.
func TestReadingGoesOnWhileADeliveryDoesNotFitTheSocket(t *testing.T) {
	for _, bodyBytes := range []int{wire.MinBorrowBytes - 1, wire.MinBorrowBytes, sendFileBytes} {
		t.Run(strconv.Itoa(bodyBytes), func(t *testing.T) {
			const messages = 20
			r := startRig(t)
			r.socketBytes = 1
			p, b := r.connect(), r.server.broker
			body := func(n int64) []byte {
				return bytes.Repeat([]byte(strconv.FormatInt(1e6+n, 10)), bodyBytes)[:bodyBytes]
			}
			for n := range int64(messages) {
				p.write(amqp.AppendBody(publishStart(1, nil, bodyBytes), 1, body(n), testFrameMax))
			}
			p.call(1, &amqp.BasicQos{PrefetchCount: 1}, &amqp.BasicQosOk{})
			p.call(1, &amqp.BasicConsume{Queue: testStream, ConsumerTag: "reader"}, &amqp.BasicConsumeOk{})
			for n := range int64(messages) {
				var delivery amqp.BasicDeliver
				p.expect(&delivery)
				p.expectBody(body(n))
				if n > 0 {
					p.expect(&amqp.BasicQosOk{})
				}
				p.write(frames(1, &amqp.BasicAck{DeliveryTag: delivery.DeliveryTag}))
				testenv.Eventually(t, "the next delivery", func() bool { return b.Totals().Delivered == n+2 })
				p.write(append(frames(1, &amqp.BasicQos{PrefetchCount: 1}), publishFrames(nil, 1)...))
				testenv.Eventually(t, "a publish behind the delivery", func() bool { return b.Totals().Messages == messages+n+1 })
			}
		})
	}
}

func TestAnAcknowledgementThatFreesAnUnsendableMessageEndsTheConnection(t *testing.T) {
	r := startRig(t)
	publisher, p := r.connect(), r.connectTuned(amqp.ConnectionTuneOk{FrameMax: amqp.MinFrameMax})
	publisher.write(publishFrames(nil, 1))
	publisher.write(publishFrames(amqp.Table{}.With("h", amqp.String(strings.Repeat("x", amqp.MinFrameMax))), 1))
	publisher.roundTrip()
	p.call(1, &amqp.BasicQos{PrefetchCount: 1}, &amqp.BasicQosOk{})
	p.call(1, &amqp.BasicConsume{Queue: testStream, ConsumerTag: "reader"}, &amqp.BasicConsumeOk{})
	var delivery amqp.BasicDeliver
	p.expect(&delivery)
	publisher.roundTrip() // meanwhile the writer goes to sleep
	var closed amqp.ConnectionClose
	if p.call(1, &amqp.BasicAck{DeliveryTag: delivery.DeliveryTag}, &closed); closed.Code != amqp.FrameError {
		t.Errorf("closed with %d %s", closed.Code, closed.Text)
	}
	p.write(frames(0, &amqp.ConnectionCloseOk{}))
}

func TestDeliveriesDoNotWaitForTheSyncOfALoneMessage(t *testing.T) {
	r := startRig(t)
	p := r.connect()
	p.call(1, &amqp.QueueDeclare{Queue: "q", Durable: true}, &amqp.QueueDeclareOk{})
	p.call(1, &amqp.ConfirmSelect{}, &amqp.ConfirmSelectOk{})
	header := amqp.ContentHeader{Properties: amqp.BasicProperties{DeliveryMode: 2}.Append(nil)}
	message := header.Append(frames(1, &amqp.BasicPublish{RoutingKey: []byte("q")}), 1)
	p.write(message)
	p.expect(&amqp.BasicAck{})
	p.call(1, &amqp.BasicConsume{Queue: "q", NoAck: true}, &amqp.BasicConsumeOk{})
	p.expect(&amqp.BasicDeliver{})

	var stalled atomic.Bool
	resumed, resume := context.WithCancel(t.Context())
	r.fs.SetHook(func(op memfs.Op) error {
		if op.Kind == memfs.OpSync && !strings.Contains(op.Path, "acks") {
			stalled.Store(true)
			<-resumed.Done()
		}
		return nil
	})
	p.write(message)
	p.expect(&amqp.BasicDeliver{})
	testenv.Eventually(t, "the sync", stalled.Load)
	p.roundTrip()
	resume()
	p.expect(&amqp.BasicAck{})
}
