package disk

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

	"runnel/test/harness"
	"runnel/test/support/testenv"
)

// poweredBox is a broker on a disk whose power can be cut.
type poweredBox struct {
	*harness.Broker
	disk   *harness.LoopDisk
	bootID string
}

func startPoweredBox(t *testing.T, settings ...string) *poweredBox {
	t.Helper()
	return startPoweredBoxOn(t, harness.Ext4, settings...)
}

func startPoweredBoxOn(t *testing.T, f harness.FileSystem, settings ...string) *poweredBox {
	t.Helper()
	disk := f.NewDisk(t, max(128*harness.MiB, f.LeastBytes))
	box := &poweredBox{Broker: disk.NewBroker(settings...), disk: disk}
	box.boot()
	return box
}

// boot starts the broker with a new boot ID, by which it tells a power cut from
// a kill. The ID is replaced in a mount namespace that only the broker is in.
func (box *poweredBox) boot() { box.bootAs(rand.Text()) }

func (box *poweredBox) bootAs(id string) {
	t := box.T
	t.Helper()
	box.bootID = id
	idFile := filepath.Join(t.TempDir(), "boot_id")
	must(t, os.WriteFile(idFile, []byte(id+"\n"), 0o600))
	const script = `mount -n --bind "$BOOT_ID_FILE" /proc/sys/kernel/random/boot_id && exec "$@"`
	isolate := func(cmd *exec.Cmd) {
		cmd.Env = append(cmd.Environ(), "BOOT_ID_FILE="+idFile)
		cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS}
	}
	probe := exec.Command("/bin/sh", "-c", script, "sh", "true")
	isolate(probe)
	if output, err := probe.CombinedOutput(); err != nil {
		testenv.Unavailable(t, "cannot give the broker a boot ID of its own: %v: %s", err, output)
	}
	box.DataDir = box.disk.Path("data")
	box.StartThrough(script, isolate)
}

// cutPower does not wait between the kill and the shutdown, so that a write or
// a sync that is under way is cut too.
func (box *poweredBox) cutPower() {
	box.T.Helper()
	p := box.Process
	box.Process, box.Crashed = nil, true
	p.Signal(box.T, syscall.SIGKILL)
	if box.disk.Kind.Name == harness.Btrfs.Name { // which only the newest kernels can shut down
		p.AwaitExit(box.T)
		box.disk.RemountWithoutWriting()
		return
	}
	box.disk.ShutDown()
	p.AwaitExit(box.T)
	box.disk.Remount()
}

const followerTag = "follower"

// follower is a tracked consumer of one stream, across power cuts.
type follower struct {
	*harness.Audited
	consumer *harness.Consumer
	// acked holds the numbers of the messages that it has acknowledged.
	acked map[int]bool
}

// follow reads and acknowledges messages, and returns their numbers.
func (f *follower) follow(count int) (numbers []int) {
	f.T.Helper()
	for range count {
		d := f.consumer.Next()
		f.Witness(d)
		f.acked[d.Number], numbers = true, append(numbers, d.Number)
		must(f.T, d.Ack(false))
	}
	return numbers
}

// resume expects the bookmark to have skipped none of the kept messages.
func (f *follower) resume(c *harness.Client, kept []int) {
	f.T.Helper()
	f.consumer = c.NewChannel().ConsumeStream(f.Stream, followerTag, nil)
	got := f.ReadToEnd(f.consumer)
	for _, number := range kept {
		if _, found := slices.BinarySearch(got, number); !found && !f.acked[number] {
			f.T.Fatalf("%s: the bookmark skipped message %d, and resumed at %d", f.Name, number, got[0])
		}
		f.acked[number] = true
	}
	must(f.T, f.consumer.Ack(0, true))
}

func TestPowerCutsUnderLoad(t *testing.T) {
	t.Parallel()
	for _, test := range []struct {
		kind            harness.FileSystem
		sync            string
		streams, rounds int
	}{
		{harness.Ext4, "always", 1, 5},
		{harness.Ext4, "always", 24, 3}, // enough to be synced together
		{harness.Ext4, "interval", 1, 5},
		{harness.Ext4, "interval", 24, 2},
		{harness.XFS, "always", 24, 2},
		{harness.Btrfs, "always", 24, 2},
	} {
		harness.Parallel(t, fmt.Sprintf("%s on %s with %d streams", test.sync, test.kind.Name, test.streams), func(t *testing.T) {
			box := startPoweredBoxOn(t, test.kind, "RUNNEL_STORAGE_SYNC="+test.sync, "RUNNEL_STORAGE_SYNC_INTERVAL=20ms", "RUNNEL_STORAGE_SEGMENT_SIZE=128KiB")
			set := box.NewAudited(t, test.streams, 1500, nil)
			followers := make([]*follower, len(set))
			c := box.Connect(t)
			for i, a := range set {
				followers[i] = &follower{a, c.NewChannel().ConsumeStream(a.Stream, followerTag, nil), map[int]bool{}}
			}
			for round := range test.rounds {
				cutUnderLoad(box, set, followers, (150+37*round)/len(set), test.sync == "always")
				box.boot()
				c := set.SharePublisher()
				for _, f := range followers {
					kept := f.Audit()
					f.resume(c, kept)
					// Recovery has synced what it found, in either mode.
					for _, number := range kept[:len(kept)-1] {
						f.Owed[number] = true
					}
				}
				box.ExpectNoDamageLogged()
			}
		})
	}
}

