package offsets

import (
	"bytes"
	"fmt"
	"math"
	"strings"
	"testing"

	"runnel/internal/storage/vfs"
	"runnel/test/support/memfs"
	"runnel/test/support/vfstest"
)

// sample has records of five cells from byte 32 on: a, b, a deleted one, and c.
// All were at 1 at one Sync, and b has moved to 2 in its second entry.
func sample(t testing.TB) *memfs.FS {
	fsys := memfs.New()
	f := openSound(t, fsys)
	for _, tag := range []string{"a", "b", "deleted", "c"} {
		put(t, f, tag, 1)
	}
	must(t, f.Sync())
	must(t, f.Delete("deleted"))
	put(t, f, "b", 2)
	must(t, f.Close())
	return fsys
}

const newestEntryOfB = 8 * cellBytes

func openDamaged(t *testing.T, fsys vfs.FS) (f *File, bookmarks, report string) {
	t.Helper()
	f, err := Open(path, vfs.On(fsys, Options{OnDamage: func(err error) { report += err.Error() }}))
	must(t, err)
	for _, b := range f.List() {
		bookmarks += fmt.Sprint(b.Tag, b.Offset)
	}
	return f, bookmarks, report
}

func TestGoldenBytes(t *testing.T) {
	fsys := memfs.New()
	f := openSound(t, fsys)
	put(t, f, "a tag that needs two cells", 950)
	put(t, f, "deleted", 1)
	must(t, f.Delete("deleted"))
	must(t, f.Put(Bookmark{Tag: "a tag that needs two cells", Offset: 1001, Pinned: true}))
	vfstest.Golden(t, "bookmarks.hex", vfstest.Read(t, fsys, path)[:14*cellBytes])
}

func TestDamageIsReportedKeptAndRepaired(t *testing.T) {
	for name, c := range map[string]struct {
		harm     func([]byte) []byte
		want     string
		position int
	}{
		"header flipped":       {vfstest.Flip(9), "a1c1b2", 0},
		"tag flipped":          {vfstest.Flip(44), "a1c1b2", 32},
		"newest entry flipped": {vfstest.Flip(newestEntryOfB + 12), "a1b1c1", newestEntryOfB},
		"record zeroed":        {vfstest.Zero(32, 192), "c1b2", 32},
		"tail zeroed":          {vfstest.Zero(512, 4096), "a1b2", 512},
		"all zeroed":           {vfstest.Zero(0, 4096), "", 0},
		"cut between records":  {vfstest.Cut(192), "a1", 192},
		"cut in a record":      {vfstest.Cut(300), "a1b2", 300},
		"cut in the header":    {vfstest.Cut(5), "", 5},
		"emptied":              {vfstest.Cut(0), "", 0},
	} {
		t.Run(name, func(t *testing.T) {
			fsys := sample(t)
			vfstest.Edit(t, fsys, path, c.harm)
			bad := vfstest.Read(t, fsys, path)

			checked, got, report := openDamaged(t, vfs.ReadOnly(fsys))
			must(t, checked.Close())
			if got != c.want || !strings.Contains(report, fmt.Sprintf("%s: byte %d: ", path, c.position)) {
				t.Errorf("found %q, reported %q", got, report)
			}

			f, _, _ := openDamaged(t, fsys)
			must(t, f.Sync())
			wantDurable(t, fsys, f)
			if len(bad) > 0 && !bytes.Equal(vfstest.Read(t, fsys, fmt.Sprint("stream/damaged/bookmarks.0-", len(bad))), bad) {
				t.Error("the copy differs from the damaged file")
			}
			put(t, f, "more", 3)
			must(t, f.Close())
			wantDurable(t, fsys, f)
		})
	}
}

func TestOneFlippedBitLosesNoBookmark(t *testing.T) {
	t.Parallel()
	original := sample(t)
	for position := range 22 * cellBytes {
		fsys := original.Clone()
		vfstest.Edit(t, fsys, path, vfstest.Flip(position))
		want := "a1c1b2"
		if position/cellBytes == newestEntryOfB/cellBytes {
			want = "a1b1c1"
		}
		if _, got, report := openDamaged(t, fsys); got != want || report == "" {
			t.Errorf("byte %d: found %q, reported %q", position, got, report)
		}
	}
}

func TestUnreadableSectorLosesOnlyItsRecords(t *testing.T) {
	fsys := sample(t)
	must(t, fsys.SetUnreadable(path, 0, 512))
	f, got, report := openDamaged(t, fsys)
	if got != "c1" || !strings.Contains(report, "byte 0: ") || !strings.Contains(report, "input/output error") {
		t.Errorf("found %q, reported %q", got, report)
	}
	must(t, f.Sync())
	wantDurable(t, fsys, f)
}

func TestDamageIsRepairedOnAFullDisk(t *testing.T) {
	fsys := sample(t)
	vfstest.Edit(t, fsys, path, vfstest.Zero(0, 200))
	vfstest.Fill(fsys)
	f, _, _ := openDamaged(t, fsys)
	put(t, f, "b", 3)
	must(t, f.Sync())
	wantDurable(t, fsys, f)
}

func TestNewerFormatIsRefused(t *testing.T) {
	fsys := sample(t)
	vfstest.Edit(t, fsys, path, func(file []byte) []byte {
		file[5]++
		cellAt(file, 0).seal(0)
		return file
	})
	if _, err := Open(path, vfs.On(fsys, Options{})); err == nil || !strings.Contains(err.Error(), "format 2") {
		t.Errorf("got %v", err)
	}
}

func FuzzOpen(f *testing.F) {
	f.Add(vfstest.Read(f, sample(f), path)[:22*cellBytes], false)
	f.Add(blankFile(8), true)
	f.Fuzz(func(t *testing.T, data []byte, resealed bool) {
		data = bytes.Clone(data)
		if resealed { // lets the fuzzer past the checksums
			for number := range len(data) / cellBytes {
				cellAt(data, number).seal(number)
			}
		}
		fsys := memfs.New()
		must(t, fsys.Mkdir("stream"))
		vfstest.Write(t, fsys, path, data)
		file, err := Open(path, vfs.On(fsys, Options{}))
		if err != nil && cellAt(data, 0).version() > formatVersion {
			return
		}
		must(t, err)
		if file.lastUse == math.MaxUint64 {
			return // no real file gets that far
		}
		put(t, file, "a", 7)
		must(t, file.Close())
		reopened := openSound(t, fsys)
		if len(reopened.List()) != len(file.List()) {
			t.Fatalf("stored %v, want %v", reopened.List(), file.List())
		}
		for _, want := range file.List() {
			if got, _ := reopened.Get(want.Tag); got != want {
				t.Fatalf("stored %v, want %v", got, want)
			}
		}
	})
}
