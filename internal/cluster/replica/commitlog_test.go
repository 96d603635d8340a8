package replica

import (
	"fmt"
	"testing"

	"runnel/amqp"
	"runnel/internal/broker"
	"runnel/internal/broker/schema"
	"runnel/test/support/memfs"
	"runnel/test/support/vfstest"
)

func TestAFollowerSyncsManyQueuesTogether(t *testing.T) {
	t.Parallel()
	const queues = 150
	b, other := lead(t, memfs.New()), memfs.New()
	defer b.close()
	for i := range queues {
		q := b.declare(fmt.Sprint("s", i), streamArguments())
		must(t, b.session.Bind(&schema.Binding{Source: "amq.fanout", Destination: q.Name()}))
	}
	defer b.follow(other)()
	b.awaitCaughtUp()
	persistent := amqp.BasicProperties{DeliveryMode: 2}
	// The leader may send one message in several rounds.
	for _, most := range []int64{queues + queues/2, queues / 2} {
		before := other.Counts()
		_, err := b.session.Publish(broker.NewPublication("amq.fanout", "", persistent.Append(nil), []byte("reading")))
		must(t, err)
		after := other.Counts()
		if syncs := after.Syncs - before.Syncs + after.DirSyncs - before.DirSyncs; syncs > most {
			t.Errorf("one message to %d queues took the follower %d syncs", queues, syncs)
		}
		b.wantCopy(other.PowerCut(vfstest.Rand(1)))
	}
}
