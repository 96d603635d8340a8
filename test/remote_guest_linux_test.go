package test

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

	// outsideAddress is reserved for documentation, and exists only in the test's namespace.
	outsideAddress = "192.0.2.1"
)

func TestGuestIsLetInOnlyFromLoopback(t *testing.T) {
	t.Parallel()
	if os.Getenv(inNamespaceVariable) == "" {
		rerunInNetworkNamespace(t)
		return
	}
	addLocalAddress(t, outsideAddress)
	b := newBroker(t)
	b.start("--amqp-addr", ":0")
	_, port, err := net.SplitHostPort(b.amqpAddr)
	must(t, err)

	b.amqpAddr = net.JoinHostPort(outsideAddress, port)
	if refusal := b.accessRefusal(t, "guest", "guest"); !strings.Contains(refusal, "runnel users add NAME") {
		t.Errorf("the refusal %q does not say what to do", refusal)
	}
	b.newTenant(t).connect().roundTrip()
	b.awaitLine(t, "guest", outsideAddress, "loopback|localhost|this machine")

	b.amqpAddr = net.JoinHostPort("127.0.0.1", port)
	b.expectServing(t)
}

// rerunInNetworkNamespace runs the calling test again, in a process that has a
// network of its own with no way out.
func rerunInNetworkNamespace(t *testing.T) {
	command := func(pattern string) *exec.Cmd {
		cmd := exec.Command(os.Args[0], "-test.v", "-test.run", pattern)
		cmd.Env = append(os.Environ(), binaryVariable+"="+binary, inNamespaceVariable+"=true", "GORACE=atexit_sleep_ms=0")
		cmd.SysProcAttr = &syscall.SysProcAttr{
			Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWNET,
			UidMappings: []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}},
			GidMappings: []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}},
		}
		return cmd
	}
	if err := command("^$").Run(); err != nil {
		t.Skipf("cannot make a network namespace: %v", err)
	}
	p := startProcess(t, command("^"+t.Name()+"$"))
	p.expectSuccess(t)
	if matchesAll(p.text(), []string{"--- SKIP"}) {
		t.Skip(p.text())
	}
}

// addLocalAddress brings the loopback interface up, with one more address.
func addLocalAddress(t *testing.T, address string) {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM, 0)
	must(t, err)
	defer unix.Close(socket)

	up, err := unix.NewIfreq("lo")
	must(t, err)
	up.SetUint16(unix.IFF_UP)
	if err := unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, up); err != nil {
		t.Skipf("cannot configure the network namespace: %v", err)
	}
	alias, err := unix.NewIfreq("lo:1")
	must(t, err)
	must(t, alias.SetInet4Addr(net.ParseIP(address).To4()))
	must(t, unix.IoctlIfreq(socket, unix.SIOCSIFADDR, alias))
}
