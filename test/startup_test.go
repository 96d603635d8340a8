package test

import (
	"errors"
	"io/fs"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
)

// expectStartFails checks for a failure status, and one line that explains it.
func expectStartFails(t *testing.T, cmd *exec.Cmd, patterns ...string) {
	t.Helper()
	p := startProcess(t, cmd)
	if p.awaitExit(t) <= 0 {
		t.Errorf("got %v, want a failure status", cmd.ProcessState)
	}
	var complaints []string
	for _, line := range p.lines() {
		if !strings.Contains(line, `"level":"INFO"`) {
			complaints = append(complaints, line)
		}
	}
	if len(complaints) != 1 || !matchesAll(complaints[0], patterns) {
		t.Errorf("got %q, want one line that matches all of %q", complaints, patterns)
	}
}

func TestHealthCheckAnswers(t *testing.T) {
	t.Parallel()
	b := startBroker(t)
	direct := http.Client{Timeout: patience, Transport: &http.Transport{DisableKeepAlives: true}}
	for path, want := range map[string]int{"/healthz": http.StatusOK, "/missing": http.StatusNotFound} {
		response, err := direct.Get("http://" + b.httpAddr + path)
		must(t, err)
		response.Body.Close()
		if response.StatusCode != want {
			t.Errorf("GET %s gave status %d, want %d", path, response.StatusCode, want)
		}
	}
}

func TestPortInUseGetsOneClearLine(t *testing.T) {
	t.Parallel()
	for _, flag := range []string{"--amqp-addr", "--http-addr"} {
		parallel(t, flag, func(t *testing.T) {
			taken, err := net.Listen("tcp", "127.0.0.1:0")
			must(t, err)
			defer taken.Close()
			addr := taken.Addr().String()
			expectStartFails(t, newBroker(t).command(flag, addr), regexp.QuoteMeta(addr), "in use")
		})
	}
}

func TestLockedDataFolderGetsOneClearLine(t *testing.T) {
	t.Parallel()
	b := startBroker(t)
	s := b.newStream(t, nil)
	s.publish(3)
	expectStartFails(t, b.command(), regexp.QuoteMeta(b.dataDir), "lock|in use|another")
	s.consume("", nil).expectRest(1)
}

func TestDataFolderThatIsAFileGetsOneClearLine(t *testing.T) {
	t.Parallel()
	b := newBroker(t)
	must(t, os.WriteFile(b.dataDir, nil, 0o600))
	expectStartFails(t, b.command(), regexp.QuoteMeta(b.dataDir), "directory|folder")
}

func TestUnwritableDataFolderGetsOneClearLine(t *testing.T) {
	t.Parallel()
	b := newBroker(t)
	must(t, os.Mkdir(b.dataDir, 0o555))
	cmd := b.command()
	if os.Geteuid() == 0 { // who may write anywhere
		const nobody = 65534
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
		must(t, os.Chmod(filepath.Dir(filepath.Dir(b.dataDir)), 0o755))
		probe := runnelCommand(nil, "--help")
		probe.SysProcAttr = cmd.SysProcAttr
		if err := probe.Run(); errors.Is(err, fs.ErrPermission) || errors.Is(err, syscall.EINVAL) {
			t.Skipf("cannot run the binary as another user: %v", err)
		}
	}
	expectStartFails(t, cmd, regexp.QuoteMeta(b.dataDir), "permission|writ")
}

func TestMistakeInTheConfigFileIsLocated(t *testing.T) {
	t.Parallel()
	b := newBroker(t)
	b.configure("[streams]\nmax_bookmark = 5\n")
	expectStartFails(t, b.command(), regexp.QuoteMeta(b.configFile), `\b2\b`, `max_bookmark\b`, "max_bookmarks")
}

func TestFlagsBeatVariablesWhichBeatTheFile(t *testing.T) {
	t.Parallel()
	unused := filepath.Join(t.TempDir(), "unused")
	b := newBroker(t, "RUNNEL_DATA_DIR="+unused, "RUNNEL_AMQP_HEARTBEAT=7s")
	// As saved on Windows, with a byte order mark and CRLF.
	b.configure("\ufeff[amqp]\r\nheartbeat = \"5s\"\r\nframe_max = \"16KiB\"\r\n")
	b.start()

	c := b.dialRaw(t)
	c.greet()
	if tune := c.logIn(); tune.Heartbeat != 7 || tune.FrameMax != 16*kib {
		t.Errorf("got %+v, want the variable's heartbeat and the file's frame_max", tune)
	}
	if _, err := os.Stat(unused); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the variable's data folder was used in spite of the flag (error: %v)", err)
	}
}
