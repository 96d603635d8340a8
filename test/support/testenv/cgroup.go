package testenv

import (
	"errors"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// EnterGroup is a shell script that runs its arguments in a control group.
func EnterGroup(group string) string { return `echo $$ >'` + group + `/cgroup.procs' && exec "$@"` }

// NewMemoryGroup makes a control group of so many bytes and no swap, as near below the test's own as it can.
func NewMemoryGroup(t *testing.T, bytes int) string {
	t.Helper()
	parent, limit, swap, swapValue := parentGroup(bytes)
	if parent == "" {
		Unavailable(t, "this test needs the kernel's memory controller")
	}
	group, err := os.MkdirTemp(parent, "runnel-test-")
	if err != nil {
		Unavailable(t, "cannot make a control group: %v", err)
	}
	t.Cleanup(func() {
		Eventually(t, "the control group to be empty", func() bool { return os.Remove(group) == nil })
	})
	Must(t, os.WriteFile(filepath.Join(group, limit), []byte(strconv.Itoa(bytes)), 0o644))
	if _, err := os.Stat(filepath.Join(group, swap)); !errors.Is(err, os.ErrNotExist) {
		Must(t, os.WriteFile(filepath.Join(group, swap), []byte(strconv.Itoa(swapValue)), 0o644))
	}
	return group
}

// parentGroup also returns the files that limit memory and swap, and the value that forbids swap.
func parentGroup(bytes int) (dir, limit, swap string, swapValue int) {
	memberships, _ := os.ReadFile("/proc/self/cgroup")
	for line := range strings.Lines(string(memberships)) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		if slices.Contains(strings.Split(fields[1], ","), "memory") {
			dir = path.Join("/sys/fs/cgroup/memory", fields[2])
			if _, err := os.Stat(dir); err != nil {
				dir = "/sys/fs/cgroup/memory" // a container sees its own group as the top one
			}
			return dir, "memory.limit_in_bytes", "memory.memsw.limit_in_bytes", bytes
		}
		// In version 2 a group that has processes cannot pass a controller on.
		for dir = path.Join("/sys/fs/cgroup", fields[2]); fields[1] == "" && dir != "/sys/fs"; dir = path.Dir(dir) {
			controllers, _ := os.ReadFile(path.Join(dir, "cgroup.subtree_control"))
			if slices.Contains(strings.Fields(string(controllers)), "memory") {
				return dir, "memory.max", "memory.swap.max", 0
			}
		}
	}
	return "", "", "", 0
}
