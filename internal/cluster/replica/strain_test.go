package replica

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"syscall"
	"testing"

	"runnel/amqp"
	"runnel/internal/broker"
	"runnel/internal/broker/queue"
	"runnel/internal/storage/datadir"
	"runnel/test/support/memfs"
	"runnel/test/support/vfstest"
)

// strain publishes and takes from several clients at once, and minds no error.
func (b *box) strain(rng *rand.Rand, queues []*broker.Queue) {
	var clients sync.WaitGroup
	vhost, _ := b.VHost("/")
	for range 3 {
		rng, session := vfstest.Rand(rng.Int()), vhost.NewSession()
		clients.Go(func() {
			for range 15 {
				q := queues[rng.IntN(len(queues))]
				if !q.IsStream() && rng.IntN(3) == 0 {
					_, _ = q.Take(queue.PageLimits{Messages: 2}, queue.Acked)
					continue
				}
				properties := amqp.BasicProperties{DeliveryMode: 2}
				body := fmt.Appendf(nil, "%*d", []int{10, 1500, 30_000}[rng.IntN(3)], rng.Int())
				_, _ = session.Publish(broker.NewPublication("", q.Name(), properties.Append(nil), body))
			}
		})
	}
	clients.Wait()
}

func TestFollowerEqualsALeaderWhoseSegmentsFailToBeWritten(t *testing.T) {
	t.Parallel()
	for seed := range *seeds {
		rng := vfstest.Rand(seed)
		b, other := lead(t, memfs.New()), memfs.New()
		queues := []*broker.Queue{b.declare("stream", streamArguments()), b.declare("queue", nil)}
		stop := b.follow(other)
		for range 5 {
			b.awaitInSync()
			var mu sync.Mutex
			faults := vfstest.Rand(rng.Int())
			b.disk.SetHook(func(op memfs.Op) error {
				mu.Lock()
				defer mu.Unlock()
				ofMessages := strings.HasSuffix(op.Path, ".seg") && !strings.Contains(op.Path, datadir.AcksFolder)
				if ofMessages && (op.Kind == memfs.OpSync || op.Kind == memfs.OpWrite) && faults.IntN(15) == 0 {
					return syscall.EIO
				}
				return nil
			})
			b.strain(rng, queues)
			b.disk.SetHook(nil)
			b.awaitCaughtUp()
			b.wantCopy(other.PowerCut(rng))
		}
		stop()
		b.close()
	}
}
