package faults

import (
	"bytes"
	"fmt"
	"path"
	"regexp"
	"runtime/debug"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"runnel/internal/config"
	"runnel/internal/storage/commitlog"
	"runnel/internal/storage/seglog"
	"runnel/internal/storage/vfs"
	"runnel/test/support/memfs"
)

const (
	commitLogA      = dataDir + "/commit-log.a"
	unopenedMessage = "the queue cannot be opened, and refuses clients until it can"
)

// smallLogDiskBytes gives each file of the commit log room for six records.
const smallLogDiskBytes = 80 * 32 << 10

// claimedSize is a disk that says it is small, and never fills.
type claimedSize struct {
	vfs.FS
	bytes int64
}

func (c claimedSize) Space(dir string) (vfs.Space, error) {
	space, err := c.FS.Space(dir)
	space.TotalBytes = c.bytes
	return space, err
}

func isCommitLog(name string) bool { return slices.Contains(commitlog.FileNames[:], path.Base(name)) }

// replayCommitLog leaves a stopped machine's files as a checkpoint would have.
func (r *rig) replayCommitLog() {
	r.must(commitlog.New(commitlog.Options{FS: r.disk, Dir: dataDir, Redo: seglog.Redo}).Replay())
}

func (r *rig) commitLogBytes() (total int) {
	for name, contents := range r.files() {
		if isCommitLog(name) {
			total += len(contents)
		}
	}
	return total
}

func (r *rig) declareMany(count int) (names []string) {
	for i := range count {
		names = append(names, fmt.Sprint("s", i))
		r.must(r.node.declare(queueSpec{name: names[i]}))
	}
	return names
}

// publishToEach sends one message to each queue in one write, and adds those confirmed to held.
func (r *rig) publishToEach(queues []string, held map[string][]int) {
	r.t.Helper()
	var messages []message
	for _, name := range queues {
		messages = append(messages, r.compose(name, 1, 100)...)
	}
	if ids := r.offer(messages); len(ids) != len(queues) {
		r.t.Fatalf("%d of %d messages were confirmed", len(ids), len(queues))
	}
	for _, m := range messages {
		held[m.queue] = append(held[m.queue], m.id)
	}
}

func (r *rig) wantAllHeld(held map[string][]int) {
	r.t.Helper()
	for name, ids := range held {
		r.wantHeld(name, ids)
	}
}

// cutAllUnsynced is a power cut that some confirmed messages survive only in the commit log.
func (r *rig) cutAllUnsynced() {
	r.t.Helper()
	for seed := range uint64(100) {
		next := r.after(powerCut, seeded(seed))
		if size, _ := vfs.TreeSize(next.disk, dataDir+"/queues"); size < r.queueBytes() {
			r.abandon()
			r.machine = next
			return
		}
	}
	r.t.Fatal("no power cut takes anything from the queues' files")
}

func (r *rig) queueBytes() int64 {
	size, err := vfs.TreeSize(r.disk, dataDir+"/queues")
	r.must(err)
	return size
}

// sharedTour fills the small commit log several times over, with every kind of entry, while
// segments roll, are dropped and compressed, and a queue is deleted.
func sharedTour() []operation {
	plain, byLength := workloadQueues[0], workloadQueues[1]
	all := publish(plain, byLength, keptStream)
	read := func(spec queueSpec) operation {
		return onQueue("acknowledge", spec.name, func(w *workload, q *queueModel) error {
			return w.visit(q, subscription{queue: spec.name, tag: "regular 1", start: "first"}, 0)
		})
	}
	lap := []operation{all, all, read(plain), read(keptStream), wait(time.Second)}
	return slices.Concat([]operation{declare(plain), declare(byLength), declare(keptStream)}, lap, lap, lap,
		[]operation{wait(40 * time.Second), remove(byLength), declare(byLength)}, lap, []operation{crashNow(kill)}, lap)
}

// bookmarkTour moves two bookmarks, and then has a checkpoint take the moves out of the commit log.
func bookmarkTour() []operation {
	plain, byAge := workloadQueues[0], workloadQueues[3]
	script := []operation{declare(plain), declare(byAge)}
	for range 5 {
		script = append(script, publish(plain, byAge), acknowledge(plain), acknowledge(byAge), wait(time.Second))
	}
	return append(script, slices.Repeat([]operation{publish(plain, byAge)}, 8)...)
}

