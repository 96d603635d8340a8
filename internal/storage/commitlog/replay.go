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

// unfinished is why a replay has left the log's files. It never changes.
type unfinished struct {
	cause error
	// failed has the paths that are not yet redone and synced, and unreplayed those of them that
	// lack more than a sync.
	failed, unreplayed map[string]error
}

// Replay redoes what a crash has left in the log, durably, and removes its files. It
// writes nothing if there are none. The log takes no entries before [Log.Start].
//
// If the disk is too full or faulty for that, the files stay for [Log.ReplayAgain] or the
// next Replay, the log takes no entries, and some paths may be left [Log.Unreplayed].
func (l *Log) Replay() error {
	c, err := l.scan()
	if err != nil {
		return fmt.Errorf("commitlog: %w", err)
	}
	defer c.close()
	l.reportDamage(c)
	if err := l.finishReplay(c, func(string) bool { return true }, nil); err != nil {
		return fmt.Errorf("commitlog: %w", err)
	}
	if err := l.Kept(); err != nil {
		l.reportFailure(err)
	}
	return nil
}

// finishReplay redoes the wanted paths, and removes the files unless any has failed, now or earlier.
func (l *Log) finishReplay(c *contents, wanted func(path string) bool, failedEarlier map[string]error) error {
	l.syncRecords(c)
	failed, err := l.replay(c, wanted)
	if err == nil && len(failed) > 0 {
		l.giveUpSpareRoom(c)
		failed, err = l.replay(c, func(path string) bool { return failed[path] != nil })
	}
	if err != nil {
		return err
	}
	left := &unfinished{failed: failed}
	if left.unreplayed, err = l.findUnreplayed(c, failed); err != nil {
		return err
	}
	maps.Copy(failed, failedEarlier)
	for path, err := range failed {
		left.cause = fmt.Errorf("commitlog: replaying %s: %w", path, err)
	}
	if left.cause == nil {
		left.cause = l.removeFiles(c)
	}
	if left.cause == nil {
		left = nil
	}
	l.left.Store(left)
	return nil
}

func (l *Log) removeFiles(c *contents) error {
	for _, f := range c.files {
		if f.damage != "" && f.handle != nil {
			_, _ = vfs.KeepAside(l.options.FS, f.source.path, 0, maxFileBytes) // only of interest to a person
		}
		if err := twice(f.source.remove); err != nil {
			return fmt.Errorf("commitlog: %w", err)
		}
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

// findUnreplayed leaves out the failed paths that can still be used, since they
// lack nothing but a sync, as after a kill.
func (l *Log) findUnreplayed(c *contents, failed map[string]error) (map[string]error, error) {
	if len(failed) == 0 {
		return nil, nil
	}
	unreplayed := make(map[string]error)
	return unreplayed, c.each(func(path string) bool { return failed[path] != nil && unreplayed[path] == nil }, func(path string, entries []Entry) {
		if c.holders[path] != nil {
			return
		}
		trial := vfs.NewOverlay(l.options.FS)
		if _, err := l.redo(trial, path, entries); err != nil || trial.Differs() {
			unreplayed[path] = failed[path]
		}
	})
}

func (l *Log) redo(fsys vfs.FS, path string, entries []Entry) (Unsynced, error) {
	if entries[0].Kind == moved {
		return Unsynced{bookmarks: true}, redoMoves(vfs.NeverSync(fsys), path, entries)
	}
	return l.options.Redo(fsys, path, entries)
}

// Unreplayed returns why a path must not be used: it lacks what is still in the log.
func (l *Log) Unreplayed(path string) error {
	if l == nil {
		return nil
	}
	left := l.left.Load()
	if left == nil || left.unreplayed[path] == nil {
		return nil
	}
	return fmt.Errorf("the commit log holds changes to %s that could not be written: %w", path, left.unreplayed[path])
}

// EachUnreplayed gives visit as much of what those paths lack as it can read.
func (l *Log) EachUnreplayed(visit func(path string, entries []Entry)) {
	if l.Kept() == nil {
		return
	}
	if c, err := l.scan(); err == nil {
		defer c.close()
		_ = c.each(func(path string) bool { return l.Unreplayed(path) != nil }, visit)
	}
}

// Kept returns why a replay has left the files, or nil if they are gone.
func (l *Log) Kept() error {
	if left := l.left.Load(); left != nil {
		return left.cause
	}
	return nil
}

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
		var more Unsynced
		var err error
		if holder := c.holders[path]; holder != nil {
			more, err = holder.Rewrite(entries)
		} else {
			more, err = l.redo(l.options.FS, path, entries)
		}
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
	syncPath := func(path string) error {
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
	}
	errs := inParallel(paths, urgentWorkers, func(path string) error {
		if holder := c.holders[path]; holder != nil {
			return holder.SyncRewritten(func() error { return syncPath(path) })
		}
		return syncPath(path)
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
			_ = handle.Truncate(f.end() + tailBytes) // the replay tells whether it helped
			handle.Close()
		}
	}
	l.options.FS.SettleSpace(l.options.Dir)
}
