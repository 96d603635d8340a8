package seglog

import (
	"container/list"
	"errors"
	"io/fs"
	"sync"
	"syscall"

	"runnel/internal/storage/vfs"
)

// fileCache keeps recently used segment files open. A file in use stays open
// even past the limit, and one with unsynced bytes may be in use by its Commit.
type fileCache struct {
	fs    vfs.FS
	limit int
	// decompressors holds *zstd.Decoder values, whose memory goes back when nothing is decompressed.
	decompressors *sync.Pool

	mu     sync.Mutex
	recent list.List // of *openFile, most recently used first
}

type openFile struct {
	vfs.File
	mode    vfs.Mode
	segment *segment

	// fileCache.mu guards these.
	users   int
	element *list.Element // nil once out of the cache; the last user then closes the file
}

// acquire returns the segment's file, open for at least mode. The caller releases it.
func (c *fileCache) acquire(seg *segment, mode vfs.Mode) (*openFile, error) {
	c.mu.Lock()
	if f := c.reuse(seg, mode); f != nil {
		c.mu.Unlock()
		return f, nil
	}
	c.mu.Unlock()

	compressedBytes := seg.compressedBytes.Load()
	file, err := openSegment(retryingFS{c.fs, c}, c.decompressors, seg.dir, seg.identity, mode)
	if err != nil {
		return nil, err
	}
	c.mu.Lock()
	var closing []vfs.File
	f := c.reuse(seg, mode)
	if f != nil {
		closing = append(closing, file)
	} else {
		f = &openFile{File: file, mode: mode, segment: seg, users: 1}
		// A plain file that was compressed meanwhile must not keep its room on the disk.
		if !seg.retired && compressedBytes == seg.compressedBytes.Load() {
			closing = c.detach(seg.file, closing)
			seg.file, f.element = f, c.recent.PushFront(f)
			closing = c.shrink(c.limit, closing)
		}
	}
	c.mu.Unlock()
	closeAll(closing)
	return f, nil
}

// acquireIfOpen returns nil unless the file is open for writing.
func (c *fileCache) acquireIfOpen(seg *segment) *openFile {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.reuse(seg, vfs.Write)
}

func (c *fileCache) reuse(seg *segment, mode vfs.Mode) *openFile {
	f := seg.file
	if f == nil || f.mode == vfs.Read && mode != vfs.Read {
		return nil
	}
	f.users++
	c.recent.MoveToFront(f.element)
	return f
}

func (c *fileCache) release(f *openFile) {
	c.mu.Lock()
	f.users--
	var closing []vfs.File
	if f.users == 0 && f.element == nil {
		closing = append(closing, f.File)
	}
	if f.users == 0 {
		closing = c.shrink(c.limit, closing)
	}
	c.mu.Unlock()
	closeAll(closing)
}

// evict closes the segment's file once its users are done, so that the next
// user opens it afresh. With retire set it is never cached again.
func (c *fileCache) evict(seg *segment, retire bool) {
	c.mu.Lock()
	seg.retired = seg.retired || retire
	closing := c.detach(seg.file, nil)
	c.mu.Unlock()
	closeAll(closing)
}

// shrink detaches idle files until at most limit are cached.
func (c *fileCache) shrink(limit int, closing []vfs.File) []vfs.File {
	for element := c.recent.Back(); element != nil && c.recent.Len() > limit; {
		f := element.Value.(*openFile)
		element = element.Prev()
		if f.users == 0 {
			closing = c.detach(f, closing)
		}
	}
	return closing
}

// detach takes f, if any, out of the cache, and adds it to closing if it is idle.
func (c *fileCache) detach(f *openFile, closing []vfs.File) []vfs.File {
	if f == nil {
		return closing
	}
	c.recent.Remove(f.element)
	f.element, f.segment.file = nil, nil
	if f.users == 0 {
		closing = append(closing, f.File)
	}
	return closing
}

func closeAll(files []vfs.File) {
	for _, file := range files {
		file.Close()
	}
}

// retryingFS closes the cache's idle files and tries again when the process is
// out of descriptors.
type retryingFS struct {
	vfs.FS
	cache *fileCache
}

func (t retryingFS) Open(path string, mode vfs.Mode) (vfs.File, error) {
	file, err := t.FS.Open(path, mode)
	if t.closeIdleFiles(err) {
		return t.FS.Open(path, mode)
	}
	return file, err
}

func (t retryingFS) List(dir string) ([]vfs.Entry, error) {
	entries, err := t.FS.List(dir)
	if t.closeIdleFiles(err) {
		return t.FS.List(dir)
	}
	return entries, err
}

func (t retryingFS) SyncDir(dir string) error {
	err := t.FS.SyncDir(dir)
	if t.closeIdleFiles(err) {
		return t.FS.SyncDir(dir)
	}
	return err
}

// closeIdleFiles reports whether err is a lack of descriptors, and if so frees what it can.
func (t retryingFS) closeIdleFiles(err error) bool {
	if !errors.Is(err, syscall.EMFILE) && !errors.Is(err, syscall.ENFILE) {
		return false
	}
	t.cache.mu.Lock()
	closing := t.cache.shrink(0, nil)
	t.cache.mu.Unlock()
	closeAll(closing)
	return true
}

// isShortage reports whether an error says nothing about a file's contents:
// the process lacks descriptors, memory or permission, and may try again.
func isShortage(err error) bool {
	return errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE) ||
		errors.Is(err, syscall.ENOMEM) || errors.Is(err, fs.ErrPermission)
}
