// Package vfstest has what the tests of the small stores share: ways to harm a
// file, to fail an operation and to compare bytes with a golden file.
package vfstest

import (
	"encoding/hex"
	"flag"
	"math/rand/v2"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"

	"runnel/internal/storage/vfs"
	"runnel/test/support/memfs"
)

// Must stops the test on an error.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Rand returns a generator that depends on the seed alone.
func Rand(seed int) *rand.Rand { return rand.New(rand.NewPCG(uint64(seed), 0)) }

// Read returns a whole file.
func Read(t testing.TB, fsys vfs.FS, path string) []byte {
	t.Helper()
	data, err := vfs.ReadFile(fsys, path, 1<<30)
	Must(t, err)
	return data
}

// Write durably replaces a file.
func Write(t testing.TB, fsys vfs.FS, path string, data []byte) {
	t.Helper()
	Must(t, vfs.WriteAtomic(fsys, path, data))
}

// Edit replaces a file with what change makes of its bytes.
func Edit(t testing.TB, fsys vfs.FS, path string, change func(data []byte) []byte) {
	t.Helper()
	Write(t, fsys, path, change(Read(t, fsys, path)))
}

// Flip is a change for Edit that inverts one bit of a byte.
func Flip(position int) func([]byte) []byte {
	return func(data []byte) []byte {
		data[position] ^= 1 << (position % 8)
		return data
	}
}

// Zero is a change for Edit that zeroes a range, as far as the file reaches.
func Zero(from, to int) func([]byte) []byte {
	return func(data []byte) []byte {
		clear(data[from:min(to, len(data))])
		return data
	}
}

// Cut is a change for Edit that shortens the file.
func Cut(size int) func([]byte) []byte {
	return func(data []byte) []byte { return data[:size] }
}

// Fill leaves no free space.
func Fill(fsys *memfs.FS) { fsys.SetCapacity(fsys.UsedBytes()) }

// FailNth fails the nth changing operation from now, counting from 0, and no
// other. The function it returns removes the hook and says whether that happened.
func FailNth(fsys *memfs.FS, n int, err error) (stop func() bool) {
	var seen atomic.Int64
	fsys.SetHook(func(op memfs.Op) error {
		if op.Kind.Changes() && seen.Add(1) == int64(n)+1 {
			return err
		}
		return nil
	})
	return func() bool {
		fsys.SetHook(nil)
		return seen.Load() > int64(n)
	}
}

// Crashes runs work, and returns the disk as a power cut could leave it before
// each changing operation, and as kill -9 leaves it there.
func Crashes(fsys *memfs.FS, rng *rand.Rand, work func()) (cuts, kills []*memfs.FS) {
	var mu sync.Mutex
	fsys.SetHook(func(op memfs.Op) error {
		if op.Kind.Changes() {
			mu.Lock()
			defer mu.Unlock()
			cuts, kills = append(cuts, fsys.PowerCut(rng)), append(kills, fsys.Clone())
		}
		return nil
	})
	defer fsys.SetHook(nil)
	work()
	return cuts, kills
}

var update = flag.Bool("update-golden", false, "rewrite the golden files in testdata")

// Golden compares data with the hex dump in testdata/name.
func Golden(t testing.TB, name string, data []byte) {
	t.Helper()
	path, got := filepath.Join("testdata", name), hex.Dump(data)
	if *update {
		Must(t, os.MkdirAll("testdata", 0o755))
		Must(t, os.WriteFile(path, []byte(got), 0o644))
	}
	want, err := os.ReadFile(path)
	Must(t, err)
	if got != string(want) {
		t.Errorf("the format has changed; -update-golden accepts that\ngot:\n%swant:\n%s", got, want)
	}
}
