package install

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"runnel/internal/config"
	"runnel/systemd"
	"runnel/test/support/testenv"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// image is an empty system in a temporary folder.
type image struct {
	system
	t *testing.T
}

func newImage(t *testing.T) image {
	testenv.Program(t, "systemctl")
	root := filepath.Join(t.TempDir(), "an image")
	must(t, os.Mkdir(root, 0o755))
	return image{system{root}, t}
}

func (i image) install(binary string) (Result, error) {
	executable := filepath.Join(i.t.TempDir(), "download")
	must(i.t, os.WriteFile(executable, []byte(binary), 0o600))
	return Run(Options{Root: i.root, Executable: executable, Start: true})
}

func (i image) write(path, content string) {
	i.t.Helper()
	must(i.t, replaceFile(i.path(path), []byte(content), 0o600))
}

func (i image) read(path string) string {
	i.t.Helper()
	content, err := os.ReadFile(i.path(path))
	must(i.t, err)
	return string(content)
}

func (i image) expect(path, content string, mode fs.FileMode) {
	i.t.Helper()
	info, err := os.Stat(i.path(path))
	must(i.t, err)
	if got := i.read(path); got != content || info.Mode() != mode {
		i.t.Errorf("%s has mode %v and holds %q, want %v and %q", path, info.Mode(), got, mode, content)
	}
}

func elfHeader(machine byte) string {
	return "\x7fELF" + strings.Repeat("\x00", machinePosition-4) + string([]byte{machine, 0})
}

func TestFirstInstallUnderAStrictUmask(t *testing.T) {
	i := newImage(t)
	defer syscall.Umask(syscall.Umask(0o077))
	result, err := i.install("one")
	must(t, err)
	if result.Started || result.ConfigKept {
		t.Errorf("got %+v", result)
	}
	i.expect(binaryPath, "one", 0o755)
	i.expect(configPath, systemd.Config, 0o644)
	i.expect(socketPath, systemd.Socket, 0o644)
	i.expect(servicePath, strings.ReplaceAll(systemd.Service, "/usr/bin/", "/usr/local/bin/"), 0o644)
	if info, err := os.Stat(i.path("/usr/local")); err != nil || info.Mode().Perm() != 0o755 {
		t.Errorf("/usr/local: %v, %v", info, err)
	}
	wants := i.path("/etc/systemd/system/multi-user.target.wants")
	if target, err := os.Readlink(filepath.Join(wants, "runnel.service")); target != servicePath {
		t.Errorf("the service is not enabled: %q, %v", target, err)
	}
	if i.has("/etc/systemd/system/sockets.target.wants") {
		t.Error("the socket is enabled")
	}
}

func TestOnlyRootAndTheServiceCanReadTheConfig(t *testing.T) {
	testenv.Root(t, "make a user")
	for _, tool := range []string{"systemd-sysusers", "useradd"} {
		t.Run(tool, func(t *testing.T) {
			i := newImage(t)
			programs := t.TempDir()
			for _, name := range []string{"systemctl", tool} {
				must(t, os.Symlink(testenv.Program(t, name), filepath.Join(programs, name)))
			}
			t.Setenv("PATH", programs)
			i.write("/etc/passwd", "root:x:0:0::/root:/bin/sh\n")
			i.write("/etc/group", "root:x:0:\nrunnel-other:x:7:\n")
			for range 2 {
				_, err := i.install("one")
				must(t, err)
			}
			user := regexp.MustCompile(`(?m)^runnel:.:[1-9]\d*:\d+:.*:/var/lib/runnel:.*/nologin$`)
			if users := i.read("/etc/passwd"); len(user.FindAllString(users, -1)) != 1 {
				t.Errorf("the users are %q", users)
			}
			group, err := i.groupID()
			must(t, err)
			var dir syscall.Stat_t
			must(t, syscall.Stat(i.path("/etc/runnel"), &dir))
			if dir.Uid != 0 || int(dir.Gid) != group || group <= 7 || dir.Mode&0o777 != 0o750 {
				t.Errorf("/etc/runnel belongs to %d:%d with mode %o; the group is %d", dir.Uid, dir.Gid, dir.Mode, group)
			}
		})
	}
}

func TestUpgradeKeepsTheConfigAndTheData(t *testing.T) {
	i := newImage(t)
	_, err := i.install("one")
	must(t, err)
	const mine = "data_dir = \"/srv/mine\"\n"
	i.write(configPath, mine)
	i.write("/var/lib/runnel/definitions", "data")
	i.write(servicePath, "an older unit")
	result, err := i.install("two")
	must(t, err)
	i.expect(binaryPath, "two", 0o755)
	i.expect(configPath, mine, 0o600)
	i.expect("/var/lib/runnel/definitions", "data", 0o600)
	if !result.ConfigKept || !strings.Contains(i.read(servicePath), "Type=notify") {
		t.Errorf("got %+v and the unit %q", result, i.read(servicePath))
	}
}

func TestRefusalsChangeNothing(t *testing.T) {
	for _, c := range []struct{ path, content, want string }{
		{packagedServicePath, "", "already installed from a package"},
		{configPath, "datadir = 'x'", "unknown key datadir"},
		{"/usr/lib/systemd/systemd", elfHeader(40), "this runnel is for arm64, but the system is armhf"},
		{"/lib/systemd/systemd", elfHeader(62), "install the amd64 one"},
	} {
		i := newImage(t)
		i.write(c.path, c.content)
		if _, err := i.install(elfHeader(183)); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got error %v, want %q", err, c.want)
		}
		if i.has("/usr/local") || i.has("/etc/systemd") || i.read(c.path) != c.content {
			t.Errorf("files changed before the error %q", c.want)
		}
	}
	missing := filepath.Join(t.TempDir(), "missing")
	if _, err := Run(Options{Root: missing}); err == nil || !strings.Contains(err.Error(), "no folder") {
		t.Errorf("got error %v for a missing root", err)
	}
}

func TestMatchingProcessorIsAdmitted(t *testing.T) {
	i := newImage(t)
	i.write("/usr/lib/systemd/systemd", elfHeader(40))
	_, err := i.install(elfHeader(40))
	must(t, err)
}

func TestExamplesInTheFirstConfigAreValid(t *testing.T) {
	example := regexp.MustCompile(`(?m)^# (\[|\w+ = )`)
	file := filepath.Join(t.TempDir(), "config.toml")
	must(t, os.WriteFile(file, []byte(example.ReplaceAllString(systemd.Config, "$1")), 0o600))
	cfg, _, err := config.Load(config.Sources{File: file})
	must(t, err)
	if cfg.DataDir != "/var/lib/runnel" || cfg.TLS.KeyFile == "" {
		t.Errorf("got data_dir %q and key_file %q", cfg.DataDir, cfg.TLS.KeyFile)
	}
}
