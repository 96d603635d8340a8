package broker

import (
	"fmt"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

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
	// maxBatchBytes is more than one read from a connection holds.
	maxBatchBytes = 512 << 10
)

// Alarm says that publishers must wait.
type Alarm struct {
	Reason string
	Since  time.Time
	// Disk says that room is lacking, and not only copies.
	Disk bool
	// ReserveOpen says that only room is lacking, and the reserve is not nearly used up.
	// Clients whose acknowledgements may free room can then go on publishing.
	ReserveOpen bool
	// Cleared is closed when they may go on.
	Cleared chan struct{}
}

// Alarm returns the alarm in force, or nil. It is cheap enough to ask for each message.
func (b *Broker) Alarm() *Alarm {
	return b.disk.alarm.Load()
}

// LowOnDisk reports whether publishers are blocked for want of room.
func (b *Broker) LowOnDisk() bool {
	alarm := b.Alarm()
	return alarm != nil && alarm.Disk
}

// HoldForImport keeps publishers blocked until release is called, also once there is room.
func (b *Broker) HoldForImport() (release func()) {
	b.disk.importing.Store(true)
	return sync.OnceFunc(func() {
		b.disk.importing.Store(false)
		b.disk.check()
	})
}

// DiskInfo describes the data folder and its file system.
type DiskInfo struct {
	// UsedBytes is the size of the messages' files or, with a budget, of the whole folder.
	UsedBytes int64
	// FreeBytes and TotalBytes are zero if the file system cannot tell.
	FreeBytes, TotalBytes int64
	// ReserveBytes is the free space that is left alone. A BudgetBytes of zero is no limit.
	ReserveBytes, BudgetBytes int64
}

// Disk returns what the last tick found, so it never waits for the disk.
func (b *Broker) Disk() DiskInfo {
	g := b.disk
	return DiskInfo{
		UsedBytes: b.segmentBytes() + g.otherBytes.Load(), FreeBytes: g.freeBytes.Load(), TotalBytes: g.totalBytes.Load(),
		ReserveBytes: g.reserve(), BudgetBytes: b.config.Storage.Budget,
	}
}

// segmentSize is storage.segment_size, or less on a small disk or under a small
// budget. Only whole segments are freed, so one that filled either would block
// publishers for good, or take every message with it.
func (b *Broker) segmentSize() int64 {
	storage := &b.config.Storage
	size := storage.SegmentSize
	if storage.Budget > 0 {
		size = min(size, max(storage.Budget/budgetSegments, minSegmentBytes))
	}
	if total := b.disk.totalBytes.Load(); total > 0 {
		size = min(size, max(total/reserveShare/reserveSegments, minSegmentBytes))
	}
	return size
}

// diskGuard blocks publishers before the disk or the budget is used up, so that
// there is always room to record acknowledgements and deletes.
type diskGuard struct {
	broker *Broker
	alarm  atomic.Pointer[Alarm]
	// credit is how much may be written before the next check.
	credit atomic.Int64
	// low says that the alarm is on, or not far off.
	low     atomic.Bool
	dropLog throttle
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
	holdReason   string // see HoldPublishers
	damaged      damagedFolders
}

// admit comes before publishers' bytes are written. It frees room for a write
// that is too large for the reserve to absorb, or else refuses it.
func (g *diskGuard) admit(bytes int64) error {
	if bytes <= maxBatchBytes || bytes < g.credit.Load() {
		return nil
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.settledRoom(bytes).lacking() {
		g.freeUp(bytes)
	}
	free, reserve := g.freeBytes.Load(), g.reserve()
	if g.totalBytes.Load() > 0 && bytes > reserve/4 && free-bytes < reserve/2 {
		return fmt.Errorf("%w: %s would not fit in the %s that are free, of which %s is kept in reserve (storage.reserve)",
			syscall.ENOSPC, units.FormatBytes(bytes), units.FormatBytes(free), units.FormatBytes(reserve))
	}
	return nil
}

// spend accounts for bytes written, so that a disk filling at full speed is
// noticed in time. During an alarm it leaves the freeing to the ticks.
func (g *diskGuard) spend(bytes int64) {
	if g.credit.Add(-bytes) <= 0 {
		g.update(!g.broker.LowOnDisk())
	}
}

// checkAfter is check after a write has failed.
func (g *diskGuard) checkAfter(err error) {
	if vfs.IsFull(err) {
		g.refused.Store(true)
	}
	g.check()
}

// check frees room if it is lacking, and then raises or clears the alarm.
func (g *diskGuard) check() { g.update(true) }

func (g *diskGuard) update(mayFree bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	unspent := g.credit.Load()
	g.unsettledBytes += g.granted - unspent
	left := g.settledRoom(0)
	if left.lacking() && mayFree {
		left = g.freeUp(0)
	}
	g.low.Store(left.lacking() || g.runsLow())
	if g.low.Load() && mayFree {
		for _, s := range g.broker.allStreams() {
			s.rollIfFarPastLimit()
		}
	}
	g.granted = min(left.bytes/2, left.inodes*newFileBytes/2, maxUncheckedBytes)
	g.credit.Add(g.granted - unspent)
	switch {
	case left.lacking():
		g.raise(Alarm{Reason: left.reason + g.damaged.note(), Disk: true, ReserveOpen: left.reserveOpen && g.holdReason == ""})
	case g.holdReason != "":
		g.raise(Alarm{Reason: g.holdReason})
	case g.importing.Load():
		g.raise(Alarm{Reason: "definitions_file is not stored yet"})
	default:
		g.clear()
	}
}

// raise keeps a disk alarm's first reason, whose figures would change at every look.
func (g *diskGuard) raise(next Alarm) {
	switch current := g.alarm.Load(); {
	case current == nil:
		next.Since, next.Cleared = time.Now(), make(chan struct{})
		g.broker.logger.Warn("publishers are blocked", "reason", next.Reason)
	case next.Disk == current.Disk && next.ReserveOpen == current.ReserveOpen && (next.Disk || next.Reason == current.Reason):
		return
	default:
		next.Since, next.Cleared = current.Since, current.Cleared
	}
	g.alarm.Store(&next)
}

func (g *diskGuard) clear() {
	if ended := g.alarm.Swap(nil); ended != nil {
		close(ended.Cleared)
		g.broker.logger.Info("publishers are unblocked")
	}
}
