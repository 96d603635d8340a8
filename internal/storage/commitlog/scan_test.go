package commitlog

import (
	"encoding/binary"
	"testing"

	"runnel/internal/storage/vfs"
	"runnel/test/support/memfs"
	"runnel/test/support/vfstest"
)

// One new salt in some thousands makes the first stale record look as if it went on past the end.
func TestAnEmptiedFileIsNeverTakenForOneCutShort(t *testing.T) {
	disk := memfs.New()
	l := New(Options{FS: disk, Dir: "/"})
	l.Start(0, 0)
	vfstest.Must(t, l.Append(Entry{Kind: Appended, Path: "/log", Data: []byte("a")}))
	f := &l.files[0]
	contents, err := vfs.ReadFile(disk, f.path, maxFileBytes)
	vfstest.Must(t, err)
	vfstest.Must(t, f.writeHeader(uint64(binary.LittleEndian.Uint32(contents[pageBytes:])^uint32(len(contents)))))

	after := New(Options{FS: disk, Dir: "/", OnDamage: func(problem string) { t.Error(problem) }})
	vfstest.Must(t, after.Replay())
}
