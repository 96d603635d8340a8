package commitlog

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"sync"

	"runnel/internal/storage/vfs"
)

// Unsynced is what must be synced for redone entries to be durable.
type Unsynced struct {
	Files []string
	// Names says that the path, a folder, must be too, and those above it.
	Names bool
	// bookmarks says that the path is a bookmark file.
	bookmarks bool
}

// add lists no file twice, since a long replay comes to each many times.
func (u Unsynced) add(more Unsynced) Unsynced {
	for _, file := range more.Files {
		if !slices.Contains(u.Files, file) {
			u.Files = append(u.Files, file)
		}
	}
	u.Names, u.bookmarks = u.Names || more.Names, u.bookmarks || more.bookmarks
	return u
}

// Replay redoes what a crash has left in the log, durably, and removes its files. It
// writes nothing if there are none. The log takes no entries before [Log.Start].
//
// If the disk is too full or faulty for that, the files stay for the next Replay,
// the log cannot be started, and some paths may be left [Log.Unreplayed].
func (l *Log) Replay() error {
	c, err := l.scan()
	if err != nil {
		return fmt.Errorf("commitlog: %w", err)
	}
	defer c.close()
	l.reportDamage(c)
	l.syncRecords(c)
	failed, err := l.replay(c, func(string) bool { return true })
	if err == nil && len(failed) > 0 {
		l.giveUpSpareRoom(c)
		failed, err = l.replay(c, func(path string) bool { return failed[path] != nil })
	}
	if err == nil && len(failed) > 0 {
		err = l.keep(c, failed)
	}
	if err != nil {
		return fmt.Errorf("commitlog: %w", err)
	}
	for _, f := range c.files {
		if l.kept != nil {
			break
		}
		if f.damage != "" {
			_, _ = vfs.KeepAside(l.options.FS, f.source.path, 0, maxFileBytes) // only of interest to a person
		}
		if err := twice(f.source.remove); err != nil {
			l.kept = fmt.Errorf("commitlog: %w", err)
		}
	}
	if l.kept != nil {
		l.reportFailure(l.kept)
	}
	return nil
}

// syncRecords is for those that a killed process wrote and did not sync. A power cut
// must not take a record that is half redone. On a failing disk the replay goes on
// all the same, since the confirmed records need it.
func (l *Log) syncRecords(c *contents) {
	for _, f := range c.files {
		if f.handle != nil {
			_ = f.handle.Sync()
		}
	}
	if len(c.files) > 0 {
		_ = l.options.FS.SyncDir(l.options.Dir)
	}
}

// keep leaves the files for the next Replay. The paths that failed can still be used
// if they lack nothing but a sync, as after a kill.
func (l *Log) keep(c *contents, failed map[string]error) error {
	l.unreplayed = make(map[string]error)
	for path, err := range failed {
		l.kept = fmt.Errorf("commitlog: replaying %s: %w", path, err)
	}
	return c.each(func(path string) bool { return failed[path] != nil }, func(path string, entries []Entry) {
		trial := vfs.NewOverlay(l.options.FS)
		if _, err := l.redo(trial, path, entries); err != nil || trial.Differs() {
			l.unreplayed[path] = failed[path]
		}
	})
}

func (l *Log) redo(fsys vfs.FS, path string, entries []Entry) (Unsynced, error) {
	if entries[0].Kind == moved {
		return Unsynced{bookmarks: true}, redoMoves(vfs.NeverSync(fsys), path, entries)
	}
	return l.options.Redo(fsys, path, entries)
}

// Preview returns the file system as it would be after [Log.Replay], for reading. It
// changes nothing: what the files lack is held in memory.
func Preview(options Options) (vfs.FS, error) {
	options.FS = vfs.NewOverlay(options.FS)
	l := New(options)
	c, err := l.scan()
	if err != nil {
		return nil, fmt.Errorf("commitlog: %w", err)
	}
	defer c.close()
	l.reportDamage(c)
	failed, err := l.replay(c, func(string) bool { return true })
	if err = errors.Join(append(slices.Collect(maps.Values(failed)), err)...); err != nil {
		return nil, fmt.Errorf("commitlog: %w", err)
	}
	return vfs.ReadOnly(options.FS), nil
}

// Unreplayed returns why a path must not be used: it lacks what is still in the log.
func (l *Log) Unreplayed(path string) error {
	if l == nil || l.unreplayed[path] == nil {
		return nil
	}
	return fmt.Errorf("the commit log holds changes to %s that could not be written: %w", path, l.unreplayed[path])
}

// Kept returns why [Log.Replay] has left the files, or nil if they are gone.
func (l *Log) Kept() error { return l.kept }

func (l *Log) reportDamage(c *contents) {
	for _, f := range c.files {
		if f.damage != "" && l.options.OnDamage != nil {
			l.options.OnDamage(f.source.path + ": " + f.damage + "; after a power cut, the last messages and acknowledgements before it may be lost")
		}
	}
}

// replay redoes and syncs the entries of the wanted paths, and returns the paths that failed.
func (l *Log) replay(c *contents, wanted func(path string) bool) (failed map[string]error, err error) {
	failed = make(map[string]error)
	unsynced := make(map[string]Unsynced)
	err = c.each(wanted, func(path string, entries []Entry) {
		if failed[path] != nil {
			return
		}
		more, err := l.redo(l.options.FS, path, entries)
		if err != nil {
			failed[path] = err
		}
		unsynced[path] = unsynced[path].add(more)
	})
	if err != nil {
		return nil, err
	}
	syncParent := make(map[string]func() error)
	for path := range unsynced {
		for parent := range l.folders.parents(path) {
			syncParent[parent] = sync.OnceValue(func() error { return l.syncFolder(parent) })
		}
	}
	paths := slices.Sorted(maps.Keys(unsynced))
	errs := inParallel(paths, urgentWorkers, func(path string) error {
		if unsynced[path].bookmarks {
			return redoMoves(l.options.FS, path, nil) // it syncs the file and its name
		}
		err := l.syncFiles(unsynced[path].Files)
		if unsynced[path].Names {
			err = errors.Join(err, l.syncFolder(path))
			for parent := range l.folders.parents(path) {
				err = errors.Join(err, syncParent[parent]())
			}
		}
		return err
	})
	for i, err := range errs {
		if err != nil && failed[paths[i]] == nil {
			failed[paths[i]] = err
		}
	}
	return failed, nil
}

func (l *Log) syncFiles(paths []string) error {
	for _, path := range paths {
		if err := vfs.SyncFile(l.options.FS, path); err != nil {
			return err
		}
	}
	return nil
}

func (l *Log) syncFolder(dir string) error {
	if err := l.options.FS.SyncDir(dir); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// giveUpSpareRoom cuts the files off after their records, for a replay on a full disk.
func (l *Log) giveUpSpareRoom(c *contents) {
	for _, f := range c.files {
		if f.damage != "" {
			continue
		}
		if handle, err := l.options.FS.Open(f.source.path, vfs.Write); err == nil {
			_ = handle.Truncate(f.end()) // the replay tells whether it helped
			handle.Close()
		}
	}
	l.options.FS.SettleSpace(l.options.Dir)
}
