//go:build clients

package clients

import (
	"testing"

	"github.com/rabbitmq/amqp091-go"
)

// A broker that hangs up straight after connection.close-ok races the library's
// own shutdown, which then reports a lost connection. Programs reconnect on that.
func TestAmqp091GoSeesACleanClose(t *testing.T) {
	t.Parallel()
	broker := startBroker(t)
	for range 200 {
		connection, err := amqp091.Dial(broker)
		must(t, err)
		closed := connection.NotifyClose(make(chan *amqp091.Error, 1))
		must(t, connection.Close())
		if fault := <-closed; fault != nil {
			t.Fatalf("closing the connection was reported as %v", fault)
		}
	}
}
