// Package diskguard blocks publishers before the disk or the budget is used up, so
// that there is always room to record acknowledgements and deletes. Before it does,
// it frees what it can through [Queues].
//
// Guard.mu is the only lock. It is held while the functions of Queues run.
package diskguard

import (
	"fmt"
	"log/slog"
	"math"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"runnel/internal/storage/datadir"
	"runnel/internal/storage/vfs"
	"runnel/internal/units"
)

const (
	// maxUncheckedBytes is the most that is written between two looks at the
	// disk, which others may be filling too.
	maxUncheckedBytes = 16 << 20
	// The reserve is at most one part in reserveShare of the file system.
	reserveShare = 10
	// A budget holds at least budgetSegments, and that share of the file system
	// reserveSegments, unless that makes them smaller than minSegmentBytes.
	budgetSegments  = 16
	reserveSegments = 4
	minSegmentBytes = 4 << 10
	// MaxBatchBytes is more than one read from a connection holds.
	MaxBatchBytes = 512 << 10
)

// Options are the settings of [storage] that concern the disk.
type Options struct {
	// ReserveBytes is the free space to leave alone. A BudgetBytes of zero is no limit.
	ReserveBytes, BudgetBytes, SegmentBytes int64
	// DropOldest lets messages go, rather than block publishers.
	DropOldest bool
	Logger     *slog.Logger
}

// Queues is all that a guard knows of what fills the folder.
type Queues struct {
	// SegmentBytes is the size of all segments, and DamageReports how often damage
	// has been found. They take no lock.
	SegmentBytes, DamageReports func() int64
	// RunningLow is called at each check while the alarm is on, or not far off.
	RunningLow func()
	// DropFinished frees all that nobody will read again.
	DropFinished func()
	// Padding is the zeros written ahead, and OldestMessages the streams' segments, read or not.
	Padding, OldestMessages func() Step
}

// Guard watches one data folder. It is safe for concurrent use.
type Guard struct {
	fs      vfs.FS
	folder  datadir.Folder
	options Options
	queues  Queues

	alarm atomic.Pointer[Alarm]
	// credit is how much may be written before the next check.
	credit atomic.Int64
	// low says that the alarm is on, or not far off.
	low atomic.Bool
	// removed says that files have gone which the file system may still count.
	removed atomic.Bool
	// refused says that a write found no room, whatever the file system says is free.
	refused atomic.Bool
	// importing is set by HoldForImport.
	importing atomic.Bool
	// These change under mu. otherBytes is what the folder holds besides segments.
	freeBytes, totalBytes, otherBytes atomic.Int64

	mu sync.Mutex
	// granted is what the last check set credit to.
	granted int64
	// unsettledBytes were written since the free space was last brought up to date.
	unsettledBytes int64
	// segmentBytes is what the segments took when otherBytes was measured.
	segmentBytes int64
	measuredAt   time.Time
	holdReason   string // see Hold
	damaged      damagedFolders
}

// New touches no file.
func New(fsys vfs.FS, dir string, options Options, queues Queues) *Guard {
	g := &Guard{options: options, queues: queues}
	g.fs = meteredFS{fsys, g}
	g.folder = datadir.New(g.fs, dir)
	return g
}

// FS returns the file system through which the folder must be written.
func (g *Guard) FS() vfs.FS { return g.fs }

// Info describes the data folder and its file system.
type Info struct {
	// UsedBytes is the size of the messages' files or, with a budget, of the whole folder.
	UsedBytes int64
	// FreeBytes and TotalBytes are zero if the file system cannot tell.
	FreeBytes, TotalBytes int64
	// ReserveBytes is the free space that is left alone. A BudgetBytes of zero is no limit.
	ReserveBytes, BudgetBytes int64
}

// Info returns what the last check found, so it never waits for the disk.
func (g *Guard) Info() Info {
	return Info{
		UsedBytes: g.queues.SegmentBytes() + g.otherBytes.Load(), FreeBytes: g.freeBytes.Load(), TotalBytes: g.totalBytes.Load(),
		ReserveBytes: g.reserve(), BudgetBytes: g.options.BudgetBytes,
	}
}

