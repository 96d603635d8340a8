package vfs_test

import (
	"slices"
	"testing"

	"runnel/internal/storage/vfs"
	"runnel/test/support/memfs"
	"runnel/test/support/vfstest"
)

func TestADamagedFolderKeepsToItsLimits(t *testing.T) {
	for name, test := range map[string]struct{ copies, bytes, want int }{
		"many":                  {100, 1, 64},
		"large":                 {3, 6 << 20, 2},
		"larger than the limit": {2, 17 << 20, 1},
	} {
		t.Run(name, func(t *testing.T) {
			fsys := memfs.New()
			vfstest.Write(t, fsys, "/file", make([]byte, test.copies+test.bytes))
			must(t, vfs.EnsureDir(fsys, "/damaged/a-queue"))
			for from := range int64(test.copies) {
				path, err := vfs.KeepAside(fsys, "/file", from, from+int64(test.bytes))
				must(t, err)
				if !slices.Contains(vfs.CopiesIn(fsys, "/damaged"), vfs.Copy{Path: path, Bytes: int64(test.bytes)}) {
					t.Fatalf("the newest copy, %s, is not whole", path)
				}
			}
			if left, _ := fsys.List("/damaged"); len(left) != test.want+1 || left[0].Name != "a-queue" {
				t.Errorf("%v are left, want the queue and %d copies", left, test.want)
			}
		})
	}
}
