package cluster

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"runnel/test/harness"
	"runnel/test/support/etcdtest"
	"runnel/test/support/testenv"
)

const (
	secret = "what the nodes of a test share"
	// shownLogLines of each node follow a failure.
	shownLogLines = 60
)

// node is a box: a data folder, addresses that last, and at times a process.
type node struct {
	t    testing.TB
	name string

	dir, logFile                        string
	amqpAddr, httpAddr, replicationAddr string
	settings                            map[string]string // by config key, for the next start
	configFile                          string
	network                             *etcdtest.Network // or nil

	process *exec.Cmd // nil while it is down
	exited  chan struct{}
	frozen  bool
	logFrom int // where the output of the latest start begins
}

// newBroker prepares a node that does not replicate.
func newBroker(t testing.TB, name string) *node {
	home := t.TempDir()
	n := &node{
		t: t, name: name, dir: filepath.Join(home, "data"), logFile: filepath.Join(home, "log"),
		amqpAddr: etcdtest.FreeAddr(t), httpAddr: etcdtest.FreeAddr(t), replicationAddr: etcdtest.FreeAddr(t),
		settings: map[string]string{},
	}
	t.Cleanup(n.finish)
	return n
}

// newNode prepares a node that leads unless it is told otherwise.
func newNode(t testing.TB, name string) *node {
	n := newBroker(t, name)
	return n.set("replication.name", name).set("replication.secret", secret).set("replication.listen", n.replicationAddr)
}

// set changes a setting for the next start. An empty value is the default.
func (n *node) set(key, value string) *node {
	n.settings[key] = value
	return n
}

func (n *node) follow(addr string) *node { return n.set("replication.follow", addr) }

func (n *node) configure(toml string) {
	n.configFile = filepath.Join(n.t.TempDir(), "config.toml")
	must(n.t, os.WriteFile(n.configFile, []byte(toml), 0o600))
}

func (n *node) command(args ...string) *exec.Cmd {
	if n.configFile != "" {
		args = append(args, "--config", n.configFile)
	}
	cmd := harness.Command([]string{"RUNNEL_DATA_DIR=" + n.dir, "RUNNEL_AMQP_ADDR=" + n.amqpAddr, "RUNNEL_HTTP_ADDR=" + n.httpAddr}, args...)
	for key, value := range n.settings {
		if value != "" {
			cmd.Env = append(cmd.Env, "RUNNEL_"+strings.ToUpper(strings.ReplaceAll(key, ".", "_"))+"="+value)
		}
	}
	testenv.DieWithParent(cmd)
	return cmd
}

// run runs a command of runnel on this box.
func (n *node) run(args ...string) (output string, err error) {
	text, err := n.command(args...).CombinedOutput()
	return string(text), err
}

func (n *node) mustRun(args ...string) string {
	n.t.Helper()
	output, err := n.run(args...)
	if err != nil {
		n.t.Fatalf("runnel %s on %s: %v\n%s", strings.Join(args, " "), n.name, err, output)
	}
	return output
}

