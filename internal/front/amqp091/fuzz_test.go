package amqp091

import (
	"runtime"
	"slices"
	"sync"
	"testing"
	"time"

	"runnel/amqp"
)

// sessionSeeds are conversations on a connection that has channel 1 open, and
// testStream with some messages.
func sessionSeeds() [][]byte {
	consume := func(tag string, arguments amqp.Table) *amqp.BasicConsume {
		return &amqp.BasicConsume{Queue: testStream, ConsumerTag: tag, Arguments: arguments}
	}
	tracked := amqp.Table{}.With("x-stream-offset", amqp.Int64(-3)).With("x-stream-automatic-offset-tracking", amqp.Bool(true))
	filtered := amqp.Table{}.With("x-stream-filter", amqp.String("a,b"))
	labelled := amqp.Table{}.With("x-stream-filter-value", amqp.String("a"))
	openSecond := frames(2, &amqp.ChannelOpen{})
	halfMessage := amqp.AppendBody(publishStart(2, nil, 1<<20), 2, []byte("a start"), testFrameMax)
	return [][]byte{
		slices.Concat(frames(1, &amqp.ConfirmSelect{}), publishFrames(labelled, 10), publishFrames(nil, 0), frames(0, &amqp.ConnectionClose{Code: amqp.ReplySuccess})),
		frames(1, &amqp.BasicQos{PrefetchCount: 2}, consume("c", nil), &amqp.BasicNack{Multiple: true, Requeue: true}, &amqp.BasicAck{Multiple: true}, &amqp.BasicAck{DeliveryTag: 1}),
		frames(1, consume("c", tracked), &amqp.BasicRecover{Requeue: true}, &amqp.ChannelClose{Code: amqp.ReplySuccess}),
		frames(1, consume("", filtered), consume("c", nil), &amqp.BasicCancel{ConsumerTag: "c"}, &amqp.BasicReject{DeliveryTag: 2}),
		frames(1, &amqp.BasicConsume{Queue: testStream, ConsumerTag: "c", NoAck: true}, &amqp.QueuePurge{}, &amqp.QueueDelete{}, declareStream("other")),
		(&amqp.ContentHeader{}).Append(frames(1, &amqp.BasicPublish{RoutingKey: []byte("nowhere"), Mandatory: true}), 1),
		slices.Concat(frames(1, &amqp.BasicGet{Queue: "missing"}), publishFrames(nil, 5), frames(1, &amqp.ChannelCloseOk{}, &amqp.ChannelOpen{})),
		slices.Concat(openSecond, halfMessage, publishFrames(nil, 5), amqp.AppendHeartbeat(nil)),
		slices.Concat(openSecond, halfMessage, frames(2, &amqp.ChannelClose{})),
		slices.Concat(openSecond, publishStart(2, nil, 2), frames(1, &amqp.QueueDelete{}), amqp.AppendBody(nil, 2, []byte("ab"), testFrameMax)),
		slices.Concat(publishFrames(labelled, 10), publishFrames(labelled, 3), publishFrames(labelled, 0)),
		publishFrames(nil, 6000)[:5000],
		[]byte("GET / HTTP/1.1\r\n\r\n"),
	}
}

// FuzzSession sends any bytes after a sound handshake, in pieces of any size.
func FuzzSession(f *testing.F) {
	for _, seed := range sessionSeeds() {
		f.Add(seed, uint16(len(seed)))
		f.Add(seed, uint16(6))
	}
	f.Fuzz(func(t *testing.T, data []byte, pieceBytes uint16) {
		goroutines := runtime.NumGoroutine()
		r := startRig(t)
		p := r.connect()
		p.write(slices.Concat(slices.Repeat(publishFrames(nil, 10), 5), publishFrames(nil, 70<<10)))
		p.roundTrip()

		var sender sync.WaitGroup
		sender.Go(func() {
			for piece := range slices.Chunk(data, int(pieceBytes)+1) {
				if _, err := p.socket.Write(piece); err != nil {
					break // the server has heard enough
				}
				runtime.Gosched()
			}
			_ = p.socket.CloseWrite()
		})
		p.readToEnd()
		sender.Wait()

		r.stop()
		const whole = 1 << 40
		incoming := &r.server.limits.Incoming
		incoming.Fit(whole)
		tookAll, tookMore := incoming.Take(whole), incoming.Take(1)
		if !tookAll || tookMore {
			t.Error("the count of half-received bytes is not back at zero")
		}
		if open := r.fs.OpenFiles(); open != 0 {
			t.Errorf("%d files are still open", open)
		}
		awaitGoroutines(t, goroutines)
	})
}

func awaitGoroutines(t *testing.T, most int) {
	t.Helper()
	for deadline := time.Now().Add(patience); runtime.NumGoroutine() > most; time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			stacks := make([]byte, 1<<20)
			t.Fatalf("more than %d goroutines are left:\n%s", most, stacks[:runtime.Stack(stacks, true)])
		}
	}
}
