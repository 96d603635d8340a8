package disk

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"runnel/test/harness"
	"runnel/test/support/testenv"
)

func TestEverythingButPublishingWorksOnADiskThatAnotherProgramFilled(t *testing.T) {
	t.Parallel()
	harness.OnEachFileSystem(t, func(t *testing.T, kind harness.FileSystem) {
		disk := kind.NewDisk(t, harness.SmallDiskBytes)
		b := disk.NewBroker()
		b.Start()
		empty, deleted, purged := b.NewStream(t, nil), newFilledQueue(t, b, "deleted", 3, harness.KiB), b.NewStream(t, nil)
		purged.Publish(3)
		worked, purgedQueue := newFilledQueue(t, b, "worked", 10, harness.KiB), newFilledQueue(t, b, "purged", 3, 16)
		getAndAck(worked, 1)
		read := b.NewStream(t, nil)
		read.Publish(10)
		read.Bookmark("reader", nil, 1)

		// The other program takes whatever each step frees.
		for _, step := range []func(){
			func() { awaitHealthStatus(b, http.StatusServiceUnavailable) },
			func() { empty.Delete() },
			func() { deleted.Delete() },
			func() { purged.Purge() },
			func() { purgedQueue.Purge() },
			func() { getAndAck(worked, 3) },
			func() {
				c := b.Connect(t).Prefetch(4).ConsumeStream(read, "reader", nil)
				c.AcknowledgeThrough(c.ExpectRange(2, 5))
			},
			b.Kill,
			func() { b.Start() },
		} {
			disk.Fill()
			step()
		}
		b.Connect(t).ExpectNoQueue(empty.Name)
		b.Connect(t).ExpectNoQueue(deleted.Name)
		purged.ExpectCount(0)
		purgedQueue.ExpectCount(0)
		worked.ExpectCount(6)
		read.ExpectResume("reader", 6)
		b.ExpectNoDamageLogged()
		disk.Free()
		b.ExpectServing(t)
	})
}

func TestDefinitionsFromAnEarlierReleaseAllowADeleteOnFullBtrfs(t *testing.T) {
	t.Parallel()
	earlier := harness.StartBroker(t)
	name := earlier.NewStream(t, nil).Name
	earlier.Stop()
	disk := harness.Btrfs.NewDisk(t, harness.SmallDiskBytes)
	b := disk.NewBroker()
	must(t, os.CopyFS(b.DataDir, os.DirFS(earlier.DataDir)))
	b.Start()
	disk.Fill()
	(&harness.Stream{T: t, Broker: b, Name: name}).Delete()
}

func TestFinishedMessagesGoBeforeAnythingUnreadIsDropped(t *testing.T) {
	t.Parallel()
	harness.OnEachFileSystem(t, func(t *testing.T, kind harness.FileSystem) {
		b := kind.NewDisk(t, 12*harness.MiB).NewBroker("RUNNEL_STORAGE_WHEN_FULL=drop-oldest")
		b.Start()
		unread := b.NewStream(t, harness.WithSmallSegments(nil))
		unread.PublishSized(16, 128*harness.KiB)
		q := &harness.Stream{T: t, Broker: b}
		for i := range 100 {
			q.Name = fmt.Sprint("queue-", i)
			_, err := q.Client().QueueDeclare(q.Name, true, false, false, false, nil)
			must(t, err)
			publishPersistent(q, 1, 200_000)
			getAndAck(q, 1)
		}
		unread.ExpectCount(16)
		if harness.MatchesAll(b.Text(), []string{"publishers are blocked"}) {
			t.Error("publishers were blocked")
		}
	})
}

// What is removed shows as free space only later on XFS and btrfs.
func TestDropOldestDropsNoMoreThanItMust(t *testing.T) {
	t.Parallel()
	harness.OnEachFileSystem(t, func(t *testing.T, kind harness.FileSystem) {
		b := kind.NewDisk(t, 12*harness.MiB).NewBroker("RUNNEL_STORAGE_WHEN_FULL=drop-oldest")
		b.Start()
		s := b.NewStream(t, table{"x-stream-max-segment-size-bytes": harness.MiB})
		for range 64 {
			s.PublishSized(1, 250*harness.KiB)
		}
		s.AwaitCount(16, 52)
		if harness.MatchesAll(b.Text(), []string{"publishers are blocked"}) {
			t.Error("publishers were blocked")
		}
	})
}

