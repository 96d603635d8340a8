// Package private runs a throw-away broker to measure: a child process of this
// binary with default settings, on free loopback ports, in a temporary folder.
package private

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"
)

const anyLoopbackPort = "127.0.0.1:0"

// Broker is one private broker. It is not safe for concurrent use.
type Broker struct {
	Dir     string        // holds its data folder and certificate; made if missing
	Sync    string        // storage.sync
	Timeout time.Duration // for a start

	// These are set by each start. TLSURL is "" without TLS.
	URL, TLSURL, MQTTAddr string

	Listeners // as StartEmpty chose them

	child *child // nil before the first start
}

// child is one run of the broker's process.
type child struct {
	process *os.Process
	exited  chan struct{}
	err     error // why it ended; set before exited is closed
}

// DataDir returns the broker's data folder.
func (b *Broker) DataDir() string { return filepath.Join(b.Dir, "data") }

// CAFile returns the certificate that clients of TLSURL must trust. The key is in it too.
func (b *Broker) CAFile() string { return filepath.Join(b.Dir, "certificate.pem") }

// PID returns the ID of the process that was started last.
func (b *Broker) PID() int { return b.child.process.Pid }

// Err returns nil while the broker runs, and otherwise why it does not.
func (b *Broker) Err() error {
	if b.child == nil {
		return errors.New("the private broker has not started")
	}
	select {
	case <-b.child.exited:
		return b.child.err
	default:
		return nil
	}
}

// Kill ends the broker as kill -9 does, if it runs, and waits for that.
func (b *Broker) Kill() {
	if b.child != nil {
		_ = b.child.process.Kill() // It may have ended already.
		<-b.child.exited
	}
}

// Listeners are those that are a choice, because they are off by default and cost memory.
type Listeners struct{ TLS, MQTT bool }

// StartEmpty starts the broker afresh, without any data.
func (b *Broker) StartEmpty(ctx context.Context, with Listeners) error {
	b.Kill()
	b.Listeners = with
	if err := errors.Join(os.RemoveAll(b.Dir), os.Mkdir(b.Dir, 0o700)); err != nil {
		return err
	}
	var settings []string
	if with.MQTT {
		settings = append(settings, "RUNNEL_MQTT_ADDR="+anyLoopbackPort)
	}
	if !with.TLS {
		return b.Start(ctx, settings...)
	}
	certificate, err := newCertificate()
	if err != nil {
		return err
	}
	if err := os.WriteFile(b.CAFile(), certificate, 0o600); err != nil {
		return err
	}
	return b.Start(ctx, append(settings, "RUNNEL_AMQP_TLS_ADDR="+anyLoopbackPort, "RUNNEL_TLS_CERT_FILE="+b.CAFile(), "RUNNEL_TLS_KEY_FILE="+b.CAFile())...)
}

// Start starts a broker on the data that it left, with settings as NAME=VALUE.
// It returns once the broker takes clients.
func (b *Broker) Start(ctx context.Context, settings ...string) error {
	program, err := os.Executable()
	if err != nil {
		return fmt.Errorf("cannot find this program to start the private broker: %w", err)
	}
	cmd := exec.Command(program, "serve", "--data-dir", b.DataDir(), "--amqp-addr", anyLoopbackPort, "--http-addr", anyLoopbackPort)
	// On a small box, the defaults would refuse some of the connections and streams that are measured.
	cmd.Env = slices.Concat(runtimeVariables(), settings, []string{"RUNNEL_LIMITS_MAX_CONNECTIONS=4096", "RUNNEL_LIMITS_MAX_QUEUES=65536", "RUNNEL_LOG_FORMAT=json", "RUNNEL_STORAGE_SYNC=" + b.Sync})
	cmd.SysProcAttr = childAttributes()

	c := &child{exited: make(chan struct{})}
	started, ready := make(chan error), make(chan logLine, 1)
	go c.run(cmd, started, ready)
	if err := <-started; err != nil {
		return fmt.Errorf("cannot start the private broker: %w", err)
	}
	b.child = c
	select {
	case line := <-ready:
		b.URL, b.TLSURL, b.MQTTAddr = "amqp://"+line.AMQP, "", line.MQTT
		if line.AMQPS != "" {
			b.TLSURL = "amqps://" + line.AMQPS
		}
		return nil
	case <-c.exited:
		return c.err
	case <-ctx.Done():
		err = context.Cause(ctx)
	case <-time.After(b.Timeout):
		err = fmt.Errorf("the private broker was not ready within %v", b.Timeout)
	}
	b.Kill()
	return err
}

// runtimeVariables are the Go runtime's. Any other could configure the broker,
// or have it talk to this process's systemd.
func runtimeVariables() []string {
	return slices.DeleteFunc(os.Environ(), func(pair string) bool { return !strings.HasPrefix(pair, "GO") })
}

// run lasts as long as the process. It keeps to one thread, because the kernel
// kills the child when the thread that started it ends.
func (c *child) run(cmd *exec.Cmd, started chan<- error, ready chan<- logLine) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	log, err := cmd.StderrPipe()
	if err == nil {
		err = cmd.Start()
	}
	c.process = cmd.Process
	started <- err
	if err != nil {
		return
	}
	reason := readLog(log, ready)
	_ = cmd.Wait() // The outcome is in cmd.ProcessState.
	c.err = fmt.Errorf("the private broker ended (%v): %.300s", cmd.ProcessState, cmp.Or(reason, "it logged no error"))
	close(c.exited)
}

type logLine struct {
	Level   string `json:"level"`
	Message string `json:"msg"`
	AMQP    string `json:"amqp"`
	AMQPS   string `json:"amqps"`
	MQTT    string `json:"mqtt"`
}

// readLog reads to the end. It returns what best explains an exit: the first
// line that is not JSON, which is a panic or a failed start, else the last error.
func readLog(log io.Reader, ready chan<- logLine) string {
	var fatal, lastError string
	for lines := bufio.NewScanner(log); lines.Scan(); {
		var line logLine
		switch {
		case json.Unmarshal(lines.Bytes(), &line) != nil:
			fatal = cmp.Or(fatal, lines.Text())
		case line.Level == "ERROR":
			lastError = lines.Text()
		case line.Message == "ready" && ready != nil:
			ready <- line
			ready = nil
		}
	}
	_, _ = io.Copy(io.Discard, log) // After an overlong line, the broker must not block.
	return cmp.Or(fatal, lastError)
}

// RunNothing starts this program, which does nothing and ends.
func RunNothing(ctx context.Context) error {
	program, err := os.Executable()
	if err != nil {
		return err
	}
	cmd := exec.CommandContext(ctx, program, "version")
	cmd.Env, cmd.SysProcAttr = runtimeVariables(), childAttributes()
	return cmd.Run()
}
