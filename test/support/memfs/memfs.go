package memfs

import (
	"io"
	"maps"
	"path"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"

	"runnel/internal/storage/vfs"
)

const (
	blockBytes           = 4096
	defaultCapacityBytes = 1 << 40
)

// FS is a file system in memory. It is safe for concurrent use.
type FS struct {
	hook atomic.Pointer[func(Op) error]

	mu            sync.Mutex // guards what follows, and every node and open file
	root          *node
	moves         []move // changes to folders that are not on the disk yet, oldest first
	capacityBytes int64
	usedBytes     int64
	maxOpenFiles  int
	openFiles     int
	counts        Counts
}

var _ vfs.FS = (*FS)(nil)

// node is a folder if names is not nil, and otherwise a file.
type node struct {
	names     map[string]*node
	diskNames map[string]*node
	locked    bool

	content
	openCount int
	removed   bool
}

func newFolder() *node {
	return &node{names: map[string]*node{}, diskNames: map[string]*node{}}
}

func (n *node) isFolder() bool { return n.names != nil }

func (n *node) usedBytes() int64 {
	if n.isFolder() {
		return blockBytes
	}
	return wholeBlocks(int64(len(n.visible.bytes)))
}

func wholeBlocks(size int64) int64 { return (size + blockBytes - 1) / blockBytes * blockBytes }

// New returns an empty file system with room for a terabyte.
func New() *FS { return &FS{root: newFolder(), capacityBytes: defaultCapacityBytes} }

// place is a name in a folder, taken or not. The zero place is nowhere.
type place struct {
	folder *node
	name   string
}

// locate returns the place that a path names, and what is there, if anything.
func (m *FS) locate(name string) (place, *node, error) {
	at, found := place{}, m.root
	for part := range strings.SplitSeq(path.Clean(name), "/") {
		switch {
		case part == "" || part == ".":
			continue
		case found == nil:
			return place{}, nil, syscall.ENOENT
		case !found.isFolder():
			return place{}, nil, syscall.ENOTDIR
		}
		at, found = place{found, part}, found.names[part]
	}
	return at, found, nil
}

func (m *FS) locateExisting(name string) (place, *node, error) {
	at, found, err := m.locate(name)
	if err == nil && found == nil {
		err = syscall.ENOENT
	}
	return at, found, err
}

func (m *FS) locateFolder(name string) (*node, error) {
	_, found, err := m.locateExisting(name)
	if err == nil && !found.isFolder() {
		err = syscall.ENOTDIR
	}
	return found, err
}

