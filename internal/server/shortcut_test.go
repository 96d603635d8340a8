package server

import (
	"bytes"
	"slices"
	"testing"

	"runnel/amqp"
)

// After a short delivery the reader sends the next one itself. A full socket, a
// loaned body and a file each make it hand the rest to the writer.
func TestDeliveriesThatTheReaderBeginsArriveWhole(t *testing.T) {
	r := startRig(t)
	r.sendBufferBytes = 1
	p := r.connect()
	var bodies [][]byte
	for i, size := range slices.Repeat([]int{1, 1, minLoanBytes - 1000, 1, 2 * minLoanBytes, 1, 2 * sendFileBytes}, 10) {
		body := make([]byte, size)
		for at := range body {
			body[at] = byte(i + at%251)
		}
		bodies = append(bodies, body)
		p.write(amqp.AppendBody(publishStart(1, nil, size), 1, body, testFrameMax))
	}
	p.call(1, &amqp.BasicQos{PrefetchCount: 1}, &amqp.BasicQosOk{})
	p.call(1, &amqp.BasicConsume{Queue: testStream}, &amqp.BasicConsumeOk{})
	for i, want := range bodies {
		var delivery amqp.BasicDeliver
		p.expect(&delivery)
		var got []byte
		for len(got) < len(want) {
			frame, err := p.nextFrame()
			must(t, err)
			if frame.Type == amqp.FrameBody {
				got = append(got, frame.Payload...)
			}
		}
		if !bytes.Equal(got, want) {
			t.Fatalf("message %d of %d bytes arrived changed", i, len(want))
		}
		p.write(frames(1, &amqp.BasicAck{DeliveryTag: delivery.DeliveryTag}))
	}
	p.roundTrip()
}
