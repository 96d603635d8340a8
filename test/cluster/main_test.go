package cluster

import (
	"testing"

	"runnel/test/harness"
	"runnel/test/support/testenv"
)

var must, eventually = testenv.Must, testenv.Eventually

// TestMain runs fewer tests at a time than other suites, since each has several nodes.
func TestMain(m *testing.M) { harness.MainParallel(m, 4) }
