package cluster

import (
	"flag"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

const (
	// patience bounds every wait. Only a failing test uses it up.
	patience = time.Minute

	// binaryVariable names a runnel to test instead of building one.
	binaryVariable = "TEST_RUNNEL_BINARY"

	moduleRoot = "../.."
)

var binary = os.Getenv(binaryVariable)

func TestMain(m *testing.M) {
	// These tests mostly wait. A -parallel flag is parsed later, and wins.
	if err := flag.Set("test.parallel", "4"); err != nil {
		panic(err)
	}
	if binary != "" {
		os.Exit(m.Run())
	}
	os.Exit(buildAndRun(m))
}

func buildAndRun(m *testing.M) int {
	dir, err := os.MkdirTemp("", "runnel-cluster-")
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	defer func() { _ = os.RemoveAll(dir) }()
	binary = filepath.Join(dir, "runnel")
	build := exec.Command("go", "build", "-buildvcs=false", fmt.Sprint("-race=", raceEnabled()), "-o", binary, ".")
	build.Dir = moduleRoot
	if output, err := build.CombinedOutput(); err != nil {
		fmt.Fprintf(os.Stderr, "building runnel: %v\n%s", err, output)
		return 1
	}
	return m.Run()
}

func raceEnabled() bool {
	info, ok := debug.ReadBuildInfo()
	return ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

// dependOnSources looks at every source file, so that the go command drops its
// cached result when one changes. It only notices that while tests run.
var dependOnSources = sync.OnceFunc(func() {
	_ = filepath.WalkDir(moduleRoot, func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil: // a folder that cannot be read holds nothing that was built
		case entry.Name() == ".git" || entry.Name() == "node_modules":
			return filepath.SkipDir
		case strings.HasSuffix(path, ".go"):
			_, _ = os.Stat(path)
		}
		return nil
	})
})

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// eventually polls until the condition holds.
func eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(25 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("waited %v for %s", patience, what)
		}
	}
}

// receive returns the next value of a channel that should still be open.
func receive[T any](t testing.TB, what string, values <-chan T) T {
	t.Helper()
	select {
	case value, open := <-values:
		if !open {
			t.Fatalf("the channel closed before %s", what)
		}
		return value
	case <-time.After(patience):
		t.Fatalf("waited %v for %s", patience, what)
		panic("unreachable")
	}
}
