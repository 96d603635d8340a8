package cli

import (
	"bufio"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"testing"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"runnel/internal/cli/command"
)

// A servedBroker is "runnel serve" running within the test.
type servedBroker struct {
	Message string     `json:"msg"`
	AMQP    string     `json:"amqp"`
	HTTP    string     `json:"http"`
	DataDir string     `json:"data_dir"`
	stop    func() int // sends SIGTERM and returns the exit status
}

func serveArgs(dir string, more ...string) []string {
	return append([]string{"serve", "--data-dir", dir, "--amqp-addr", "127.0.0.1:0", "--http-addr", "127.0.0.1:0"}, more...)
}

func startBroker(t *testing.T, dir string, more ...string) servedBroker {
	t.Helper()
	logs, stderr := io.Pipe()
	subscribed, status := make(chan chan<- os.Signal, 1), make(chan int, 1)
	p := command.Process{Stdout: io.Discard, Stderr: stderr, Environ: []string{"RUNNEL_LOG_FORMAT=json"},
		Notify: func(c chan<- os.Signal, _ ...os.Signal) { subscribed <- c }}
	go func() {
		status <- p.Run(commands, serveArgs(dir, more...))
		stderr.Close()
	}()
	var b servedBroker
	lines := bufio.NewScanner(logs)
	for b.Message != "ready" {
		if !lines.Scan() || json.Unmarshal(lines.Bytes(), &b) != nil {
			t.Fatalf("the broker did not start: %s", lines.Text())
		}
	}
	go func() { _, _ = io.Copy(io.Discard, logs) }()
	b.stop = sync.OnceValue(func() int {
		<-subscribed <- syscall.SIGTERM
		return <-status
	})
	t.Cleanup(func() { b.stop() })
	return b
}

func (b servedBroker) dial(t *testing.T) *amqp091.Connection {
	t.Helper()
	conn, err := amqp091.Dial("amqp://guest:guest@" + b.AMQP)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	return conn
}

func TestServeRunsUntilSignalled(t *testing.T) {
	t.Chdir(t.TempDir())
	b := startBroker(t, "data")
	if want, _ := filepath.Abs("data"); b.DataDir != want {
		t.Errorf("data_dir = %q, want %q", b.DataDir, want)
	}
	response, err := http.Get("http://" + b.HTTP + "/healthz")
	if err != nil {
		t.Fatal(err)
	}
	response.Body.Close()
	if response.StatusCode != http.StatusOK {
		t.Errorf("/healthz answered %s", response.Status)
	}
	closed := b.dial(t).NotifyClose(make(chan *amqp091.Error, 1))
	if status := b.stop(); status != command.ExitOK {
		t.Errorf("exit status %d", status)
	}
	if reason := <-closed; reason == nil || reason.Code != amqp091.ConnectionForced {
		t.Errorf("the client was told %v", reason)
	}
	if again := startBroker(t, "data", "--http-addr="); again.HTTP != "off" {
		t.Errorf("http = %q", again.HTTP)
	}
}

func TestTakenPortLeavesTheDiskUntouched(t *testing.T) {
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer taken.Close()
	dir, addr := filepath.Join(t.TempDir(), "data"), taken.Addr().String()
	for _, flag := range []string{"--amqp-addr", "--http-addr"} {
		runCommand(nil, serveArgs(dir, flag, addr)...).wantOneLine(t, command.ExitFailure, addr, "in use", flag)
	}
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the data folder was made: %v", err)
	}
}

func TestUnusableDataFolder(t *testing.T) {
	locked := t.TempDir()
	startBroker(t, locked)
	runCommand(nil, serveArgs(locked)...).wantOneLine(t, command.ExitFailure, locked, "locked", "--data-dir")

	file := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(file, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	for _, dir := range []string{file, filepath.Join(file, "data")} {
		runCommand(nil, serveArgs(dir)...).wantOneLine(t, command.ExitFailure, dir, "not a folder")
	}
}

func TestBadSettingsStopServeAndCheck(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "runnel.toml")
	if err := os.WriteFile(path, []byte("\n[log]\nlevels = 'info'"), 0o600); err != nil {
		t.Fatal(err)
	}
	runCommand(nil, serveArgs(dir, "--config", path)...).wantOneLine(t, command.ExitFailure, path+":3: ", "did you mean level?")
	runCommand([]string{"RUNNEL_CONFIG=" + path}, "check", "--data-dir", dir).wantOneLine(t, 2, path+":3: ")
}
