package memory

import (
	"errors"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"runnel/test/harness"
	"runnel/test/support/testenv"
)

type (
	table   = harness.Table
	message = harness.Message
)

const (
	kiB, miB   = harness.KiB, harness.MiB
	groupBytes = 64 * miB
)

var must, eventually = testenv.Must, testenv.Eventually

func TestMain(m *testing.M) { os.Exit(testenv.RunWithPlainBinary(m, &harness.Binary)) }

// box is a broker with default settings, in a control group of its own.
type box struct {
	*harness.Broker
	group string
}

func newBox(t *testing.T, settings ...string) *box {
	t.Helper()
	t.Parallel()
	return &box{harness.NewBroker(t, append(settings, "GOMEMLIMIT=")...), newGroup(t)}
}

func startBox(t *testing.T, settings ...string) *box {
	t.Helper()
	b := newBox(t, settings...)
	b.start()
	return b
}

func (b *box) start() {
	b.T.Helper()
	b.StartThrough(`echo $$ >'`+b.group+`/cgroup.procs' && exec "$@"`, nil)
}

// expectSurvival checks that the broker serves, and does so again after kill -9.
func (b *box) expectSurvival() {
	b.T.Helper()
	b.ExpectServing(b.T)
	status, _ := os.ReadFile("/proc/" + strconv.Itoa(b.Cmd.Process.Pid) + "/status")
	for line := range strings.Lines(string(status)) {
		if peak, found := strings.CutPrefix(line, "VmHWM:"); found {
			b.T.Log("resident at most:", strings.TrimSpace(peak))
		}
	}
	b.Kill()
	b.start()
	b.ExpectServing(b.T)
}

// newGroup makes a control group of groupBytes and no swap, as near below the test's own as it can.
func newGroup(t *testing.T) string {
	t.Helper()
	parent, limit, swap, swapValue := parentGroup()
	if parent == "" {
		testenv.Unavailable(t, "this test needs the kernel's memory controller")
	}
	group, err := os.MkdirTemp(parent, "runnel-test-")
	if err != nil {
		testenv.Unavailable(t, "cannot make a control group: %v", err)
	}
	t.Cleanup(func() {
		eventually(t, "the control group to be empty", func() bool { return os.Remove(group) == nil })
	})
	must(t, os.WriteFile(filepath.Join(group, limit), []byte(strconv.Itoa(groupBytes)), 0o644))
	if _, err := os.Stat(filepath.Join(group, swap)); !errors.Is(err, os.ErrNotExist) {
		must(t, os.WriteFile(filepath.Join(group, swap), []byte(strconv.Itoa(swapValue)), 0o644))
	}
	return group
}

// parentGroup also returns the files that limit memory and swap, and the value that forbids swap.
func parentGroup() (dir, limit, swap string, swapValue int) {
	memberships, _ := os.ReadFile("/proc/self/cgroup")
	for line := range strings.Lines(string(memberships)) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		if slices.Contains(strings.Split(fields[1], ","), "memory") {
			dir = path.Join("/sys/fs/cgroup/memory", fields[2])
			if _, err := os.Stat(dir); err != nil {
				dir = "/sys/fs/cgroup/memory" // a container sees its own group as the top one
			}
			return dir, "memory.limit_in_bytes", "memory.memsw.limit_in_bytes", groupBytes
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
