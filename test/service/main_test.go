// Package service tests how the built binary starts and stops, by itself and under systemd.
package service

import (
	"testing"

	"runnel/test/harness"
	"runnel/test/support/testenv"
)

type message = harness.Message

var must, eventually = testenv.Must, testenv.Eventually

func TestMain(m *testing.M) { harness.Main(m) }
