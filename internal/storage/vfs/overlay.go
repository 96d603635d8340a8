package vfs

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"path/filepath"
	"strings"
	"sync"

	"runnel/internal/order"
)

// Overlay is a view of a file system that keeps new folders, new files and writes in
// memory, and leaves the one below as it is. Syncs do nothing, and names cannot be removed
// or changed. Writes must not run beside other uses of the same file.
type Overlay struct {
	FS

	mu    sync.Mutex
	files map[string]*patches
	// added has the new names in each folder, and an entry for each new folder.
	added map[string][]Entry
}

// NewOverlay returns a view of fsys that differs in nothing yet.
func NewOverlay(fsys FS) *Overlay {
	return &Overlay{FS: ReadOnly(fsys), files: make(map[string]*patches), added: make(map[string][]Entry)}
}

// Reset has the view differ in nothing again.
func (o *Overlay) Reset() {
	o.mu.Lock()
	defer o.mu.Unlock()
	clear(o.files)
	clear(o.added)
}

// Differs reports whether any name or byte was added or changed.
func (o *Overlay) Differs() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, p := range o.files {
		if len(p.writes) > 0 {
			return true
		}
	}
	return len(o.added) > 0
}

// patches is how a file differs from the one below, of which baseBytes count.
type patches struct {
	size, baseBytes int64
	writes          []patch
}

type patch struct {
	position int64
	data     []byte
}

func (*Overlay) SyncDir(string) error           { return nil }
func (*Overlay) SyncFiles(files []File) []error { return make([]error, len(files)) }

func (o *Overlay) add(path string, isDir bool) {
	dir := filepath.Dir(path)
	o.added[dir] = append(o.added[dir], Entry{Name: filepath.Base(path), IsDir: isDir})
}

func (o *Overlay) Mkdir(path string) error {
	if _, err := o.List(path); !errors.Is(err, fs.ErrNotExist) {
		return pathError("mkdir", path, fs.ErrExist)
	}
	o.mu.Lock()
	_, hasParent := o.added[filepath.Dir(path)]
	o.mu.Unlock()
	if !hasParent {
		if _, err := o.List(filepath.Dir(path)); err != nil {
			return err
		}
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	o.add(path, true)
	o.added[path] = nil
	return nil
}

func (o *Overlay) List(dir string) ([]Entry, error) {
	entries, err := o.FS.List(dir)
	o.mu.Lock()
	defer o.mu.Unlock()
	added, known := o.added[dir]
	if !known || ignoring(fs.ErrNotExist, err) != nil {
		return entries, err
	}
	entries = append(entries, added...)
	order.Sort(entries, func(a, b Entry) int { return strings.Compare(a.Name, b.Name) })
	return entries, nil
}

func (o *Overlay) Open(path string, mode Mode) (File, error) {
	base, size, err := openSized(o.FS, path)
	o.mu.Lock()
	defer o.mu.Unlock()
	p := o.files[path]
	switch {
	case ignoring(fs.ErrNotExist, err) != nil, p == nil && err != nil && mode != Create:
		return nil, err
	case p == nil && mode == Read:
		return overlayFile{base, &patches{size: size, baseBytes: size}}, nil
	case p == nil:
		p = &patches{size: size, baseBytes: size}
		o.files[path] = p
		if err != nil {
			o.add(path, false)
		}
	}
	if mode == Create {
		*p = patches{}
	}
	return overlayFile{base, p}, nil
}

type overlayFile struct {
	base File // nil for a new file
	*patches
}

func (f overlayFile) Size() (int64, error) { return f.size, nil }
func (overlayFile) Sync() error            { return nil }

func (f overlayFile) Close() error {
	if f.base == nil {
		return nil
	}
	return f.base.Close()
}

func (f overlayFile) Truncate(size int64) error {
	f.size, f.baseBytes = size, min(f.baseBytes, size)
	for i, w := range f.writes {
		f.writes[i].data = w.data[:max(min(int64(len(w.data)), size-w.position), 0)]
	}
	return nil
}

func (f overlayFile) WriteAt(data []byte, position int64) (int, error) {
	present := make([]byte, len(data))
	if n, _ := f.ReadAt(present, position); n < len(data) || !bytes.Equal(present, data) {
		copy(present, data)
		f.writes, f.size = append(f.writes, patch{position, present}), max(f.size, position+int64(len(data)))
	}
	return len(data), nil
}

func (f overlayFile) ReadAt(buffer []byte, position int64) (n int, err error) {
	n = int(max(min(int64(len(buffer)), f.size-position), 0))
	if n < len(buffer) {
		err = io.EOF
	}
	clear(buffer[:n])
	if below := min(int64(n), f.baseBytes-position); below > 0 {
		if got, baseErr := f.base.ReadAt(buffer[:below], position); ignoring(io.EOF, baseErr) != nil {
			n, err = got, baseErr
		}
	}
	for _, w := range f.writes {
		from, to := max(position, w.position), min(position+int64(n), w.position+int64(len(w.data)))
		if from < to {
			copy(buffer[from-position:], w.data[from-w.position:to-w.position])
		}
	}
	return n, err
}
