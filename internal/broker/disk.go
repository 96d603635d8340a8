package broker

import (
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"runnel/internal/config"
	"runnel/internal/units"
	"runnel/internal/vfs"
)

const (
	// maxUncheckedBytes is the most that is written between two looks at the
	// disk, which others may be filling too.
	maxUncheckedBytes = 16 << 20
	// maxBudgetMargin is how far below the budget publishers are blocked, to
	// leave room for what they have already sent.
	maxBudgetMargin = 4 << 20
	// maxLowBytes is the most free space that counts as running low.
	maxLowBytes = 1 << 30
	// The reserve is at most one part in reserveShare of the file system.
	reserveShare = 10
	// A budget holds at least budgetSegments, and that share of the file system
	// reserveSegments, unless that makes them smaller than minSegmentBytes.
	budgetSegments  = 16
	reserveSegments = 4
	minSegmentBytes = 4 << 10
	// measureInterval is the least time between two walks of the data folder.
	measureInterval = 10 * time.Second
)

// Alarm says that publishers must wait.
type Alarm struct {
	Reason string
	Since  time.Time
	// Disk says that room is lacking, and not only copies.
	Disk bool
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
	// These change under mu. otherBytes is what the folder holds besides segments.
	freeBytes, totalBytes, otherBytes atomic.Int64

	mu sync.Mutex
	// segmentBytes is what the segments took when otherBytes was measured.
	segmentBytes int64
	measuredAt   time.Time
	holdReason   string // see HoldPublishers
}

// spend accounts for bytes written, so that a disk filling at full speed is
// noticed in time.
func (g *diskGuard) spend(bytes int64) {
	if g.credit.Add(-bytes) <= 0 {
		g.check()
	}
}

// check raises or clears the alarm.
func (g *diskGuard) check() {
	g.mu.Lock()
	defer g.mu.Unlock()
	b, alarm := g.broker, g.alarm.Load()
	room, reason := g.room(alarm != nil && alarm.Disk)
	if room <= 0 && b.config.Storage.WhenFull == config.WhenFullDropOldest && b.makeRoom(-room) {
		room, reason = g.room(alarm != nil && alarm.Disk)
	}
	g.low.Store(room <= 0 || g.runsLow())
	g.credit.Store(min(room/2, maxUncheckedBytes))
	full := room <= 0
	if !full {
		reason = g.holdReason
	}
	blocked := full || reason != ""
	switch {
	case blocked && alarm == nil:
		g.alarm.Store(&Alarm{Reason: reason, Since: time.Now(), Disk: full, Cleared: make(chan struct{})})
		b.logger.Warn("publishers are blocked", "reason", reason)
	case blocked && (full != alarm.Disk || !full && reason != alarm.Reason):
		g.alarm.Store(&Alarm{Reason: reason, Since: alarm.Since, Disk: full, Cleared: alarm.Cleared})
	case !blocked && alarm != nil:
		g.alarm.Store(nil)
		close(alarm.Cleared)
		b.logger.Info("publishers are unblocked")
	}
}

// room returns how much more may be written and, if nothing, why. While blocked
// it asks for a little more, so that the alarm does not flicker.
func (g *diskGuard) room(blocked bool) (room int64, reason string) {
	storage := &g.broker.config.Storage
	margin := func(bytes int64) int64 {
		if blocked {
			return bytes + min(bytes/4, 1<<20)
		}
		return bytes
	}
	room = 2 * maxUncheckedBytes
	if space, known := g.readSpace(); known {
		reserve := g.reserve()
		if room = space.FreeBytes - margin(reserve); room <= 0 {
			reason = fmt.Sprintf("low on disk: %s free, and %s is kept in reserve (storage.reserve)",
				units.FormatBytes(space.FreeBytes), units.FormatBytes(reserve))
		}
	}
	if storage.Budget > 0 {
		used := g.usedBytes()
		if room = min(room, storage.Budget-margin(min(storage.Budget/8, maxBudgetMargin))-used); room <= 0 && reason == "" {
			reason = fmt.Sprintf("low on disk: the data folder holds %s of its %s (storage.budget)",
				units.FormatBytes(used), units.FormatBytes(storage.Budget))
		}
	}
	return room, reason
}

// readSpace asks the file system. One that cannot tell its size still reports a failed write.
func (g *diskGuard) readSpace() (space vfs.Space, known bool) {
	space, err := g.broker.fs.Space(g.broker.folder.dir)
	if err != nil || space.TotalBytes == 0 {
		return space, false
	}
	g.freeBytes.Store(space.FreeBytes)
	g.totalBytes.Store(space.TotalBytes)
	return space, true
}

// runsLow reports whether three quarters of the budget are used, or little is left above the reserve.
func (g *diskGuard) runsLow() bool {
	disk := g.broker.Disk()
	return disk.BudgetBytes > 0 && disk.UsedBytes > disk.BudgetBytes/4*3 ||
		disk.TotalBytes > 0 && disk.FreeBytes-disk.ReserveBytes < min(disk.TotalBytes/4, maxLowBytes)
}

func (g *diskGuard) reserve() int64 {
	return min(g.broker.config.Storage.Reserve, g.totalBytes.Load()/reserveShare)
}

// usedBytes returns the size of the data folder. The segments are counted as
// they change; the rest is small, and measured now and then.
func (g *diskGuard) usedBytes() int64 {
	b := g.broker
	segments := b.segmentBytes()
	changing := segments != g.segmentBytes || g.alarm.Load() != nil
	if g.measuredAt.IsZero() || changing && time.Since(g.measuredAt) >= measureInterval {
		if total, err := vfs.TreeSize(b.fs, b.folder.dir); err == nil {
			// What was written during the walk must not be counted twice.
			g.segmentBytes = max(segments, b.segmentBytes())
			g.otherBytes.Store(max(total-g.segmentBytes, 0))
		}
		g.measuredAt = time.Now()
	}
	return segments + g.otherBytes.Load()
}
