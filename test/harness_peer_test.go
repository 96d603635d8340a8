package test

import (
	"crypto/rand"
	"net"
	"os"
	"strconv"
	"testing"

	"github.com/rabbitmq/amqp091-go"
)

// peerURL names a RabbitMQ to run against in place of runnel, which shows that
// a test expects what RabbitMQ does. Only its host and port are used: tests log
// in as guest, on the vhost "/".
var peerURL = os.Getenv("RUNNEL_TEST_PEER_URL")

// anyBroker returns the peer if there is one, and otherwise starts a runnel.
func anyBroker(t *testing.T) *broker {
	t.Helper()
	if peerURL == "" {
		return startBroker(t)
	}
	uri, err := amqp091.ParseURI(peerURL)
	must(t, err)
	return &broker{t: t, amqpAddr: net.JoinHostPort(uri.Host, strconv.Itoa(uri.Port))}
}

// skipOnPeer marks a test of something that only runnel does.
func skipOnPeer(t *testing.T, why string) {
	t.Helper()
	if peerURL != "" {
		t.Skip("runnel only: " + why)
	}
}

// uniqueName keeps apart the tests, and the runs, that share a peer.
func uniqueName(prefix string) string {
	return prefix + "-" + rand.Text()[:10]
}

// tidyPeer undoes a declaration when the test ends, since a peer outlives it.
func (c *client) tidyPeer(remove func(c *client)) {
	if peerURL != "" {
		c.t.Cleanup(func() { remove(c.broker.connect(c.t)) })
	}
}
