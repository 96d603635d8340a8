package formats

import (
	"bytes"
	"slices"
	"testing"
	"time"

	"runnel/internal/cluster/replica"
	"runnel/internal/config"
	"runnel/internal/storage/vfs"
	"runnel/test/support/memfs"
)

// state is how a data folder was left.
type state string

const (
	stopped state = "stopped"
	crashed state = "crashed"
	copied  state = "copied"
)

// holding is something that a data folder holds. The first run starts at 12:00
// and is killed, the second at 12:10 and is stopped, and the third at 12:25.
type holding struct {
	name string
	// since is the first format that has it, if that is not 1.
	since int
	// These store it. Any may be nil.
	firstRun, afterKill, secondRun, thirdRun, beforeStop, inCopy func(*box)
	// check gets a broker of its own, started at 13:00.
	check func(*box)
}

var holdings = slices.Concat(definitionHoldings, streamHoldings, queueHoldings, format2Holdings, mqttHoldings)

func (b *box) store(step func(holding) func(*box)) {
	for _, h := range holdings {
		if store := step(h); store != nil {
			store(b)
		}
	}
}

// writeFolders has today's code store every holding.
func writeFolders(t *testing.T) map[state]*memfs.FS {
	b := newBox(t, memfs.New())
	b.config.Storage.Sync = config.SyncInterval
	b.start()
	b.store(func(h holding) func(*box) { return h.firstRun })
	b.disk = b.disk.Clone()
	b.must(b.Close())
	b.store(func(h holding) func(*box) { return h.afterKill })

	b.clock.Reboot(10 * time.Minute)
	b.config.Storage.Sync = config.SyncAlways
	b.start()
	b.store(func(h holding) func(*box) { return h.secondRun })
	b.pass(5 * time.Minute)
	b.must(b.Close())

	b.clock.Reboot(10 * time.Minute)
	b.start()
	b.store(func(h holding) func(*box) { return h.thirdRun })
	folders := map[state]*memfs.FS{stopped: b.disk, crashed: b.disk.Clone(), copied: b.backUp()}
	b.store(func(h holding) func(*box) { return h.beforeStop })
	b.must(b.Close())
	newBox(t, folders[copied]).store(func(h holding) func(*box) { return h.inCopy })
	return folders
}

// backUp fills a disk as a follower does.
func (b *box) backUp() *memfs.FS {
	var archive bytes.Buffer
	b.must(replica.WriteBackup(b.t.Context(), b.Broker, &archive))
	disk := memfs.New()
	b.must(vfs.EnsureDir(disk, dataDir))
	_, err := replica.ReadBackup(&archive, disk, dataDir, func(_, _ int64) {})
	b.must(err)
	return disk
}

// laterBox has a copy of a folder, and has just booted at 13:00.
func laterBox(t *testing.T, disk *memfs.FS, left state) *box {
	b := newBox(t, disk.Clone())
	b.found, b.state, b.config.Streams.MaxBookmarks = disk, left, maxBookmarks
	for range 3 {
		b.clock.Reboot(20 * time.Minute)
	}
	return b
}
