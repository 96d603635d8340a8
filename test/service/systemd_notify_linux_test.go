package service

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"

	"runnel/test/harness"
	"runnel/test/support/testenv"
)

// notifySocket is systemd's end of NOTIFY_SOCKET.
type notifySocket struct {
	t       *testing.T
	address string

	mu     sync.Mutex
	unread []string
}

func newNotifySocket(t *testing.T) *notifySocket {
	s := &notifySocket{t: t, address: fmt.Sprintf("@runnel-test-%d-%d", os.Getpid(), harness.StreamCount.Add(1))}
	conn, err := net.ListenPacket("unixgram", s.address)
	must(t, err)
	t.Cleanup(func() { conn.Close() })
	go func() {
		buffer := make([]byte, 4*harness.KiB)
		for {
			size, _, err := conn.ReadFrom(buffer)
			if err != nil {
				return
			}
			s.mu.Lock()
			s.unread = append(s.unread, string(buffer[:size]))
			s.mu.Unlock()
		}
	}()
	return s
}

func (s *notifySocket) variable() string { return "NOTIFY_SOCKET=" + s.address }

func (s *notifySocket) skipUnread() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.unread = nil
}

// await reads up to the next message that matches every pattern, and returns it.
func (s *notifySocket) await(patterns ...string) (message string) {
	s.t.Helper()
	eventually(s.t, fmt.Sprintf("a notification that matches %q", patterns), func() bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		i := slices.IndexFunc(s.unread, func(m string) bool { return harness.MatchesAll(m, patterns) })
		if i >= 0 {
			message, s.unread = s.unread[i], s.unread[i+1:]
		}
		return i >= 0
	})
	return message
}

func TestSystemdHearsOfStartReloadAndStop(t *testing.T) {
	t.Parallel()
	systemd := newNotifySocket(t)
	b := harness.NewBroker(t, systemd.variable())
	b.Configure("")
	b.Start()
	systemd.await("^STATUS=Opening", "EXTEND_TIMEOUT_USEC=")
	systemd.await("^READY=1\nSTATUS=Serving\n$")

	for _, reload := range []struct{ config, status string }{
		{"[log", "Serving; the last reload failed"},
		{"", "Serving\n"},
	} {
		must(t, os.WriteFile(b.ConfigFile, []byte(reload.config), 0o600))
		b.Signal(t, syscall.SIGHUP)
		systemd.await("^RELOADING=1\nMONOTONIC_USEC=")
		systemd.await("^READY=1\nSTATUS=" + reload.status)
		b.ExpectServing(t)
	}
	b.Stop()
	systemd.await("^STOPPING=1\n")
}

func TestFailedStartIsNeverReady(t *testing.T) {
	t.Parallel()
	systemd := newNotifySocket(t)
	holder := harness.StartBroker(t)
	b := harness.NewBroker(t, systemd.variable())
	b.DataDir = holder.DataDir
	harness.ExpectStartFails(t, b.Command(), "locked")

	marker, err := net.Dial("unixgram", systemd.address)
	must(t, err)
	defer marker.Close()
	_, err = marker.Write([]byte("END"))
	must(t, err)
	if got := systemd.await("READY=1|^END$"); got != "END" {
		t.Errorf("systemd was sent %q", got)
	}
}

