package commitlog

import (
	"errors"
	"io/fs"
	"iter"
	"path/filepath"
	"sync"

	"runnel/internal/storage/vfs"
)

// newFolders keeps track of the folders that were made without a sync of their parents.
type newFolders struct {
	fs   vfs.FS
	root string

	mu sync.Mutex
	// unsynced has, for each such parent, the value of made when it last changed.
	unsynced map[string]uint64
	made     uint64
}

// parents yields the folders above dir, up to the root.
func (n *newFolders) parents(dir string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for dir != n.root && dir != filepath.Dir(dir) {
			dir = filepath.Dir(dir)
			if !yield(dir) {
				return
			}
		}
	}
}

// MakeFolder makes a folder and its missing parents, for a [Created] entry. It syncs nothing.
func (l *Log) MakeFolder(dir string) error {
	n := &l.folders
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.unsynced == nil {
		n.unsynced = make(map[string]uint64)
	}
	n.made++
	for parent := range n.parents(dir) {
		n.unsynced[parent] = n.made
	}
	return vfs.MakeDirs(n.fs, dir)
}

// SyncParents makes the way to a folder durable, if MakeFolder has made any of it.
func (l *Log) SyncParents(dir string) error {
	if l == nil {
		return nil
	}
	n := &l.folders
	for parent := range n.parents(dir) {
		n.mu.Lock()
		changed := n.unsynced[parent]
		n.mu.Unlock()
		if changed == 0 {
			continue
		}
		if err := n.fs.SyncDir(parent); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		n.mu.Lock()
		if n.unsynced[parent] == changed {
			delete(n.unsynced, parent)
		}
		n.mu.Unlock()
	}
	return nil
}
