package test

import (
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"
)

// poweredBox is a broker on a disk whose power can be cut.
type poweredBox struct {
	*broker
	disk *loopDisk
}

func startPoweredBox(t *testing.T, settings ...string) *poweredBox {
	t.Helper()
	return ext4.startPoweredBox(t, settings...)
}

func (f fileSystem) startPoweredBox(t *testing.T, settings ...string) *poweredBox {
	t.Helper()
	disk := f.newDisk(t, max(128*mib, f.leastBytes))
	box := &poweredBox{disk.newBroker(settings...), disk}
	box.boot()
	return box
}

// boot starts the broker with a new boot ID, by which it tells a power cut from
// a kill. The ID is replaced in a mount namespace that only the broker is in.
func (box *poweredBox) boot() {
	t := box.t
	t.Helper()
	idFile := filepath.Join(t.TempDir(), "boot_id")
	must(t, os.WriteFile(idFile, []byte(rand.Text()+"\n"), 0o600))
	const script = `mount -n --bind "$BOOT_ID_FILE" /proc/sys/kernel/random/boot_id && exec "$@"`
	isolate := func(cmd *exec.Cmd) {
		cmd.Env = append(cmd.Environ(), "BOOT_ID_FILE="+idFile)
		cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS}
	}
	probe := exec.Command("/bin/sh", "-c", script, "sh", "true")
	isolate(probe)
	if output, err := probe.CombinedOutput(); err != nil {
		t.Skipf("cannot give the broker a boot ID of its own: %v: %s", err, output)
	}
	box.dataDir = box.disk.path("data")
	box.startThrough(script, isolate)
}

// cutPower does not wait between the kill and the shutdown, so that a write or
// a sync that is under way is cut too.
func (box *poweredBox) cutPower() {
	box.t.Helper()
	p := box.process
	box.process, box.crashed = nil, true
	p.signal(box.t, syscall.SIGKILL)
	if box.disk.kind.name == btrfs.name { // which only the newest kernels can shut down
		p.awaitExit(box.t)
		box.disk.remountWithoutWriting()
		return
	}
	box.disk.shutDown()
	p.awaitExit(box.t)
	box.disk.remount()
}

const followerTag = "follower"

// follower is a tracked consumer of one stream, across power cuts.
type follower struct {
	*audited
	consumer *consumer
	// acked holds the numbers of the messages that it has acknowledged.
	acked map[int]bool
}

// follow reads and acknowledges messages, and returns their numbers.
func (f *follower) follow(count int) (numbers []int) {
	f.t.Helper()
	for range count {
		d := f.consumer.next()
		f.witness(d)
		f.acked[d.number], numbers = true, append(numbers, d.number)
		must(f.t, d.Ack(false))
	}
	return numbers
}

// resume expects the bookmark to have skipped none of the kept messages.
func (f *follower) resume(c *client, kept []int) {
	f.t.Helper()
	f.consumer = c.newChannel().consume(f.stream, followerTag, nil)
	got := f.readToEnd(f.consumer)
	for _, number := range kept {
		if _, found := slices.BinarySearch(got, number); !found && !f.acked[number] {
			f.t.Fatalf("%s: the bookmark skipped message %d, and resumed at %d", f.name, number, got[0])
		}
		f.acked[number] = true
	}
	must(f.t, f.consumer.Ack(0, true))
}

func TestPowerCutsUnderLoad(t *testing.T) {
	t.Parallel()
	for _, test := range []struct {
		kind            fileSystem
		sync            string
		streams, rounds int
	}{
		{ext4, "always", 1, 5},
		{ext4, "always", 24, 3}, // enough to be synced together
		{ext4, "interval", 1, 5},
		{ext4, "interval", 24, 2},
		{xfs, "always", 24, 2},
		{btrfs, "always", 24, 2},
	} {
		parallel(t, fmt.Sprintf("%s on %s with %d streams", test.sync, test.kind.name, test.streams), func(t *testing.T) {
			box := test.kind.startPoweredBox(t, "RUNNEL_STORAGE_SYNC="+test.sync, "RUNNEL_STORAGE_SYNC_INTERVAL=20ms", "RUNNEL_STORAGE_SEGMENT_SIZE=128KiB")
			set := box.newAudited(t, test.streams, 1500, nil)
			followers := make([]*follower, len(set))
			c := box.connect(t)
			for i, a := range set {
				followers[i] = &follower{a, c.newChannel().consume(a.stream, followerTag, nil), map[int]bool{}}
			}
			for round := range test.rounds {
				cutUnderLoad(box, set, followers, (150+37*round)/len(set), test.sync == "always")
				box.boot()
				c := set.sharePublisher()
				for _, f := range followers {
					kept := f.audit()
					f.resume(c, kept)
					// Recovery has synced what it found, in either mode.
					for _, number := range kept[:len(kept)-1] {
						f.owed[number] = true
					}
				}
				box.expectNoDamageLogged()
			}
		})
	}
}

