package memory

import (
	"slices"
	"sync"
	"testing"
	"time"

	"runnel/amqp"
	"runnel/internal/broker/batch"
	"runnel/internal/link/direct"
	"runnel/test/harness"
	"runnel/test/support/testenv"
)

func TestManyLinksSendTheLargestBatchesAtOnce(t *testing.T) {
	const links = 400
	b := startBox(t)
	stream := b.DeclareStream(t, "s", nil)
	// The first batch hardly shrinks, and the second is a thousand times larger unpacked.
	var encoder batch.Encoder
	record := batch.Record{Key: []byte(stream.Name), Properties: amqp.BasicProperties{}.Append(nil), Body: harness.Noise(batch.MaxBytes - kiB)}
	encoder.Add(&record)
	noise := batch.AppendFrames(nil, 1, encoder.Pack(nil), 128*kiB)
	record.Properties, record.Body = amqp.BasicProperties{MessageID: string(make([]byte, 250))}.Append(nil), make([]byte, 250)
	each := 1
	for encoder.Add(&record) {
		each++
	}
	opening := (&amqp.ConfirmSelect{}).Append((&amqp.ChannelOpen{}).Append(nil, 1), 1)
	frames := slices.Concat(opening, noise, batch.AppendFrames(nil, 1, encoder.Pack(nil), 128*kiB))

	conns := make([]*direct.Conn, links)
	for i := range conns {
		socket := harness.DialSocket(t, b.AMQPAddr)
		must(t, socket.SetDeadline(time.Now().Add(2*testenv.Patience)))
		var err error
		conns[i], err = direct.Greet(socket).Login(direct.Options{
			User: "guest", Password: "guest", VHost: "/", Properties: amqp.Table(nil).With(batch.Property, amqp.Int32(batch.Version)),
		})
		must(t, err)
	}
	var all sync.WaitGroup
	for _, c := range conns {
		all.Go(func() {
			err := c.Write(frames)
			for ack := new(amqp.BasicAck); err == nil && ack.DeliveryTag != uint64(each); {
				var frame amqp.Frame
				if frame, err = c.Next(); err == nil && frame.MethodID() != amqp.IDChannelOpenOk && frame.MethodID() != amqp.IDConfirmSelectOk {
					err = ack.Decode(frame.Payload)
				}
			}
			if err != nil {
				t.Error(err)
			}
		})
	}
	all.Wait()
	stream.ExpectCount(links * each)
	b.expectSurvival()
}
