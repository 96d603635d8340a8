package test

import (
	"bytes"
	"math"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

// timeLeft frees a test that is stuck in a library call, in time for it to show why. No
// fixed lifetime would do: a broker that subtests share waits with them behind all other tests.
func timeLeft(t *testing.T) time.Duration {
	const timeToReport = 10 * time.Second
	if deadline, limited := t.Deadline(); limited {
		return time.Until(deadline) - timeToReport
	}
	return math.MaxInt64
}

var crashReport = regexp.MustCompile(`WARNING: DATA RACE|\bpanic\b|fatal error:|SIGQUIT`)

// process is a child of the test. It is killed when the test ends.
type process struct {
	cmd    *exec.Cmd
	exited chan struct{}

	mu     sync.Mutex
	output bytes.Buffer // stdout and stderr
}

// runnelCommand prepares a run of the binary that no RUNNEL_* variable of the
// developer's own can affect.
func runnelCommand(env []string, args ...string) *exec.Cmd {
	cmd := exec.Command(binary, args...)
	inherited := slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "RUNNEL_") })
	// The race detector would otherwise sleep for a second at every exit.
	cmd.Env = slices.Concat(inherited, []string{"GORACE=atexit_sleep_ms=0"}, env)
	return cmd
}

func startProcess(t *testing.T, cmd *exec.Cmd) *process {
	t.Helper()
	dependOnSources()
	p := &process{cmd: cmd, exited: make(chan struct{})}
	cmd.Stdout, cmd.Stderr = p, p
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	dieWithParent(cmd.SysProcAttr)
	must(t, cmd.Start())

	// SIGQUIT makes a Go program print its goroutines, which shows where it hangs.
	watchdog := time.AfterFunc(timeLeft(t), func() { _ = cmd.Process.Signal(syscall.SIGQUIT) })
	go func() {
		_ = cmd.Wait() // the outcome is in cmd.ProcessState
		watchdog.Stop()
		close(p.exited)
	}()
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		<-p.exited
		if report := crashReport.FindString(p.text()); report != "" {
			t.Errorf("the output of %s contains %q", cmd.Args[0], report)
		}
		if t.Failed() {
			t.Logf("output of %s:\n%s", cmd, p.text())
		}
	})
	return p
}

func (p *process) Write(data []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.output.Write(data)
}

func (p *process) text() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.output.String()
}

// lines returns the output so far, without a last line that is still unfinished.
func (p *process) lines() []string {
	lines := strings.Split(p.text(), "\n")
	return lines[:len(lines)-1]
}

func (p *process) running() bool {
	select {
	case <-p.exited:
		return false
	default:
		return true
	}
}

// awaitLine returns the first line of output that matches every pattern.
func (p *process) awaitLine(t *testing.T, patterns ...string) (line string) {
	t.Helper()
	wanted := "a line that matches " + strings.Join(patterns, " and ")
	eventually(t, wanted, func() bool {
		t.Helper()
		running := p.running() // before the search, so that a last line is not missed
		for _, line = range p.lines() {
			if matchesAll(line, patterns) {
				return true
			}
		}
		if !running {
			t.Fatalf("the process ended (%v) without %s", p.cmd.ProcessState, wanted)
		}
		return false
	})
	return line
}

// awaitExit returns the exit status, which is -1 after death by a signal.
func (p *process) awaitExit(t *testing.T) int {
	t.Helper()
	eventually(t, "the process to exit", func() bool { return !p.running() })
	return p.cmd.ProcessState.ExitCode()
}

// expectSuccess waits for an exit with status 0.
func (p *process) expectSuccess(t *testing.T) {
	t.Helper()
	if p.awaitExit(t) != 0 {
		t.Fatalf("%s ended with %v, want status 0", p.cmd.Args[0], p.cmd.ProcessState)
	}
}

func (p *process) signal(t *testing.T, signal syscall.Signal) {
	t.Helper()
	if err := p.cmd.Process.Signal(signal); err != nil {
		t.Fatalf("sending %q to %s: %v", signal, p.cmd.Args[0], err)
	}
}

// matchesAll reports whether text matches every regular expression, in any case.
func matchesAll(text string, patterns []string) bool {
	return !slices.ContainsFunc(patterns, func(pattern string) bool {
		return !regexp.MustCompile("(?i)" + pattern).MatchString(text)
	})
}
