package amqp091

import (
	"runtime"
	"slices"
	"testing"

	"runnel/amqp"
)

func TestClaimedSizeAllocatesNothingLikeIt(t *testing.T) {
	const claim = 100 << 20 // within the default limit on a message
	method := func(payload string) []byte {
		return append(append(amqp.AppendFrameStart(nil, amqp.FrameMethod, 1, len(payload)), payload...), amqp.FrameEnd)
	}
	for name, data := range map[string][]byte{
		"frame":                  amqp.AppendFrameStart(nil, amqp.FrameMethod, 1, claim),
		"body":                   amqp.AppendBody(publishStart(1, nil, claim), 1, []byte("a start"), testFrameMax),
		"body over the limit":    publishStart(1, nil, 10*claim),
		"string in the headers":  publishStart(1, amqp.Table("\x01kS\x06\x40\x00\x00"), 0),
		"array in the headers":   publishStart(1, amqp.Table("\x01kA\x06\x40\x00\x00"), 0),
		"arguments of a declare": method("\x00\x32\x00\x0a\x00\x00\x01q\x02\x06\x40\x00\x00"),
	} {
		t.Run(name, func(t *testing.T) {
			p := startRig(t).connect()
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			p.write(data)
			must(t, p.socket.CloseWrite())
			p.readToEnd()
			runtime.ReadMemStats(&after)
			if allocated := after.TotalAlloc - before.TotalAlloc; allocated > claim/100 {
				t.Errorf("%d bytes of input allocated %d", len(data), allocated)
			}
		})
	}
}

const (
	messagesPerRound = 4000
	rounds           = 5
)

// expectNoAllocationPerMessage counts the allocations of all goroutines. Some
// come with each read, write and sync, which many messages share.
func expectNoAllocationPerMessage(t *testing.T, round func()) {
	t.Helper()
	allocations := testing.AllocsPerRun(rounds, round)
	t.Logf("%v allocations for %d messages", allocations, messagesPerRound)
	if allocations > messagesPerRound/10 {
		t.Error("that is too many")
	}
}

// unlikeMessages is a round in which no message has the properties of the one before.
func unlikeMessages() (data []byte) {
	for i := range int64(messagesPerRound) {
		headers := amqp.Table{}.With("n", amqp.Int64(i)).With("x-stream-filter-value", amqp.String("a"))
		data = append(data, publishFrames(headers, 16)...)
	}
	return data
}

func TestPublishingAllocatesNothingPerMessage(t *testing.T) {
	p := startRig(t).connect()
	p.call(1, &amqp.ConfirmSelect{}, &amqp.ConfirmSelectOk{})
	data := unlikeMessages()
	var published uint64
	var confirm amqp.BasicAck
	expectNoAllocationPerMessage(t, func() {
		p.write(data)
		for published += messagesPerRound; confirm.DeliveryTag < published; {
			p.expect(&confirm)
		}
	})
}

func TestDeduplicatingAllocatesNothingPerMessage(t *testing.T) {
	r := startRig(t)
	p := r.connect()
	p.call(1, &amqp.ConfirmSelect{}, &amqp.ConfirmSelectOk{})
	// AllocsPerRun warms up with one more round.
	data := make([][]byte, rounds+1)
	for i := range int64(len(data) * messagesPerRound) {
		headers := amqp.Table{}.With("x-producer-id", amqp.String("sensor")).With("x-producer-seq", amqp.Int64(i))
		data[i/messagesPerRound] = append(data[i/messagesPerRound], publishFrames(headers, 16)...)
	}
	var published uint64
	var confirm amqp.BasicAck
	expectNoAllocationPerMessage(t, func() {
		p.write(data[published/messagesPerRound])
		for published += messagesPerRound; confirm.DeliveryTag < published; {
			p.expect(&confirm)
		}
	})
	if stored := r.server.broker.Totals().Messages; stored != int64(published) {
		t.Errorf("%d of %d messages are stored", stored, published)
	}
}

func TestDeliveringAllocatesNothingPerMessage(t *testing.T) {
	for name, arguments := range map[string]amqp.Table{
		"tracked":  nil,
		"with lag": amqp.Table{}.With("x-stream-lag", amqp.Bool(true)),
		"filtered": amqp.Table{}.With("x-stream-filter", amqp.String("a,b")),
	} {
		t.Run(name, func(t *testing.T) {
			p := startRig(t).connect()
			// AllocsPerRun warms up with one more round.
			p.write(slices.Repeat(unlikeMessages(), rounds+2))
			// The prefetch keeps the server from working ahead of the count.
			p.call(1, &amqp.BasicQos{PrefetchCount: messagesPerRound}, &amqp.BasicQosOk{})
			p.call(1, &amqp.BasicConsume{Queue: testStream, ConsumerTag: "reader", Arguments: arguments}, &amqp.BasicConsumeOk{})
			var delivery amqp.BasicDeliver
			var acks []byte
			expectNoAllocationPerMessage(t, func() {
				acks = acks[:0]
				for range messagesPerRound {
					p.expect(&delivery)
					acks = (&amqp.BasicAck{DeliveryTag: delivery.DeliveryTag}).Append(acks, 1)
				}
				p.write(acks)
			})
		})
	}
}