// cutUnderLoad cuts the power once each follower has had some messages. If
// synced is set, all that was confirmed or delivered is owed, and else nothing new.
func cutUnderLoad(box *poweredBox, set harness.AuditedSet, followers []*follower, messages int, synced bool) {
	box.T.Helper()
	firstNew := make([]int, len(set))
	for i, a := range set {
		firstNew[i] = a.Published // that of the last audit
	}
	load := set.StartFlood(64)
	for _, f := range followers {
		for _, number := range f.follow(messages) {
			f.Owed[number] = true
		}
	}
	box.cutPower()
	load.End()
	load.ExpectNoNacks()
	for i, a := range set {
		for number := firstNew[i]; number <= a.Published && !synced; number++ {
			delete(a.Owed, number)
		}
	}
}

func TestPowerCutKeepsWhatHadTimeToBeSynced(t *testing.T) {
	t.Parallel()
	box := startPoweredBox(t, "RUNNEL_STORAGE_SYNC=interval", "RUNNEL_STORAGE_SYNC_INTERVAL=100ms")
	a := box.NewAudited(t, 1, harness.KiB, nil)[0]
	a.PublishOwed(20)
	a.Bookmark(followerTag, nil, 12)
	// The promise is one of time: a second for the bookmark, and less for the
	// messages. The round trips make this time in which the broker was running.
	for range 30 {
		time.Sleep(100 * time.Millisecond)
		a.Client().RoundTrip()
	}
	box.cutPower()
	box.boot()
	a.Audit()
	a.ExpectResume(followerTag, 13)
}

func TestPowerCutNeverReusesTheOffsetsOfUnsyncedMessages(t *testing.T) {
	t.Parallel()
	box := startPoweredBox(t, "RUNNEL_STORAGE_SYNC=interval", "RUNNEL_STORAGE_SYNC_INTERVAL=1h")
	a := box.NewAudited(t, 1, harness.KiB, nil)[0]
	a.PublishOwed(20)
	a.Audit()
	box.cutPower()
	box.boot()
	clear(a.Owed)
	if kept := a.Audit(); len(kept) == a.Published {
		t.Fatal("messages that were never synced survived, so the cut proves nothing")
	}
}

func TestPowerCutKeepsDeclaresDeletesAndPurges(t *testing.T) {
	t.Parallel()
	box := startPoweredBox(t)
	deleted, purged := box.NewStream(t, nil), box.NewStream(t, nil)
	deleted.Publish(3)
	purged.Publish(3)
	var declared *harness.Stream
	for _, change := range []func(){
		func() { deleted.Delete() },
		func() { purged.Purge() },
		func() { declared = box.NewStream(t, nil) },
	} {
		change()
		box.cutPower()
		box.boot()
	}
	box.Connect(t).ExpectNoQueue(deleted.Name)
	declared.ExpectCount(0)
	if d := purged.Consume("", harness.From("first")).ExpectNoMore(); d.Offset <= 3 {
		t.Errorf("offset %d was given to a second message", d.Offset)
	}
}

func TestDiskThatFailsGivesNacks(t *testing.T) {
	t.Parallel()
	box := startPoweredBox(t)
	a := box.NewAudited(t, 1, harness.KiB, nil)[0]
	a.PublishOwed(10)
	box.disk.ShutDown()

	load := harness.AuditedSet{a}.StartFlood(16)
	eventually(t, "nacks", func() bool { return load.Nacked.Load() >= 50 })
	if acked := load.Acked.Load(); acked > 0 {
		t.Errorf("%d messages were confirmed by a dead disk", acked)
	}
	box.AwaitLine(t, `"level":"ERROR"`, a.Name, "input/output error|read-only")
	box.Connect(t).RoundTrip()
	load.End()

	box.Kill()
	box.disk.Remount()
	box.boot()
	a.Audit()
}
