// Package uplink tests forwarding from the built binary to another one and to RabbitMQ.
// The commands are tried on that RabbitMQ too, since it takes long to start.
package uplink

import (
	"testing"

	"runnel/test/harness"
	"runnel/test/support/testenv"
)

type (
	table   = harness.Table
	message = harness.Message
)

var must, eventually = testenv.Must, testenv.Eventually

func TestMain(m *testing.M) { harness.Main(m) }
