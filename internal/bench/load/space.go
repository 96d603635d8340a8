package load

import (
	"math"

	"runnel/internal/bench/box"
	"runnel/internal/units"
)

// unseenRoom is the most that a run sized by time keeps on a disk that it cannot see.
const unseenRoom = 256 * units.MiB

// Forecast is about the most that a run does to disks, for all brokers together.
type Forecast struct {
	WrittenBytes int64
	HeldBytes    int64 // at one time
}

func (w Workload) heldBytes(count int) int64 { return w.fixedBytes + int64(count)*w.bytesEach }

// room returns how much each broker may hold for a workload. They may share one disk.
func (c *comparer) room(w Workload) (bytes int64, where string) {
	bytes = math.MaxInt64
	brokers := c.eligible(w)
	for _, b := range brokers {
		dir := b.DataDir
		if dir == "" && c.Duration != 0 {
			bytes = min(bytes, unseenRoom)
		}
		if b.Private != nil || dir == "" && b.IsLocal() {
			dir = c.Dir
		}
		if dir == "" {
			continue
		}
		free, err := box.Room(dir)
		if err != nil {
			c.Failf("cannot find the free space: %w", err)
		}
		each := free / int64(len(brokers))
		if each < bytes {
			bytes, where = each, dir
		}
	}
	return bytes, where
}

// mostThatFits returns the largest count that the plan and the disks allow, or 0.
func (c *comparer) mostThatFits(w Workload) int {
	least, most := w.least, w.Count
	if c.Duration == 0 {
		least, most = c.scaled(w), c.scaled(w)
	}
	room, _ := c.room(w)
	switch {
	case w.heldBytes(least) > room:
		return 0
	case w.heldBytes(most) <= room:
		return most
	}
	return int((room - w.fixedBytes) / w.bytesEach)
}

// checkRoom refuses fixed counts that do not fit, before any time is spent.
func (c *comparer) checkRoom() {
	for _, w := range c.Workloads {
		room, where := c.room(w)
		need := w.heldBytes(c.scaled(w))
		if c.Duration == 0 && need > room {
			c.Failf("%s at scale %v stores about %s, but only %s may be used on the disk of %s; lower the scale or leave it out",
				w.Name, c.Scale, units.FormatBytes(need), units.FormatBytes(room), where)
		}
	}
}

func (c *comparer) forecast() (f Forecast) {
	for _, w := range c.Workloads {
		most, brokers := c.mostThatFits(w), int64(len(c.eligible(w)))
		if most == 0 {
			continue
		}
		held := brokers * w.heldBytes(most)
		written := held
		if !w.fillsOnce {
			written *= int64(c.rounds(w))
		}
		if c.Duration != 0 && c.machine != nil {
			seconds := c.Duration.Seconds() * c.timeShare(w, c.Workloads)
			written = max(min(written, int64(seconds*c.machine.DiskBytesPerSecond)), brokers*w.heldBytes(w.least))
		}
		f.WrittenBytes, f.HeldBytes = f.WrittenBytes+written, max(f.HeldBytes, min(held, written))
	}
	return f
}
