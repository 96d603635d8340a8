package private

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"runnel/internal/storage/vfs"
)

const (
	folderPrefix = "runnel-bench-"
	// markerName is written once a folder is locked. With it and no lock, the run is dead.
	markerName = "made-by-runnel-bench"
)

// Folder is a temporary folder, locked while it is in use.
type Folder struct {
	Path string // absolute
	lock io.Closer
}

// NewFolder makes a folder in parent. It first removes those that this user's
// killed runs have left there.
func NewFolder(parent string) (*Folder, error) {
	parent, err := filepath.Abs(parent)
	if err != nil {
		return nil, err
	}
	removeAbandoned(parent)
	path, err := os.MkdirTemp(parent, folderPrefix)
	if err != nil {
		return nil, err
	}
	lock, err := vfs.OS{}.Lock(path)
	if err != nil {
		return nil, errors.Join(err, os.Remove(path))
	}
	f := &Folder{path, lock}
	if err := os.WriteFile(filepath.Join(f.Path, markerName), nil, 0o600); err != nil {
		return nil, errors.Join(err, f.Remove())
	}
	return f, nil
}

// Remove deletes the folder and all that it holds.
func (f *Folder) Remove() error {
	defer f.lock.Close()
	return os.RemoveAll(f.Path)
}

// removeAbandoned is a courtesy, so it reports no failure.
func removeAbandoned(parent string) {
	entries, _ := os.ReadDir(parent)
	for _, entry := range entries {
		if !entry.IsDir() || !strings.HasPrefix(entry.Name(), folderPrefix) {
			continue
		}
		path := filepath.Join(parent, entry.Name())
		marker, err := os.Lstat(filepath.Join(path, markerName))
		if err != nil || int(marker.Sys().(*syscall.Stat_t).Uid) != os.Geteuid() {
			continue
		}
		if lock, err := (vfs.OS{}).Lock(path); err == nil {
			_ = (&Folder{path, lock}).Remove()
		}
	}
}
