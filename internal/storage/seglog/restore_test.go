package seglog

import (
	"bytes"
	"fmt"
	"math"
	"path/filepath"
	"testing"

	"runnel/internal/storage/vfs"
	"runnel/test/support/memfs"
	"runnel/test/support/vfstest"
)

func TestCompressedSegmentIsRestoredFromEitherKindOfFile(t *testing.T) {
	t.Parallel()
	const records = 60
	compressed := segmentPath("/log", 1, compressedSuffix)
	for name, lose := range map[string]func(disk *memfs.FS){
		"missing": func(disk *memfs.FS) { vfstest.Must(t, disk.Remove(compressed)) },
		"damaged": func(disk *memfs.FS) { vfstest.Edit(t, disk, compressed, vfstest.Flip(100)) },
	} {
		for _, lentCompressed := range []bool{false, true} {
			disk := memfs.New()
			store := NewStore(Options{FS: disk})
			open := func() *Log {
				log, err := store.Open("/log", LogOptions{SegmentBytes: 200 << 10})
				vfstest.Must(t, err)
				return log
			}
			lend := func(names ...string) {
				vfstest.Must(t, vfs.EnsureDir(disk, "/lent"))
				for _, name := range names {
					vfstest.Write(t, disk, filepath.Join("/lent", filepath.Base(name)), vfstest.Read(t, disk, name))
				}
			}
			body := func(i int) []byte { return bytes.Repeat(fmt.Appendf(nil, "%4d ", i), 1000) }
			log := open()
			for i := range records {
				receipt, err := log.Append([]Record{{Body: body(i)}})
				vfstest.Must(t, err)
				vfstest.Must(t, receipt.Commit.Wait())
			}
			if !lentCompressed {
				lend(segmentPath("/log", 1, segmentSuffix))
			}
			_, err := log.Compress(math.MaxInt64)
			vfstest.Must(t, err)
			vfstest.Must(t, log.Close())
			if lentCompressed {
				lend(compressed)
			}
			lose(disk)

			log = open()
			vfstest.Must(t, log.Verify(nil))
			wanted, err := log.Holes()
			vfstest.Must(t, err)
			restored, err := log.Restore("/lent", &wanted, false)
			vfstest.Must(t, err)
			if restored.Len() == 0 || restored.Len() != wanted.Len() {
				t.Fatalf("%s, %v: %d of %d records are restored", name, lentCompressed, restored.Len(), wanted.Len())
			}
			vfstest.Must(t, log.Close())

			log = open()
			reader := log.NewReader(1, nil)
			for i := range records {
				entry, err := reader.Next()
				for entry == nil && err == nil {
					entry, err = reader.Next()
				}
				if err != nil || !bytes.Equal(entry.Body, body(i)) {
					t.Fatalf("%s, %v: record %d: %v", name, lentCompressed, i, err)
				}
			}
			reader.Close()
			vfstest.Must(t, log.Close())
			if store.Bytes() != 0 {
				t.Errorf("%s, %v: %d bytes are still counted", name, lentCompressed, store.Bytes())
			}
			store.Close()
		}
	}
}
