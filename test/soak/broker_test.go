//go:build soak

package soak

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"runnel/test/support/etcdtest"
	"runnel/test/support/testenv"
)

// commonConfig makes the logs of acknowledgements, and the tables that forget their
// oldest entry, so small that they fill and turn over within the warm-up.
const commonConfig = `
log.format = "json"
storage.segment_size = "16KiB"
storage.compress_after = "5s"
streams.max_bookmarks = 32
streams.max_producers = 32
`

var (
	readyLine = regexp.MustCompile(`.*"msg":"ready".*\n`)
	faultLine = regexp.MustCompile(`.*("level":"ERROR"|WARNING: DATA RACE|\bpanic\b|fatal error:).*`)

	httpClient = &http.Client{Timeout: testenv.Patience}
)

// broker is a running runnel. When the test ends it must stop cleanly, having logged no error.
type broker struct {
	name, dataDir string
	pid           int
	addrs         struct{ AMQP, AMQPS, HTTP string }
}

func startBroker(t *testing.T, name, config string) *broker {
	home := t.TempDir()
	configFile, logFile := filepath.Join(home, "config.toml"), filepath.Join(home, "log")
	testenv.Must(t, os.WriteFile(configFile, []byte(commonConfig+config), 0o600))
	log, err := os.Create(logFile)
	testenv.Must(t, err)
	defer log.Close()
	logged := func() []byte {
		text, err := os.ReadFile(logFile)
		testenv.Must(t, err)
		return text
	}

	b := &broker{name: name, dataDir: filepath.Join(home, "data")}
	cmd := exec.Command(binary, "serve", "--config", configFile, "--data-dir", b.dataDir, "--amqp-addr", "127.0.0.1:0", "--http-addr", "127.0.0.1:0")
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "RUNNEL_") })
	cmd.Stdout, cmd.Stderr = log, log
	etcdtest.DieWithParent(cmd)
	testenv.Must(t, cmd.Start())
	b.pid = cmd.Process.Pid
	exited := make(chan error, 1)
	go func() { exited <- cmd.Wait() }()
	t.Cleanup(func() {
		_ = cmd.Process.Signal(syscall.SIGTERM) // if it has died, its status says how
		if err := testenv.Receive(t, name+" to exit", exited); err != nil {
			t.Errorf("%s ended with %v", name, err)
		}
		const shownLines, shownBytes = 10, 2 << 10
		text := logged()
		for _, line := range faultLine.FindAll(text, shownLines) {
			t.Errorf("%s logged %s", name, line)
		}
		if t.Failed() {
			t.Logf("the log of %s ends:\n%s", name, text[max(0, len(text)-shownBytes):])
		}
	})
	testenv.Eventually(t, name+" to be ready", func() bool { return readyLine.Match(logged()) })
	testenv.Must(t, json.Unmarshal(readyLine.Find(logged()), &b.addrs))
	return b
}

// call makes an HTTP request that must succeed. Unless keepAlive, it closes its connection.
func (b *broker) call(method, path, body string, keepAlive bool) (string, error) {
	request, err := http.NewRequest(method, "http://guest:guest@"+b.addrs.HTTP+path, strings.NewReader(body))
	if err != nil {
		return "", err
	}
	request.Close = !keepAlive
	response, err := httpClient.Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode >= http.StatusMultipleChoices {
		err = fmt.Errorf("%s %s: %s %s", method, path, response.Status, answer)
	}
	return string(answer), err
}
