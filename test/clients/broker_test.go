//go:build clients

package clients

import (
	"bufio"
	"encoding/json"
	"io"
	"strings"
	"testing"
)

// startBroker returns the URL of a broker that lives as long as the test. An
// unclean exit fails the test, and a test that fails prints the broker's log.
func startBroker(t *testing.T) string {
	t.Helper()
	if peerURL != "" {
		return peerURL
	}
	cmd := command(t, binary, "serve", "--data-dir", t.TempDir(), "--amqp-addr", "127.0.0.1:0", "--http-addr", "127.0.0.1:0")
	cmd.Env = append(cmd.Env, "RUNNEL_LOG_FORMAT=json")
	stderr, err := cmd.StderrPipe()
	must(t, err)
	must(t, cmd.Start())

	var log strings.Builder
	lines := bufio.NewReader(io.TeeReader(stderr, &log))
	address := awaitReady(lines)
	logEnded := make(chan struct{})
	go func() {
		_, _ = io.Copy(io.Discard, lines)
		close(logEnded)
	}()
	t.Cleanup(func() {
		<-logEnded
		_ = cmd.Wait() // reports the cancelled context even after a clean exit
		if !cmd.ProcessState.Success() {
			t.Errorf("the broker ended with %v", cmd.ProcessState)
		}
		if t.Failed() {
			t.Logf("the broker's log:\n%s", &log)
		}
	})
	if address == "" {
		t.Fatal("the broker did not start")
	}
	return "amqp://guest:guest@" + address
}

// awaitReady returns the broker's AMQP address, or "" if the log ends first.
func awaitReady(log *bufio.Reader) string {
	for {
		line, err := log.ReadBytes('\n')
		if err != nil {
			return ""
		}
		var entry struct{ Msg, AMQP string }
		if json.Unmarshal(line, &entry) == nil && entry.Msg == "ready" {
			return entry.AMQP
		}
	}
}
