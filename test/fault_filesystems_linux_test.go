package test

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

func TestEverythingButPublishingWorksOnADiskThatAnotherProgramFilled(t *testing.T) {
	t.Parallel()
	onEachFileSystem(t, func(t *testing.T, kind fileSystem) {
		disk := kind.newDisk(t, smallDiskBytes)
		b := disk.newBroker()
		b.start()
		empty, deleted, purged := b.newStream(t, nil), b.newFilledQueue(t, "deleted", 3, kib), b.newStream(t, nil)
		purged.publish(3)
		worked, purgedQueue := b.newFilledQueue(t, "worked", 10, kib), b.newFilledQueue(t, "purged", 3, 16)
		worked.getAndAck(1)
		read := b.newStream(t, nil)
		read.publish(10)
		read.bookmark("reader", nil, 1)

		// The other program takes whatever each step frees.
		for _, step := range []func(){
			func() { b.awaitHealthStatus(http.StatusServiceUnavailable) },
			func() { empty.delete() },
			func() { deleted.delete() },
			func() { purged.purge() },
			func() { purgedQueue.purge() },
			func() { worked.getAndAck(3) },
			func() {
				c := b.connect(t).prefetch(4).consume(read, "reader", nil)
				c.ackThrough(c.expectRange(2, 5))
			},
			b.kill,
			func() { b.start() },
		} {
			disk.fill()
			step()
		}
		b.connect(t).expectNoQueue(empty.name)
		b.connect(t).expectNoQueue(deleted.name)
		purged.expectCount(0)
		purgedQueue.expectCount(0)
		worked.expectCount(6)
		read.expectResume("reader", 6)
		b.expectNoDamageLogged()
		disk.free()
		b.expectServing(t)
	})
}

func TestDefinitionsFromAnEarlierReleaseAllowADeleteOnFullBtrfs(t *testing.T) {
	t.Parallel()
	earlier := startBroker(t)
	name := earlier.newStream(t, nil).name
	earlier.stop()
	disk := btrfs.newDisk(t, smallDiskBytes)
	b := disk.newBroker()
	must(t, os.CopyFS(b.dataDir, os.DirFS(earlier.dataDir)))
	b.start()
	disk.fill()
	(&stream{t: t, broker: b, name: name}).delete()
}

func TestFinishedMessagesGoBeforeAnythingUnreadIsDropped(t *testing.T) {
	t.Parallel()
	onEachFileSystem(t, func(t *testing.T, kind fileSystem) {
		b := kind.newDisk(t, 12*mib).newBroker("RUNNEL_STORAGE_WHEN_FULL=drop-oldest")
		b.start()
		unread := b.newStream(t, withSmallSegments(nil))
		unread.publishSized(16, 128*kib)
		q := &stream{t: t, broker: b}
		for i := range 100 {
			q.name = fmt.Sprint("queue-", i)
			_, err := q.client().QueueDeclare(q.name, true, false, false, false, nil)
			must(t, err)
			q.publishPersistent(1, 200_000)
			q.getAndAck(1)
		}
		unread.expectCount(16)
		if matchesAll(b.text(), []string{"publishers are blocked"}) {
			t.Error("publishers were blocked")
		}
	})
}

// What is removed shows as free space only later on XFS and btrfs.
func TestDropOldestDropsNoMoreThanItMust(t *testing.T) {
	t.Parallel()
	onEachFileSystem(t, func(t *testing.T, kind fileSystem) {
		b := kind.newDisk(t, 12*mib).newBroker("RUNNEL_STORAGE_WHEN_FULL=drop-oldest")
		b.start()
		s := b.newStream(t, table{"x-stream-max-segment-size-bytes": mib})
		for range 64 {
			s.publishSized(1, 250*kib)
		}
		s.awaitCount(16, 52)
		if matchesAll(b.text(), []string{"publishers are blocked"}) {
			t.Error("publishers were blocked")
		}
	})
}

func TestWhatXFSPreallocatesIsFreedBeforePublishersAreBlocked(t *testing.T) {
	t.Parallel()
	b := xfs.newDisk(t, 14*mib).newBroker()
	b.start()
	// Each file has just outgrown what it was given, and is given as much again.
	for range 5 {
		b.newStream(t, nil).publishSized(9, 250*kib)
	}
	if matchesAll(b.text(), []string{"publishers are blocked"}) {
		t.Error("publishers were blocked")
	}
}

func TestRunningOutOfInodesIsAFullDisk(t *testing.T) {
	t.Parallel()
	start := func(t *testing.T, settings ...string) *broker {
		b := ext4.with("-N", "256").newDisk(t, smallDiskBytes).newBroker(settings...)
		b.start()
		return b
	}
	tinySegments := table{"x-stream-max-segment-size-bytes": kib}
	parallel(t, "block", func(t *testing.T) {
		b := start(t)
		set := b.newAudited(t, 1, kib, tinySegments)
		load := set.startFlood(1)
		load.awaitBlocked("inodes")
		b.expectHealth(http.StatusServiceUnavailable)
		set[0].purge()
		load.awaitUnblocked()
		load.end()
		load.expectNoNacks()
	})
	parallel(t, "drop-oldest", func(t *testing.T) {
		s := start(t, "RUNNEL_STORAGE_WHEN_FULL=drop-oldest").newStream(t, tinySegments)
		for range 200 {
			s.publishSized(1, kib)
		}
		s.awaitCount(80, 128)
	})
}

func TestAFanOutOnOverlayfsIsNackedWhenTheDiskFailsWrites(t *testing.T) {
	t.Parallel()
	// The journal is at the front, where writes will go on working.
	const workingBytes = 16 * mib
	disk := ext4.with("-J", "location=2048,size=4").newDisk(t, 128*mib)
	b := newBroker(t)
	const script = `cd "$MOUNTS" && mkdir disk lower merged && mount -n "$DEVICE" disk && mkdir disk/upper disk/work &&
		mount -n -t overlay -o lowerdir=lower,upperdir=disk/upper,workdir=disk/work overlay merged && exec "$@"`
	inOwnMounts := func(dir string) func(*exec.Cmd) {
		return func(cmd *exec.Cmd) {
			cmd.Env = append(cmd.Environ(), "MOUNTS="+dir, "DEVICE="+disk.device.Name())
			cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS}
		}
	}
	if known, _ := os.ReadFile("/proc/filesystems"); !matchesAll(string(known), []string{"overlay"}) {
		t.Skip("the kernel has no overlayfs")
	}
	spacer, err := os.Create(disk.path("spacer"))
	must(t, err)
	must(t, unix.Fallocate(int(spacer.Fd()), 0, 0, 2*workingBytes))
	must(t, spacer.Close())
	mounts := t.TempDir()
	b.dataDir = mounts + "/merged/data"
	b.startThrough(script, inOwnMounts(mounts))

	c := b.connect(t)
	must(t, c.Confirm(false))
	for range 16 {
		must(t, c.QueueBind(b.newStream(t, nil).name, "", "amq.fanout", false, nil))
	}
	confirmed := func() bool {
		confirm, err := c.PublishWithDeferredConfirm("amq.fanout", "", false, false, message{Body: noise(64 * kib)})
		must(t, err)
		return confirm.Wait()
	}
	if !confirmed() {
		t.Fatal("a message was nacked on a sound disk")
	}
	must(t, disk.image.Truncate(workingBytes))
	_, err = unix.FcntlInt(disk.image.Fd(), unix.F_ADD_SEALS, unix.F_SEAL_GROW)
	must(t, err)
	if confirmed() {
		t.Error("a message that the disk did not take was confirmed")
	}
	b.kill()
}