// do runs the hook, and then the operation under the lock.
func (m *FS) do(kind Kind, name string, operation func() error) error {
	if err := m.before(kind, name); err != nil {
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	return fail(kind, name, operation())
}

// Open implements vfs.FS.
func (m *FS) Open(name string, mode vfs.Mode) (vfs.File, error) {
	kind := OpOpen
	if mode == vfs.Create {
		kind = OpCreate
	}
	var opened vfs.File
	err := m.do(kind, name, func() error {
		at, found, err := m.locate(name)
		switch {
		case m.outOfDescriptors():
			return syscall.EMFILE
		case err != nil:
			return err
		case found == nil && mode != vfs.Create:
			return syscall.ENOENT
		case found == nil:
			found = &node{}
			m.move(found, place{}, at)
		case found.isFolder():
			return syscall.EISDIR
		case mode == vfs.Create:
			m.usedBytes -= found.usedBytes()
			found.truncate(0)
		}
		found.openCount++
		m.openFiles++
		opened = &file{fsys: m, node: found, path: name, writable: mode != vfs.Read}
		return nil
	})
	return opened, err
}

// Mkdir implements vfs.FS.
func (m *FS) Mkdir(name string) error {
	return m.do(OpMkdir, name, func() error {
		at, found, err := m.locate(name)
		switch {
		case err != nil:
			return err
		case found != nil:
			return syscall.EEXIST
		case m.freeBytes() < blockBytes:
			return syscall.ENOSPC
		}
		m.usedBytes += blockBytes
		m.move(newFolder(), place{}, at)
		return nil
	})
}

// Remove implements vfs.FS.
func (m *FS) Remove(name string) error {
	return m.do(OpRemove, name, func() error {
		at, found, err := m.locateExisting(name)
		switch {
		case err != nil:
			return err
		case found == m.root:
			return syscall.EBUSY
		case len(found.names) > 0:
			return syscall.ENOTEMPTY
		}
		m.move(found, at, place{})
		m.discard(found)
		return nil
	})
}

// Rename implements vfs.FS.
func (m *FS) Rename(oldPath, newPath string) error {
	return m.do(OpRename, oldPath, func() error {
		from, moved, err := m.locateExisting(oldPath)
		if err != nil {
			return err
		}
		to, replaced, err := m.locate(newPath)
		switch {
		case err != nil:
			return err
		case moved == replaced:
			return nil
		case moved == m.root || strings.HasPrefix(path.Join("/", newPath), path.Join("/", oldPath)+"/"):
			return syscall.EINVAL
		case replaced == nil:
		case replaced.isFolder() && !moved.isFolder():
			return syscall.EISDIR
		case !replaced.isFolder() && moved.isFolder():
			return syscall.ENOTDIR
		case len(replaced.names) > 0:
			return syscall.ENOTEMPTY
		default:
			m.discard(replaced)
		}
		m.move(moved, from, to)
		return nil
	})
}

// discard frees the space of a node without a name, once nobody has it open.
func (m *FS) discard(n *node) {
	n.removed = true
	if n.openCount == 0 {
		m.usedBytes -= n.usedBytes()
	}
}

// List implements vfs.FS.
func (m *FS) List(dir string) ([]vfs.Entry, error) {
	var entries []vfs.Entry
	err := m.do(OpList, dir, func() error {
		folder, err := m.openFolder(dir)
		if err != nil {
			return err
		}
		for _, name := range slices.Sorted(maps.Keys(folder.names)) {
			entries = append(entries, vfs.Entry{Name: name, IsDir: folder.names[name].isFolder()})
		}
		return nil
	})
	return entries, err
}

// openFolder is for calls that need a descriptor on a real system.
func (m *FS) openFolder(dir string) (*node, error) {
	if m.outOfDescriptors() {
		return nil, syscall.EMFILE
	}
	return m.locateFolder(dir)
}

// SyncDir implements vfs.FS.
func (m *FS) SyncDir(dir string) error {
	if skip, err := m.beforeSync(OpSyncDir, dir); skip || err != nil {
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	folder, err := m.openFolder(dir)
	if err != nil {
		return fail(OpSyncDir, dir, err)
	}
	m.counts.DirSyncs++
	m.syncMoves(folder)
	return nil
}

// SyncFiles implements vfs.FS.
func (m *FS) SyncFiles(files []vfs.File) []error {
	errs := make([]error, len(files))
	for i, file := range files {
		errs[i] = file.Sync()
	}
	return errs
}

// Space implements vfs.FS.
func (m *FS) Space(dir string) (vfs.Space, error) {
	var space vfs.Space
	err := m.do(OpSpace, dir, func() error {
		_, _, err := m.locateExisting(dir)
		if err == nil {
			space = vfs.Space{TotalBytes: m.capacityBytes, FreeBytes: m.freeBytes()}
		}
		return err
	})
	return space, err
}

// SettleSpace implements vfs.FS.
func (m *FS) SettleSpace(string) {}

// Lock implements vfs.FS.
func (m *FS) Lock(dir string) (io.Closer, error) {
	var held io.Closer
	err := m.do(OpLock, dir, func() error {
		folder, err := m.openFolder(dir)
		if err != nil {
			return err
		}
		if folder.locked {
			return vfs.ErrLocked
		}
		folder.locked = true
		held = &lock{fsys: m, folder: folder}
		return nil
	})
	return held, err
}

type lock struct {
	fsys   *FS
	folder *node // nil once released
}

func (l *lock) Close() error {
	l.fsys.mu.Lock()
	defer l.fsys.mu.Unlock()
	if l.folder != nil {
		l.folder.locked, l.folder = false, nil
	}
	return nil
}
