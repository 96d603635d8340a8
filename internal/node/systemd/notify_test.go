package systemd

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"
	"time"
)

const patience = 30 * time.Second

type environment map[string]string

func (e environment) get(name string) string { return e[name] }

// manager is systemd's end of the notification socket.
type manager struct {
	t    *testing.T
	conn *net.UnixConn
}

func newManager(t *testing.T, address string, env environment) (manager, *Notifier) {
	t.Helper()
	conn, err := net.ListenUnixgram("unixgram", &net.UnixAddr{Name: address, Net: "unixgram"})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	env["NOTIFY_SOCKET"] = address
	return manager{t, conn}, NewNotifier(env.get, slog.New(slog.DiscardHandler))
}

// socketPath is shorter than one in t.TempDir, which may not fit a socket's address.
func socketPath(t *testing.T) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "notify")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return filepath.Join(dir, "socket")
}

// expect checks that the whole of the next message matches a pattern.
func (m manager) expect(pattern string) {
	m.t.Helper()
	buffer := make([]byte, 8192)
	_ = m.conn.SetReadDeadline(time.Now().Add(patience))
	size, err := m.conn.Read(buffer)
	if err != nil || !regexp.MustCompile("^"+pattern+"\n$").Match(buffer[:size]) {
		m.t.Fatalf("got %q and error %v, want %q", buffer[:size], err, pattern)
	}
}

func TestStatesReachASocketOfEitherKind(t *testing.T) {
	addresses := []string{socketPath(t)}
	if runtime.GOOS == "linux" {
		addresses = append(addresses, "@"+socketPath(t))
	}
	for _, address := range addresses {
		m, n := newManager(t, address, environment{})
		n.Starting("Opening")()
		m.expect("STATUS=Opening\nEXTEND_TIMEOUT_USEC=300000000")
		n.Ready("Serving")
		m.expect("READY=1\nSTATUS=Serving")
		n.Reloading()
		m.expect("RELOADING=1\nMONOTONIC_USEC=[1-9][0-9]+\nSTATUS=Reloading")
		n.Stopping()
		m.expect("STOPPING=1\nSTATUS=Stopping")
	}
}

func TestStatusStaysOneShortLineOfUTF8(t *testing.T) {
	for text, want := range map[string]string{
		"queue a\nWATCHDOG=1\x00":       "queue a WATCHDOG=1 ",
		"a\xffb":                        "a\uFFFDb",
		"x" + strings.Repeat("é", 5000): "x" + strings.Repeat("é", maxStatusBytes/2-1),
	} {
		if got := statusField(text); got != "STATUS="+want {
			t.Errorf("got %q, want the status %q", got, want)
		}
	}
}

func TestMissingSocketIsLoggedOnce(t *testing.T) {
	for socket, want := range map[string]int{"": 0, socketPath(t): 1} {
		var log bytes.Buffer
		n := NewNotifier(environment{"NOTIFY_SOCKET": socket}.get, slog.New(slog.NewTextHandler(&log, nil)))
		n.Ready("Serving")
		n.Stopping()
		if got := strings.Count(log.String(), "cannot notify systemd"); got != want {
			t.Errorf("socket %q: got %d warnings, want %d", socket, got, want)
		}
	}
}

func TestStartIsExtendedOnlyWhileWorkIsDone(t *testing.T) {
	m, n := newManager(t, socketPath(t), environment{})
	readings := []work{
		{},
		{blocks: 8},
		{blocks: 8, processor: time.Millisecond}, // only the ticker ran
		{blocks: 8, processor: time.Second},
		{blocks: 8, processor: time.Second},
	}
	ticks := make(chan time.Time)
	stop := n.extendWhileWorking("Opening", ticks, func() (next work) {
		next, readings = readings[0], readings[1:]
		return next
	})
	for range 4 {
		ticks <- time.Time{}
	}
	stop()
	n.Ready("Serving")
	m.expect("STATUS=Opening\nEXTEND_TIMEOUT_USEC=300000000")
	m.expect("EXTEND_TIMEOUT_USEC=300000000")
	m.expect("EXTEND_TIMEOUT_USEC=300000000")
	m.expect("READY=1\n.*")
}

func TestKernelCountsWork(t *testing.T) {
	before := workSoFar()
	for deadline := time.Now().Add(patience); workSoFar().processor <= before.processor; {
		if time.Now().After(deadline) {
			t.Fatal("a busy loop used no processor time")
		}
	}
}

func TestWatchdogIsFedOnlyWhileTheProbePasses(t *testing.T) {
	m, n := newManager(t, socketPath(t), environment{"WATCHDOG_USEC": "4000"})
	asked, verdicts := make(chan struct{}, 1), make(chan error)
	stop := n.Watch(func(time.Duration) (string, error) {
		asked <- struct{}{}
		return "Serving", <-verdicts
	})
	for _, verdict := range []error{nil, errors.New("stuck"), nil} {
		<-asked
		verdicts <- verdict
	}
	m.expect("WATCHDOG=1\nSTATUS=Serving")
	m.expect("STATUS=Not responding: stuck")
	m.expect("WATCHDOG=1\nSTATUS=Serving")

	// A probe that hangs feeds nothing, and does not hold up a stop.
	<-asked
	stop()
	verdicts <- nil
	n.Stopping()
	m.expect("STOPPING=1\n.*")
}

func TestWatchdogVariables(t *testing.T) {
	for _, c := range []struct {
		microseconds, pid string
		want              time.Duration
	}{
		{"2000000", "", 2 * time.Second},
		{"2000000", fmt.Sprint(os.Getpid()), 2 * time.Second},
		{"2000000", fmt.Sprint(os.Getpid() + 1), 0},
		{"", "", 0},
		{"-1", "", 0},
		{"18446744073709551615", "", 0},
	} {
		if got := NewNotifier(environment{"WATCHDOG_USEC": c.microseconds, "WATCHDOG_PID": c.pid}.get, nil).watchdog; got != c.want {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}