// cutUnderLoad cuts the power once each follower has had some messages. If
// synced is set, all that was confirmed or delivered is owed, and else nothing new.
func cutUnderLoad(box *poweredBox, set auditedSet, followers []*follower, messages int, synced bool) {
	box.t.Helper()
	firstNew := make([]int, len(set))
	for i, a := range set {
		firstNew[i] = a.published // that of the last audit
	}
	load := set.startFlood(64)
	for _, f := range followers {
		for _, number := range f.follow(messages) {
			f.owed[number] = true
		}
	}
	box.cutPower()
	load.end()
	load.expectNoNacks()
	for i, a := range set {
		for number := firstNew[i]; number <= a.published && !synced; number++ {
			delete(a.owed, number)
		}
	}
}

func TestPowerCutKeepsWhatHadTimeToBeSynced(t *testing.T) {
	t.Parallel()
	box := startPoweredBox(t, "RUNNEL_STORAGE_SYNC=interval", "RUNNEL_STORAGE_SYNC_INTERVAL=100ms")
	a := box.newAudited(t, 1, kib, nil)[0]
	a.publishOwed(20)
	a.bookmark(followerTag, nil, 12)
	// The promise is one of time: a second for the bookmark, and less for the
	// messages. The round trips make this time in which the broker was running.
	for range 30 {
		time.Sleep(100 * time.Millisecond)
		a.client().roundTrip()
	}
	box.cutPower()
	box.boot()
	a.audit()
	a.expectResume(followerTag, 13)
}

func TestPowerCutNeverReusesTheOffsetsOfUnsyncedMessages(t *testing.T) {
	t.Parallel()
	box := startPoweredBox(t, "RUNNEL_STORAGE_SYNC=interval", "RUNNEL_STORAGE_SYNC_INTERVAL=1h")
	a := box.newAudited(t, 1, kib, nil)[0]
	a.publishOwed(20)
	a.audit()
	box.cutPower()
	box.boot()
	clear(a.owed)
	if kept := a.audit(); len(kept) == a.published {
		t.Fatal("messages that were never synced survived, so the cut proves nothing")
	}
}

func TestPowerCutKeepsDeclaresDeletesAndPurges(t *testing.T) {
	t.Parallel()
	box := startPoweredBox(t)
	deleted, purged := box.newStream(t, nil), box.newStream(t, nil)
	deleted.publish(3)
	purged.publish(3)
	var declared *stream
	for _, change := range []func(){
		func() { deleted.delete() },
		func() { purged.purge() },
		func() { declared = box.newStream(t, nil) },
	} {
		change()
		box.cutPower()
		box.boot()
	}
	box.connect(t).expectNoQueue(deleted.name)
	declared.expectCount(0)
	if d := purged.consume("", from("first")).expectNoMore(); d.offset <= 3 {
		t.Errorf("offset %d was given to a second message", d.offset)
	}
}

func TestDiskThatFailsGivesNacks(t *testing.T) {
	t.Parallel()
	box := startPoweredBox(t)
	a := box.newAudited(t, 1, kib, nil)[0]
	a.publishOwed(10)
	box.disk.shutDown()

	load := auditedSet{a}.startFlood(16)
	eventually(t, "nacks", func() bool { return load.nacked.Load() >= 50 })
	if acked := load.acked.Load(); acked > 0 {
		t.Errorf("%d messages were confirmed by a dead disk", acked)
	}
	box.awaitLine(t, `"level":"ERROR"`, a.name, "input/output error|read-only")
	box.connect(t).roundTrip()
	load.end()

	box.kill()
	box.disk.remount()
	box.boot()
	a.audit()
}
