package disk

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"runnel/test/harness"
)

func TestCheckReportsASoundFolder(t *testing.T) {
	t.Parallel()
	v := newVictim(t)
	v.Broker.ExpectCheck(0,
		`Checked .* of .*\(\d+%\)`,
		fmt.Sprintf(`%q: ok, %d messages, .* in %d segments, 1 bookmark`, v.Name, victimMessages, len(v.segments)),
		fmt.Sprintf("sound: 2 streams, %d messages", 2*victimMessages))
}

func TestCheckSaysWhatToDoAboutDamage(t *testing.T) {
	t.Parallel()
	v := newVictim(t)
	v.flipBitIn(3)
	v.flipBitIn(20)
	v.Broker.ExpectCheck(1, "offsets 3 to 3", "offsets 20 to 20", fmt.Sprint(victimMessages-2, " messages"), "2 problems", "start the broker")
}

func TestCheckTakesAKillForNoDamage(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)
	load := b.NewAudited(t, 3, harness.KiB, harness.WithSmallSegments(nil)).StartFlood(64)
	load.AwaitAcks(200)
	b.Kill()
	load.End()
	b.ExpectCheck(0, "sound: 3 streams")
}

func TestCheckRefusesARunningBrokersFolder(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)
	s := b.NewStream(t, nil)
	s.Publish(3)
	harness.ExpectCheckOf(t, b.DataDir, 2, regexp.QuoteMeta(b.DataDir), "running broker")
	s.Consume("", nil).ExpectRest(1)
}

func TestCheckRefusesAFolderWithoutData(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	harness.ExpectCheckOf(t, filepath.Join(dir, "missing"), 2, "no data folder")
	harness.ExpectCheckOf(t, dir, 2, "no runnel data")
	if found := harness.Fingerprint(t, dir); len(found) > 1 {
		t.Errorf("the check made files: %q", found)
	}
}

func TestNewerFormatIsRefusedUntouched(t *testing.T) {
	t.Parallel()
	b := newVictim(t).Broker
	must(t, os.WriteFile(filepath.Join(b.DataDir, "FORMAT"), []byte(strings.Repeat("runnel data format 3\n", 2)), 0o600))
	before := harness.Fingerprint(t, b.DataDir)
	b.ExpectCheck(2, "newer")
	harness.ExpectStartFails(t, b.Command(), "newer")
	if !maps.Equal(before, harness.Fingerprint(t, b.DataDir)) {
		t.Error("the refused start changed the folder")
	}
}
