package access

import (
	"net"
	"strings"
	"testing"

	"runnel/test/harness"
	"runnel/test/support/testenv"
)

func TestGuestIsLetInOnlyFromLoopback(t *testing.T) {
	t.Parallel()
	if !testenv.InOwnNetwork(t, harness.Binary) {
		return
	}
	b := harness.NewBroker(t)
	b.Start("--amqp-addr", ":0")
	_, port, err := net.SplitHostPort(b.AMQPAddr)
	must(t, err)

	b.AMQPAddr = net.JoinHostPort(testenv.OutsideAddress, port)
	if refusal := b.LoginRefusal(t, "guest", "guest"); !strings.Contains(refusal, "runnel users add NAME") {
		t.Errorf("the refusal %q does not say what to do", refusal)
	}
	b.NewTenant(t).Connect().RoundTrip()
	b.AwaitLine(t, "guest", testenv.OutsideAddress, "loopback|localhost|this machine")

	b.AMQPAddr = net.JoinHostPort("127.0.0.1", port)
	b.ExpectServing(t)
}
