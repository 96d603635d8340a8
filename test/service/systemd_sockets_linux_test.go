package service

import (
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"testing"

	"github.com/rabbitmq/amqp091-go"

	"runnel/test/harness"
	"runnel/test/support/testenv"
)

// heldSocket returns a listening socket as systemd holds one: it accepts nobody.
func heldSocket(t *testing.T, network, address string) (file *os.File, bound string) {
	t.Helper()
	listener, err := net.Listen(network, address)
	must(t, err)
	defer listener.Close()
	file, err = listener.(interface{ File() (*os.File, error) }).File()
	must(t, err)
	t.Cleanup(func() { file.Close() })
	return file, listener.Addr().String()
}

// withSockets makes a command inherit sockets in systemd's way.
func withSockets(cmd *exec.Cmd, names string, sockets ...*os.File) *exec.Cmd {
	shell := exec.Command("/bin/sh", slices.Concat([]string{"-c", `LISTEN_PID=$$ exec "$@"`, "sh"}, cmd.Args)...)
	shell.Env = append(cmd.Environ(), "LISTEN_FDS="+strconv.Itoa(len(sockets)), "LISTEN_FDNAMES="+names)
	shell.ExtraFiles = sockets
	return shell
}

func TestFirstClientActivatesTheBroker(t *testing.T) {
	t.Parallel()
	activate := testenv.Program(t, "systemd-socket-activate")
	httpSocket, httpAddr := heldSocket(t, "tcp", "127.0.0.1:0")
	firstSocket, firstAddr := heldSocket(t, "tcp", "127.0.0.1:0")
	secondSocket, secondAddr := heldSocket(t, "tcp", "127.0.0.1:0")

	// The activator cannot pick free ports, but passes on those that it inherits.
	// The configured addresses are taken, so the broker must not bind them.
	b := harness.NewBroker(t)
	serve := b.Command("--amqp-addr", firstAddr, "--http-addr", httpAddr)
	cmd := exec.Command(activate, slices.Concat([]string{"--fdname=http:amqp:amqp"}, serve.Args)...)
	cmd.Env = serve.Env
	b.Process = harness.StartProcess(t, withSockets(cmd, "", httpSocket, firstSocket, secondSocket))
	b.AwaitLine(t, "Listening on "+secondAddr)
	if _, err := os.Stat(b.DataDir); err == nil {
		t.Error("the broker started before its first client")
	}

	for _, b.AMQPAddr = range []string{secondAddr, firstAddr} {
		b.ExpectServing(t)
	}
	reply, err := http.Get("http://" + httpAddr + "/healthz")
	must(t, err)
	reply.Body.Close()
	if reply.StatusCode != http.StatusOK {
		t.Errorf("/healthz answered %s", reply.Status)
	}
	b.Stop()
}

func TestClientWaitsOnAnInheritedSocketThroughARestart(t *testing.T) {
	t.Parallel()
	socket, addr := heldSocket(t, "tcp", "127.0.0.1:0")
	b := harness.NewBroker(t)
	b.Launch(withSockets(b.Command(), "runnel.socket", socket))
	s := b.NewStream(t, nil)
	s.Publish(3)
	b.Stop()

	waiting := harness.DialSocket(t, addr)
	b.Launch(withSockets(b.Command(), "runnel.socket", socket))
	conn, err := amqp091.DialConfig(b.URL(), amqp091.Config{Dial: func(_, _ string) (net.Conn, error) { return waiting, nil }})
	must(t, err)
	must(t, conn.Close())
	s.ExpectCount(3)
}

func TestUnusableInheritedSocketsAreExplained(t *testing.T) {
	t.Parallel()
	tcp, addr := heldSocket(t, "tcp", "127.0.0.1:0")
	local, _ := heldSocket(t, "unix", filepath.Join(t.TempDir(), "s"))
	connected, err := harness.DialSocket(t, addr).File()
	must(t, err)
	defer connected.Close()
	b := harness.NewBroker(t)
	harness.ExpectStartFails(t, withSockets(b.Command(), "stomp", tcp), `"stomp"`, "FileDescriptorName")
	harness.ExpectStartFails(t, withSockets(b.Command(), "amqp", local), "not a TCP socket", "ListenStream=PORT")
	harness.ExpectStartFails(t, withSockets(b.Command(), "amqp", connected), "not listening", "Accept=no")
	harness.ExpectStartFails(t, withSockets(b.Command(), "amqps", tcp), "cert")
}
