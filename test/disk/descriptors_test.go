package disk

import (
	"fmt"
	"net"
	"testing"

	"runnel/test/harness"
)

const descriptorLimit = 64

// startShortOfDescriptors sets the hard limit too, or Go would raise the soft one.
func startShortOfDescriptors(b *harness.Broker) {
	b.T.Helper()
	b.StartThrough(fmt.Sprintf(`ulimit -n %d && exec "$@"`, descriptorLimit), nil)
}

func TestConnectionsCannotTakeTheDescriptorsThatStorageNeeds(t *testing.T) {
	t.Parallel()
	b := harness.NewBroker(t, "RUNNEL_LIMITS_HANDSHAKE_TIMEOUT=10m")
	startShortOfDescriptors(b)
	set := b.NewAudited(t, 3, harness.KiB, harness.WithSmallSegments(nil))
	c := set.SharePublisher()
	set[0].PublishOwed(1)

	var crowd []net.Conn
	for range descriptorLimit + 30 {
		crowd = append(crowd, harness.DialSocket(t, b.AMQPAddr))
	}
	b.AwaitLine(t, "too many open files|descriptor|max_connections")

	// New folders, segments, indexes, bookmarks and definitions all need files.
	for _, a := range set {
		a.PublishOwed(3 * harness.PerSmallSegment)
		reader := c.NewChannel().ConsumeStream(a.Stream, "reader", nil)
		reader.AcknowledgeThrough(reader.ExpectRange(1, 20))
	}
	must(t, c.DeclareStream("late", nil))
	set.Audit()

	for _, socket := range crowd {
		socket.Close()
	}
	b.AwaitRoomToConnect(t)
	b.KillAndRestart()
	set.Audit()
	for _, a := range set {
		a.ExpectResume("reader", 21)
	}
}

func TestMoreStreamsThanDescriptors(t *testing.T) {
	t.Parallel()
	b := harness.NewBroker(t)
	startShortOfDescriptors(b)
	set := b.NewAudited(t, 100, 200, nil)
	load := set.StartFlood(100)
	load.AwaitAcks(500)
	load.ExpectNoNacks()
	c := b.Connect(t).Prefetch(2)
	for _, a := range set {
		reader := c.ConsumeStream(a.Stream, a.Name, nil)
		reader.Expect(1)
		must(t, reader.Expect(2).Ack(true))
		must(t, c.Cancel(a.Name, false))
		c = c.NewChannel().Prefetch(2)
	}
	b.AwaitRoomToConnect(t)
	b.Kill()
	load.End()
	load.ExpectNoNacks()

	startShortOfDescriptors(b)
	set.Audit()
	for _, a := range set {
		reader := a.Client().NewChannel().Prefetch(1)
		reader.ConsumeStream(a.Stream, a.Name, nil).Expect(3)
	}
	b.ExpectServing(t)
}
