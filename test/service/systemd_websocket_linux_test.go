package service

import (
	"testing"

	"github.com/rabbitmq/amqp091-go"

	"runnel/test/harness"
)

func TestAnInheritedSocketTurnsWebSocketOn(t *testing.T) {
	t.Parallel()
	socket, addr := heldSocket(t, "tcp", "127.0.0.1:0")
	b := harness.NewBroker(t)
	b.Launch(withSockets(b.Command(), "ws", socket))
	_, err := b.LogInOver(t, harness.DialWebSocket(t, "ws://"+addr, nil), &amqp091.PlainAuth{Username: "guest", Password: "guest"}, "/")
	must(t, err)
}
