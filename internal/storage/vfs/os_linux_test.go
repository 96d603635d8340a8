package vfs

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func TestReadingLeavesTheAccessTimeAlone(t *testing.T) {
	t.Parallel()
	path, long := filepath.Join(t.TempDir(), "file"), time.Unix(1000, 0)
	if err := WriteAtomic(OS{}, path, []byte("x")); err != nil {
		t.Fatal(err)
	}
	if err := os.Chtimes(path, long, time.Time{}); err != nil {
		t.Fatal(err)
	}
	file, err := OS{}.Open(path, Read)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	if _, err := file.ReadAt(make([]byte, 1), 0); err != nil {
		t.Fatal(err)
	}
	var stat unix.Stat_t
	if err := unix.Stat(path, &stat); err != nil || !time.Unix(stat.Atim.Unix()).Equal(long) {
		t.Errorf("the access time is %v, %v", stat.Atim, err)
	}
}
