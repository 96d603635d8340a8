package install

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
)

// account names both the service's user and its group.
const account = "runnel"

// A system is the tree of files that runnel is installed into.
type system struct{ root string }

func newSystem(root string) (system, error) {
	root, err := filepath.Abs(root)
	if err != nil {
		return system{}, err
	}
	if info, err := os.Stat(root); err != nil || !info.IsDir() {
		return system{}, fmt.Errorf("there is no folder %q to install into", root)
	}
	if _, err := exec.LookPath("systemctl"); err != nil || runtime.GOOS != "linux" {
		return system{}, errors.New(`this needs Linux with systemd; elsewhere, have your service manager run "runnel serve"`)
	}
	if root == "/" && os.Geteuid() != 0 {
		return system{}, errors.New("only root can install a service; run this again with sudo")
	}
	return system{root}, nil
}

func (s system) path(name string) string { return filepath.Join(s.root, name) }

// has counts a link whose target is missing, which may be on a disk that is not mounted.
func (s system) has(name string) bool {
	_, err := os.Lstat(s.path(name))
	return err == nil
}

// isRunning reports whether this is the system that systemd has booted.
func (s system) isRunning() bool { return s.root == "/" && s.has("/run/systemd/system") }

// addUser does nothing if the user is there. Small systems are built without systemd-sysusers.
func (s system) addUser() error {
	if err := makeDir(s.path("/etc")); err != nil {
		return err
	}
	if _, err := exec.LookPath("systemd-sysusers"); err == nil {
		return run("systemd-sysusers", "--root="+s.root, filepath.Base(userPath))
	}
	if _, err := s.groupID(); err == nil {
		return nil
	}
	return run("useradd", "--root", s.root, "--system", "--user-group", "--no-create-home",
		"--home-dir", "/var/lib/runnel", "--shell", "/usr/sbin/nologin", account)
}

// groupID reads the file itself, because os/user knows only the running system.
func (s system) groupID() (int, error) {
	groups, err := os.ReadFile(s.path("/etc/group"))
	if err != nil {
		return 0, err
	}
	for line := range strings.Lines(string(groups)) {
		fields := strings.Split(line, ":")
		if len(fields) > 2 && fields[0] == account {
			return strconv.Atoi(fields[2])
		}
	}
	return 0, fmt.Errorf("%s has no group %s", s.path("/etc/group"), account)
}

func run(program string, args ...string) error {
	output, err := exec.Command(program, args...).CombinedOutput()
	if err != nil {
		return fmt.Errorf("%s %s: %w\n%s", program, strings.Join(args, " "), err, bytes.TrimSpace(output))
	}
	return nil
}
