package load

import (
	"fmt"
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
func (c *comparer) room(w Workload) (bytes int64, where string, err error) {
	bytes = math.MaxInt64
	runners := c.runners(w)
	for _, b := range runners {
		dir := b.dataDir
		if dir == "" && c.Duration != 0 {
			bytes = min(bytes, unseenRoom)
		}
		if b.private != nil || dir == "" && b.local {
			dir = c.Dir
		}
		if dir == "" {
			continue
		}
		free, err := box.Room(dir)
		if err != nil {
			return 0, "", fmt.Errorf("cannot find the free space: %w", err)
		}
		if free /= int64(len(runners)); free < bytes {
			bytes, where = free, dir
		}
	}
	return bytes, where, nil
}

// mostThatFits returns the largest count that the plan and the disks allow, or 0.
func (c *comparer) mostThatFits(w Workload) (int, error) {
	room, _, err := c.room(w)
	switch {
	case c.Duration == 0 && w.heldBytes(c.scaled(w)) <= room:
		return c.scaled(w), err
	case c.Duration == 0 || w.heldBytes(w.least) > room:
		return 0, err
	case w.heldBytes(w.Count) <= room:
		return w.Count, err
	}
	return int((room - w.fixedBytes) / w.bytesEach), err
}

// checkRoom refuses fixed counts that do not fit, before any time is spent.
func (c *comparer) checkRoom() error {
	for _, w := range c.Workloads {
		room, where, err := c.room(w)
		if err != nil {
			return err
		}
		if need := w.heldBytes(c.scaled(w)); c.Duration == 0 && need > room {
			return fmt.Errorf("%s at scale %v stores about %s, but only %s may be used on the disk of %s; lower the scale or leave it out",
				w.Name, c.Scale, units.FormatBytes(need), units.FormatBytes(room), where)
		}
	}
	return nil
}

func (c *comparer) forecast() (f Forecast, err error) {
	allShares := 0
	for _, w := range c.Workloads {
		allShares += c.shares(w)
	}
	for _, w := range c.Workloads {
		most, err := c.mostThatFits(w)
		if err != nil {
			return f, err
		}
		if most == 0 || c.shares(w) == 0 {
			continue
		}
		brokers := int64(len(c.runners(w)))
		held := brokers * w.heldBytes(most)
		written := held
		if !w.fillsOnce {
			written *= int64(c.rounds(w))
		}
		if c.Duration != 0 && c.machine != nil {
			seconds := c.Duration.Seconds() * float64(c.shares(w)) / float64(allShares)
			written = max(min(written, int64(seconds*c.machine.DiskBytesPerSecond)), brokers*w.heldBytes(w.least))
		}
		f.WrittenBytes, f.HeldBytes = f.WrittenBytes+written, max(f.HeldBytes, min(held, written))
	}
	return f, nil
}
