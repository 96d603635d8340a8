package testenv

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"testing"
)

// binaryVariable names a runnel to test instead of building one.
const binaryVariable = "TEST_RUNNEL_BINARY"

// RunWithBinary is m.Run, with binary set to the path of the runnel under test.
// That is built with the race detector if the tests are.
func RunWithBinary(m *testing.M, binary *string) int {
	info, ok := debug.ReadBuildInfo()
	return runWithBinary(m, binary, ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}))
}

// RunWithPlainBinary never builds in the race detector, which multiplies memory.
func RunWithPlainBinary(m *testing.M, binary *string) int { return runWithBinary(m, binary, false) }

func runWithBinary(m *testing.M, binary *string, race bool) int {
	*binary = os.Getenv(binaryVariable)
	if *binary != "" {
		return m.Run()
	}
	dir, err := os.MkdirTemp("", "runnel-test-")
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	defer func() { _ = os.RemoveAll(dir) }()
	_ = os.Chmod(dir, 0o755) // under root, some tests run the binary as another user

	*binary = filepath.Join(dir, "runnel")
	// Unlike go build, go run keeps what it links in the build cache, so all suites
	// share one build. With -exec it runs "cp EXECUTABLE binary" in place of runnel.
	build := exec.Command("go", "run", "-buildvcs=false", fmt.Sprint("-race=", race), "-exec", "cp", "runnel", *binary)
	if output, err := build.CombinedOutput(); err != nil {
		fmt.Fprintf(os.Stderr, "building runnel: %v\n%s", err, output)
		return 1
	}
	return m.Run()
}

// DependOnSources looks at every source file of the module, so that the go command
// drops a package's cached result when one changes. It only notices files that
// are touched while tests run, which rules out TestMain.
func DependOnSources(moduleRoot string) {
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
}
