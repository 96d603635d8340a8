package harness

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

	"runnel/test/support/testenv"
)

// A shell runs runnel's commands with one environment, and without a terminal.
type Shell struct {
	T     *testing.T
	env   []string
	Dir   string
	input string
}

// Shell finds the broker by its data folder, for publish and tail too.
func (b *Broker) Shell(t *testing.T) Shell {
	if b.DataDir == "" {
		return Shell{T: t}.With("RUNNEL_URL=" + b.URL())
	}
	return Shell{T: t}.With("RUNNEL_DATA_DIR=" + b.DataDir)
}

func (s Shell) With(variables ...string) Shell {
	s.env = slices.Concat(s.env, variables)
	return s
}

func (s Shell) Feeding(input string) Shell {
	s.input = input
	return s
}

func (s Shell) Command(args ...string) *exec.Cmd {
	cmd := Command(s.env, args...)
	cmd.Dir, cmd.Stdin = s.Dir, strings.NewReader(s.input)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true} // so that no prompt reaches the developer
	return cmd
}

// A job is a command that has been started, with its two outputs kept apart.
type Job struct {
	T        *testing.T
	*Process          // collects standard error
	Out      *Process // only collects standard output
}

func (s Shell) Launch(cmd *exec.Cmd) Job {
	s.T.Helper()
	exited := make(chan struct{})
	j := Job{s.T, &Process{Cmd: cmd, exited: exited}, &Process{Cmd: cmd, exited: exited}}
	if cmd.Stdout == nil {
		cmd.Stdout = j.Out
	}
	if cmd.Stderr == nil {
		cmd.Stderr = j.Process
	}
	testenv.DieWithParent(cmd)
	must(s.T, cmd.Start())
	go func() {
		_ = cmd.Wait() // the outcome is in cmd.ProcessState
		close(exited)
	}()
	s.T.Cleanup(func() {
		_ = cmd.Process.Kill()
		<-exited
	})
	return j
}

func (s Shell) Start(args ...string) Job {
	s.T.Helper()
	return s.Launch(s.Command(args...))
}

// StartPiped returns the other end of the command's standard input.
func (s Shell) StartPiped(args ...string) (Job, io.WriteCloser) {
	s.T.Helper()
	reader, writer, err := os.Pipe()
	must(s.T, err)
	defer reader.Close()
	s.T.Cleanup(func() { writer.Close() })
	cmd := s.Command(args...)
	cmd.Stdin = reader
	return s.Launch(cmd), writer
}

// End waits for the exit, and checks the status and that standard error matches every pattern.
func (j Job) End(status int, patterns ...string) (stdout string) {
	j.T.Helper()
	select {
	case <-j.exited:
	case <-time.After(testenv.Patience):
		j.T.Fatalf("%q did not end; it printed %.500q and %q", j.Cmd.Args[1:], j.Out.Text(), j.Text())
	}
	if got := j.Cmd.ProcessState.ExitCode(); got != status || !MatchesAll(j.Text(), patterns) || CrashReport.MatchString(j.Text()) {
		j.T.Fatalf("%q ended with status %d, want %d and %q\nstdout: %.2000s\nstderr: %s", j.Cmd.Args[1:], got, status, patterns, j.Out.Text(), j.Text())
	}
	return j.Out.Text()
}

// Ok runs a command that must succeed, and returns its standard output.
func (s Shell) Ok(args ...string) Printed {
	s.T.Helper()
	return Printed{s.T, s.Start(args...).End(0)}
}

// Fails runs a command that must end with a status, and with an error that matches.
func (s Shell) Fails(status int, pattern string, args ...string) Printed {
	s.T.Helper()
	return Printed{s.T, s.Start(args...).End(status, pattern)}
}

type Printed struct {
	T    *testing.T
	Text string
}

// Shows matches patterns in which a space stands for any run of spaces, and ^ and $ for a line's ends.
func (p Printed) Shows(patterns ...string) Printed {
	p.T.Helper()
	for _, pattern := range patterns {
		if !regexp.MustCompile("(?m)" + strings.ReplaceAll(pattern, " ", " +")).MatchString(p.Text) {
			p.T.Fatalf("no match for %q in:\n%s", pattern, p.Text)
		}
	}
	return p
}

func (p Printed) Lacks(texts ...string) {
	p.T.Helper()
	for _, text := range texts {
		if strings.Contains(p.Text, text) {
			p.T.Fatalf("%q is in:\n%s", text, p.Text)
		}
	}
}

func (p Printed) Is(want string) {
	p.T.Helper()
	if p.Text != want {
		p.T.Fatalf("got %d bytes, %.300q; want %d, %.300q", len(p.Text), p.Text, len(want), want)
	}
}

func PrintedJSON[T any](p Printed) (value T) {
	p.T.Helper()
	if err := json.Unmarshal([]byte(p.Text), &value); err != nil {
		p.T.Fatalf("%v in:\n%s", err, p.Text)
	}
	return value
}

// NumberedLines returns the lines first to last, each its own number.
func NumberedLines(first, last int) string {
	var lines strings.Builder
	for n := first; n <= last; n++ {
		lines.WriteString(strconv.Itoa(n) + "\n")
	}
	return lines.String()
}

func WriteTemporary(t *testing.T, contents string) (path string) {
	t.Helper()
	path = filepath.Join(t.TempDir(), "file")
	must(t, os.WriteFile(path, []byte(contents), 0o600))
	return path
}

// ExpectTailFilters takes an empty stream. The last message matches no filter.
func ExpectTailFilters(sh Shell, stream string) {
	sh.T.Helper()
	sh.Feeding("a\n").Ok("publish", stream, "--filter-value", "a", "-H", "watts:=7")
	sh.Feeding("b\n").Ok("publish", stream, "--filter-value", "b", "-H", "x-geo-lat:=57.71", "-H", "x-geo-lon:=11.97")
	sh.Feeding("none\n").Ok("publish", stream)
	sh.Feeding("c\n").Ok("publish", stream, "--filter-value", "c")
	var jobs []Job
	var wanted []string
	for flags, want := range map[string]string{
		"--filter a,b": "a\nb\n", "--filter z": "", "--filter b --unfiltered": "b\nnone\n", `--filter {"watts":7}`: "a\n",
		`--filter {"geo-within-radius":{"lat":57.7,"lon":12,"radius_km":5}}`: "b\n",
	} {
		jobs = append(jobs, sh.Start(append([]string{"tail", stream, "--from", "first", "--no-follow"}, strings.Fields(flags)...)...))
		wanted = append(wanted, want)
	}
	for i, j := range jobs {
		Printed{sh.T, j.End(0)}.Is(wanted[i])
	}
}
