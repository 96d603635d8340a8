package testenv

import (
	"net"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

const (
	inNamespaceVariable = "TEST_RUNNEL_IN_NAMESPACE"

	// OutsideAddress is reserved for documentation, and exists only in a test's namespace.
	OutsideAddress = "192.0.2.1"
)

// InOwnNetwork runs the calling test again, in a process whose network has loopback,
// OutsideAddress and no way out. It reports whether this is that process.
func InOwnNetwork(t *testing.T, binary string) bool {
	t.Helper()
	if os.Getenv(inNamespaceVariable) != "" {
		addOutsideAddress(t)
		return true
	}
	command := func(pattern string) *exec.Cmd {
		cmd := exec.Command(os.Args[0], "-test.v", "-test.timeout=5m", "-test.run", pattern)
		cmd.Env = append(os.Environ(), binaryVariable+"="+binary, inNamespaceVariable+"=true", "GORACE=atexit_sleep_ms=0")
		cmd.SysProcAttr = &syscall.SysProcAttr{
			Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWNET,
			UidMappings: []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}},
			GidMappings: []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}},
		}
		return cmd
	}
	if err := command("^$").Run(); err != nil {
		Unavailable(t, "cannot make a network namespace: %v", err)
	}
	output, err := command("^" + t.Name() + "$").CombinedOutput()
	if err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	if strings.Contains(string(output), "--- SKIP") {
		Unavailable(t, "%s", output)
	}
	return false
}

func addOutsideAddress(t *testing.T) {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM, 0)
	Must(t, err)
	defer unix.Close(socket)

	up, err := unix.NewIfreq("lo")
	Must(t, err)
	up.SetUint16(unix.IFF_UP)
	if err := unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, up); err != nil {
		Unavailable(t, "cannot configure the network namespace: %v", err)
	}
	alias, err := unix.NewIfreq("lo:1")
	Must(t, err)
	Must(t, alias.SetInet4Addr(net.ParseIP(OutsideAddress).To4()))
	Must(t, unix.IoctlIfreq(socket, unix.SIOCSIFADDR, alias))
}