// Measure learns the size of the disk, on which SegmentSize depends, and frees nothing.
func (g *Guard) Measure() { g.readSpace() }

// RunsLow reports whether the last check found the disk full, or not far from it.
func (g *Guard) RunsLow() bool { return g.low.Load() }

// SegmentSize is storage.segment_size, or less on a small disk or under a small
// budget. Only whole segments are freed, so one that filled either would block
// publishers for good, or take every message with it.
func (g *Guard) SegmentSize() int64 {
	size := g.options.SegmentBytes
	if g.options.BudgetBytes > 0 {
		size = min(size, max(g.options.BudgetBytes/budgetSegments, minSegmentBytes))
	}
	if total := g.totalBytes.Load(); total > 0 {
		size = min(size, max(total/reserveShare/reserveSegments, minSegmentBytes))
	}
	return size
}

// Admit comes before publishers' bytes are written. It frees room for a write
// that is too large for the reserve to absorb, or else refuses it.
func (g *Guard) Admit(bytes int64) error {
	if bytes <= MaxBatchBytes || bytes < g.credit.Load() {
		return nil
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.settledRoom(bytes).Lacking() {
		g.freeUp(bytes)
	}
	free, reserve := g.freeBytes.Load(), g.reserve()
	if g.totalBytes.Load() > 0 && bytes > reserve/4 && free-bytes < reserve/2 {
		return fmt.Errorf("%w: %s would not fit in the %s that are free, of which %s is kept in reserve (storage.reserve)",
			syscall.ENOSPC, units.FormatBytes(bytes), units.FormatBytes(free), units.FormatBytes(reserve))
	}
	return nil
}

// Spend accounts for bytes written, so that a disk filling at full speed is
// noticed in time. During an alarm it leaves the freeing to the ticks.
func (g *Guard) Spend(bytes int64) {
	left := g.credit.Add(-bytes)
	if left <= 0 {
		g.update(!g.Full())
	}
}

// TrySpend is Spend for what can do without. It reports false, and frees nothing, if room is short.
func (g *Guard) TrySpend(bytes int64) bool {
	if g.Full() || g.credit.Load() <= bytes {
		return false
	}
	g.credit.Add(-bytes)
	return true
}

// CheckAfter is Check after a write has failed.
func (g *Guard) CheckAfter(err error) {
	if vfs.IsFull(err) {
		g.refused.Store(true)
	}
	g.Check()
}

// Check frees room if it is lacking, and then raises or clears the alarm.
func (g *Guard) Check() { g.update(true) }

func (g *Guard) update(mayFree bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	unspent := g.credit.Load()
	g.unsettledBytes += g.granted - unspent
	left := g.settledRoom(0)
	if left.Lacking() && mayFree {
		left = g.freeUp(0)
	}
	g.low.Store(left.Lacking() || g.nearlyFull())
	if g.low.Load() && mayFree {
		g.queues.RunningLow()
	}
	g.granted = min(left.Bytes/2, left.Inodes*NewFileBytes/2, maxUncheckedBytes)
	g.credit.Add(g.granted - unspent)
	switch {
	case left.Lacking():
		g.raise(Alarm{Reason: left.reason + g.damaged.note(), Disk: true, ReserveOpen: left.reserveOpen && g.holdReason == ""})
	case g.holdReason != "":
		g.raise(Alarm{Reason: g.holdReason})
	case g.importing.Load():
		g.raise(Alarm{Reason: "definitions_file is not stored yet"})
	default:
		g.clear()
	}
}

// EmergencyRoom returns what may be written while publishers are blocked. spare leaves half the
// reserve to acknowledgements and deletes, and largest is the most for any one write.
func (g *Guard) EmergencyRoom() (spare, largest int64) {
	spare, largest = math.MaxInt64, math.MaxInt64
	if space, known := g.readSpace(); known {
		spare, largest = space.FreeBytes-g.reserve()/2, space.FreeBytes/4*3
	}
	if disk := g.Info(); disk.BudgetBytes > 0 {
		spare = min(spare, disk.BudgetBytes-min(disk.BudgetBytes/32, maxBudgetMargin/4)-disk.UsedBytes)
	}
	return max(spare, 0), largest
}
