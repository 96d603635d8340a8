package replica

import (
	"bytes"
	"context"
	"testing"

	"runnel/amqp"
	"runnel/internal/broker"
	"runnel/internal/broker/schema"
	"runnel/internal/storage/vfs"
	"runnel/test/support/memfs"
	"runnel/test/support/testenv"
	"runnel/test/support/vfstest"
)

func TestCopiesHaveDelayedMessagesAndPauses(t *testing.T) {
	t.Parallel()
	b, follower := lead(t, memfs.New()), memfs.New()
	defer b.close()
	defer b.follow(follower)()
	due := b.declare("due", nil)
	must(t, due.SetPaused(true))
	b.awaitInSync()
	for _, name := range []string{"kept", "deleted"} {
		must(t, b.session.DeclareExchange(&schema.ExchangeSpec{Name: name, Type: "fanout", Durable: true, Arguments: amqp.Table(nil).With("x-delayed-exchange", amqp.Bool(true))}))
		must(t, b.session.Bind(&schema.Binding{Source: name, Destination: "due"}))
		for _, millis := range []int32{1 << 30, 1, 1 << 29} {
			properties := amqp.BasicProperties{Headers: amqp.Table(nil).With("x-delay", amqp.Int32(millis))}
			_, err := b.session.Publish(broker.NewPublication(name, "", properties.Append(nil), []byte(name)))
			must(t, err)
		}
	}
	testenv.Eventually(t, "the release", func() bool { return b.Totals().Delayed == 4 })
	must(t, b.session.DeleteExchange("deleted", false))
	b.awaitCaughtUp()

	var archive bytes.Buffer
	must(t, WriteBackup(context.Background(), b.Broker, &archive))
	backup := memfs.New()
	must(t, vfs.EnsureDir(backup, dataDir))
	_, err := ReadBackup(&archive, backup, dataDir, noProgress)
	must(t, err)
	for name, disk := range map[string]*memfs.FS{"follower": follower.PowerCut(vfstest.Rand(1)), "backup": backup} {
		other := openBox(t, disk)
		testenv.Eventually(t, name+" to hold two", func() bool { return other.Totals().Delayed == 2 })
		if info := other.declare("due", nil).Info(); info.Messages < 2 || !info.Paused || other.Totals().Damage > 0 {
			t.Errorf("in the %s, the queue is %+v", name, info)
		}
		other.close()
	}
}
