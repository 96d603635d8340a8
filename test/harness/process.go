package harness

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

	"runnel/test/support/testenv"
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

// shownBytes of a process's last output follow a failure, and all from a crash on.
const shownBytes = 16 * KiB

// CrashReport matches the output of a Go program that has crashed or raced.
var CrashReport = regexp.MustCompile(`WARNING: DATA RACE|\bpanic\b|fatal error:|SIGQUIT`)

// Process is a child of the test. It is killed when the test ends.
type Process struct {
	Cmd    *exec.Cmd
	exited chan struct{}

	mu     sync.Mutex
	output bytes.Buffer // stdout and stderr
}

// Command prepares a run of the binary that no RUNNEL_* variable of the
// developer's own can affect.
func Command(env []string, args ...string) *exec.Cmd {
	dependOnSources()
	cmd := exec.Command(Binary, args...)
	inherited := slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "RUNNEL_") })
	// The race detector would otherwise sleep for a second at every exit.
	cmd.Env = slices.Concat(inherited, []string{"GORACE=atexit_sleep_ms=0"}, env)
	return cmd
}

func StartProcess(t *testing.T, cmd *exec.Cmd) *Process {
	t.Helper()
	p := &Process{Cmd: cmd, exited: make(chan struct{})}
	cmd.Stdout, cmd.Stderr = p, p
	testenv.DieWithParent(cmd)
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
		text := p.Text()
		end := len(text)
		if at := CrashReport.FindStringIndex(text); at != nil {
			t.Errorf("the output of %s contains %q", cmd.Args[0], text[at[0]:at[1]])
			end = at[0]
		}
		if t.Failed() {
			t.Logf("output of %s:\n%s", cmd, text[max(0, end-shownBytes):])
		}
	})
	return p
}

func (p *Process) Write(data []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.output.Write(data)
}

func (p *Process) Text() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.output.String()
}

// Lines returns the output so far, without a last line that is still unfinished.
func (p *Process) Lines() []string {
	lines := strings.Split(p.Text(), "\n")
	return lines[:len(lines)-1]
}

func (p *Process) Running() bool {
	select {
	case <-p.exited:
		return false
	default:
		return true
	}
}

// AwaitLine returns the first line of output that matches every pattern.
func (p *Process) AwaitLine(t *testing.T, patterns ...string) (line string) {
	t.Helper()
	wanted := "a line that matches " + strings.Join(patterns, " and ")
	eventually(t, wanted, func() bool {
		t.Helper()
		running := p.Running() // before the search, so that a last line is not missed
		for _, line = range p.Lines() {
			if MatchesAll(line, patterns) {
				return true
			}
		}
		if !running {
			t.Fatalf("the process ended (%v) without %s", p.Cmd.ProcessState, wanted)
		}
		return false
	})
	return line
}

// AwaitExit returns the exit status, which is -1 after death by a signal.
func (p *Process) AwaitExit(t *testing.T) int {
	t.Helper()
	eventually(t, "the process to exit", func() bool { return !p.Running() })
	return p.Cmd.ProcessState.ExitCode()
}

// ExpectSuccess waits for an exit with status 0.
func (p *Process) ExpectSuccess(t *testing.T) {
	t.Helper()
	if p.AwaitExit(t) != 0 {
		t.Fatalf("%s ended with %v, want status 0", p.Cmd.Args[0], p.Cmd.ProcessState)
	}
}

func (p *Process) Signal(t *testing.T, signal syscall.Signal) {
	t.Helper()
	if err := p.Cmd.Process.Signal(signal); err != nil {
		t.Fatalf("sending %q to %s: %v", signal, p.Cmd.Args[0], err)
	}
}
