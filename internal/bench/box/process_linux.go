package box

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// CanMeasureProcesses says whether a Process's methods work here.
const CanMeasureProcesses = true

// CPUTime reads the process's CPU clock, since /proc counts in 10 ms ticks,
// which is too coarse for a short run.
func (p Process) CPUTime() (time.Duration, error) {
	const schedulerClock = 2
	var spent unix.Timespec
	if err := unix.ClockGettime(^int32(p)<<3|schedulerClock, &spent); err != nil {
		return 0, fmt.Errorf("CPU time of process %d: %w", p, err)
	}
	return time.Duration(spent.Nano()), nil
}

// Memory returns what the process holds now.
func (p Process) Memory() (Memory, error) {
	resident, err := p.counter("status", "VmRSS:")
	anonymous, err2 := p.counter("status", "RssAnon:")
	return Memory{resident << 10, anonymous << 10}, cmp.Or(err, err2)
}

// WrittenBytes counts the pages that the process has dirtied. It leaves out the
// file system's journal, but also every other process.
func (p Process) WrittenBytes() (int64, error) { return p.counter("io", "write_bytes:") }

// counter returns the number after a label in one of the process's files.
func (p Process) counter(file, label string) (number int64, err error) {
	path := fmt.Sprintf("/proc/%d/%s", p, file)
	text, err := os.ReadFile(path)
	if err != nil {
		return 0, err
	}
	_, rest, _ := strings.Cut(string(text), "\n"+label)
	if _, err := fmt.Sscan(rest, &number); err != nil {
		return 0, fmt.Errorf("%s: no number after %q", path, label)
	}
	return number, nil
}

// DeviceWrittenBytes flushes the file system of dir and returns what its device has
// written since boot, for every process. If dir is empty, or on no one device, as with
// Btrfs or an overlay, it does so for all file systems and disks.
func DeviceWrittenBytes(dir string) (int64, error) {
	folder, err := os.Open(cmp.Or(dir, "/proc")) // which is on no device
	if err != nil {
		return 0, err
	}
	defer folder.Close()
	var info unix.Stat_t
	if err := unix.Fstat(int(folder.Fd()), &info); err != nil {
		return 0, err
	}
	if unix.Major(info.Dev) != 0 {
		if err := unix.Syncfs(int(folder.Fd())); err != nil {
			return 0, err
		}
		return writtenTo(fmt.Sprintf("/sys/dev/block/%d:%d", unix.Major(info.Dev), unix.Minor(info.Dev)))
	}
	unix.Sync()
	// Loop, RAID and mapper devices have no such link, and would count twice.
	disks, _ := filepath.Glob("/sys/block/*/device") // Only a bad pattern fails.
	for i := range disks {
		disks[i] = filepath.Dir(disks[i])
	}
	return writtenTo(disks...)
}

func writtenTo(devices ...string) (total int64, err error) {
	const sectorBytes = 512
	for _, device := range devices {
		path := filepath.Join(device, "stat")
		text, err := os.ReadFile(path)
		if err != nil {
			return 0, err
		}
		var other, sectorsWritten int64
		if _, err := fmt.Sscan(string(text), &other, &other, &other, &other, &other, &other, &sectorsWritten); err != nil {
			return 0, fmt.Errorf("%s: %w", path, err)
		}
		total += sectorsWritten * sectorBytes
	}
	return total, nil
}
