package harness

import (
	"testing"
	"time"
)

// ExpectIdle fails unless what observe returns stays the same for ten seconds. Syncs
// that are still due may start that wait again, a few times.
// Tests on simulated time, in test/faults and the replica package, cover hours.
func ExpectIdle(t *testing.T, observe func() string) {
	t.Helper()
	const (
		quietTime  = 10 * time.Second
		maxChanges = 4
	)
	last, since := observe(), time.Now()
	for changes := 0; time.Since(since) < quietTime; {
		time.Sleep(quietTime / 10)
		now := observe()
		if now == last {
			continue
		}
		changes++
		if changes > maxChanges {
			t.Fatalf("an idle broker keeps writing; last from\n%s\nto\n%s", last, now)
		}
		last, since = now, time.Now()
	}
}
