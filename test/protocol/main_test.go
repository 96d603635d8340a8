// Package protocol tests AMQP connections and channels on the built binary: the
// handshake, limits, bad frames, prefetch, returns and transactions.
package protocol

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
