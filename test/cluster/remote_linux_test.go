package cluster

import (
	"errors"
	"net"
	"slices"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"runnel/internal/api"
	"runnel/test/harness"
	"runnel/test/support/testenv"
)

// The follower reaches the leader over loopback, which must not rub off on its clients.
func TestFollowerLendsNoLoopbackRights(t *testing.T) {
	t.Parallel()
	if !testenv.InOwnNetwork(t, harness.Binary) {
		return
	}
	p := newPair(t)
	p.follower.amqpAddr = net.JoinHostPort(testenv.OutsideAddress, "5672")
	p.start()
	password := "password"
	p.leader.put(api.RouteUser.Path("ada"), api.UserSettings{Password: &password})
	p.leader.put(api.RoutePermission.Path("/", "ada"), api.Permission{Configure: ".*", Write: ".*", Read: ".*"})

	dialURL(t, "amqp://ada:password@"+p.follower.amqpAddr).declareStream("events").publish("events", 10, "remote")
	connections := get[[]api.Connection](p.leader, api.RouteConnections.Path())
	if !slices.ContainsFunc(connections, func(c api.Connection) bool { return c.PeerHost == testenv.OutsideAddress }) {
		t.Errorf("the leader does not show the client's own address: %+v", connections)
	}
	_, err := connect(t.Context(), p.follower.url())
	if refusal, ok := errors.AsType[*amqp.Error](err); !ok || refusal.Code != amqp.AccessRefused {
		t.Fatalf("guest from outside, through the follower: %v", err)
	}
	p.leader.expectLabels("events", "remote")
}
