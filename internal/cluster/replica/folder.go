package replica

import (
	"errors"
	"io/fs"
	"log/slog"
	"maps"
	"path/filepath"
	"slices"
	"sync"

	"runnel/internal/broker"
	"runnel/internal/broker/schema"
	"runnel/internal/config"
	"runnel/internal/storage/commitlog"
	"runnel/internal/storage/datadir"
	"runnel/internal/storage/definitions"
	"runnel/internal/storage/seglog"
	"runnel/internal/storage/vfs"
	"runnel/internal/throttle"
)

const (
	// maxUnsyncedBookmarks bounds the descriptors that bookmark files hold.
	maxUnsyncedBookmarks = 32
	// A follower leaves one part in reserveShare of storage.reserve free. The rest
	// is its leeway over a leader that has the same disk.
	reserveShare = 4
)

// Folder is a data folder that is being filled from a sender's rounds. It is for
// one goroutine, but for compress. After an error it is only fit to be closed.
type Folder struct {
	*FolderState
	fs        vfs.FS
	store     *seglog.Store
	commitLog *commitlog.Log
	// keptFree is the room that messages must leave, so that it can still drop some.
	keptFree int64
	// defined has the keys of the queues' definitions, by ID.
	defined map[uint64]string
	// staged are the definitions that have come since the last were applied.
	staged []definitions.Change
	// usersChanged says that those last applied concern logins.
	usersChanged bool

	selected logID
	// seenTags are those of the bookmarks that have come since the selection.
	seenTags  map[string]bool
	bookmarks map[uint64]*commitlog.Bookmarks
	unsynced  pendingWrites

	// mirrorsMu is held to change mirrors, and by others to read it.
	mirrorsMu sync.Mutex
	mirrors   map[uint64]map[string]*seglog.Mirror
}

// pendingWrites is what may not be durable yet.
type pendingWrites struct {
	commits   map[logID]*seglog.Commit
	bookmarks []*commitlog.Bookmarks
}

// openFolder writes nothing but what a crash has left in the commit log.
func openFolder(fsys vfs.FS, dir string, cfg *config.Config, bootID string, logger *slog.Logger) (*Folder, error) {
	state, err := Inspect(fsys, dir)
	if err != nil {
		return nil, err
	}
	var failures throttle.Throttle
	commitLog := commitlog.New(commitlog.Options{
		FS: fsys, Dir: dir, Redo: seglog.Redo,
		// The leader sends again what it has cost.
		OnDamage: func(problem string) { logger.Error("damage found", "detail", problem) },
		OnFailure: func(err error) {
			if failures.Allow() {
				logger.Error("could not use the commit log", "error", err)
			}
		},
	})
	// A log that stayed could later bring back what the leader has the mirrors cut off.
	if err := errors.Join(commitLog.Replay(), commitLog.Kept()); err != nil {
		return nil, err
	}
	storeOptions := broker.StoreOptions(fsys, cfg, bootID)
	storeOptions.CommitLog = commitLog
	f := &Folder{
		FolderState: state, fs: fsys, store: seglog.NewStore(storeOptions), commitLog: commitLog,
		keptFree: cfg.Storage.Reserve / reserveShare,
		defined:  make(map[uint64]string), seenTags: make(map[string]bool), bookmarks: make(map[uint64]*commitlog.Bookmarks),
		mirrors:  make(map[uint64]map[string]*seglog.Mirror),
		unsynced: pendingWrites{commits: make(map[logID]*seglog.Commit)},
	}
	for key, value := range f.definitions.All() {
		if id, ok := schema.DefinedQueue(key, value); ok {
			f.defined[id] = key
		}
	}
	return f, nil
}

// prepare makes what every data folder has, and removes what a killed broker leaves.
func (f *Folder) prepare() error {
	return errors.Join(f.layout.Prepare(), f.layout.RemoveTransient())
}

// startCommitLog must follow prepare, which makes the format marker durable.
func (f *Folder) startCommitLog() {
	space, _ := f.fs.Space(f.dir) // a disk of unknown size sets no limit
	f.commitLog.Start(space.TotalBytes, 0)
}

func (f *Folder) setIdentity(id Identity) error {
	if id == f.Identity {
		return nil
	}
	if err := f.definitions.Put(identityKey, id.encode()); err != nil {
		return err
	}
	f.Identity, f.Empty = id, false
	return nil
}

// openLogs opens every log that the folder has.
func (f *Folder) openLogs() error {
	ids, err := f.layout.QueueIDs()
	if err != nil {
		return err
	}
	for _, id := range ids {
		entries, err := f.fs.List(f.layout.QueueDir(id))
		if err != nil {
			return err
		}
		for _, entry := range append(entries, vfs.Entry{IsDir: true}) {
			if !entry.IsDir || !isLogFolder(entry.Name) {
				continue
			}
			if _, err := f.mirror(logID{id, entry.Name}); err != nil {
				return err
			}
		}
	}
	return nil
}

