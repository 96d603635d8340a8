//go:build clients

package clients

import (
	"os"
	"strings"
	"testing"

	"runnel/test/support/testenv"
)

var (
	// peerURL names a broker to test in runnel's place. Some libraries would
	// read a final slash as a virtual host with an empty name.
	peerURL = strings.TrimSuffix(os.Getenv("RUNNEL_TEST_PEER_URL"), "/")

	// binary is the path of the runnel under test.
	binary string

	must = testenv.Must
)

func TestMain(m *testing.M) {
	if peerURL != "" {
		os.Exit(m.Run())
	}
	os.Exit(testenv.RunWithBinary(m, &binary))
}

func skipOnPeer(t *testing.T, reason string) {
	t.Helper()
	if peerURL != "" {
		t.Skip(reason)
	}
}
