package harness

import (
	"crypto/rand"
	"net"
	"os"
	"strconv"
	"testing"

	"github.com/rabbitmq/amqp091-go"
)

// PeerURL names a RabbitMQ to run against in place of runnel, which shows that
// a test expects what RabbitMQ does. Only its host and port are used: tests log
// in as guest, on the vhost "/".
var PeerURL = os.Getenv("RUNNEL_TEST_PEER_URL")

// AnyBroker returns the peer if there is one, and otherwise starts a runnel.
func AnyBroker(t *testing.T) *Broker {
	t.Helper()
	if PeerURL == "" {
		return StartBroker(t)
	}
	uri, err := amqp091.ParseURI(PeerURL)
	must(t, err)
	return &Broker{T: t, AMQPAddr: net.JoinHostPort(uri.Host, strconv.Itoa(uri.Port))}
}

// SkipOnPeer marks a test of something that only runnel does.
func SkipOnPeer(t *testing.T, why string) {
	t.Helper()
	if PeerURL != "" {
		t.Skip("runnel only: " + why)
	}
}

// UniqueName keeps apart the tests, and the runs, that share a peer.
func UniqueName(prefix string) string {
	return prefix + "-" + rand.Text()[:10]
}

// tidyPeer undoes a declaration when the test ends, since a peer outlives it.
func (c *Client) tidyPeer(remove func(c *Client)) {
	if PeerURL != "" {
		c.T.Cleanup(func() { remove(c.Broker.Connect(c.T)) })
	}
}
