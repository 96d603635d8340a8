package test

import (
	"fmt"
	"net"
	"testing"
)

const descriptorLimit = 64

// startShortOfDescriptors sets the hard limit too, or Go would raise the soft one.
func (b *broker) startShortOfDescriptors() {
	b.t.Helper()
	b.startThrough(fmt.Sprintf(`ulimit -n %d && exec "$@"`, descriptorLimit), nil)
}

func TestConnectionsCannotTakeTheDescriptorsThatStorageNeeds(t *testing.T) {
	t.Parallel()
	b := newBroker(t, "RUNNEL_LIMITS_HANDSHAKE_TIMEOUT=10m")
	b.startShortOfDescriptors()
	set := b.newAudited(t, 3, kib, withSmallSegments(nil))
	c := set.sharePublisher()
	set[0].publishOwed(1)

	var crowd []net.Conn
	for range descriptorLimit + 30 {
		crowd = append(crowd, dialSocket(t, b.amqpAddr))
	}
	b.awaitLine(t, "too many open files|descriptor|max_connections")

	// New folders, segments, indexes, bookmarks and definitions all need files.
	for _, a := range set {
		a.publishOwed(3 * perSmallSegment)
		reader := c.newChannel().consume(a.stream, "reader", nil)
		reader.ackThrough(reader.expectRange(1, 20))
	}
	must(t, c.declare("late", nil))
	set.audit()

	for _, socket := range crowd {
		socket.Close()
	}
	b.awaitRoomToConnect(t)
	b.killAndRestart()
	set.audit()
	for _, a := range set {
		a.expectResume("reader", 21)
	}
}

func TestMoreStreamsThanDescriptors(t *testing.T) {
	t.Parallel()
	b := newBroker(t)
	b.startShortOfDescriptors()
	set := b.newAudited(t, 100, 200, nil)
	load := set.startFlood(100)
	load.awaitAcks(500)
	load.expectNoNacks()
	c := b.connect(t).prefetch(2)
	for _, a := range set {
		reader := c.consume(a.stream, a.name, nil)
		reader.expect(1)
		must(t, reader.expect(2).Ack(true))
		must(t, c.Cancel(a.name, false))
		c = c.newChannel().prefetch(2)
	}
	b.awaitRoomToConnect(t)
	b.kill()
	load.end()
	load.expectNoNacks()

	b.startShortOfDescriptors()
	set.audit()
	for _, a := range set {
		reader := a.client().newChannel().prefetch(1)
		reader.consume(a.stream, a.name, nil).expect(3)
	}
	b.expectServing(t)
}
