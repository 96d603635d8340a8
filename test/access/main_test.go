// Package access tests users, virtual hosts, permissions and TLS on the built binary.
package access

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
