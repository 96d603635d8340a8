package offsets

import (
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"slices"
	"strings"
	"sync"

	"runnel/internal/storage/vfs"
)

// ErrFull reports that a new tag would exceed Options.MaxBookmarks.
var ErrFull = errors.New("offsets: too many bookmarks")

// Options configures Open. The zero value is ready to use.
type Options struct {
	// MaxBookmarks limits the number of tags; zero leaves only the limit of
	// 128 MiB of records. A file that already holds more keeps them.
	MaxBookmarks int
	// OnDamage, if set, is called by Open when the file is damaged. The error
	// names the file and the position of the first bad byte.
	OnDamage func(error)

	fileSystem
}

type fileSystem = vfs.Seam

// Bookmark is the place of one reader.
type Bookmark struct {
	// Tag is 1 to 255 arbitrary bytes.
	Tag    string
	Offset int64
	// Pinned is stored for the caller, to tell which bookmarks it may evict.
	Pinned bool
	// Acknowledged is stored for the caller, to tell a reader that has ever
	// answered a delivery from one that only listens.
	Acknowledged bool
	// Provisional is stored for the caller: how many offsets from Offset on the
	// reader has had without answering. It is from 0 to MaxProvisional.
	Provisional int64
}

// MaxProvisional is the highest value of [Bookmark].Provisional.
const MaxProvisional = 1<<40 - 1

// File is a bookmark file. It is safe for concurrent use, and holds a descriptor
// only while it has unsynced writes.
type File struct {
	fsys         vfs.FS
	path         string
	maxBookmarks int

	syncMu sync.Mutex // admits one Sync or Close at a time

	mu        sync.Mutex
	records   map[string]*record
	liveCells int // what the records need, placed or not
	lastUse   uint64
	byUse     useList
	// deletions are the latest ones, oldest first.
	deletions []deletion
	closed    bool

	cells    int // size of the file; 0 if there is none
	nextCell int // this cell and all after it are blank
	unplaced int // records for which the file had no room
	// behind means that the cells on disk may not match the placed records.
	behind         bool
	failedRewrites int   // in a row
	damagedBytes   int64 // size of a damaged file that has yet to be kept aside

	handle  vfs.File
	syncing vfs.File // the handle that a Sync is using, and will close
	round   uint64   // rises whenever a Sync begins
	dirty   bool     // changed since the last Sync began
	// Since then, moved lists the records that were moved, and reshaped says that more has happened.
	moved    *record
	reshaped bool
	// takenUse is lastUse as TakeMoves found it.
	takenUse uint64
	// nameDurable is false until we have synced the folder ourselves: a killed
	// process may have renamed the file and got no further.
	nameDurable bool

	// cellBuffer is made at the first write, since most streams never get a bookmark.
	cellBuffer []byte
}

// Open reads a bookmark file, and never writes: the file and its folder are made
// at the first Put. Damage is no error. It costs the bookmarks that were hit, and
// the next Sync or change copies the file to the folder "damaged" and replaces it.
func Open(path string, options Options) (*File, error) {
	f := &File{
		fsys:         vfs.Behind(options.fileSystem),
		path:         path,
		maxBookmarks: options.MaxBookmarks,
		records:      map[string]*record{},
		nextCell:     1,
		round:        1,
	}
	file, err := vfs.Salvage(f.fsys, path, maxFileBytes)
	if errors.Is(err, fs.ErrNotExist) {
		return f, nil
	}
	if err != nil {
		return nil, wrap(err)
	}
	damage, err := f.load(file)
	if err != nil {
		return nil, err
	}
	if damage != nil && options.OnDamage != nil {
		options.OnDamage(damage)
	}
	return f, nil
}

// Get returns the bookmark of a tag. That does not count as a use.
func (f *File) Get(tag string) (Bookmark, bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if r := f.records[tag]; r != nil {
		return r.Bookmark, true
	}
	return Bookmark{}, false
}

// List returns every bookmark, starting with the one that was Put longest ago.
func (f *File) List() []Bookmark {
	return slices.AppendSeq([]Bookmark{}, f.All())
}

// All yields what [File.List] returns, without a copy. The loop must not call the file's methods.
func (f *File) All() iter.Seq[Bookmark] {
	return func(yield func(Bookmark) bool) {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.byUse.all(func(r *record) bool { return yield(r.Bookmark) })
	}
}

// Put creates or replaces a bookmark. For a known tag that is one write and no
// allocation. After an error from the disk the bookmark is kept in memory, and
// the next Put or Sync tries to store it again.
func (f *File) Put(bookmark Bookmark) error {
	if len(bookmark.Tag) == 0 || len(bookmark.Tag) > maxTagBytes {
		return fmt.Errorf("offsets: a tag has 1 to %d bytes, not %d: %w", maxTagBytes, len(bookmark.Tag), fs.ErrInvalid)
	}
	if bookmark.Provisional < 0 || bookmark.Provisional > MaxProvisional {
		return fmt.Errorf("offsets: a provisional count is from 0 to %d, not %d: %w", int64(MaxProvisional), bookmark.Provisional, fs.ErrInvalid)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.closed {
		return wrap(fs.ErrClosed)
	}
	r := f.records[bookmark.Tag]
	if r == nil {
		cells := recordCells(len(bookmark.Tag))
		if f.maxBookmarks > 0 && len(f.records) >= f.maxBookmarks || f.liveCells+cells > maxLiveCells {
			return ErrFull
		}
		// The clone keeps us from pinning a larger buffer of the caller's.
		r = &record{Bookmark: Bookmark{Tag: strings.Clone(bookmark.Tag)}}
		f.records[r.Tag] = r
		f.liveCells += cells
		f.unplaced++
	}
	bookmark.Tag = r.Tag
	r.Bookmark = bookmark
	return wrap(f.store(r))
}

// Delete removes a bookmark, if there is one. Errors are as for Put.
func (f *File) Delete(tag string) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.closed {
		return wrap(fs.ErrClosed)
	}
	r := f.records[tag]
	if r == nil {
		return nil
	}
	delete(f.records, tag)
	f.liveCells -= recordCells(len(tag))
	f.byUse.remove(r)
	f.noteDeletion(r.Tag)
	if r.start == 0 {
		f.lastUse++
		f.unplaced--
		return nil
	}
	r.deleted = true
	return wrap(f.store(r))
}

// Close syncs any changes and releases the file. Get and List go on working,
// and a later change fails with [fs.ErrClosed].
func (f *File) Close() error {
	f.syncMu.Lock()
	defer f.syncMu.Unlock()
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.closed {
		return nil
	}
	f.closed = true
	if !f.dirty {
		return nil
	}
	return wrap(f.sync())
}

func wrap(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("offsets: %w", err)
}
