package testenv

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
)

// Freeze sends SIGSTOP, and returns once it has taken effect. The signal goes to one
// thread, and on a busy machine the others work on until that one gets a core.
func Freeze(t testing.TB, process *os.Process) {
	t.Helper()
	if process.Signal(syscall.SIGSTOP) != nil {
		return // it has ended
	}
	Eventually(t, "every thread to stop", func() bool {
		threads, err := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/status", process.Pid))
		Must(t, err)
		return !slices.ContainsFunc(threads, mayRun)
	})
}

func mayRun(statusFile string) bool {
	status, _ := os.ReadFile(statusFile) // a thread that has ended has none
	_, state, found := bytes.Cut(status, []byte("\nState:\t"))
	return found && bytes.ContainsAny(state[:1], "RSD")
}
