package formats

import (
	"fmt"
	"path"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"runnel/test/support/memfs"
	"runnel/test/support/vfstest"
)

// A release that reads only format 1 would ignore the commit log, so it must refuse the folder first.
func TestAPowerCutAtEveryStepOfTheMigrationLosesNothing(t *testing.T) {
	var cuts []*memfs.FS
	synctest.Test(t, func(t *testing.T) {
		b := laterBox(t, unpackFixture(t, 1, crashed), crashed)
		var mu sync.Mutex
		rng := vfstest.Rand(1)
		b.disk.SetHook(func(op memfs.Op) error {
			// The queues are recovered as at any start.
			if op.Kind.Changes() && (op.Path == dataDir || path.Dir(op.Path) == dataDir) {
				mu.Lock()
				defer mu.Unlock()
				cuts = append(cuts, b.disk.PowerCut(rng))
			}
			return nil
		})
		b.start()
		b.declareStream("first of format 2")
		b.publish("first of format 2", named(10, "a")...)
		b.disk.SetHook(nil)
		b.must(b.Close())
	})
	seen := map[string]bool{}
	for i, disk := range cuts {
		all := readTree(t, disk, dataDir)
		state := fmt.Sprintf("format %s, commit log %t, unfinished %t", strings.Fields(string(all["FORMAT"]))[3], all["commit-log.a"] != nil, all["FORMAT.tmp"] != nil)
		if strings.HasPrefix(state, "format 1, commit log true") {
			t.Errorf("cut %d leaves a commit log in a folder of format 1", i)
		}
		decodeFolder(t, files{"FORMAT": all["FORMAT"]})
		if !seen[state] {
			seen[state] = true
			t.Run(fmt.Sprint("cut ", i), func(t *testing.T) { checkEachHolding(t, disk, crashed, 1) })
		}
	}
	if !seen["format 1, commit log false, unfinished false"] || !seen["format 2, commit log true, unfinished false"] {
		t.Errorf("the cuts leave only %v", seen)
	}
}
