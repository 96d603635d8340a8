package memfs_test

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"syscall"
	"testing"

	"runnel/internal/storage/vfs"
	"runnel/test/support/memfs"
	"runnel/test/support/vfstest"
)

var must = vfstest.Must

// sectors makes one sector of each letter.
func sectors(letters string) (data []byte) {
	for _, letter := range []byte(letters) {
		data = append(data, bytes.Repeat([]byte{letter}, vfs.SectorBytes)...)
	}
	return data
}

// describe lists a tree, with a letter for each sector: 0 for zeros, ? for garbage.
func describe(t *testing.T, fsys vfs.FS, dir string) string {
	entries, err := fsys.List(dir)
	must(t, err)
	var parts []string
	for _, entry := range entries {
		path := dir + "/" + entry.Name
		if entry.IsDir {
			parts = append(parts, entry.Name+"("+describe(t, fsys, path)+")")
			continue
		}
		part := entry.Name + "="
		for sector := range slices.Chunk(vfstest.Read(t, fsys, path), vfs.SectorBytes) {
			if bytes.Count(sector, sector[:1]) == len(sector) {
				part += string(max(sector[0], '0'))
			} else {
				part += "?"
			}
		}
		parts = append(parts, part)
	}
	return strings.Join(parts, " ")
}

// disk is a file system whose file f, with one sector of a, is durable and open.
type disk struct {
	*memfs.FS
	t    *testing.T
	file vfs.File
}

func newDisk(t *testing.T) disk {
	fsys := memfs.New()
	vfstest.Write(t, fsys, "f", sectors("a"))
	file, err := fsys.Open("f", vfs.Write)
	must(t, err)
	return disk{fsys, t, file}
}

func (d disk) write(sector int64, letters string) {
	_, err := d.file.WriteAt(sectors(letters), sector*vfs.SectorBytes)
	must(d.t, err)
}

func (d disk) syncWith(hookErr error) error {
	d.SetHook(func(memfs.Op) error { return hookErr })
	defer d.SetHook(nil)
	return d.file.Sync()
}

func outcomes(t *testing.T, fsys *memfs.FS) []string {
	seen := map[string]bool{}
	for seed := range 400 {
		seen[describe(t, fsys.PowerCut(vfstest.Rand(seed)), ".")] = true
	}
	return slices.Sorted(maps.Keys(seen))
}

func TestPowerCutGivesExactlyTheAllowedOutcomes(t *testing.T) {
	for _, c := range []struct {
		name string
		work func(d disk)
		want string
	}{
		{"synced", func(d disk) { d.write(1, "b"); must(d.t, d.file.Sync()) }, "f=ab"},
		{"appended", func(d disk) { d.write(1, "b") }, "f=a, f=a0, f=a?, f=ab"},
		{"overwritten twice", func(d disk) { d.write(0, "b"); d.write(0, "c") }, "f=a, f=b, f=c"},
		{"torn and reordered", func(d disk) {
			d.write(1, "a")
			must(d.t, d.file.Sync())
			d.write(0, "bc")
		}, "f=aa, f=ac, f=ba, f=bc"},
		{"truncated", func(d disk) { must(d.t, d.file.Truncate(0)) }, "f=, f=a"},
		{"sync skipped", func(d disk) { d.write(0, "b"); must(d.t, d.syncWith(memfs.ErrSkip)) }, "f=a, f=b"},
		{"sync failed and retried", func(d disk) {
			d.write(0, "bc")
			if d.syncWith(syscall.EIO) == nil || d.file.Sync() != nil || describe(d.t, d, ".") != "f=bc" {
				d.t.Error("the retry must succeed, and the pages stay readable")
			}
		}, "f=a0"},
		{"renamed twice", func(d disk) { must(d.t, d.Rename("f", "g")); must(d.t, d.Rename("g", "h")) }, "f=a, g=a, h=a"},
		{"independent names", func(d disk) { must(d.t, d.Mkdir("d")); must(d.t, d.Remove("f")) }, ", d(), d() f=a, f=a"},
		{"replaced", func(d disk) { must(d.t, vfs.Replace(d, "f", sectors("b"))) }, "f=a, f=a f.tmp=b, f=b"},
		{"parent not synced", func(d disk) {
			must(d.t, d.Mkdir("d"))
			vfstest.Write(d.t, d, "d/g", sectors("b"))
		}, "d(g=b) f=a, f=a"},
		{"moved between folders", func(d disk) {
			must(d.t, vfs.EnsureDir(d, "d"))
			must(d.t, d.Rename("f", "g"))
			must(d.t, d.Rename("g", "d/h"))
			must(d.t, d.SyncDir("d"))
		}, "d(h=a)"},
	} {
		t.Run(c.name, func(t *testing.T) {
			d := newDisk(t)
			c.work(d)
			for name, fsys := range map[string]*memfs.FS{"directly": d.FS, "after a kill": d.Clone()} {
				if got := strings.Join(outcomes(t, fsys), ", "); got != c.want {
					t.Errorf("%s: got %q, want %q", name, got, c.want)
				}
			}
		})
	}
}

