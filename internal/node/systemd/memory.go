package systemd

import (
	"io/fs"
	"path"
	"slices"
	"strconv"
	"strings"
)

// unlimitedBytes lies below the huge number by which version 1 of control
// groups says "no limit", which depends on the size of a page.
const unlimitedBytes = 1 << 62

// MemoryLimit returns the lowest limit (MemoryMax or MemoryHigh) of this
// process's control group and those above it, or 0 if there is none. root is
// the file system from "/".
func MemoryLimit(root fs.FS) (bytes int64) {
	memberships, err := fs.ReadFile(root, "proc/self/cgroup")
	if err != nil {
		return 0
	}
	lowest := int64(unlimitedBytes)
	for line := range strings.Lines(string(memberships)) {
		fields := strings.SplitN(strings.TrimSuffix(line, "\n"), ":", 3)
		switch {
		case len(fields) < 3:
		case fields[1] == "":
			lowest = min(lowest, lowestLimit(root, "sys/fs/cgroup", fields[2], "memory.max", "memory.high"))
		case slices.Contains(strings.Split(fields[1], ","), "memory"):
			lowest = min(lowest, lowestLimit(root, "sys/fs/cgroup/memory", fields[2], "memory.limit_in_bytes"))
		}
	}
	if lowest == unlimitedBytes {
		return 0
	}
	return lowest
}

// lowestLimit passes over missing groups: a container may see its own group as the top one.
func lowestLimit(root fs.FS, mount, group string, files ...string) int64 {
	lowest := int64(unlimitedBytes)
	for group = path.Join("/", group); ; group = path.Dir(group) {
		for _, file := range files {
			text, _ := fs.ReadFile(root, path.Join(mount, group, file))
			if bytes, err := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64); err == nil && bytes > 0 {
				lowest = min(lowest, bytes)
			}
		}
		if group == "/" {
			return lowest
		}
	}
}

// MachineMemory returns the size of the machine's memory, or 0 if that cannot be read.
func MachineMemory(root fs.FS) (bytes int64) {
	text, _ := fs.ReadFile(root, "proc/meminfo")
	for line := range strings.Lines(string(text)) {
		if fields := strings.Fields(line); len(fields) == 3 && fields[0] == "MemTotal:" {
			kibibytes, _ := strconv.ParseInt(fields[1], 10, 64)
			return kibibytes << 10
		}
	}
	return 0
}
