package seglog

import (
	"errors"
	"hash/crc32"
	"io"
	"io/fs"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"

	"runnel/internal/buffers"
	"runnel/internal/storage/commitlog"
	"runnel/internal/storage/vfs"
)

// maxLoggedBytes is the most of one segment that a round puts in the commit log.
// More is not worth writing twice.
const maxLoggedBytes = 64 << 10

// loggedFiles knows what a log's files hold that is durable only through the
// commit log, and is its [commitlog.Owner].
type loggedFiles struct {
	fs      vfs.FS
	commits *commitlog.Log
	dir     string

	// syncMu is held through every sync of the segments, since only one sync may be
	// told of a failure that concerns the bytes of both.
	syncMu sync.Mutex
	// unnamed says that the folder, the manifest and the first segment are such files.
	unnamed bool
	// rewriteInDoubt says that a sync has failed since the last [holder.SyncRewritten].
	rewriteInDoubt bool

	mu      sync.Mutex
	extents []extent
	// failed has the segments of which a sync has failed. Later syncs of them prove nothing.
	failed    map[identity]error
	anyFailed atomic.Bool
	// deleted says that the files need no checkpoint; see [Log.MarkDeleted].
	deleted atomic.Bool
}

// extent is a run of whole batches, none longer than maxLoggedBytes.
type extent struct {
	identity
	from, to int64
}

// add comes before the extent's entry is appended, or a checkpoint could miss it.
func (f *loggedFiles) add(e extent) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if n := len(f.extents); n > 0 && f.extents[n-1].identity == e.identity && f.extents[n-1].to == e.from {
		f.extents[n-1].to = e.to
	} else {
		f.extents = append(f.extents, e)
	}
}

// any reports whether the next checkpoint has something to sync.
func (f *loggedFiles) any() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return len(f.extents) > 0
}

func (f *loggedFiles) failure(id identity) error {
	if !f.anyFailed.Load() {
		return nil
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.failed[id]
}

// fail needs syncMu.
func (f *loggedFiles) fail(id identity, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.failed == nil {
		f.failed = make(map[identity]error)
	}
	f.failed[id], f.rewriteInDoubt = err, true
	f.anyFailed.Store(true)
}

// afterOwnSync completes a sync of a segment's file, with syncMu still held, and returns its result.
func (f *loggedFiles) afterOwnSync(id identity, err error) error {
	if f.commits == nil {
		return err
	}
	if err != nil {
		f.fail(id, err)
		return err
	}
	if f.unnamed {
		err = f.checkpoint()
	}
	return errors.Join(err, f.failure(id))
}

// Checkpoint implements [commitlog.Owner].
func (f *loggedFiles) Checkpoint() error {
	f.syncMu.Lock()
	defer f.syncMu.Unlock()
	return f.checkpoint()
}

func (f *loggedFiles) checkpoint() error {
	f.mu.Lock()
	extents := f.extents
	f.extents = nil
	f.mu.Unlock()
	if f.deleted.Load() {
		return nil
	}
	err := f.syncExtents(extents)
	if err != nil {
		f.mu.Lock()
		f.extents = append(extents, f.extents...)
		f.mu.Unlock()
	}
	return err
}

func (f *loggedFiles) syncExtents(extents []extent) error {
	syncFolder, rewrite := f.unnamed, false
	for len(extents) > 0 {
		id := extents[0].identity
		n := 1
		for n < len(extents) && extents[n].identity == id {
			n++
		}
		switch err := f.syncSegment(extents[:n]); {
		case isShortage(err):
			return err
		case errors.Is(err, fs.ErrNotExist):
			// A power cut must not bring a dropped or compressed segment back without these bytes.
			syncFolder = true
		case err != nil:
			f.fail(id, err)
			rewrite = true
		default:
			rewrite = rewrite || f.failure(id) != nil
		}
		extents = extents[n:]
	}
	if rewrite {
		if err := f.rewrite(); err != nil {
			return err
		}
	}
	if !syncFolder {
		return nil
	}
	if err := f.fs.SyncDir(f.dir); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := f.commits.SyncParents(f.dir); err != nil {
		return err
	}
	f.unnamed = false
	return nil
}

// syncSegment also reads the extents back. The file may have been closed since they
// were written, and the kernel forgets a failed write along with the file's pages.
func (f *loggedFiles) syncSegment(extents []extent) error {
	file, err := f.fs.Open(segmentPath(f.dir, extents[0].base, segmentSuffix), vfs.Read)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := file.Sync(); err != nil {
		return err
	}
	for _, e := range extents {
		if err := e.verify(file); err != nil {
			return err
		}
	}
	if f.unnamed {
		return vfs.SyncFile(f.fs, filepath.Join(f.dir, manifestName))
	}
	return nil
}

// rewrite writes and syncs again all that the commit log has of the folder.
func (f *loggedFiles) rewrite() error {
	var written []string
	err := f.commits.Entries(f.dir, func(entries []commitlog.Entry) error {
		r := redo{fs: f.fs, dir: f.dir, inUse: true}
		err := r.run(entries)
		written = append(written, r.unsynced.Files...)
		return err
	})
	for _, path := range slices.Compact(slices.Sorted(slices.Values(written))) {
		if syncErr := vfs.SyncFile(f.fs, path); !errors.Is(syncErr, fs.ErrNotExist) {
			err = errors.Join(err, syncErr)
		}
	}
	return err
}

// verify fails unless the file holds the extent's batches.
func (e *extent) verify(file io.ReaderAt) error {
	buffer := buffers.Get(int(min(e.to-e.from, 2*maxLoggedBytes)))
	defer buffer.Release()
	for position := e.from; position < e.to; {
		data := buffer.B[:min(int64(cap(buffer.B)), e.to-position)]
		if err := readFull(file, data, position); err != nil {
			return err
		}
		intact := e.intactBytes(data, position)
		if intact == 0 {
			return errChecksum
		}
		position += int64(intact)
	}
	return nil
}

// intactBytes returns the length of the good batches with which data, from position, begins.
func (id *identity) intactBytes(data []byte, position int64) (n int) {
	for {
		f, ok := id.parseFrame(data[n:], position+int64(n))
		if !ok || f.size > len(data)-n || crc32.Update(f.crcSeed, castagnoli, data[n+frameBytes:n+f.size]) != f.crc {
			return n
		}
		n += f.size
	}
}
