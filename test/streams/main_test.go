// Package streams tests streams and their bookmarks on the built binary. The Node.js
// tests need "npm ci" in the node folder.
package streams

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
