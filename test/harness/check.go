package harness

import (
	"maps"
	"testing"
)

// ExpectCheck runs "runnel check", which must give a status and output that
// matches every pattern, and change nothing.
func (b *Broker) ExpectCheck(status int, patterns ...string) {
	b.T.Helper()
	before := Fingerprint(b.T, b.DataDir)
	ExpectCheckOf(b.T, b.DataDir, status, patterns...)
	if after := Fingerprint(b.T, b.DataDir); !maps.Equal(before, after) {
		b.T.Fatalf("the check changed the folder from\n%q\nto\n%q", before, after)
	}
}

func ExpectCheckOf(t *testing.T, dir string, status int, patterns ...string) {
	t.Helper()
	p := StartProcess(t, Command(nil, "check", "--data-dir", dir))
	if got := p.AwaitExit(t); got != status || !MatchesAll(p.Text(), patterns) {
		t.Fatalf("the check gave status %d, want %d and output that matches all of %q", got, status, patterns)
	}
}
