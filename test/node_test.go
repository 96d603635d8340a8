package test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"syscall"
	"testing"
)

// nodeStream is the stream that the scripts in the node folder use.
const nodeStream = "readings"

// requireNode skips a test that cannot run here, unless that would hide it from CI.
func requireNode(t *testing.T) {
	t.Helper()
	var missing string
	if _, err := exec.LookPath("node"); err != nil {
		missing = "node is not on the PATH"
	} else if _, err := os.Stat(filepath.Join("node", "node_modules")); err != nil {
		missing = `the Node.js client is not installed: run "npm ci" in test/node`
	} else {
		return
	}
	if os.Getenv("CI") == "true" {
		t.Fatal(missing)
	}
	t.Skip(missing)
}

func startScript(b *broker, script string, args ...string) *process {
	b.t.Helper()
	cmd := exec.Command("node", append([]string{filepath.Join("node", script)}, args...)...)
	cmd.Env = append(os.Environ(), "AMQP_URL="+b.url())
	return startProcess(b.t, cmd)
}

func produceReadings(b *broker, first, last int) {
	b.t.Helper()
	startScript(b, "produce.mjs", fmt.Sprint(first), fmt.Sprint(last)).expectSuccess(b.t)
}

// expectReadings waits for a consumer script to print the last reading, presses
// Ctrl-C, and checks that it printed exactly those from first to last.
func expectReadings(b *broker, script *process, first, last int) {
	b.t.Helper()
	var want []string
	for reading := first; reading <= last; reading++ {
		want = append(want, fmt.Sprintf(`%d {"reading":%d}`, reading, reading))
	}
	script.awaitLine(b.t, "^subscribed$")
	script.awaitLine(b.t, "^"+regexp.QuoteMeta(want[len(want)-1]))
	script.signal(b.t, syscall.SIGINT)
	script.expectSuccess(b.t)
	b.declareStream(b.t, nodeStream, nil).awaitConsumers(0)

	got := slices.DeleteFunc(script.lines(), func(line string) bool { return line == "subscribed" })
	if !slices.Equal(got, want) {
		b.t.Fatalf("the script printed %d lines, want the %d readings from %d to %d", len(got), len(want), first, last)
	}
}

func TestNodeConsumerGets51MessagesFromOffset950(t *testing.T) {
	t.Parallel()
	requireNode(t)
	b := startBroker(t)
	produceReadings(b, 1, 1000)
	expectReadings(b, startScript(b, "replay.mjs", "950"), 950, 1000)
}

func TestNodeTrackingConsumerGetsNothingTwice(t *testing.T) {
	t.Parallel()
	requireNode(t)
	b := startBroker(t)
	track := func() *process { return startScript(b, "track.mjs", "dashboard") }
	produceReadings(b, 1, 1000)
	expectReadings(b, track(), 1, 1000)

	produceReadings(b, 1001, 1010)
	expectReadings(b, track(), 1001, 1010)

	b.restart()
	live := track()
	live.awaitLine(t, "^subscribed$")
	produceReadings(b, 1011, 1011)
	expectReadings(b, live, 1011, 1011)
}
