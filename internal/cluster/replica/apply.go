package replica

import (
	"bytes"
	"errors"
	"io/fs"
	"path/filepath"
	"slices"

	"runnel/internal/broker/access"
	"runnel/internal/broker/schema"
	"runnel/internal/storage/commitlog"
	"runnel/internal/storage/datadir"
	"runnel/internal/storage/definitions"
	"runnel/internal/storage/vfs"
	"runnel/offsets"
)

// maxSingleChanges is how many definitions are cheaper to append than to write a snapshot for.
const maxSingleChanges = 8

// apply carries out a frame of a round.
func (f *Folder) apply(kind byte, p payload) (err error) {
	switch kind {
	case kindClock:
		return f.setClock(p.rest)
	case kindPut:
		key := p.take(p.number())
		f.staged = append(f.staged, definitions.Change{Key: string(key), Value: bytes.Clone(p.rest)})
	case kindDelete:
		f.staged = append(f.staged, definitions.Change{Key: string(p.rest), Deleted: true})
	case kindDefined:
		sequence, whole := p.number(), p.number() != 0
		if !p.short {
			return f.redefine(sequence, whole)
		}
	case kindSelect:
		clear(f.seenTags)
		f.selected, err = p.logID()
	case kindLog, kindBookmark, kindNoBookmark, kindAllBookmarks:
		// A queue may be deleted while it is being sent.
		if f.defined[f.selected.queue] != "" {
			return f.applyToQueue(kind, p)
		}
	default:
		return errMalformed
	}
	if p.short {
		return errMalformed
	}
	return err
}

func (f *Folder) setClock(contents []byte) error {
	path := f.layout.ClockPath()
	own, err := vfs.ReadFile(f.fs, path, maxFrameBytes)
	switch {
	case err == nil && bytes.Equal(own, contents), errors.Is(err, fs.ErrNotExist) && len(contents) == 0:
		return nil
	case len(contents) == 0:
		return errors.Join(f.fs.Remove(path), f.fs.SyncDir(filepath.Dir(path)))
	default:
		return vfs.WriteAtomic(f.fs, path, contents)
	}
}

// redefine applies the staged definitions, and removes the queues that they end.
func (f *Folder) redefine(sequence uint64, whole bool) error {
	changes := f.takeStaged(whole)
	f.usersChanged = slices.ContainsFunc(changes, func(change definitions.Change) bool { return access.Owns(change.Key) })
	var ended []uint64
	for _, change := range changes {
		if id, ok := schema.DefinedQueue(change.Key, f.definitions.Get(change.Key)); ok && f.defined[id] == change.Key {
			delete(f.defined, id)
			ended = append(ended, id)
		}
		if id, ok := schema.DefinedQueue(change.Key, change.Value); ok {
			f.defined[id] = change.Key
		}
	}
	// The last change gets the number that it has on the leader, or a higher one.
	f.definitions.SkipTo(sequence - min(sequence, uint64(len(changes))))
	if err := f.storeDefinitions(changes); err != nil {
		return err
	}
	if whole {
		var err error
		if ended, err = f.layout.QueueIDs(); err != nil {
			return err
		}
		if err := f.definitions.Repair(); err != nil {
			return err
		}
	}
	for _, id := range ended {
		if f.defined[id] != "" {
			continue
		}
		if err := f.removeQueue(id); err != nil {
			return err
		}
	}
	return nil
}

// takeStaged returns what differs from the definitions as they are.
func (f *Folder) takeStaged(whole bool) []definitions.Change {
	changes := f.staged
	f.staged = nil
	if whole {
		kept := make(map[string]bool, len(changes))
		for _, change := range changes {
			kept[change.Key] = true
		}
		for key := range f.definitions.All() {
			if !kept[key] {
				changes = append(changes, definitions.Change{Key: key, Deleted: true})
			}
		}
	}
	return slices.DeleteFunc(changes, func(change definitions.Change) bool {
		own := f.definitions.Get(change.Key)
		return change.Key == identityKey || !change.Deleted && own != nil && bytes.Equal(own, change.Value)
	})
}

func (f *Folder) storeDefinitions(changes []definitions.Change) (err error) {
	if len(changes) > maxSingleChanges {
		return f.definitions.PutAll(changes)
	}
	for _, change := range changes {
		if change.Deleted {
			err = f.definitions.Delete(change.Key)
		} else {
			err = f.definitions.Put(change.Key, change.Value)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (f *Folder) applyToQueue(kind byte, p payload) error {
	if kind == kindLog {
		return f.applyToLog(p.rest)
	}
	file, err := f.openBookmarks()
	if err != nil {
		return err
	}
	if kind == kindNoBookmark {
		return file.Delete(string(p.rest))
	}
	if kind == kindAllBookmarks {
		return f.dropUnseenBookmarks(file, p.number() != 0)
	}
	offset, flags, provisional := int64(p.number()), p.number(), int64(p.number())
	moved := offsets.Bookmark{
		Tag: string(p.rest), Offset: offset, Provisional: provisional,
		Pinned: flags&bookmarkPinned != 0, Acknowledged: flags&bookmarkAcknowledged != 0,
	}
	f.seenTags[moved.Tag] = true
	own, _ := file.Get(moved.Tag)
	if own == moved {
		return nil
	}
	return file.Put(moved)
}

func (f *Folder) applyToLog(message []byte) error {
	mirror, err := f.mirror(f.selected)
	if err != nil {
		return err
	}
	commit, err := mirror.Apply(message)
	if commit == nil {
		return err
	}
	// An earlier commit that fails from now on takes this one with it.
	if earlier := f.unsynced.commits[f.selected]; earlier != nil {
		_, err = earlier.Result()
	}
	f.unsynced.commits[f.selected] = commit
	return err
}

// openBookmarks returns the selected queue's file, which counts as unsynced from now on.
func (f *Folder) openBookmarks() (file *commitlog.Bookmarks, err error) {
	id := f.selected.queue
	file = f.bookmarks[id]
	if file == nil {
		// What damage took is among what the first round brings.
		if file, err = f.commitLog.OpenBookmarks(f.fs, filepath.Join(f.layout.QueueDir(id), datadir.BookmarksFile), offsets.Options{}); err != nil {
			return nil, err
		}
		f.bookmarks[id] = file
	}
	if slices.Contains(f.unsynced.bookmarks, file) {
		return file, nil
	}
	if len(f.unsynced.bookmarks) >= maxUnsyncedBookmarks {
		err = f.startSyncs(0, true).wait()
	}
	f.unsynced.bookmarks = append(f.unsynced.bookmarks, file)
	return file, err
}

func (f *Folder) dropUnseenBookmarks(file *commitlog.Bookmarks, everUsed bool) (err error) {
	own := file.ChangesSince(0)
	// The stream's definition says that the file exists, so its absence would count as damage.
	if everUsed && own.Version == 1 {
		own.Bookmarks = []offsets.Bookmark{{Tag: "none"}}
		err = file.Put(own.Bookmarks[0])
	}
	for _, bookmark := range own.Bookmarks {
		if !f.seenTags[bookmark.Tag] {
			err = errors.Join(err, file.Delete(bookmark.Tag))
		}
	}
	return err
}
