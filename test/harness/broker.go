package harness

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/rabbitmq/amqp091-go"
)

// Broker is a data folder and its settings, with the process that serves it.
// Its addresses change at every start.
type Broker struct {
	*Process
	T                    *testing.T // the test that owns it; subtests may connect to it
	DataDir              string
	ConfigFile           string
	Env                  []string
	AMQPAddr             string
	HTTPAddr             string
	AMQPSAddr, HTTPSAddr string // empty without TLS
	MQTTAddr, MQTTSAddr  string // empty unless they are turned on
	Crashed              bool   // offsets may have gaps from then on
}

// NewBroker prepares a broker without starting it. Each setting is a variable,
// such as "RUNNEL_STREAMS_MAX_BOOKMARKS=3".
func NewBroker(t *testing.T, settings ...string) *Broker {
	return &Broker{
		T:       t,
		DataDir: filepath.Join(t.TempDir(), "data"),
		Env:     append([]string{"RUNNEL_LOG_FORMAT=json"}, settings...),
	}
}

func StartBroker(t *testing.T, settings ...string) *Broker {
	t.Helper()
	b := NewBroker(t, settings...)
	b.Start()
	return b
}

// Configure gives the broker a config file from its next start on.
func (b *Broker) Configure(toml string) {
	b.T.Helper()
	b.ConfigFile = filepath.Join(b.T.TempDir(), "config.toml")
	must(b.T, os.WriteFile(b.ConfigFile, []byte(toml), 0o600))
}

// Command prepares "runnel serve". Flags given here replace the usual ones.
func (b *Broker) Command(flags ...string) *exec.Cmd {
	args := []string{"serve", "--data-dir", b.DataDir, "--amqp-addr", "127.0.0.1:0", "--http-addr", "127.0.0.1:0"}
	if b.ConfigFile != "" {
		args = append(args, "--config", b.ConfigFile)
	}
	return Command(b.Env, append(args, flags...)...)
}

// Start returns once the broker is ready. If it still runs when the test ends,
// it has to shut down cleanly.
func (b *Broker) Start(flags ...string) {
	b.T.Helper()
	b.Launch(b.Command(flags...))
}

func (b *Broker) Launch(cmd *exec.Cmd) {
	b.T.Helper()
	p := StartProcess(b.T, cmd)
	b.Process = p
	var ready struct{ AMQP, AMQPS, HTTP, HTTPS, MQTT, MQTTS string }
	must(b.T, json.Unmarshal([]byte(p.AwaitLine(b.T, `"msg":"ready"`)), &ready))
	b.AMQPAddr, b.HTTPAddr = ready.AMQP, ready.HTTP
	b.AMQPSAddr, b.HTTPSAddr = ready.AMQPS, ready.HTTPS
	b.MQTTAddr, b.MQTTSAddr = ready.MQTT, ready.MQTTS
	b.T.Cleanup(func() {
		if b.Process == p {
			b.Stop()
		}
	})
}

// Stop sends SIGTERM and expects exit status 0.
func (b *Broker) Stop() {
	b.T.Helper()
	b.StopBy(syscall.SIGTERM)
}

func (b *Broker) StopBy(signal syscall.Signal) {
	b.T.Helper()
	p := b.Process
	b.Process = nil
	p.Signal(b.T, signal)
	p.ExpectSuccess(b.T)
}

// Kill is kill -9.
func (b *Broker) Kill() {
	b.T.Helper()
	p := b.Process
	b.Process, b.Crashed = nil, true
	p.Signal(b.T, syscall.SIGKILL)
	p.AwaitExit(b.T)
}

func (b *Broker) Restart() {
	b.T.Helper()
	b.Stop()
	b.Start()
}

func (b *Broker) KillAndRestart() {
	b.T.Helper()
	b.Kill()
	b.Start()
}

// ForEachRestart runs a test twice, each time with a new broker: once where
// restart is a clean stop and a start, and once where it is kill -9 and a start.
func ForEachRestart(t *testing.T, test func(t *testing.T, b *Broker, restart func()), settings ...string) {
	Parallel(t, "after SIGTERM", func(t *testing.T) {
		b := StartBroker(t, settings...)
		test(t, b, b.Restart)
	})
	Parallel(t, "after SIGKILL", func(t *testing.T) {
		b := StartBroker(t, settings...)
		test(t, b, b.KillAndRestart)
	})
}

func (b *Broker) URL() string {
	return "amqp://guest:guest@" + b.AMQPAddr + "/"
}

// ExpectServing shows that a new client can declare, publish and consume.
func (b *Broker) ExpectServing(t *testing.T) {
	t.Helper()
	s := b.NewStream(t, nil)
	s.Publish(1)
	s.Consume("", nil).Expect(1)
}

// Logged is the pattern of a log attribute whose value is a number.
func Logged(number int) string {
	return fmt.Sprintf(`":%d[,}]`, number)
}

// AwaitRoomToConnect tries until the broker takes a connection.
func (b *Broker) AwaitRoomToConnect(t *testing.T) {
	t.Helper()
	eventually(t, "room for a connection", func() bool {
		conn, err := amqp091.Dial(b.URL())
		if err == nil {
			t.Cleanup(func() { conn.Close() })
		}
		return err == nil
	})
}

// StartThrough is Start with a shell script in between, which prepares the
// process and must end with `exec "$@"`. adjust may be nil.
func (b *Broker) StartThrough(script string, adjust func(*exec.Cmd)) {
	b.T.Helper()
	direct := b.Command()
	cmd := exec.Command("/bin/sh", slices.Concat([]string{"-c", script, "sh"}, direct.Args)...)
	cmd.Env = direct.Env
	if adjust != nil {
		adjust(cmd)
	}
	b.Launch(cmd)
}

// ExpectStartFails checks for a failure status, and one line that explains it.
func ExpectStartFails(t *testing.T, cmd *exec.Cmd, patterns ...string) {
	t.Helper()
	p := StartProcess(t, cmd)
	if p.AwaitExit(t) <= 0 {
		t.Errorf("got %v, want a failure status", cmd.ProcessState)
	}
	var complaints []string
	for _, line := range p.Lines() {
		if !strings.Contains(line, `"level":"INFO"`) {
			complaints = append(complaints, line)
		}
	}
	if len(complaints) != 1 || !MatchesAll(complaints[0], patterns) {
		t.Errorf("got %q, want one line that matches all of %q", complaints, patterns)
	}
}
