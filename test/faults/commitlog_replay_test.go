package faults

import (
	"sync"
	"testing"
	"testing/synctest"

	"runnel/internal/config"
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