func TestPowerCutsDuringCheckpoints(t *testing.T) {
	for _, mode := range syncModes {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			w := newWorkload(mode, 1)
			w.cutEverywhere = true
			written := map[string]int{}
			w.interfere = func(op memfs.Op) error {
				if op.Kind == memfs.OpSync && isCommitLog(op.Path) {
					written[op.Path]++
				}
				return nil
			}
			if violation := w.runInBubble(t, sharedTour()); violation != nil {
				t.Fatal(violation)
			}
			if len(written) < 2 {
				t.Errorf("the script does not fill a file of the commit log: %v", written)
			}
			t.Logf("examined %d power cuts and %d kills; the commit log's syncs: %v", w.cuts, w.kills, written)
		})
	}
}

func TestFailuresDuringCheckpoints(t *testing.T) {
	for i, fault := range diskFaults {
		t.Run(fault.name, func(t *testing.T) {
			t.Parallel()
			// The other tours fail the rest of the operations.
			fault.appliesTo = func(op memfs.Op) bool {
				return isWriteOrSync(op) && isCommitLog(op.Path) || op.Kind == memfs.OpSync && !strings.HasSuffix(op.Path, ".tmp")
			}
			streamFamily.failEachOperation(t, syncModes[i], fault, sharedTour())
		})
	}
}

// Each case leaves out some syncs, but only those that one part of the commit log asks for.
func TestPowerCutsExposeAFaultInTheCommitLog(t *testing.T) {
	const checkpoint, replay = "commitlog.(*Log).empty", "commitlog.(*Log).replay"
	plain, byAge := workloadQueues[0], workloadQueues[3]
	start := []operation{declare(plain), declare(byAge), publish(plain, byAge)}
	for _, c := range []struct {
		name, caller, files string
		script              []operation
		want                string
	}{
		{"a record of messages", "seglog.(*round)", "commit-log.?", sharedTour(), "is lost"},
		{"a record of new files", "seglog.(*loggedFiles).create", "commit-log.?", start, "the check finds damage"},
		{"a record of bookmarks", "commitlog.(*Log).appendMoves", "commit-log.?", bookmarkTour(), "went back"},
		{"a checkpoint of segments", checkpoint, "queues/*/*.seg", sharedTour(), "is lost|the check finds damage"},
		{"a checkpoint of bookmarks", checkpoint, "queues/*/bookmarks", bookmarkTour(), "went back"},
		{"a checkpoint of manifests", checkpoint, "queues/*/manifest", append(start, stopCleanly), "the check finds damage"},
		{"a checkpoint of a new folder", checkpoint, "queues/*", append(start, stopCleanly), "is lost|the check finds damage"},
		{"a checkpoint of the folder of queues", checkpoint, "queues", append(start, stopCleanly), "is lost"},
		{"a replay", replay, "queues/*/*.seg", append(start, crashNow(powerCut)), "is lost|the check finds damage"},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			want := regexp.MustCompile(c.want)
			for seed := uint64(1); seed < 20; seed += 2 {
				w := newWorkload(config.SyncAlways, seed)
				w.cutEverywhere = true
				w.interfere = func(op memfs.Op) error {
					matches, _ := path.Match(dataDir+"/"+c.files, op.Path)
					if matches && op.Kind != memfs.OpWrite && bytes.Contains(debug.Stack(), []byte(c.caller)) {
						return memfs.ErrSkip
					}
					return nil
				}
				if violation := w.runInBubble(t, c.script); violation != nil && want.MatchString(violation.Error()) {
					return
				} else if violation != nil {
					t.Logf("seed %d: %v", seed, violation)
				}
			}
			t.Errorf("no workload found %q", c.want)
		})
	}
}

func TestOneSyncCoversAnyNumberOfQueues(t *testing.T) {
	for _, count := range []int{2, 120, 135, 400} {
		t.Run(fmt.Sprint(count), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := runningRig(t, newMachine(config.SyncAlways))
				queues, held := r.declareMany(count), map[string][]int{}
				syncsOf := func(work func()) int {
					before := r.disk.Counts()
					work()
					after := r.disk.Counts()
					return int(after.Syncs - before.Syncs + after.DirSyncs - before.DirSyncs)
				}
				// A round that was asked for earlier may take some of the commits, and the log grows.
				if syncs := syncsOf(func() { r.publishToEach(queues, held) }); syncs > count+24 {
					t.Errorf("the first messages took %d syncs", syncs)
				}
				if syncs := syncsOf(func() { r.publishToEach(queues, held) }); syncs > 4 {
					t.Errorf("the second messages took %d syncs", syncs)
				}
				acknowledge := func() {
					for _, name := range queues {
						r.acknowledge(name, "reader", 1)
					}
					r.node.tick()
				}
				acknowledge()
				if syncs := syncsOf(acknowledge); syncs != 1 {
					t.Errorf("the bookmarks took %d syncs", syncs)
				}
				r.cutAllUnsynced()
				r.wantSound()
				r.boot()
				r.wantAllHeld(held)
				for _, name := range queues {
					r.wantDelivered(subscription{queue: name, tag: "reader", start: "first"}, nil)
				}
			})
		})
	}
}

