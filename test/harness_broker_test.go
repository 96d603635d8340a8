package test

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
)

// broker is a data folder and its settings, with the process that serves it.
// Its addresses change at every start.
type broker struct {
	*process
	t          *testing.T // the test that owns it; subtests may connect to it
	dataDir    string
	configFile string
	env        []string
	amqpAddr   string
	httpAddr   string
	crashed    bool // offsets may have gaps from then on
}

// newBroker prepares a broker without starting it. Each setting is a variable,
// such as "RUNNEL_STREAMS_MAX_BOOKMARKS=3".
func newBroker(t *testing.T, settings ...string) *broker {
	return &broker{
		t:       t,
		dataDir: filepath.Join(t.TempDir(), "data"),
		env:     append([]string{"RUNNEL_LOG_FORMAT=json"}, settings...),
	}
}

func startBroker(t *testing.T, settings ...string) *broker {
	t.Helper()
	b := newBroker(t, settings...)
	b.start()
	return b
}

// configure gives the broker a config file from its next start on.
func (b *broker) configure(toml string) {
	b.t.Helper()
	b.configFile = filepath.Join(b.t.TempDir(), "config.toml")
	must(b.t, os.WriteFile(b.configFile, []byte(toml), 0o600))
}

// command prepares "runnel serve". Flags given here replace the usual ones.
func (b *broker) command(flags ...string) *exec.Cmd {
	args := []string{"serve", "--data-dir", b.dataDir, "--amqp-addr", "127.0.0.1:0", "--http-addr", "127.0.0.1:0"}
	if b.configFile != "" {
		args = append(args, "--config", b.configFile)
	}
	return runnelCommand(b.env, append(args, flags...)...)
}

// start returns once the broker is ready. If it still runs when the test ends,
// it has to shut down cleanly.
func (b *broker) start(flags ...string) {
	b.t.Helper()
	b.launch(b.command(flags...))
}

func (b *broker) launch(cmd *exec.Cmd) {
	b.t.Helper()
	p := startProcess(b.t, cmd)
	b.process = p
	var ready struct{ AMQP, HTTP string }
	must(b.t, json.Unmarshal([]byte(p.awaitLine(b.t, `"msg":"ready"`)), &ready))
	b.amqpAddr, b.httpAddr = ready.AMQP, ready.HTTP
	b.t.Cleanup(func() {
		if b.process == p {
			b.stop()
		}
	})
}

// stop sends SIGTERM and expects exit status 0.
func (b *broker) stop() {
	b.t.Helper()
	b.stopBy(syscall.SIGTERM)
}

func (b *broker) stopBy(signal syscall.Signal) {
	b.t.Helper()
	p := b.process
	b.process = nil
	p.signal(b.t, signal)
	p.expectSuccess(b.t)
}

// kill is kill -9.
func (b *broker) kill() {
	b.t.Helper()
	p := b.process
	b.process, b.crashed = nil, true
	p.signal(b.t, syscall.SIGKILL)
	p.awaitExit(b.t)
}

func (b *broker) restart() {
	b.t.Helper()
	b.stop()
	b.start()
}

func (b *broker) killAndRestart() {
	b.t.Helper()
	b.kill()
	b.start()
}

// forEachRestart runs a test twice, each time with a new broker: once where
// restart is a clean stop and a start, and once where it is kill -9 and a start.
func forEachRestart(t *testing.T, test func(t *testing.T, b *broker, restart func()), settings ...string) {
	parallel(t, "after SIGTERM", func(t *testing.T) {
		b := startBroker(t, settings...)
		test(t, b, b.restart)
	})
	parallel(t, "after SIGKILL", func(t *testing.T) {
		b := startBroker(t, settings...)
		test(t, b, b.killAndRestart)
	})
}

func (b *broker) url() string {
	return "amqp://guest:guest@" + b.amqpAddr + "/"
}

// expectServing shows that a new client can declare, publish and consume.
func (b *broker) expectServing(t *testing.T) {
	t.Helper()
	s := b.newStream(t, nil)
	s.publish(1)
	s.consume("", nil).expect(1)
}

// logged is the pattern of a log attribute whose value is a number.
func logged(number int) string {
	return fmt.Sprintf(`":%d[,}]`, number)
}
