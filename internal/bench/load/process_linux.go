package load

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const canMeasureProcesses = true

// cpuTime reads the process's CPU clock, since /proc counts in 10 ms ticks,
// which is too coarse for a short run.
func (p process) cpuTime() (time.Duration, error) {
	const schedulerClock = 2
	var spent unix.Timespec
	if err := unix.ClockGettime(^int32(p)<<3|schedulerClock, &spent); err != nil {
		return 0, fmt.Errorf("CPU time of process %d: %w", p, err)
	}
	return time.Duration(spent.Nano()), nil
}

func (p process) memory() (memory, error) {
	kiB, err := p.counters("status", "VmRSS:", "RssAnon:")
	if err != nil {
		return memory{}, err
	}
	return memory{residentBytes: kiB[0] << 10, anonymousBytes: kiB[1] << 10}, nil
}

// writtenBytes counts the pages that the process has dirtied. It leaves out the
// file system's journal, but also every other process.
func (p process) writtenBytes() (int64, error) {
	written, err := p.counters("io", "write_bytes:")
	if err != nil {
		return 0, err
	}
	return written[0], nil
}

// counters returns the number after each label in one of the process's files.
func (p process) counters(file string, labels ...string) ([]int64, error) {
	path := fmt.Sprintf("/proc/%d/%s", p, file)
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	numbers := make([]int64, len(labels))
	for i, label := range labels {
		_, rest, _ := strings.Cut(string(text), "\n"+label)
		if _, err := fmt.Sscan(rest, &numbers[i]); err != nil {
			return nil, fmt.Errorf("%s: no number after %q", path, label)
		}
	}
	return numbers, nil
}

// deviceWrittenBytes flushes the machine's file systems and returns what its
// disks have written since boot, for every process.
func deviceWrittenBytes() (int64, error) {
	const sectorsWrittenField, sectorBytes = 6, 512
	unix.Sync()
	// Loop, RAID and mapper devices have no such link, and would count twice.
	disks, err := filepath.Glob("/sys/block/*/device")
	if err != nil {
		return 0, err
	}
	var total int64
	for _, disk := range disks {
		path := filepath.Join(filepath.Dir(disk), "stat")
		text, err := os.ReadFile(path)
		if err != nil {
			return 0, err
		}
		fields := strings.Fields(string(text))
		if len(fields) <= sectorsWrittenField {
			return 0, fmt.Errorf("%s: too few fields", path)
		}
		sectors, err := strconv.ParseInt(fields[sectorsWrittenField], 10, 64)
		if err != nil {
			return 0, fmt.Errorf("%s: %w", path, err)
		}
		total += sectors * sectorBytes
	}
	return total, nil
}