// launch starts the process if there is none, and does not wait for it.
func (n *node) launch() {
	n.t.Helper()
	if n.process != nil {
		return
	}
	log, err := os.OpenFile(n.logFile, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	must(n.t, err)
	defer log.Close()
	fmt.Fprintln(log, "--- started at", time.Now().Format(time.StampMilli))
	n.logFrom = len(n.log())
	cmd, exited := n.command("serve"), make(chan struct{})
	cmd.Stdout, cmd.Stderr = log, log
	must(n.t, cmd.Start())
	if n.network != nil {
		n.network.Attach(n.name, cmd.Process.Pid)
	}
	n.process, n.exited = cmd, exited
	go func() {
		_ = cmd.Wait() // the outcome is in cmd.ProcessState
		close(exited)
	}()
}

// start returns once the node is healthy: it leads, or is in sync.
func (n *node) start() *node {
	n.t.Helper()
	n.launch()
	n.awaitHealth(http.StatusOK)
	return n
}

func (n *node) hasExited() bool {
	select {
	case <-n.exited:
		return true
	default:
		return false
	}
}

func (n *node) expectAlive() {
	n.t.Helper()
	if n.process != nil && n.hasExited() {
		n.t.Fatalf("%s ended by itself: %v", n.name, n.process.ProcessState)
	}
}

func (n *node) signal(signal syscall.Signal) {
	if n.process != nil {
		_ = n.process.Process.Signal(signal) // expectAlive reports one that has ended
	}
}

func (n *node) freeze() {
	n.frozen = n.process != nil
	if n.frozen {
		testenv.Freeze(n.t, n.process.Process)
	}
}

func (n *node) thaw() {
	n.signal(syscall.SIGCONT)
	n.frozen = false
}

// kill is kill -9.
func (n *node) kill() {
	if n.process != nil {
		n.signal(syscall.SIGKILL)
		<-n.exited
		n.process, n.frozen = nil, false
	}
}

// stop sends SIGTERM and expects exit status 0.
func (n *node) stop() {
	n.t.Helper()
	if n.process == nil {
		return
	}
	n.thaw()
	n.awaitLog("msg=ready") // a process that has only just begun does not catch signals yet
	n.signal(syscall.SIGTERM)
	eventually(n.t, n.name+" to stop", n.hasExited)
	state := n.process.ProcessState
	n.process = nil
	if !state.Success() {
		n.t.Fatalf("%s ended with %v", n.name, state)
	}
}

func (n *node) wipe() {
	n.kill()
	must(n.t, os.RemoveAll(n.dir))
}

// alone stops the node, and serves a copy of its folder without replication.
func (n *node) alone() *node {
	n.t.Helper()
	n.stop()
	single := newBroker(n.t, n.name+" alone")
	must(n.t, filepath.WalkDir(n.dir, func(path string, entry fs.DirEntry, err error) error {
		target := single.dir + strings.TrimPrefix(path, n.dir)
		switch {
		case err != nil:
			return err
		case entry.IsDir():
			return os.Mkdir(target, 0o700)
		case !entry.Type().IsRegular():
			return nil
		}
		data, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		return os.WriteFile(target, data, 0o600)
	}))
	return single.start()
}

// files returns a checksum of each file in the data folder.
func (n *node) files() map[string][sha256.Size]byte {
	n.t.Helper()
	sums := map[string][sha256.Size]byte{}
	must(n.t, filepath.WalkDir(n.dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		data, err := os.ReadFile(path)
		sums[strings.TrimPrefix(path, n.dir)] = sha256.Sum256(data)
		return err
	}))
	return sums
}

// changeTimes returns when each file and folder was last written.
func (n *node) changeTimes() map[string]time.Time {
	times := map[string]time.Time{}
	_ = filepath.Walk(n.dir, func(path string, info fs.FileInfo, err error) error {
		if err == nil { // or it has just gone, which shows as well
			times[path] = info.ModTime()
		}
		return nil
	})
	return times
}

func (n *node) log() string {
	text, _ := os.ReadFile(n.logFile) // there is none before the first start
	return string(text)
}

// awaitLog waits for the latest start to log a match, in any case.
func (n *node) awaitLog(pattern string) {
	n.t.Helper()
	wanted := regexp.MustCompile("(?i)" + pattern)
	eventually(n.t, n.name+" to log "+pattern, func() bool { return wanted.MatchString(n.log()[n.logFrom:]) })
}

func (n *node) finish() {
	n.kill()
	log := n.log()
	if at := harness.CrashReport.FindStringIndex(log); at != nil {
		n.t.Errorf("%s crashed:\n%s", n.name, log[at[0]:min(len(log), at[0]+6000)])
	}
	if strings.Contains(log, secret) {
		n.t.Errorf("%s logged the secret", n.name)
	}
	if n.t.Failed() {
		lines := strings.Split(log, "\n")
		n.t.Logf("the log of %s ends:\n%s", n.name, strings.Join(lines[max(0, len(lines)-shownLogLines):], "\n"))
		// These outlive the test if it is run with -artifacts.
		kept := filepath.Join(n.t.ArtifactDir(), n.name)
		_, _ = os.Rename(n.dir, kept), os.Rename(n.logFile, kept+".log")
	}
}
