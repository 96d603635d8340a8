// Package admin tests the HTTP API of the built binary, its metrics, and its page in Chromium.
package admin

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
