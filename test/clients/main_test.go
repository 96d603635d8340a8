//go:build clients

package clients

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

var (
	// peerURL names a broker to test in runnel's place. Some libraries would
	// read a final slash as a virtual host with an empty name.
	peerURL = strings.TrimSuffix(os.Getenv("RUNNEL_TEST_PEER_URL"), "/")

	// binary is the path of the runnel under test.
	binary string
)

func TestMain(m *testing.M) {
	if peerURL != "" {
		os.Exit(m.Run())
	}
	os.Exit(buildAndRun(m))
}

func buildAndRun(m *testing.M) int {
	dir, err := os.MkdirTemp("", "runnel-clients-")
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	defer func() { _ = os.RemoveAll(dir) }()

	binary = filepath.Join(dir, "runnel")
	if output, err := exec.Command("go", "build", "-buildvcs=false", "-o", binary, "runnel").CombinedOutput(); err != nil {
		fmt.Fprintf(os.Stderr, "building runnel: %v\n%s", err, output)
		return 1
	}
	return m.Run()
}

func skipOnPeer(t *testing.T, reason string) {
	t.Helper()
	if peerURL != "" {
		t.Skip(reason)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
