// Package queues tests classic queues on the built binary.
package queues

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
