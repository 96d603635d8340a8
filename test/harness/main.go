package harness

import (
	"flag"
	"os"
	"strconv"
	"sync"
	"testing"

	"runnel/test/support/testenv"
)

// ModuleRoot is the top of the repository, as a suite sees it.
const ModuleRoot = "../.."

var (
	// Binary is the path of the runnel under test.
	Binary string

	must, eventually = testenv.Must, testenv.Eventually
	dependOnSources  = sync.OnceFunc(func() { testenv.DependOnSources(ModuleRoot) })
)

// Main runs a suite's tests, eight at a time since they mostly wait.
func Main(m *testing.M) { MainParallel(m, 8) }

// MainParallel is Main for another number of tests at a time. A -parallel flag wins.
func MainParallel(m *testing.M, tests int) {
	if err := flag.Set("test.parallel", strconv.Itoa(tests)); err != nil {
		panic(err)
	}
	os.Exit(testenv.RunWithBinary(m, &Binary))
}

// Parallel runs one case of a table beside the others.
func Parallel(t *testing.T, name string, test func(t *testing.T)) {
	t.Helper()
	t.Run(name, func(t *testing.T) {
		t.Parallel()
		test(t)
	})
}
