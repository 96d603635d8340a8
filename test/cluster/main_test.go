package cluster

import (
	"flag"
	"os"
	"sync"
	"testing"

	"runnel/test/support/testenv"
)

const (
	patience   = testenv.Patience
	moduleRoot = "../.."
)

var (
	// binary is the path of the runnel under test.
	binary string

	must, eventually = testenv.Must, testenv.Eventually
	dependOnSources  = sync.OnceFunc(func() { testenv.DependOnSources(moduleRoot) })
)

func TestMain(m *testing.M) {
	// These tests mostly wait. A -parallel flag is parsed later, and wins.
	if err := flag.Set("test.parallel", "4"); err != nil {
		panic(err)
	}
	os.Exit(testenv.RunWithBinary(m, &binary))
}

func receive[T any](t testing.TB, what string, values <-chan T) T {
	t.Helper()
	return testenv.Receive(t, what, values)
}