func TestWhatXFSPreallocatesIsFreedBeforePublishersAreBlocked(t *testing.T) {
	t.Parallel()
	b := harness.XFS.NewDisk(t, 14*harness.MiB).NewBroker()
	b.Start()
	// Each file has just outgrown what it was given, and is given as much again.
	for range 5 {
		b.NewStream(t, nil).PublishSized(9, 250*harness.KiB)
	}
	if harness.MatchesAll(b.Text(), []string{"publishers are blocked"}) {
		t.Error("publishers were blocked")
	}
}

func TestRunningOutOfInodesIsAFullDisk(t *testing.T) {
	t.Parallel()
	start := func(t *testing.T, settings ...string) *harness.Broker {
		b := harness.Ext4.With("-N", "256").NewDisk(t, harness.SmallDiskBytes).NewBroker(settings...)
		b.Start()
		return b
	}
	tinySegments := table{"x-stream-max-segment-size-bytes": harness.KiB}
	harness.Parallel(t, "block", func(t *testing.T) {
		b := start(t)
		set := b.NewAudited(t, 1, harness.KiB, tinySegments)
		load := set.StartFlood(1)
		load.AwaitBlocked("inodes")
		expectHealth(b, http.StatusServiceUnavailable)
		set[0].Purge()
		load.AwaitUnblocked()
		load.End()
		load.ExpectNoNacks()
	})
	harness.Parallel(t, "drop-oldest", func(t *testing.T) {
		s := start(t, "RUNNEL_STORAGE_WHEN_FULL=drop-oldest").NewStream(t, tinySegments)
		for range 200 {
			s.PublishSized(1, harness.KiB)
		}
		s.AwaitCount(80, 128)
	})
}

func TestAFanOutOnOverlayfsIsNackedWhenTheDiskFailsWrites(t *testing.T) {
	t.Parallel()
	// The journal is at the front, where writes will go on working.
	const workingBytes = 16 * harness.MiB
	disk := harness.Ext4.With("-J", "location=2048,size=4").NewDisk(t, 128*harness.MiB)
	b := harness.NewBroker(t)
	const script = `cd "$MOUNTS" && mkdir disk lower merged && mount -n "$DEVICE" disk && mkdir disk/upper disk/work &&
		mount -n -t overlay -o lowerdir=lower,upperdir=disk/upper,workdir=disk/work overlay merged && exec "$@"`
	inOwnMounts := func(dir string) func(*exec.Cmd) {
		return func(cmd *exec.Cmd) {
			cmd.Env = append(cmd.Environ(), "MOUNTS="+dir, "DEVICE="+disk.Device.Name())
			cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS}
		}
	}
	if known, _ := os.ReadFile("/proc/filesystems"); !harness.MatchesAll(string(known), []string{"overlay"}) {
		testenv.Unavailable(t, "the kernel has no overlayfs")
	}
	spacer, err := os.Create(disk.Path("spacer"))
	must(t, err)
	must(t, unix.Fallocate(int(spacer.Fd()), 0, 0, 2*workingBytes))
	must(t, spacer.Close())
	mounts := t.TempDir()
	b.DataDir = mounts + "/merged/data"
	b.StartThrough(script, inOwnMounts(mounts))

	c := b.Connect(t)
	must(t, c.Confirm(false))
	for range 16 {
		must(t, c.QueueBind(b.NewStream(t, nil).Name, "", "amq.fanout", false, nil))
	}
	confirmed := func() bool {
		confirm, err := c.PublishWithDeferredConfirm("amq.fanout", "", false, false, message{Body: harness.Noise(64 * harness.KiB)})
		must(t, err)
		return confirm.Wait()
	}
	if !confirmed() {
		t.Fatal("a message was nacked on a sound disk")
	}
	must(t, disk.Image.Truncate(workingBytes))
	_, err = unix.FcntlInt(disk.Image.Fd(), unix.F_ADD_SEALS, unix.F_SEAL_GROW)
	must(t, err)
	if confirmed() {
		t.Error("a message that the disk did not take was confirmed")
	}
	b.Kill()
}
