package service

import (
	"errors"
	"io/fs"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"syscall"
	"testing"

	"runnel/test/harness"
	"runnel/test/support/testenv"
)

func TestHealthCheckAnswers(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)
	direct := http.Client{Timeout: testenv.Patience, Transport: &http.Transport{DisableKeepAlives: true}}
	for path, want := range map[string]int{"/healthz": http.StatusOK, "/missing": http.StatusNotFound} {
		response, err := direct.Get("http://" + b.HTTPAddr + path)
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
		harness.Parallel(t, flag, func(t *testing.T) {
			taken, err := net.Listen("tcp", "127.0.0.1:0")
			must(t, err)
			defer taken.Close()
			addr := taken.Addr().String()
			harness.ExpectStartFails(t, harness.NewBroker(t).Command(flag, addr), regexp.QuoteMeta(addr), "in use")
		})
	}
}

func TestLockedDataFolderGetsOneClearLine(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)
	s := b.NewStream(t, nil)
	s.Publish(3)
	harness.ExpectStartFails(t, b.Command(), regexp.QuoteMeta(b.DataDir), "lock|in use|another")
	s.Consume("", nil).ExpectRest(1)
}

func TestDataFolderThatIsAFileGetsOneClearLine(t *testing.T) {
	t.Parallel()
	b := harness.NewBroker(t)
	must(t, os.WriteFile(b.DataDir, nil, 0o600))
	harness.ExpectStartFails(t, b.Command(), regexp.QuoteMeta(b.DataDir), "directory|folder")
}

func TestUnwritableDataFolderGetsOneClearLine(t *testing.T) {
	t.Parallel()
	b := harness.NewBroker(t)
	must(t, os.Mkdir(b.DataDir, 0o555))
	cmd := b.Command()
	if os.Geteuid() == 0 { // who may write anywhere
		const nobody = 65534
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
		must(t, os.Chmod(filepath.Dir(filepath.Dir(b.DataDir)), 0o755))
		probe := harness.Command(nil, "--help")
		probe.SysProcAttr = cmd.SysProcAttr
		if err := probe.Run(); errors.Is(err, fs.ErrPermission) || errors.Is(err, syscall.EINVAL) {
			testenv.Unavailable(t, "cannot run the binary as another user: %v", err)
		}
	}
	harness.ExpectStartFails(t, cmd, regexp.QuoteMeta(b.DataDir), "permission|writ")
}

func TestMistakeInTheConfigFileIsLocated(t *testing.T) {
	t.Parallel()
	b := harness.NewBroker(t)
	b.Configure("[streams]\nmax_bookmark = 5\n")
	harness.ExpectStartFails(t, b.Command(), regexp.QuoteMeta(b.ConfigFile), `\b2\b`, `max_bookmark\b`, "max_bookmarks")
}

func TestFlagsBeatVariablesWhichBeatTheFile(t *testing.T) {
	t.Parallel()
	unused := filepath.Join(t.TempDir(), "unused")
	b := harness.NewBroker(t, "RUNNEL_DATA_DIR="+unused, "RUNNEL_AMQP_HEARTBEAT=7s")
	// As saved on Windows, with a byte order mark and CRLF.
	b.Configure("\ufeff[amqp]\r\nheartbeat = \"5s\"\r\nframe_max = \"16KiB\"\r\n")
	b.Start()

	c := b.DialRaw(t)
	c.Greet()
	if tune := c.LogIn(); tune.Heartbeat != 7 || tune.FrameMax != 16*harness.KiB {
		t.Errorf("got %+v, want the variable's heartbeat and the file's frame_max", tune)
	}
	if _, err := os.Stat(unused); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the variable's data folder was used in spite of the flag (error: %v)", err)
	}
}
