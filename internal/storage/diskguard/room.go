package diskguard

import (
	"fmt"
	"math"
	"time"

	"runnel/internal/storage/vfs"
	"runnel/internal/units"
)

const (
	// maxBudgetMargin is how far below the budget publishers are blocked, to
	// leave room for what they have already sent.
	maxBudgetMargin = 4 << 20
	// maxInodeReserve is for the files of queues that have messages under way.
	maxInodeReserve = 1024
	// maxLowBytes is the most free space that counts as running low.
	maxLowBytes = 1 << 30
	// measureInterval is the least time between two walks of the data folder.
	measureInterval = 10 * time.Second
	// NewFileBytes is what a file or a folder takes, however little it holds.
	NewFileBytes = 4 << 10
	// probeBytes must be writable for a disk that refused a write to count as usable.
	probeBytes = 64 << 10
)

// Amount is a part of a disk.
type Amount struct{ Bytes, Inodes int64 }

func (a Amount) Plus(other Amount) Amount {
	return Amount{a.Bytes + other.Bytes, a.Inodes + other.Inodes}
}

// Lacking reports whether either is used up.
func (a Amount) Lacking() bool { return a.Bytes <= 0 || a.Inodes <= 0 }

// room is how much more may be used and, if that is lacking, why.
type room struct {
	Amount
	reason string
	// reserveOpen says that a quarter of each reserve is left, which is less than dead letters leave.
	reserveOpen bool
	lags        bool // see vfs.Space
}

// limit lowers *left to what is free above a reserve, and gives the reason if that
// is the first thing to be lacking. While blocked it asks for a little more, so
// that the alarm does not flicker.
func (r *room) limit(left *int64, free, reserve int64, blocked bool, reason func() string) {
	r.reserveOpen = r.reserveOpen && free > reserve/4
	if blocked {
		reserve += min(reserve/4, 1<<20)
	}
	*left = min(*left, free-reserve)
	if free <= reserve && r.reason == "" {
		r.reason = reason()
	}
}

// room returns what is left once so many more bytes are written. The caller holds mu.
func (g *Guard) room(incoming int64) room {
	blocked := g.Full()
	r := room{Amount: Amount{math.MaxInt64 / 2, math.MaxInt32}, reserveOpen: true}
	if space, known := g.readSpace(); known {
		r.lags = space.Lags
		r.limit(&r.Bytes, space.FreeBytes-incoming, g.reserve(), blocked, func() string {
			return fmt.Sprintf("low on disk: %s free, and %s is kept in reserve (storage.reserve)",
				units.FormatBytes(space.FreeBytes), units.FormatBytes(g.reserve()))
		})
		if space.TotalInodes > 0 {
			reserve := min(maxInodeReserve, space.TotalInodes/reserveShare)
			r.limit(&r.Inodes, space.FreeInodes, reserve, blocked, func() string {
				return fmt.Sprintf("low on disk: %d inodes free, and %d are kept in reserve", space.FreeInodes, reserve)
			})
		}
	}
	if budget := g.options.BudgetBytes; budget > 0 {
		used := g.usedBytes()
		r.limit(&r.Bytes, budget-used-incoming, min(budget/8, maxBudgetMargin), blocked, func() string {
			return fmt.Sprintf("low on disk: the data folder holds %s of its %s (storage.budget)",
				units.FormatBytes(used), units.FormatBytes(budget))
		})
	}
	if r.Lacking() {
		g.refused.Store(false) // that explains it
	}
	if g.refused.Load() {
		r.Bytes, r.reserveOpen = 0, false
		r.reason = "low on disk: the file system shows free space but refuses writes, as under a quota"
	}
	return r
}

// settledRoom is room, but has the file system catch up if what it has left out could matter.
func (g *Guard) settledRoom(incoming int64) room {
	left := g.room(incoming)
	if !left.lags || g.unsettledBytes <= max(left.Bytes/2, g.reserve()/8, probeBytes) {
		return left
	}
	g.settle()
	return g.room(incoming)
}

func (g *Guard) settle() {
	g.removed.Store(false)
	g.unsettledBytes = 0
	g.fs.SettleSpace(g.folder.Dir())
}

// roomAfterFreeing is room once the file system has caught up.
func (g *Guard) roomAfterFreeing(incoming int64) room {
	if g.removed.Load() {
		g.settle()
	}
	left := g.room(incoming)
	if g.refused.Load() && !vfs.IsFull(g.probe()) {
		g.refused.Store(false)
		return g.room(incoming)
	}
	return left
}

func (g *Guard) probe() error {
	path := g.folder.ProbePath()
	err := vfs.Replace(g.fs, path, make([]byte, probeBytes))
	_ = g.fs.Remove(path) // the next start does too
	g.removed.Store(false)
	return err
}

// meteredFS tells the guard of the files that come and go.
type meteredFS struct {
	vfs.FS
	guard *Guard
}

func (m meteredFS) Open(path string, mode vfs.Mode) (vfs.File, error) {
	if mode == vfs.Create {
		m.guard.credit.Add(-NewFileBytes)
	}
	return m.FS.Open(path, mode)
}

func (m meteredFS) Mkdir(path string) error {
	m.guard.credit.Add(-NewFileBytes)
	return m.FS.Mkdir(path)
}

func (m meteredFS) Remove(path string) error {
	err := m.FS.Remove(path)
	if err == nil {
		m.guard.removed.Store(true)
	}
	return err
}

// readSpace asks the file system. One that cannot tell its size still reports a failed write.
func (g *Guard) readSpace() (space vfs.Space, known bool) {
	space, err := g.fs.Space(g.folder.Dir())
	if err != nil || space.TotalBytes == 0 {
		return space, false
	}
	g.freeBytes.Store(space.FreeBytes)
	g.totalBytes.Store(space.TotalBytes)
	return space, true
}

// nearlyFull reports whether three quarters of the budget are used, or little is left above the reserve.
func (g *Guard) nearlyFull() bool {
	disk := g.Info()
	return disk.BudgetBytes > 0 && disk.UsedBytes > disk.BudgetBytes/4*3 ||
		disk.TotalBytes > 0 && disk.FreeBytes-disk.ReserveBytes < min(disk.TotalBytes/4, maxLowBytes)
}

func (g *Guard) reserve() int64 {
	return min(g.options.ReserveBytes, g.totalBytes.Load()/reserveShare)
}

// usedBytes returns the size of the data folder. The segments are counted as
// they change; the rest is small, and measured now and then.
func (g *Guard) usedBytes() int64 {
	segments := g.queues.SegmentBytes()
	changing := segments != g.segmentBytes || g.alarm.Load() != nil
	if g.measuredAt.IsZero() || changing && time.Since(g.measuredAt) >= measureInterval {
		if total, err := vfs.TreeSize(g.fs, g.folder.Dir()); err == nil {
			// What was written during the walk must not be counted twice.
			g.segmentBytes = max(segments, g.queues.SegmentBytes())
			g.otherBytes.Store(max(total-g.segmentBytes, 0))
		}
		g.measuredAt = time.Now()
	}
	return segments + g.otherBytes.Load()
}