// describe tells a sender what the open logs hold.
func (f *Folder) describe(out frameWriter) error {
	for id, mirrors := range f.mirrors {
		for folder, mirror := range mirrors {
			if err := errors.Join(out.selectLog(logID{id, folder}), out.frame(kindHave, mirror.Have(), nil)); err != nil {
				return err
			}
		}
	}
	return errors.Join(out.frame(kindHaveAll, nil, nil), out.Flush())
}

func (f *Folder) mirror(at logID) (*seglog.Mirror, error) {
	if mirror := f.mirrors[at.queue][at.folder]; mirror != nil {
		return mirror, nil
	}
	mirror, err := f.store.OpenMirror(filepath.Join(f.layout.QueueDir(at.queue), at.folder))
	if err != nil {
		return nil, err
	}
	mirror.KeepFree(f.keptFree)
	f.mirrorsMu.Lock()
	defer f.mirrorsMu.Unlock()
	if f.mirrors[at.queue] == nil {
		f.mirrors[at.queue] = make(map[string]*seglog.Mirror)
	}
	f.mirrors[at.queue][at.folder] = mirror
	return mirror, nil
}

// removeQueue is for a queue that is no longer defined, durably.
func (f *Folder) removeQueue(id uint64) error {
	for _, mirror := range f.mirrors[id] {
		mirror.MarkDeleted()
	}
	_ = f.closeQueue(id) // its files are about to go
	return vfs.RemoveTree(f.fs, f.layout.QueueDir(id))
}

func (f *Folder) closeQueue(id uint64) (err error) {
	for folder, mirror := range f.mirrors[id] {
		err = errors.Join(err, mirror.Close())
		delete(f.unsynced.commits, logID{id, folder})
	}
	if file := f.bookmarks[id]; file != nil {
		err = errors.Join(err, file.Close())
	}
	delete(f.bookmarks, id)
	f.mirrorsMu.Lock()
	defer f.mirrorsMu.Unlock()
	delete(f.mirrors, id)
	return err
}

// pendingSyncs is what has to finish before a barrier is answered.
type pendingSyncs struct {
	commits   []*seglog.Commit
	bookmarks []*commitlog.Bookmarks
}

// startSyncs starts the syncs that a barrier's flags ask for.
func (f *Folder) startSyncs(flags uint64, bookmarksToo bool) (d pendingSyncs) {
	for at, commit := range f.unsynced.commits {
		done, _ := commit.Result() // waiting gives the error
		if done || flags&syncAll != 0 || flags&syncMessages != 0 && at.folder != datadir.AcksFolder {
			commit.Notify(noWaker{})
			d.commits = append(d.commits, commit)
			delete(f.unsynced.commits, at)
		}
	}
	if bookmarksToo || flags&syncAll != 0 {
		d.bookmarks, f.unsynced.bookmarks = f.unsynced.bookmarks, nil
	}
	return d
}

type noWaker struct{}

func (noWaker) Wake() {}

// wait may be called from any goroutine.
func (d pendingSyncs) wait() error {
	var syncs commitlog.BookmarkSyncs
	errs := make([]error, len(d.bookmarks))
	for i, file := range d.bookmarks {
		syncs.Add(file, func(err error) { errs[i] = err })
	}
	syncs.Run()
	for _, err := range errs {
		if err != nil && !errors.Is(err, fs.ErrClosed) {
			return err
		}
	}
	for _, commit := range d.commits {
		if err := commit.Wait(); err != nil {
			return err
		}
	}
	return nil
}

// compress compresses what the original has compressed, until stop says otherwise.
func (f *Folder) compress(stop func() bool) error {
	var all []*seglog.Mirror
	f.mirrorsMu.Lock()
	for _, mirrors := range f.mirrors {
		all = slices.AppendSeq(all, maps.Values(mirrors))
	}
	f.mirrorsMu.Unlock()
	for _, mirror := range all {
		for tried := true; tried && !stop(); {
			var err error
			if tried, err = mirror.Compress(); err != nil {
				return err
			}
		}
	}
	return nil
}

// close syncs all that was written.
func (f *Folder) close() (err error) {
	err = f.startSyncs(syncAll, true).wait()
	_ = f.commitLog.Stop() // one checkpoint spares each log its own; Close tries again
	for _, id := range slices.AppendSeq(slices.Collect(maps.Keys(f.mirrors)), maps.Keys(f.bookmarks)) {
		err = errors.Join(err, f.closeQueue(id))
	}
	f.store.Close()
	return errors.Join(err, f.commitLog.Close())
}
