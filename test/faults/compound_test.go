package faults

import (
	"path"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"

	"runnel/internal/config"
	"runnel/test/support/memfs"
)

// These take several faults in a row, which random workloads meet only in long runs.

// killBeforeSync does something, and kills the broker just before its first sync
// of a file whose name matches. The next broker then reads what is not on the disk.
func (r *rig) killBeforeSync(pattern string, action func()) {
	r.t.Helper()
	var wreck *machine
	var first sync.Once
	r.disk.SetHook(func(op memfs.Op) error {
		if matches, _ := path.Match(pattern, path.Base(op.Path)); matches && op.Kind == memfs.OpSync {
			first.Do(func() { wreck = r.copy() })
		}
		return nil
	})
	action()
	r.abandon()
	if wreck == nil {
		r.t.Fatalf("%s was never synced", pattern)
	}
	r.machine = wreck
}

func (r *rig) bootWithFailingDisk() {
	r.disk.SetHook(func(op memfs.Op) error {
		if isWriteOrSync(op) {
			return syscall.EIO
		}
		return nil
	})
	r.boot()
}

// afterSomeCuts tries several outcomes of a power cut at this instant.
func (r *rig) afterSomeCuts(check func(after *rig)) {
	for seed := range uint64(16) {
		after := runningRig(r.t, r.after(powerCut, seeded(seed)))
		after.lastID = r.lastID
		check(after)
	}
}

func TestABookmarkMadeJustBeforeAKillSurvivesALaterPowerCut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := runningRig(t, newMachine(config.SyncAlways), queueSpec{name: "s"})
		r.publish("s", 1, 50)
		r.acknowledge("s", "earlier", 1)
		r.node.tick()
		r.killBeforeSync("bookmarks", func() { r.read(resuming("s", "reader")) })
		r.boot()
		r.wantDelivered(resuming("s", "reader"), nil)
		owed := r.publish("s", 3, 50)
		r.afterSomeCuts(func(after *rig) { after.wantDelivered(resuming("s", "reader"), owed) })
	})
}

func TestOffsetsShownByARecoveryThatCouldNotSyncAreNotReused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := runningRig(t, newMachine(config.SyncAlways), queueSpec{name: "s"})
		r.publish("s", 3, 50)
		r.killBeforeSync("*.seg", func() { r.publish("s", 3, 50) })
		r.bootWithFailingDisk()
		seen := r.read(subscription{queue: "s"})
		r.afterSomeCuts(func(after *rig) {
			after.publish("s", 1, 50)
			got := after.read(subscription{queue: "s"})
			if offset, highest := got[len(got)-1].offset, seen[len(seen)-1].offset; offset <= highest {
				t.Fatalf("a new message has offset %d, though a consumer has seen %d", offset, highest)
			}
		})
	})
}

func TestADeleteThatCannotBeMadeDurableLeavesNoEmptyQueue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := runningRig(t, newMachine(config.SyncAlways), queueSpec{name: "s"})
		ids := r.publish("s", 3, 50)
		r.killBeforeSync("definitions.?", func() { r.must(r.node.delete("s")) })
		r.bootWithFailingDisk()
		r.afterSomeCuts(func(after *rig) {
			if _, exists := after.node.count("s"); exists {
				after.wantHeld("s", ids)
			}
		})
	})
}

func TestAConsumeFailsIfItsNewBookmarkCannotBeSynced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := runningRig(t, newMachine(config.SyncAlways), queueSpec{name: "s"})
		ids := r.publish("s", 2, 50)
		r.disk.SetHook(func(op memfs.Op) error {
			if op.Kind == memfs.OpSync && strings.Contains(op.Path, "bookmarks") {
				return syscall.EIO
			}
			return nil
		})
		for range 2 {
			if _, err := r.node.subscribe(resuming("s", "reader")); err == nil {
				t.Fatal(`a consumer starts at "next" though a power cut would move that`)
			}
		}
		// Starting from the oldest message again would skip nothing.
		r.wantDelivered(subscription{queue: "s", tag: "replayer", start: "first"}, ids)

		r.disk.SetHook(nil)
		r.publish("s", 1, 50)
		r.wantDelivered(resuming("s", "reader"), nil)
		owed := r.publish("s", 3, 50)
		r.afterSomeCuts(func(after *rig) { after.wantDelivered(resuming("s", "reader"), owed) })
	})
}