func TestABusyQueueAndLargeWritesAreNotWrittenTwice(t *testing.T) {
	r := runningRig(t, newMachine(config.SyncAlways))
	queues := r.declareMany(2)
	r.publishToEach(queues, map[string][]int{})
	r.publish(queues[0], 1, 100)
	r.disk.SetHook(func(op memfs.Op) error {
		if op.Kind.Changes() && isCommitLog(op.Path) {
			t.Errorf("%s of %s", op.Kind, op.Path)
		}
		return nil
	})
	for range 20 {
		r.publish(queues[0], 1, 100)
	}
	r.offer(slices.Concat(r.compose(queues[0], 1, 100<<10), r.compose(queues[1], 1, 100<<10)))
	r.disk.SetHook(nil)
}

func TestTheCommitLogIsLeftAloneWhenIdleAndGoneAfterAStop(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := runningRig(t, newMachine(config.SyncAlways))
		held := map[string][]int{}
		r.publishToEach(r.declareMany(3), held)
		before := r.disk.Counts()
		for range 100 {
			time.Sleep(time.Minute)
			r.node.tick()
		}
		if after := r.disk.Counts(); after.Writes != before.Writes || after.Syncs != before.Syncs || r.commitLogBytes() == 0 {
			t.Errorf("the counts went from %+v to %+v, with %d bytes of commit log", before, after, r.commitLogBytes())
		}
		r.stop()
		r.crash(powerCut)
		if bytes := r.commitLogBytes(); bytes > 0 {
			t.Errorf("a stop leaves %d bytes of commit log", bytes)
		}
		r.boot()
		r.wantAllHeld(held)
	})
}

func TestTheCommitLogKeepsToItsShare(t *testing.T) {
	for name, c := range map[string]struct {
		capacity, budget int64
		most             int
	}{
		"of a disk":      {capacity: 8 << 20, most: 8 << 20 / 40},
		"of a budget":    {capacity: 1 << 30, budget: 4 << 20, most: 4 << 20 / 16},
		"of a tiny disk": {capacity: 2 << 20},
	} {
		t.Run(name, func(t *testing.T) {
			m := newMachine(config.SyncAlways)
			m.disk.SetCapacity(c.capacity)
			m.config.Storage.Budget = c.budget
			r := runningRig(t, m)
			queues, held := r.declareMany(3), map[string][]int{}
			for range 200 {
				r.publishToEach(queues, held)
			}
			if bytes := r.commitLogBytes(); bytes > c.most || bytes < c.most*3/4 {
				t.Errorf("the commit log takes %d bytes, and its share is %d", bytes, c.most)
			}
			r.crash(powerCut)
			r.boot()
			r.wantAllHeld(held)
		})
	}
}

func TestACheckpointHoldsUpNoConfirm(t *testing.T) {
	m := newMachine(config.SyncAlways)
	m.claimedBytes = smallLogDiskBytes
	r := runningRig(t, m)
	queues, held := r.declareMany(3), map[string][]int{}
	r.publishToEach(queues, held)
	stuck := path.Dir(r.segments()[0])
	var once atomic.Bool
	release := make(chan struct{})
	r.disk.SetHook(func(op memfs.Op) error {
		if op.Kind == memfs.OpSync && path.Dir(op.Path) == stuck && !once.Swap(true) {
			<-release
		}
		return nil
	})
	// These fill both files, and then go on with syncs of their own.
	for range 40 {
		r.publishToEach(queues[1:], held)
	}
	next := r.after(powerCut, seeded(1))
	close(release)
	if r.abandon(); !once.Load() {
		t.Fatal("no checkpoint began")
	}
	r.machine = next
	r.boot()
	r.wantAllHeld(held)
}

// The kernel drops the pages of a sync that fails, and the next one succeeds.
func TestAFailedCheckpointWritesItsMessagesAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newMachine(config.SyncAlways)
		m.claimedBytes = smallLogDiskBytes
		r := runningRig(t, m)
		queues, held := r.declareMany(3), map[string][]int{}
		r.publishToEach(queues, held)
		victim := r.segments()[0]
		var failures atomic.Int32
		r.disk.SetHook(func(op memfs.Op) error {
			if op.Kind == memfs.OpSync && op.Path == victim && failures.Add(1) <= 3 {
				return syscall.EIO
			}
			return nil
		})
		for range 40 {
			r.publishToEach(queues[1:], held)
			time.Sleep(time.Second)
		}
		if failures.Load() <= 3 {
			t.Fatalf("the checkpoint was tried %d times", failures.Load())
		}
		r.publishToEach(queues, held)
		r.crash(powerCut)
		r.wantSound()
		r.boot()
		r.wantAllHeld(held)
	})
}

