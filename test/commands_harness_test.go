package test

import (
	"encoding/json"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"
)

// A shell runs runnel's commands with one environment, and without a terminal.
type shell struct {
	t     *testing.T
	env   []string
	dir   string
	input string
}

// shell finds the broker by its data folder, for publish and tail too.
func (b *broker) shell(t *testing.T) shell {
	if b.dataDir == "" {
		return shell{t: t}.with("RUNNEL_URL=" + b.url())
	}
	return shell{t: t}.with("RUNNEL_DATA_DIR=" + b.dataDir)
}

func (s shell) with(variables ...string) shell {
	s.env = slices.Concat(s.env, variables)
	return s
}

func (s shell) feeding(input string) shell {
	s.input = input
	return s
}

func (s shell) command(args ...string) *exec.Cmd {
	cmd := runnelCommand(s.env, args...)
	cmd.Dir, cmd.Stdin = s.dir, strings.NewReader(s.input)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true} // so that no prompt reaches the developer
	return cmd
}

// A job is a command that has been started, with its two outputs kept apart.
type job struct {
	t        *testing.T
	*process          // collects standard error
	out      *process // only collects standard output
}

func (s shell) launch(cmd *exec.Cmd) job {
	s.t.Helper()
	dependOnSources()
	exited := make(chan struct{})
	j := job{s.t, &process{cmd: cmd, exited: exited}, &process{cmd: cmd, exited: exited}}
	if cmd.Stdout == nil {
		cmd.Stdout = j.out
	}
	if cmd.Stderr == nil {
		cmd.Stderr = j.process
	}
	dieWithParent(cmd.SysProcAttr)
	must(s.t, cmd.Start())
	go func() {
		_ = cmd.Wait() // the outcome is in cmd.ProcessState
		close(exited)
	}()
	s.t.Cleanup(func() {
		_ = cmd.Process.Kill()
		<-exited
	})
	return j
}

func (s shell) start(args ...string) job {
	s.t.Helper()
	return s.launch(s.command(args...))
}

// startPiped returns the other end of the command's standard input.
func (s shell) startPiped(args ...string) (job, io.WriteCloser) {
	s.t.Helper()
	reader, writer, err := os.Pipe()
	must(s.t, err)
	defer reader.Close()
	s.t.Cleanup(func() { writer.Close() })
	cmd := s.command(args...)
	cmd.Stdin = reader
	return s.launch(cmd), writer
}

// end waits for the exit, and checks the status and that standard error matches every pattern.
func (j job) end(status int, patterns ...string) (stdout string) {
	j.t.Helper()
	select {
	case <-j.exited:
	case <-time.After(patience):
		j.t.Fatalf("%q did not end; it printed %.500q and %q", j.cmd.Args[1:], j.out.text(), j.text())
	}
	if got := j.cmd.ProcessState.ExitCode(); got != status || !matchesAll(j.text(), patterns) || crashReport.MatchString(j.text()) {
		j.t.Fatalf("%q ended with status %d, want %d and %q\nstdout: %.2000s\nstderr: %s", j.cmd.Args[1:], got, status, patterns, j.out.text(), j.text())
	}
	return j.out.text()
}

// ok runs a command that must succeed, and returns its standard output.
func (s shell) ok(args ...string) printed {
	s.t.Helper()
	return printed{s.t, s.start(args...).end(0)}
}

// fails runs a command that must end with a status, and with an error that matches.
func (s shell) fails(status int, pattern string, args ...string) printed {
	s.t.Helper()
	return printed{s.t, s.start(args...).end(status, pattern)}
}

type printed struct {
	t    *testing.T
	text string
}

// shows matches patterns in which a space stands for any run of spaces, and ^ and $ for a line's ends.
func (p printed) shows(patterns ...string) printed {
	p.t.Helper()
	for _, pattern := range patterns {
		if !regexp.MustCompile("(?m)" + strings.ReplaceAll(pattern, " ", " +")).MatchString(p.text) {
			p.t.Fatalf("no match for %q in:\n%s", pattern, p.text)
		}
	}
	return p
}

func (p printed) lacks(texts ...string) {
	p.t.Helper()
	for _, text := range texts {
		if strings.Contains(p.text, text) {
			p.t.Fatalf("%q is in:\n%s", text, p.text)
		}
	}
}

func (p printed) is(want string) {
	p.t.Helper()
	if p.text != want {
		p.t.Fatalf("got %d bytes, %.300q; want %d, %.300q", len(p.text), p.text, len(want), want)
	}
}

func printedJSON[T any](p printed) (value T) {
	p.t.Helper()
	if err := json.Unmarshal([]byte(p.text), &value); err != nil {
		p.t.Fatalf("%v in:\n%s", err, p.text)
	}
	return value
}

// numberedLines returns the lines first to last, each its own number.
func numberedLines(first, last int) string {
	var lines strings.Builder
	for n := first; n <= last; n++ {
		lines.WriteString(strconv.Itoa(n) + "\n")
	}
	return lines.String()
}

func writeTemporary(t *testing.T, contents string) (path string) {
	t.Helper()
	path = filepath.Join(t.TempDir(), "file")
	must(t, os.WriteFile(path, []byte(contents), 0o600))
	return path
}