func TestPowerCutSparesSyncedBytesInAWrittenSector(t *testing.T) {
	fsys := memfs.New()
	vfstest.Write(t, fsys, "f", []byte("synced"))
	file, err := fsys.Open("f", vfs.Write)
	must(t, err)
	_, err = file.WriteAt(sectors("xyz"), 6)
	must(t, err)
	for seed := range 200 {
		got := vfstest.Read(t, fsys.PowerCut(vfstest.Rand(seed)), "f")
		if !bytes.HasPrefix(got, []byte("synced")) {
			t.Fatalf("seed %d: %.20q", seed, got)
		}
		if !bytes.Equal(got, vfstest.Read(t, fsys.PowerCut(vfstest.Rand(seed)), "f")) {
			t.Fatalf("seed %d gives two different disks", seed)
		}
	}
}

func TestCopiesAreIndependentAndUnlocked(t *testing.T) {
	d := newDisk(t)
	_, err := d.Lock(".")
	must(t, err)
	cut := d.PowerCut(vfstest.Rand(1))
	d.write(0, "b")
	clone := d.Clone()
	d.write(0, "c")
	must(t, d.file.Sync())

	for want, fsys := range map[string]*memfs.FS{"f=a": cut, "f=b": clone} {
		_, err := fsys.Lock(".")
		if got := describe(t, fsys, "."); got != want || err != nil || fsys.OpenFiles() != 0 || fsys.UsedBytes() != 4096 {
			t.Errorf("got %s, want %s; lock %v, %d open, %d used", got, want, err, fsys.OpenFiles(), fsys.UsedBytes())
		}
	}
}

func TestFullDiskWritesShortAndFreesOnLastClose(t *testing.T) {
	d := newDisk(t)
	d.SetCapacity(8192)
	if n, err := d.file.WriteAt(make([]byte, 10_000), 100); n != 8092 || !errors.Is(err, syscall.ENOSPC) {
		t.Errorf("write = %d, %v", n, err)
	}
	d.write(3, "b")
	if !errors.Is(d.Mkdir("d"), syscall.ENOSPC) || !errors.Is(d.file.Truncate(8193), syscall.ENOSPC) {
		t.Error("a full disk must refuse folders and growth")
	}
	must(t, d.Remove("f"))
	before, _ := d.Space(".")
	must(t, d.file.Close())
	after, _ := d.Space(".")
	if before != (vfs.Space{TotalBytes: 8192}) || after.FreeBytes != 8192 {
		t.Errorf("space while open %+v, after close %+v", before, after)
	}
}

func TestUnreadableRangeOutlivesAPowerCut(t *testing.T) {
	d := newDisk(t)
	must(t, d.SetUnreadable("f", 100, 200))
	file, err := d.PowerCut(vfstest.Rand(1)).Open("f", vfs.Read)
	must(t, err)
	if n, err := file.ReadAt(make([]byte, 300), 40); n != 60 || !errors.Is(err, syscall.EIO) {
		t.Errorf("read across = %d, %v", n, err)
	}
	if n, err := file.ReadAt(make([]byte, 300), 200); n != 300 || err != nil {
		t.Errorf("read after = %d, %v", n, err)
	}
}

func TestOpenFilesAreLimited(t *testing.T) {
	d := newDisk(t)
	d.SetMaxOpenFiles(1)
	if _, err := d.Open("f", vfs.Read); !errors.Is(err, syscall.EMFILE) || !errors.Is(d.SyncDir("."), syscall.EMFILE) {
		t.Errorf("at the limit: %v", err)
	}
	must(t, d.file.Close())
	if got := describe(t, d, "."); got != "f=a" {
		t.Errorf("below the limit: %s", got)
	}
}

func TestHookAndCountsSeeEveryOperation(t *testing.T) {
	fsys := memfs.New()
	var seen []memfs.Op
	fsys.SetHook(func(op memfs.Op) error {
		seen = append(seen, op)
		return nil
	})
	vfstest.Write(t, fsys, "f", []byte("abc"))
	if got, want := fmt.Sprint(seen), "[{create f.tmp} {write f.tmp} {sync f.tmp} {close f.tmp} {rename f.tmp} {syncdir .}]"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	if got := fsys.Counts(); got != (memfs.Counts{Writes: 1, WrittenBytes: 3, Syncs: 1, DirSyncs: 1}) {
		t.Errorf("counts %+v", got)
	}
}
