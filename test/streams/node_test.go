package streams

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"syscall"
	"testing"

	"runnel/test/harness"
	"runnel/test/support/testenv"
)

// nodeStream is the stream that the scripts in the node folder use.
const nodeStream = "readings"

func requireNode(t *testing.T) {
	t.Helper()
	testenv.Program(t, "node")
	if _, err := os.Stat(filepath.Join("node", "node_modules")); err != nil {
		testenv.Unavailable(t, `the Node.js client is not installed: run "npm ci" in test/streams/node`)
	}
}

func startScript(b *harness.Broker, script string, args ...string) *harness.Process {
	b.T.Helper()
	cmd := exec.Command("node", append([]string{filepath.Join("node", script)}, args...)...)
	cmd.Env = append(os.Environ(), "AMQP_URL="+b.URL())
	return harness.StartProcess(b.T, cmd)
}

func produceReadings(b *harness.Broker, first, last int) {
	b.T.Helper()
	startScript(b, "produce.mjs", fmt.Sprint(first), fmt.Sprint(last)).ExpectSuccess(b.T)
}

// expectReadings waits for a consumer script to print the last reading, presses
// Ctrl-C, and checks that it printed exactly those from first to last.
func expectReadings(b *harness.Broker, script *harness.Process, first, last int) {
	b.T.Helper()
	var want []string
	for reading := first; reading <= last; reading++ {
		want = append(want, fmt.Sprintf(`%d {"reading":%d}`, reading, reading))
	}
	script.AwaitLine(b.T, "^subscribed$")
	script.AwaitLine(b.T, "^"+regexp.QuoteMeta(want[len(want)-1]))
	script.Signal(b.T, syscall.SIGINT)
	script.ExpectSuccess(b.T)
	b.DeclareStream(b.T, nodeStream, nil).AwaitConsumers(0)

	got := slices.DeleteFunc(script.Lines(), func(line string) bool { return line == "subscribed" })
	if !slices.Equal(got, want) {
		b.T.Fatalf("the script printed %d lines, want the %d readings from %d to %d", len(got), len(want), first, last)
	}
}

func TestNodeConsumerGets51MessagesFromOffset950(t *testing.T) {
	t.Parallel()
	requireNode(t)
	b := harness.StartBroker(t)
	produceReadings(b, 1, 1000)
	expectReadings(b, startScript(b, "replay.mjs", "950"), 950, 1000)
}

func TestNodeTrackingConsumerGetsNothingTwice(t *testing.T) {
	t.Parallel()
	requireNode(t)
	b := harness.StartBroker(t)
	track := func() *harness.Process { return startScript(b, "track.mjs", "dashboard") }
	produceReadings(b, 1, 1000)
	expectReadings(b, track(), 1, 1000)

	produceReadings(b, 1001, 1010)
	expectReadings(b, track(), 1001, 1010)

	b.Restart()
	live := track()
	live.AwaitLine(t, "^subscribed$")
	produceReadings(b, 1011, 1011)
	expectReadings(b, live, 1011, 1011)
}
