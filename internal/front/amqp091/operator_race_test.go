package amqp091

import (
	"io"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"runnel/amqp"
	"runnel/internal/broker/queue"
	"runnel/internal/config"
)

// This is for the race detector, and for deadlocks.
func TestAnOperatorWorksBesideClientsOnAFullDisk(t *testing.T) {
	r := startRig(t, func(cfg *config.Config) {
		cfg.Storage.Budget, cfg.Storage.SegmentSize = 1<<20, 32<<10
		cfg.Storage.WhenFull, cfg.Storage.CompressAfter = config.WhenFullDropOldest, time.Millisecond
	})
	b, publisher := r.server.broker, r.connect()
	vhost, _ := b.VHost("/")
	q, err := vhost.Inspect(testStream)
	must(t, err)
	var done atomic.Bool
	var others sync.WaitGroup
	defer others.Wait()
	defer done.Store(true)
	repeat := func(work func(turn int64) error) {
		others.Go(func() {
			for turn := int64(0); !done.Load(); turn++ {
				if err := work(turn); err != nil {
					t.Error(err)
					return
				}
				time.Sleep(time.Millisecond)
			}
		})
	}
	repeat(func(int64) error {
		_, _, _, _, _ = b.Queues(), b.Bookmarks(), b.Totals(), r.server.Connections(), r.server.Channels()
		return b.Alive(patience)
	})
	repeat(func(turn int64) error {
		return q.ChangeRetention(amqp.Table{}.With("x-max-length", amqp.Int64(1+turn%3*500)).With("x-stream-retain-for", amqp.String([]string{"", "idle"}[turn/20%2])))
	})
	repeat(func(turn int64) error {
		if _, err := q.SetBookmark("idle", queue.Position{Kind: queue.AtOffset, Value: turn}); err != nil {
			return err
		}
		_, err := q.Browse(queue.Selection{}, queue.PageLimits{Messages: 5})
		return err
	})

	consume := &amqp.BasicConsume{Queue: testStream, ConsumerTag: "group", NoAck: true, Arguments: amqp.Table{}.With("x-single-active-consumer", amqp.Bool(true))}
	const rounds, perRound = 30, 200
	var readers []*peer
	for range rounds {
		reader := r.connect()
		reader.call(1, consume, &amqp.BasicConsumeOk{})
		go func() { _, _ = io.Copy(io.Discard, reader.socket) }()
		if readers = append(readers, reader); len(readers) > 2 {
			must(t, readers[len(readers)-3].socket.Close())
		}
		publisher.write(slices.Repeat(publishFrames(nil, 1000), perRound))
		publisher.roundTrip()
	}
	if info := q.Info(); info.Published != rounds*perRound || info.FirstOffset == 1 || info.DroppedUnread > q.Info().FirstOffset {
		t.Errorf("the stream is %+v", info)
	}
}
