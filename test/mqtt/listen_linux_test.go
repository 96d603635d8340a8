package mqtt

import (
	"net"
	"os"
	"os/exec"
	"testing"

	"runnel/test/harness"
	"runnel/test/support/testenv"
)

func TestGuestIsLetInOnlyFromLoopback(t *testing.T) {
	t.Parallel()
	if !testenv.InOwnNetwork(t, harness.Binary) {
		return
	}
	s := siteOf(harness.StartBroker(t, "RUNNEL_MQTT_ADDR=:0", "RUNNEL_MQTT_ANONYMOUS_USER=guest"))
	_, port, err := net.SplitHostPort(s.MQTTAddr)
	must(t, err)

	s.MQTTAddr = net.JoinHostPort(testenv.OutsideAddress, port)
	expectLoginRefused(t, s.guest())
	expectLoginRefused(t, s.as("", ""))
	s.AwaitLine(t, "guest", testenv.OutsideAddress, "loopback|localhost|this machine")
	o, _ := s.newUser()
	o.Connect(t).ExpectNoMore()

	s.MQTTAddr = net.JoinHostPort("127.0.0.1", port)
	s.client().ExpectNoMore()
	s.as("", "").Connect(t).ExpectNoMore()
}

func TestSocketsNamedMQTTAreInherited(t *testing.T) {
	t.Parallel()
	var sockets []*os.File
	var addrs []string
	for range 2 {
		listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
		must(t, err)
		defer listener.Close()
		file, err := listener.File()
		must(t, err)
		defer file.Close()
		sockets, addrs = append(sockets, file), append(addrs, listener.Addr().String())
	}
	b := harness.NewTLSBroker(t, "LISTEN_FDS=2", "LISTEN_FDNAMES=mqtt:mqtts")
	b.StartThrough(`LISTEN_PID=$$ exec "$@"`, func(cmd *exec.Cmd) { cmd.ExtraFiles = sockets })
	b.MQTTAddr, b.MQTTSAddr = addrs[0], addrs[1]
	s := siteOf(b.Broker)
	plain := s.client().Subscribe("a", 1)
	overTLS(b, s.guest(), nil).Connect(t).Put("a", 1, "inherited")
	plain.Expect("inherited")
}
