//go:build dist

package dist

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/rabbitmq/amqp091-go"

	"runnel/test/harness"
	"runnel/test/support/testenv"
)

const (
	configPath  = "etc/runnel/config.toml"
	enabledPath = "etc/systemd/system/multi-user.target.wants/runnel.service"
)

// box is a root folder that dpkg installs into.
type box struct {
	t    *testing.T
	root string
}

func newBox(t *testing.T) box {
	testenv.Root(t, "run dpkg")
	b := box{t, t.TempDir()}
	for _, dir := range []string{"var/lib/dpkg", "var/log", "etc"} {
		must(t, os.MkdirAll(filepath.Join(b.root, dir), 0o755))
	}
	return b
}

func (b box) dpkg(args ...string) string {
	b.t.Helper()
	return run(b.t, "dpkg", append([]string{"--root", b.root, "--log", b.root + "/var/log/dpkg.log", "--force-script-chrootless"}, args...)...)
}

// serve runs the installed broker on the installed config, for the length of a job.
func (b box) serve(job func(*amqp091.Channel)) {
	b.t.Helper()
	cmd := exec.Command(b.root+"/usr/bin/runnel", "serve", "--config", filepath.Join(b.root, configPath),
		"--data-dir", b.root+"/var/lib/runnel", "--amqp-addr", "127.0.0.1:0", "--http-addr", "")
	cmd.Env = []string{"RUNNEL_LOG_FORMAT=json", "RUNNEL_ADMIN_SOCKET=" + b.root + "/sock"}
	broker := harness.NewBroker(b.t)
	broker.Launch(cmd)
	defer broker.Stop()
	conn, err := amqp091.Dial(broker.URL())
	must(b.t, err)
	defer conn.Close()
	channel, err := conn.Channel()
	must(b.t, err)
	job(channel)
}

func (b box) storeMessage(body string) {
	b.serve(func(channel *amqp091.Channel) {
		_, err := channel.QueueDeclare("readings", true, false, false, false, nil)
		must(b.t, err)
		must(b.t, channel.Tx())
		must(b.t, channel.Publish("", "readings", false, false, amqp091.Publishing{DeliveryMode: amqp091.Persistent, Body: []byte(body)}))
		must(b.t, channel.TxCommit())
	})
}

// expectMessage leaves the message in its queue.
func (b box) expectMessage(body string) {
	b.t.Helper()
	b.serve(func(channel *amqp091.Channel) {
		if message, _, err := channel.Get("readings", false); err != nil || string(message.Body) != body {
			b.t.Errorf("got %q and error %v, want %q", message.Body, err, body)
		}
	})
}

func TestUpgradeAndRemovalKeepTheData(t *testing.T) {
	t.Parallel()
	b, old := newBox(t), currentRelease(t)
	b.dpkg("--install", old.deb(nativeArch))
	expectVersion(t, b.root+"/usr/bin/runnel", old.version)
	user := regexp.MustCompile(`(?m)^runnel:x:\d+:(\d+):`).FindStringSubmatch(read(t, b.root, "etc/passwd"))
	if user == nil || !exists(b.root, enabledPath) {
		t.Fatalf("the user is %q, and enabled is %v", user, exists(b.root, enabledPath))
	}
	expectClosedConfig := func() {
		t.Helper()
		if got, want := run(t, "stat", "--format=%u:%g %a", b.root+"/etc/runnel"), "0:"+user[1]+" 750"; got != want {
			t.Errorf("/etc/runnel is %q, want %q", got, want)
		}
	}
	expectClosedConfig()
	b.storeMessage("21.5")
	edited := read(t, b.root, configPath) + "[storage]\nbudget = \"1GiB\"\n"
	must(t, os.WriteFile(filepath.Join(b.root, configPath), []byte(edited), 0o644))
	run(t, "systemctl", "--root", b.root, "disable", "runnel.service")

	dir := t.TempDir()
	run(t, "env", "ARCHES="+nativeArch, "VERSION=9999", "DIST="+dir, "build/dist")
	newer := openRelease(t, dir)
	b.dpkg("--install", newer.deb(nativeArch))
	expectVersion(t, b.root+"/usr/bin/runnel", "9999 ")
	expectClosedConfig()
	b.expectMessage("21.5")
	if exists(b.root, enabledPath) {
		t.Error("the upgrade enabled a service that was disabled")
	}

	b.dpkg("--remove", "runnel")
	if exists(b.root, "usr/bin/runnel") || read(t, b.root, configPath) != edited {
		t.Error("removal left the binary, or the edited config was lost")
	}
	if said := b.dpkg("--purge", "runnel"); exists(b.root, configPath) || !strings.Contains(said, "data stays") {
		t.Errorf("the purge left the config, or said nothing of the data:\n%s", said)
	}

	b.dpkg("--install", newer.deb(nativeArch))
	expectClosedConfig()
	b.expectMessage("21.5")
	if !exists(b.root, enabledPath) {
		t.Error("a new installation is not enabled")
	}
}
