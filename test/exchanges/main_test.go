// Package exchanges tests exchanges, bindings and routing on the built binary.
package exchanges

import (
	"testing"

	"runnel/test/harness"
	"runnel/test/support/testenv"
)

type (
	table   = harness.Table
	message = harness.Message
)

var must = testenv.Must

func TestMain(m *testing.M) { harness.Main(m) }
