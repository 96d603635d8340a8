// Package testenv is what tests in several packages need: outside programs, the
// built binary, waits, relays and networks of their own.
package testenv

import (
	"os"
	"os/exec"
	"testing"
)

// requireVariable is set by .ci/run, where a skipped test would be a check that cannot fail.
const requireVariable = "RUNNEL_TEST_REQUIRE_ALL"

// Unavailable ends a test that this machine cannot run, for want of root, a
// device or a program. It skips, or fails if RUNNEL_TEST_REQUIRE_ALL=1.
func Unavailable(t testing.TB, format string, args ...any) {
	t.Helper()
	if os.Getenv(requireVariable) == "1" {
		t.Fatalf(requireVariable+"=1, but "+format, args...)
	} else {
		t.Skipf(format, args...)
	}
}

// Program returns the path of a program on PATH. Without one the test is [Unavailable].
func Program(t testing.TB, name string) string {
	t.Helper()
	path, err := exec.LookPath(name)
	if err != nil {
		Unavailable(t, "this test needs %s on PATH", name)
	}
	return path
}

// Root makes the test [Unavailable] to any other user.
func Root(t testing.TB, purpose string) {
	t.Helper()
	if os.Geteuid() != 0 {
		Unavailable(t, "this test needs root to %s", purpose)
	}
}
