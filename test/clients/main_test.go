//go:build clients

package clients

import (
	"runtime"
	"strings"
	"testing"

	"runnel/test/harness"
	"runnel/test/support/testenv"
)

var must = testenv.Must

func TestMain(m *testing.M) { harness.MainParallel(m, runtime.GOMAXPROCS(0)) }

// startBroker returns the URL of the peer, or of a runnel that lives as long as the test.
func startBroker(t *testing.T) string {
	t.Helper()
	url := harness.PeerURL
	if url == "" {
		url = harness.StartBroker(t).URL()
	}
	// Some libraries would read a final slash as a virtual host with an empty name.
	return strings.TrimSuffix(url, "/")
}
