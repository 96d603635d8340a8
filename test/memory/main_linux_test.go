package memory

import (
	"os"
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
	b.StartThrough(testenv.EnterGroup(b.group), nil)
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

func newGroup(t *testing.T) string {
	t.Helper()
	return testenv.NewMemoryGroup(t, groupBytes)
}
