package faults

import (
	"fmt"
	"path"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"runnel/internal/config"
	"runnel/internal/storage/commitlog"
	"runnel/offsets"
	"runnel/test/support/memfs"
)

// After a kill, a start can read a record that is not on the disk yet. Were it to redo
// that first, a power cut could take the record and leave half of a new file.
func TestAPowerCutWhileReplayingAnUnsyncedRecordLeavesNoDamage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := runningRig(t, newMachine(config.SyncAlways))
		queues := r.declareMany(8)
		r.publishToEach(queues[:4], map[string][]int{})
		r.killBeforeSync("commit-log.?", func() { r.publishToEach(queues[4:], map[string][]int{}) })

		var mu sync.Mutex
		var cuts []*machine
		r.disk.SetHook(func(op memfs.Op) error {
			mu.Lock()
			defer mu.Unlock()
			if op.Kind.Changes() {
				cuts = append(cuts, r.after(powerCut, seeded(uint64(len(cuts)))))
			}
			return nil
		})
		r.boot()
		r.disk.SetHook(nil)
		for _, cut := range cuts {
			newRig(t, cut).wantSound()
		}
	})
}

// A replay looks at what follows the logged batches, to tell whether the end mark belongs there.
func TestAReplayThatCannotReadPutsNoEndMarkOverLaterMessages(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := runningRig(t, newMachine(config.SyncAlways))
		queues, held := r.declareMany(2), map[string][]int{}
		r.publishToEach(queues, held)
		held[queues[0]] = append(held[queues[0]], r.publish(queues[0], 1, 100<<10)...)
		victim := r.segments()[0]
		r.crash(kill)

		for nth, reached := int64(1), true; reached; nth++ {
			c := newRig(t, r.copy())
			var reads atomic.Int64
			c.disk.SetHook(func(op memfs.Op) error {
				if op.Kind == memfs.OpRead && op.Path == victim && reads.Add(1) == nth {
					return syscall.ENOMEM
				}
				return nil
			})
			c.replayCommitLog()
			c.disk.SetHook(nil)
			reached = reads.Load() >= nth
			c.boot()
			c.wantAllHeld(held)
		}
	})
}

// Once its folder is set aside, a replay would take the queue's segments for dropped ones.
func TestAQueueThatWaitsForRoomToBeReplayedIsNotReplacedByAFollowers(t *testing.T) {
	r := runningRig(t, newMachine(config.SyncAlways))
	r.publishToEach(r.declareMany(20), map[string][]int{})
	r.cutAllUnsynced()
	r.disk.SetCapacity(0)
	r.boot()
	waiting := r.node.broker.Unopened()
	if len(waiting) == 0 {
		t.Fatal("every queue was replayed")
	}
	for _, q := range waiting {
		if q.Replaceable() {
			t.Errorf("%s would be set aside", q.Name())
		}
	}
}

func TestALongReplaySyncsEachBookmarkFileOnce(t *testing.T) {
	const streams, tags, rounds = 4, 200, 20
	disk := memfs.New()
	r := newRig(t, &machine{disk: disk})
	log := commitlog.New(commitlog.Options{FS: disk, Dir: dataDir})
	r.must(log.Replay())
	log.Start(0, 0)
	pathOf := func(stream int) string { return path.Join(dataDir, fmt.Sprint(stream), "bookmarks") }
	tagOf := func(tag int) string { return fmt.Sprint(strings.Repeat("t", 250), tag) }
	var files [streams]*commitlog.Bookmarks
	for i := range files {
		var err error
		files[i], err = log.OpenBookmarks(disk, pathOf(i), offsets.Options{})
		r.must(err)
	}
	for round := range int64(rounds) {
		var syncs commitlog.BookmarkSyncs
		for _, file := range files {
			for tag := range tags {
				r.must(file.Put(offsets.Bookmark{Tag: tagOf(tag), Offset: round + 1}))
			}
			syncs.Add(file, func(error) {}) // the bookmarks are read back below
		}
		syncs.Run()
	}

	disk = disk.PowerCut(seeded(1))
	r.must(log.Close())
	var syncs atomic.Int64
	disk.SetHook(func(op memfs.Op) error {
		if op.Kind == memfs.OpSync && !isCommitLog(op.Path) {
			syncs.Add(1)
		}
		return nil
	})
	log = commitlog.New(commitlog.Options{FS: disk, Dir: dataDir})
	r.must(log.Replay())
	if syncs.Load() != streams {
		t.Errorf("%d files took %d syncs", streams, syncs.Load())
	}
	disk = disk.PowerCut(seeded(2))
	for i := range streams {
		file, err := log.OpenBookmarks(disk, pathOf(i), offsets.Options{})
		r.must(err)
		for tag := range tags {
			if got, _ := file.Get(tagOf(tag)); got.Offset != rounds {
				t.Fatalf("stream %d: bookmark %d is at %d, want %d", i, tag, got.Offset, rounds)
			}
		}
	}
}

// After a kill the files lack only a sync, so the queues open even if that fails. The
// kernel then takes their pages for written.
func TestTheCommitLogComesBackAfterAReplayThatCouldNotSync(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := runningRig(t, newMachine(config.SyncAlways))
		queues, held := r.declareMany(3), map[string][]int{}
		for range 2 {
			for range 20 {
				r.publishToEach(queues, held)
			}
			for _, name := range queues {
				r.acknowledge(name, "reader", 20)
			}
			time.Sleep(2 * time.Second)
		}
		r.crash(kill)
		r.disk.SetHook(func(op memfs.Op) error {
			if op.Kind == memfs.OpSync && (strings.HasSuffix(op.Path, ".seg") || path.Base(op.Path) == "bookmarks") {
				return syscall.EIO
			}
			return nil
		})
		r.boot()
		time.Sleep(time.Minute)
		if unopened := len(r.node.broker.Unopened()); unopened > 0 || r.commitLogBytes() == 0 {
			t.Fatalf("%d queues are unopened, and the commit log has %d bytes", unopened, r.commitLogBytes())
		}
		r.disk.SetHook(nil)
		time.Sleep(2 * time.Minute)
		if r.commitLogBytes() > 0 {
			t.Fatal("the old commit log is still there")
		}
		r.afterSomeCuts(func(after *rig) {
			after.wantAllHeld(held)
			for _, name := range queues {
				after.wantDelivered(subscription{queue: name, tag: "reader", start: "first"}, nil)
			}
		})
		if r.publishToEach(queues, held); r.commitLogBytes() == 0 {
			t.Error("the commit log is not used again")
		}
	})
}
