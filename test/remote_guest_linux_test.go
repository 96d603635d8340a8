package test

import (
	"net"
	"strings"
	"testing"

	"runnel/test/support/testenv"
)

func TestGuestIsLetInOnlyFromLoopback(t *testing.T) {
	t.Parallel()
	if !testenv.InOwnNetwork(t, binary) {
		return
	}
	b := newBroker(t)
	b.start("--amqp-addr", ":0")
	_, port, err := net.SplitHostPort(b.amqpAddr)
	must(t, err)

	b.amqpAddr = net.JoinHostPort(testenv.OutsideAddress, port)
	if refusal := b.accessRefusal(t, "guest", "guest"); !strings.Contains(refusal, "runnel users add NAME") {
		t.Errorf("the refusal %q does not say what to do", refusal)
	}
	b.newTenant(t).connect().roundTrip()
	b.awaitLine(t, "guest", testenv.OutsideAddress, "loopback|localhost|this machine")

	b.amqpAddr = net.JoinHostPort("127.0.0.1", port)
	b.expectServing(t)
}
