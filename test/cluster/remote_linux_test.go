package cluster

import (
	"errors"
	"net"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"golang.org/x/sys/unix"

	"runnel/internal/api"
)

const (
	inNamespaceVariable = "TEST_RUNNEL_IN_NAMESPACE"

	// outsideAddress is reserved for documentation, and exists only in the test's namespace.
	outsideAddress = "192.0.2.1"
)

// The follower reaches the leader over loopback, which must not rub off on its clients.
func TestFollowerLendsNoLoopbackRights(t *testing.T) {
	t.Parallel()
	if os.Getenv(inNamespaceVariable) == "" {
		rerunInNetworkNamespace(t)
		return
	}
	addLocalAddress(t, outsideAddress)
	p := newPair(t)
	p.follower.amqpAddr = net.JoinHostPort(outsideAddress, "5672")
	p.start()
	password := "password"
	p.leader.put(api.RouteUser.Path("ada"), api.UserSettings{Password: &password})
	p.leader.put(api.RoutePermission.Path("/", "ada"), api.Permission{Configure: ".*", Write: ".*", Read: ".*"})

	dialURL(t, "amqp://ada:password@"+p.follower.amqpAddr).declareStream("events").publish("events", 10, "remote")
	connections := get[[]api.Connection](p.leader, api.RouteConnections.Path())
	if !slices.ContainsFunc(connections, func(c api.Connection) bool { return c.PeerHost == outsideAddress }) {
		t.Errorf("the leader does not show the client's own address: %+v", connections)
	}
	_, err := connect(t.Context(), p.follower.url())
	if refusal, ok := errors.AsType[*amqp.Error](err); !ok || refusal.Code != amqp.AccessRefused {
		t.Fatalf("guest from outside, through the follower: %v", err)
	}
	p.leader.expectLabels("events", "remote")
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
	output, err := command("^" + t.Name() + "$").CombinedOutput()
	if err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	if strings.Contains(string(output), "--- SKIP") {
		t.Skip(string(output))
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
