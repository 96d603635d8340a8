// Package testenv is what tests in several packages need: outside programs, the
// built binary, waits, relays and networks of their own.
package testenv

import (
	"os"
	"os/exec"
	"testing"
)

// requireVariable is set by .ci/run, where a skipped test would be a check that cannot fail.
const requireVariable = "RUNNEL_TEST_REQUIRE_PROGRAMS"

// Program returns the path of a program on PATH. Without one the test is
// skipped, or fails if RUNNEL_TEST_REQUIRE_PROGRAMS=1.
func Program(t testing.TB, name string) string {
	t.Helper()
	path, err := exec.LookPath(name)
	switch {
	case err == nil:
	case os.Getenv(requireVariable) == "1":
		t.Fatalf("%s=1, but %v", requireVariable, err)
	default:
		t.Skipf("this test needs %s on PATH", name)
	}
	return path
}
