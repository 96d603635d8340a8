// Package commands tests the commands of the built binary other than serve and check.
package commands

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
