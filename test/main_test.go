package test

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
	patience = 30 * time.Second

	// binaryVariable hands the built binary to a test process that a test starts.
	binaryVariable = "TEST_RUNNEL_BINARY"

	moduleRoot = ".."
)

// binary is the path of the runnel under test.
var binary = os.Getenv(binaryVariable)

func TestMain(m *testing.M) {
	// These tests mostly wait, so one per core would be far too few. A
	// -parallel flag is parsed later, and wins.
	if err := flag.Set("test.parallel", "8"); err != nil {
		panic(err)
	}
	if binary != "" {
		os.Exit(m.Run())
	}
	os.Exit(buildAndRun(m))
}

func buildAndRun(m *testing.M) int {
	dir, err := os.MkdirTemp("", "runnel-test-")
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	defer func() { _ = os.RemoveAll(dir) }()
	_ = os.Chmod(dir, 0o755) // under root, one test runs the binary as another user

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

// dependOnSources looks at every source file of the module, so that the go
// command drops its cached result for this package when one changes. It only
// notices files that are touched while tests run, which rules out TestMain.
var dependOnSources = sync.OnceFunc(func() {
	_ = filepath.WalkDir(moduleRoot, func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil: // a folder that cannot be read holds nothing that was built
		case entry.Name() == ".git" || entry.Name() == "node_modules":
			return filepath.SkipDir
		case strings.HasSuffix(path, ".go") || strings.HasSuffix(path, ".mjs"):
			_, _ = os.Stat(path)
		}
		return nil
	})
})
