package datadir

import (
	"errors"
	"io/fs"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"runnel/internal/storage/vfs"
)

const asidePrefix = "queue-"

// SetAside moves a queue's folder to the damaged ones, and returns where it then is.
func (f Folder) SetAside(id uint64) (string, error) {
	dir := f.QueueDir(id)
	if err := vfs.EnsureDir(f.fs, f.DamagedDir()); err != nil {
		return dir, err
	}
	taken, err := f.fs.List(f.DamagedDir())
	if err != nil {
		return dir, err
	}
	name := asidePrefix + filepath.Base(dir)
	for slices.ContainsFunc(taken, func(entry vfs.Entry) bool { return entry.Name == name }) {
		name += "+"
	}
	aside := filepath.Join(f.DamagedDir(), name)
	if err := f.fs.Rename(dir, aside); err != nil {
		return dir, err
	}
	return aside, errors.Join(f.fs.SyncDir(f.DamagedDir()), f.fs.SyncDir(f.QueuesDir()))
}

// QueuesAside lists the queues that have a folder among the damaged ones.
func (f Folder) QueuesAside() (ids []uint64, err error) {
	entries, err := f.fs.List(f.DamagedDir())
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, entry := range entries {
		digits, isQueue := strings.CutPrefix(entry.Name, asidePrefix)
		if id, err := strconv.ParseUint(digits, 10, 62); err == nil && isQueue && entry.IsDir {
			ids = append(ids, id)
		}
	}
	return ids, err
}

// BringBack returns such a folder to its place, unless the queue has a new one.
func (f Folder) BringBack(id uint64) error {
	err := f.fs.Rename(filepath.Join(f.DamagedDir(), asidePrefix+strconv.FormatUint(id, 10)), f.QueueDir(id))
	if errors.Is(err, fs.ErrExist) {
		return nil
	}
	if err != nil {
		return err
	}
	return errors.Join(f.fs.SyncDir(f.QueuesDir()), f.fs.SyncDir(f.DamagedDir()))
}
