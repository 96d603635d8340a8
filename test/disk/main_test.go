// Package disk tests the built binary against kill -9, damaged files, and real file
// systems that fill up or lose power. Most of these tests need root and loop devices.
package disk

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
