package load

import (
	"net"
	"strconv"
	"testing"
	"time"

	"runnel/amqp"
	"runnel/internal/bench/box"
)

// loopSocket reads the same bytes round and round, and discards what is written.
type loopSocket struct {
	net.Conn
	frames []byte
	at     int
}

func (s *loopSocket) Read(p []byte) (int, error) {
	n := copy(p, s.frames[s.at:])
	s.at = (s.at + n) % len(s.frames)
	return n, nil
}

func (*loopSocket) Write(p []byte) (int, error)      { return len(p), nil }
func (*loopSocket) SetReadDeadline(time.Time) error  { return nil }
func (*loopSocket) SetWriteDeadline(time.Time) error { return nil }

// newLoopConsumer returns a consumer that never runs out of deliveries.
func newLoopConsumer(s shape) *consumer {
	published := newBatch(s, "q", preferredFrameMax, 1<<20)
	deliver := amqp.BasicDeliver{ConsumerTag: []byte("tag"), RoutingKey: []byte("q")}
	socket := &loopSocket{}
	for number := range uint64(published.capacity()) {
		message := published.number(number+1, 1)
		_, methodSize, _ := amqp.ParseFrame(message, 0)
		socket.frames = append(deliver.Append(socket.frames, channel), message[methodSize:]...)
	}
	c := &conn{socket: socket, frameMax: preferredFrameMax, in: make([]byte, maxReadBytes)}
	return &consumer{consumeOptions: tracking, conn: c, body: bodyChecker{filler: box.Noise(s.bodyBytes)}}
}

func TestMessagesCostNoAllocation(t *testing.T) {
	for _, s := range []shape{tiny, large} {
		c, b := newLoopConsumer(s), newBatch(s, "q", preferredFrameMax, maxWriteBytes)
		allocations := testing.AllocsPerRun(3, func() {
			b.number(1, b.capacity())
			for range 2 * bulkAckEvery {
				if _, err := c.receive(); err != nil {
					t.Fatal(err)
				}
			}
		})
		if allocations != 0 {
			t.Errorf("%d B: %v allocations", s.bodyBytes, allocations)
		}
	}
}

// BenchmarkGenerator shows the generator's own ceiling, without the kernel.
func BenchmarkGenerator(b *testing.B) {
	for _, s := range []shape{tiny, large} {
		size := strconv.Itoa(s.bodyBytes) + "B"
		b.Run("receive-"+size, func(b *testing.B) {
			c := newLoopConsumer(s)
			b.SetBytes(int64(s.bodyBytes))
			for b.Loop() {
				if _, err := c.receive(); err != nil {
					b.Fatal(err)
				}
			}
		})
		b.Run("number-"+size, func(b *testing.B) {
			batch := newBatch(s, "q", preferredFrameMax, maxWriteBytes)
			for sent := 0; sent < b.N; sent += batch.capacity() {
				batch.number(uint64(sent), batch.capacity())
			}
		})
	}
}
