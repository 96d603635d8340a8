package test

import (
	"net/http"
	"os"
	"testing"

	"github.com/rabbitmq/amqp091-go"
)

// smallDiskBytes leaves about 14 MiB after the journal and the inode tables.
const smallDiskBytes = 20 * mib

func TestReserveIsReached(t *testing.T) {
	t.Parallel()
	onEachFileSystem(t, func(t *testing.T, kind fileSystem) {
		runOutOfRoomCases(t, `storage\.reserve`, func(t *testing.T) *broker {
			b := kind.newDisk(t, smallDiskBytes).newBroker()
			b.start()
			return b
		})
	})
}

func TestAnotherProgramFillsTheDisk(t *testing.T) {
	t.Parallel()
	// The broker looks at the disk about once a second, and a publish has to come
	// between the filling and its next look. A busy machine may need several tries.
	disk := newLoopDisk(t, smallDiskBytes)
	b := disk.newBroker()
	b.start()
	b.crashed = true // a nacked message may leave a gap
	a := b.newAudited(t, 1, 256*kib, nil)[0]
	a.publishOwed(1)
	eventually(t, "a nack", func() bool {
		disk.fill()
		a.published++
		c := b.connect(t)
		blocking := c.conn.NotifyBlocked(make(chan amqp091.Blocking, 16))
		must(t, c.Confirm(false))
		confirm, err := c.PublishWithDeferredConfirm("", a.name, false, false, numbered(message{Body: a.body(a.published)}, a.published))
		must(t, err)
		select {
		case <-blocking:
		case <-confirm.Done():
			if confirm.Acked() {
				t.Fatal("a message was confirmed on a full disk")
			}
		}
		disk.free()
		if confirm.Wait() {
			a.owed[a.published] = true
		}
		a.publishOwed(1)
		return !confirm.Acked()
	})
	b.awaitLine(t, `"level":"ERROR"`, a.name, "no space left")
	a.audit()
	b.killAndRestart()
	a.audit()
	b.expectNoDamageLogged()
}

func TestStartOnAFullDisk(t *testing.T) {
	t.Parallel()
	onEachFileSystem(t, testStartOnAFullDisk)
}

func testStartOnAFullDisk(t *testing.T, kind fileSystem) {
	for name, stop := range map[string]func(*broker){"after SIGTERM": (*broker).stop, "after SIGKILL": (*broker).kill} {
		parallel(t, name, func(t *testing.T) {
			disk := kind.newDisk(t, smallDiskBytes)
			b := disk.newBroker("RUNNEL_STORAGE_RESERVE=1MiB")
			b.start()
			a := b.newAudited(t, 1, kib, withSmallSegments(nil))[0]
			a.publishOwed(50)
			a.bookmark("reader", nil, 10)
			hog := b.newStream(t, nil)
			hog.publishSized(96, floodBodyBytes)
			stop(b)
			disk.fill()

			b.start()
			b.expectHealth(http.StatusServiceUnavailable)
			c := b.connect(t).prefetch(20).consume(a.stream, "reader", nil)
			c.ackThrough(c.expectRange(11, 30))
			stop(b)
			disk.fill()

			b.start()
			a.expectResume("reader", 31)
			a.expectResume("newcomer", 1)
			hog.delete()
			a.audit()
			b.expectNoDamageLogged()
		})
	}
}

func TestFirstStartOnAFullDisk(t *testing.T) {
	t.Parallel()
	disk := newLoopDisk(t, smallDiskBytes)
	b := disk.newBroker()
	must(t, os.Mkdir(b.dataDir, 0o700))
	disk.fill()
	b.start()
	b.expectHealth(http.StatusServiceUnavailable)
	c := b.connect(t)
	expectError(t, c.declare("early", nil), amqp091.InternalError, "no space left")

	disk.free()
	b.expectServing(t)
	b.restart()
	b.connect(t).expectNoQueue("early")
	b.expectNoDamageLogged()
}
