package commitlog

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io/fs"
	"math/rand/v2"
	"path/filepath"
	"sync/atomic"

	"runnel/internal/buffers"
	"runnel/internal/storage/vfs"
)

const (
	magic       = "runlcom\x01"
	headerBytes = len(magic) + 8 + 4
	// headerCopyAt puts the header's second copy in a sector of its own.
	headerCopyAt = pageBytes / 2

	maxFileBytes        = 16 << 20
	maxCompressionRatio = 6
	// A file grows by room for so many more records. The most holds up one sync on a card for 50 ms.
	growthRecords  = 32
	maxGrowthBytes = 1 << 20
	// tailBytes follow the last record of a file that was cut on purpose. They are
	// too few for a record's header. Any other file goes on for at least a page.
	tailBytes = recordHeaderBytes / 2

	// markerPrefix and a file's name make that of an empty file, which says that the other exists.
	markerPrefix = "needs-"
)

// FileNames are those of the log's files in its folder.
var FileNames = [2]string{"commit-log.a", "commit-log.b"}

// file is one of the log's two files. It belongs to the writer while it is empty or
// active, and to the checkpoint while it is sealed.
type file struct {
	fs     vfs.FS
	path   string
	handle vfs.File // nil until the file is made
	size   atomic.Int64

	// These change under Log.mu once the file has owners. An empty file has none.
	owners     map[string]Owner
	salt       uint64
	end        int64
	entryBytes int64
}

func (f *file) markerPath() string {
	return filepath.Join(filepath.Dir(f.path), markerPrefix+filepath.Base(f.path))
}

func headerPage(salt uint64) []byte {
	header := binary.LittleEndian.AppendUint64([]byte(magic), salt)
	header = binary.LittleEndian.AppendUint32(header, crc32.Checksum(header, castagnoli))
	page := make([]byte, pageBytes)
	copy(page, header)
	copy(page[headerCopyAt:], header)
	return page
}

func parseHeader(header []byte) (salt uint64, ok bool) {
	checked := header[:headerBytes-4]
	ok = string(checked[:len(magic)]) == magic && crc32.Checksum(checked, castagnoli) == binary.LittleEndian.Uint32(header[len(checked):])
	return binary.LittleEndian.Uint64(header[len(magic):]), ok
}

// newSalt has its top bit of the length's mask set, so that zeros are no record.
func newSalt() uint64 { return rand.Uint64() | 1<<31 }

// makeRoom reports whether the file can take so many more bytes without growing.
// A sync that changes no size writes no metadata, so it grows in large steps. They are
// synced first and leave a page to spare, so that no power cut makes the file look cut short.
func (f *file) makeRoom(bytes, limit int64, mayGrow func(bytes int64) bool) bool {
	end := max(f.end, pageBytes) + bytes + pageBytes
	grown := min(end+min(end, growthRecords*bytes, maxGrowthBytes), limit)
	switch {
	case end > limit:
		return false
	case end <= f.size.Load():
		return true
	case mayGrow != nil && !mayGrow(grown-f.size.Load()), f.handle == nil && f.create() != nil:
		return false
	}
	size := f.size.Load()
	zeros := buffers.Get(int(grown - size))
	defer zeros.Release()
	zeros.B = zeros.B[:grown-size]
	clear(zeros.B)
	if _, err := f.handle.WriteAt(zeros.B, size); err != nil || f.handle.Sync() != nil {
		_ = f.handle.Truncate(max(size, f.end+tailBytes)) // zeros that stay only take room
		return false
	}
	f.size.Store(grown)
	return true
}

func (f *file) create() error {
	salt := newSalt()
	if err := vfs.WriteAtomic(f.fs, f.path, append(headerPage(salt), make([]byte, tailBytes)...)); err != nil {
		return err
	}
	// Without its marker the file works as well, and only its loss goes unreported.
	if marker, err := f.fs.Open(f.markerPath(), vfs.Create); err == nil {
		marker.Close()
		_ = f.fs.SyncDir(filepath.Dir(f.path))
	}
	handle, err := f.fs.Open(f.path, vfs.Write)
	if err != nil {
		return err
	}
	f.handle, f.salt, f.end = handle, salt, pageBytes
	f.size.Store(pageBytes)
	return nil
}

// append writes and syncs a record, for which there is room.
func (f *file) append(record *buffers.Buffer, number uint64) error {
	finishRecord(record.B, f.salt, f.end, number)
	pages := record.B[:wholePages(len(record.B))]
	clear(pages[len(record.B):])
	_, err := f.handle.WriteAt(pages, f.end)
	if err == nil {
		err = f.fs.SyncFiles([]vfs.File{f.handle})[0]
	}
	if err != nil {
		f.takeBack()
	}
	return err
}

// takeBack erases a record that failed, as far as the disk allows, since its messages may be nacked.
func (f *file) takeBack() {
	if f.handle.Truncate(f.end+tailBytes) == nil {
		f.size.Store(f.end)
	} else {
		_, _ = f.handle.WriteAt(make([]byte, recordHeaderBytes), f.end)
	}
	_ = f.handle.Sync()
}

// writeHeader durably voids all records.
func (f *file) writeHeader(salt uint64) error {
	if _, err := f.handle.WriteAt(headerPage(salt), 0); err != nil {
		return err
	}
	return f.handle.Sync()
}

func (f *file) close() {
	if f.handle != nil {
		f.handle.Close()
		f.handle = nil
	}
}

// remove is durable, even if it was an earlier process that removed the file.
func (f *file) remove() error {
	f.close()
	for _, path := range [...]string{f.markerPath(), f.path} {
		if err := f.fs.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		if err := f.fs.SyncDir(filepath.Dir(path)); err != nil {
			return err
		}
	}
	f.size.Store(0)
	return nil
}
