package test

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// fingerprint describes everything in a folder, by path, so that any write shows.
func fingerprint(t *testing.T, dir string) map[string]string {
	t.Helper()
	found := map[string]string{}
	must(t, filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		if err != nil {
			return err
		}
		var contents []byte
		if info.Mode().IsRegular() {
			contents, err = os.ReadFile(path)
		}
		found[path] = fmt.Sprintf("%v %d %x", info.Mode(), info.ModTime().UnixNano(), sha256.Sum256(contents))
		return err
	}))
	return found
}

// expectCheck runs "runnel check", which must give a status and output that
// matches every pattern, and change nothing.
func (b *broker) expectCheck(status int, patterns ...string) {
	b.t.Helper()
	before := fingerprint(b.t, b.dataDir)
	expectCheckOf(b.t, b.dataDir, status, patterns...)
	if after := fingerprint(b.t, b.dataDir); !maps.Equal(before, after) {
		b.t.Fatalf("the check changed the folder from\n%q\nto\n%q", before, after)
	}
}

func expectCheckOf(t *testing.T, dir string, status int, patterns ...string) {
	t.Helper()
	p := startProcess(t, runnelCommand(nil, "check", "--data-dir", dir))
	if got := p.awaitExit(t); got != status || !matchesAll(p.text(), patterns) {
		t.Fatalf("the check gave status %d, want %d and output that matches all of %q", got, status, patterns)
	}
}

func TestCheckReportsASoundFolder(t *testing.T) {
	t.Parallel()
	v := newVictim(t)
	v.broker.expectCheck(0,
		`Checked .* of .*\(\d+%\)`,
		fmt.Sprintf(`%q: ok, %d messages, .* in %d segments, 1 bookmark`, v.name, victimMessages, len(v.segments)),
		fmt.Sprintf("sound: 2 streams, %d messages", 2*victimMessages))
}

func TestCheckSaysWhatToDoAboutDamage(t *testing.T) {
	t.Parallel()
	v := newVictim(t)
	v.flipBitIn(3)
	v.flipBitIn(20)
	v.broker.expectCheck(1, "offsets 3 to 3", "offsets 20 to 20", fmt.Sprint(victimMessages-2, " messages"), "2 problems", "start the broker")
}

func TestCheckTakesAKillForNoDamage(t *testing.T) {
	t.Parallel()
	b := startBroker(t)
	load := b.newAudited(t, 3, kib, withSmallSegments(nil)).startFlood(64)
	load.awaitAcks(200)
	b.kill()
	load.end()
	b.expectCheck(0, "sound: 3 streams")
}

func TestCheckRefusesARunningBrokersFolder(t *testing.T) {
	t.Parallel()
	b := startBroker(t)
	s := b.newStream(t, nil)
	s.publish(3)
	expectCheckOf(t, b.dataDir, 2, regexp.QuoteMeta(b.dataDir), "running broker")
	s.consume("", nil).expectRest(1)
}

func TestCheckRefusesAFolderWithoutData(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	expectCheckOf(t, filepath.Join(dir, "missing"), 2, "no data folder")
	expectCheckOf(t, dir, 2, "no runnel data")
	if found := fingerprint(t, dir); len(found) > 1 {
		t.Errorf("the check made files: %q", found)
	}
}

func TestNewerFormatIsRefusedUntouched(t *testing.T) {
	t.Parallel()
	b := newVictim(t).broker
	must(t, os.WriteFile(filepath.Join(b.dataDir, "FORMAT"), []byte(strings.Repeat("runnel data format 3\n", 2)), 0o600))
	before := fingerprint(t, b.dataDir)
	b.expectCheck(2, "newer")
	expectStartFails(t, b.command(), "newer")
	if !maps.Equal(before, fingerprint(t, b.dataDir)) {
		t.Error("the refused start changed the folder")
	}
}