func TestWithoutRoomForTheCommitLogEachFileIsSynced(t *testing.T) {
	r := runningRig(t, newMachine(config.SyncAlways))
	queues, held := r.declareMany(3), map[string][]int{}
	r.publishToEach(queues, held)
	r.restart()
	r.fillDisk() // the segments' last blocks still have room
	r.publishToEach(queues, held)
	r.crash(powerCut)
	r.wantSound()
	r.boot()
	r.wantAllHeld(held)
}

func TestAReplayWithoutRoomLosesNothing(t *testing.T) {
	r := runningRig(t, newMachine(config.SyncAlways), queueSpec{name: "settled"})
	settled := r.publish("settled", 3, 100)
	r.restart()
	queues, held := r.declareMany(20), map[string][]int{}
	r.publishToEach(queues, held)
	r.cutAllUnsynced()
	r.disk.SetCapacity(0)
	r.boot()
	r.wantHeld("settled", settled)
	refusing := r.node.log.saying(unopenedMessage)
	if len(refusing) == 0 || !strings.Contains(refusing[0]["error"], "commit log") {
		t.Fatalf("the log says %v of the queues that lack their messages", refusing)
	}
	r.stop()
	r.disk.SetCapacity(1 << 30)
	r.boot()
	r.wantAllHeld(held)
}

func TestAReplayTakesTheCommitLogsSpareRoom(t *testing.T) {
	r := runningRig(t, newMachine(config.SyncAlways))
	queues, held := r.declareMany(3), map[string][]int{}
	for range 15 {
		r.publishToEach(queues, held)
	}
	r.cutAllUnsynced()
	r.fillDisk()
	r.boot()
	r.wantAllHeld(held)
}

func TestAReplayBringsBackNothingThatWasRemoved(t *testing.T) {
	for _, how := range []ending{killed, suddenCut} {
		t.Run(how.name, func(t *testing.T) {
			r := runningRig(t, newMachine(config.SyncAlways))
			queues, held := r.declareMany(3), map[string][]int{}
			r.publishToEach(queues, held)
			r.publishToEach(queues, held)
			deleted, purged := path.Dir(r.segments()[0]), r.segments()[1]
			r.must(r.node.delete(queues[0]))
			r.must(r.node.purge(queues[1]))
			r.must(r.disk.SyncDir(path.Dir(deleted)))
			r.must(r.disk.SyncDir(path.Dir(purged)))
			how.end(r)
			r.replayCommitLog()
			for name := range r.files() {
				if name == purged || path.Dir(name) == deleted {
					t.Errorf("%s is back", name)
				}
			}
			r.boot()
			r.wantHeld(queues[2], held[queues[2]])
		})
	}
}

func TestDamageToTheCommitLog(t *testing.T) {
	r := runningRig(t, newMachine(config.SyncAlways))
	queues, held := r.declareMany(2), map[string][]int{}
	for range 6 {
		r.publishToEach(queues, held)
	}
	afterKill := r.copy()
	r.cutAllUnsynced()
	contents := r.files()[commitLogA]
	used := len(bytes.TrimRight(contents, "\x00"))
	for cause, m := range map[crash]*machine{kill: afterKill, powerCut: r.machine} {
		for _, hurt := range injuriesTo(contents, used) {
			t.Run(string(cause)+"/"+hurt.name, func(t *testing.T) {
				c := newRig(t, m.copy())
				c.lastID = r.lastID
				c.inflict(commitLogA, hurt)
				found, err := c.check()
				c.must(err)
				c.boot()
				lost := false
				for _, name := range queues {
					got := idsOf(c.read(subscription{queue: name}))
					if slices.ContainsFunc(got, func(id int) bool { return !slices.Contains(held[name], id) }) || !slices.IsSorted(got) {
						t.Errorf("%s holds %v, and was sent %v", name, got, held[name])
					}
					// The last record cannot be told from a torn one.
					lost = lost || len(got) < len(held[name])-1
					c.wantHeld(name, append(got, c.publish(name, 1, 100)...))
				}
				named := func(text string) bool { return strings.Contains(text, commitLogA) }
				reported := slices.ContainsFunc(found.problems, named) && named(fmt.Sprint(c.node.log.damage()))
				if lost && (cause == kill || !reported) {
					t.Errorf("messages are lost, the check finds %q and the log says %v", found.problems, c.node.log.damage())
				}
				if _, err := readFiles(c.disk, dataDir+"/damaged"); reported && len(hurt.readable) > 0 && err != nil {
					t.Errorf("the file is not kept aside: %v", err)
				}
			})
		}
	}
}