func TestWatchdogStarvesWhileTheDiskHangs(t *testing.T) {
	t.Parallel()
	strace := testenv.Program(t, "strace")
	if scope, _ := os.ReadFile("/proc/sys/kernel/yama/ptrace_scope"); os.Geteuid() != 0 && len(scope) > 0 && scope[0] != '0' {
		testenv.Unavailable(t, "attaching strace needs root")
	}
	systemd := newNotifySocket(t)
	b := harness.StartBroker(t, systemd.variable(), "WATCHDOG_USEC=400000")
	s := b.NewStream(t, nil)
	s.Publish(1)

	hang := harness.StartProcess(t, exec.Command(strace, "-f", "-o", os.DevNull, "-p", strconv.Itoa(b.Cmd.Process.Pid),
		"-e", "trace=fdatasync", "-e", "inject=fdatasync:delay_enter=600s"))
	hang.AwaitLine(t, "attached")
	// The first sync, or the attaching, may have been slow enough to be reported too.
	systemd.skipUnread()
	systemd.await("^WATCHDOG=1\n")
	confirm, err := s.Client().PublishWithDeferredConfirm("", s.Name, false, false, message{})
	must(t, err)
	// A stall of a second or more is this one, and not a busy machine's.
	const stalled = `^STATUS=Not responding: syncing .* no progress for [\d.]+s\n$`
	systemd.await(stalled)
	for range 2 {
		if got := systemd.await(""); !harness.MatchesAll(got, []string{stalled}) {
			t.Fatalf("systemd was sent %q while the disk hung", got)
		}
	}

	hang.Signal(t, syscall.SIGTERM)
	systemd.await("^WATCHDOG=1\n")
	eventually(t, "the confirm", confirm.Acked)
}

func TestWatchdogIsFedOnAFullDisk(t *testing.T) {
	t.Parallel()
	systemd := newNotifySocket(t)
	b := harness.StartBroker(t, systemd.variable(), "WATCHDOG_USEC=400000", "RUNNEL_STORAGE_BUDGET=1MiB")
	s := b.NewStream(t, nil)
	must(t, s.Client().Publish("", s.Name, false, false, message{Body: harness.Noise(950 * harness.KiB)}))
	systemd.await("^WATCHDOG=1\nSTATUS=Serving, but publishers are blocked")
}

// Restarting a node does nothing for a leader or an etcd that does not answer.
func TestNodeThatWaitsForOthersIsReadyAndFeedsTheWatchdog(t *testing.T) {
	t.Parallel()
	_, silent := heldSocket(t, "tcp", "127.0.0.1:0")
	for _, settings := range [][]string{
		{"RUNNEL_REPLICATION_FOLLOW=" + silent},
		{"RUNNEL_REPLICATION_ETCD=http://" + silent, "RUNNEL_REPLICATION_LISTEN=127.0.0.1:0"},
	} {
		systemd := newNotifySocket(t)
		harness.StartBroker(t, append(settings, tourSecret, systemd.variable(), "WATCHDOG_USEC=400000")...)
		systemd.await("^READY=1\nSTATUS=Not the leader\n$")
		systemd.await("^WATCHDOG=1\n")
	}
}

// The limit is put in a mount namespace that only the broker is in.
func TestRuntimeTakesItsMemoryLimitFromTheControlGroup(t *testing.T) {
	t.Parallel()
	groups := t.TempDir()
	must(t, os.Mkdir(filepath.Join(groups, "memory"), 0o755))
	setLimit := func(bytes int) {
		for _, name := range []string{"memory.max", "memory/memory.limit_in_bytes"} {
			must(t, os.WriteFile(filepath.Join(groups, name), []byte(strconv.Itoa(bytes)), 0o644))
		}
	}
	const script = `mount -n --bind "$CONTROL_GROUPS" /sys/fs/cgroup && exec "$@"`
	isolate := func(cmd *exec.Cmd) {
		cmd.Env = append(cmd.Environ(), "CONTROL_GROUPS="+groups)
		cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS}
	}
	probe := exec.Command("/bin/sh", "-c", script, "sh", "true")
	isolate(probe)
	if output, err := probe.CombinedOutput(); err != nil {
		testenv.Unavailable(t, "cannot give the broker control groups of its own: %v: %s", err, output)
	}

	setLimit(100 * harness.MiB)
	b := harness.NewBroker(t, "GOMEMLIMIT=")
	b.StartThrough(script, isolate)
	b.AwaitLine(t, `"control_group":"100(\.0)? MiB","runtime":"76(\.0)? MiB"`)
	setLimit(50 * harness.MiB)
	b.Signal(t, syscall.SIGHUP)
	b.AwaitLine(t, `"runtime":"26(\.0)? MiB"`)

	chosen := harness.NewBroker(t, "GOMEMLIMIT=30MiB")
	chosen.StartThrough(script, isolate)
	if strings.Contains(chosen.Text(), "control_group") {
		t.Error("the control group overruled GOMEMLIMIT")
	}
}
