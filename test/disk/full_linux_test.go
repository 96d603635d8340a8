package disk

import (
	"net/http"
	"os"
	"testing"

	"github.com/rabbitmq/amqp091-go"

	"runnel/test/harness"
)

func TestReserveIsReached(t *testing.T) {
	t.Parallel()
	harness.OnEachFileSystem(t, func(t *testing.T, kind harness.FileSystem) {
		runOutOfRoomCases(t, `storage\.reserve`, 192, func(t *testing.T) *harness.Broker {
			b := kind.NewDisk(t, harness.SmallDiskBytes).NewBroker()
			b.Start()
			return b
		})
	})
}

func TestAnotherProgramFillsTheDisk(t *testing.T) {
	t.Parallel()
	// The broker looks at the disk about once a second, and a publish has to come
	// between the filling and its next look. A busy machine may need several tries.
	disk := harness.NewLoopDisk(t, harness.SmallDiskBytes)
	b := disk.NewBroker()
	b.Start()
	b.Crashed = true // a nacked message may leave a gap
	a := b.NewAudited(t, 1, 256*harness.KiB, nil)[0]
	a.PublishOwed(1)
	eventually(t, "a nack", func() bool {
		disk.Fill()
		a.Published++
		c := b.Connect(t)
		blocking := c.Conn.NotifyBlocked(make(chan amqp091.Blocking, 16))
		must(t, c.Confirm(false))
		confirm, err := c.PublishWithDeferredConfirm("", a.Name, false, false, harness.Numbered(message{Body: a.Body(a.Published)}, a.Published))
		must(t, err)
		select {
		case <-blocking:
		case <-confirm.Done():
			if confirm.Acked() {
				t.Fatal("a message was confirmed on a full disk")
			}
		}
		disk.Free()
		if confirm.Wait() {
			a.Owed[a.Published] = true
		}
		a.PublishOwed(1)
		return !confirm.Acked()
	})
	b.AwaitLine(t, `"level":"ERROR"`, a.Name, "no space left")
	a.Audit()
	b.KillAndRestart()
	a.Audit()
	b.ExpectNoDamageLogged()
}

func TestStartOnAFullDisk(t *testing.T) {
	t.Parallel()
	harness.OnEachFileSystem(t, testStartOnAFullDisk)
}

func testStartOnAFullDisk(t *testing.T, kind harness.FileSystem) {
	for name, stop := range map[string]func(*harness.Broker){"after SIGTERM": (*harness.Broker).Stop, "after SIGKILL": (*harness.Broker).Kill} {
		harness.Parallel(t, name, func(t *testing.T) {
			disk := kind.NewDisk(t, harness.SmallDiskBytes)
			b := disk.NewBroker("RUNNEL_STORAGE_RESERVE=1MiB")
			b.Start()
			a := b.NewAudited(t, 1, harness.KiB, harness.WithSmallSegments(nil))[0]
			a.PublishOwed(50)
			a.Bookmark("reader", nil, 10)
			hog := b.NewStream(t, nil)
			hog.PublishSized(96, floodBodyBytes)
			stop(b)
			disk.Fill()

			b.Start()
			expectHealth(b, http.StatusServiceUnavailable)
			c := b.Connect(t).Prefetch(20).ConsumeStream(a.Stream, "reader", nil)
			c.AcknowledgeThrough(c.ExpectRange(11, 30))
			stop(b)
			disk.Fill()

			b.Start()
			a.ExpectResume("reader", 31)
			a.ExpectResume("newcomer", 1)
			hog.Delete()
			a.Audit()
			b.ExpectNoDamageLogged()
		})
	}
}

func TestFirstStartOnAFullDisk(t *testing.T) {
	t.Parallel()
	disk := harness.NewLoopDisk(t, harness.SmallDiskBytes)
	b := disk.NewBroker()
	must(t, os.Mkdir(b.DataDir, 0o700))
	disk.Fill()
	b.Start()
	expectHealth(b, http.StatusServiceUnavailable)
	c := b.Connect(t)
	harness.ExpectError(t, c.DeclareStream("early", nil), amqp091.InternalError, "no space left")

	disk.Free()
	b.ExpectServing(t)
	b.Restart()
	b.Connect(t).ExpectNoQueue("early")
	b.ExpectNoDamageLogged()
}
