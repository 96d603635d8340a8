package commitlog

import (
	"errors"
	"io/fs"
	"sync"

	"runnel/internal/storage/vfs"
	"runnel/offsets"
)

// Bookmarks is an open bookmark file whose moves may go to the log.
type Bookmarks struct {
	*offsets.File
	log  *Log
	path string
}

// OpenBookmarks is [offsets.Open] for a file that the log, if there is one, may stand in for.
func (l *Log) OpenBookmarks(fsys vfs.FS, path string, options offsets.Options) (*Bookmarks, error) {
	if err := l.Unreplayed(path); err != nil {
		return nil, err
	}
	file, err := offsets.Open(path, vfs.On(fsys, options))
	if err != nil {
		return nil, err
	}
	b := &Bookmarks{File: file, log: l, path: path}
	l.Hold(path, b)
	return b, nil
}

// Rewrite implements [Holder]. The open file has the moves already.
func (b *Bookmarks) Rewrite([]Entry) (Unsynced, error) { return Unsynced{}, nil }

// SyncRewritten implements [Holder].
func (b *Bookmarks) SyncRewritten(func() error) error { return b.SyncAll() }

// Checkpoint implements [Owner].
func (b *Bookmarks) Checkpoint() error {
	err := b.Sync()
	if !errors.Is(err, fs.ErrClosed) {
		return err
	}
	// Close could not have the moves forgotten, and perhaps not synced.
	return b.log.Entries(b.path, func(entries []Entry) error { return redoMoves(b.log.options.FS, b.path, entries) })
}

// Close syncs the file and takes it out of the log, so that it may be removed.
func (b *Bookmarks) Close() error {
	_ = b.log.Forget(b.path) // the moves then stay in the log, which is as safe
	return b.File.Close()
}

// BookmarkSyncs gathers bookmark files, to sync them together. It is safe for concurrent use.
type BookmarkSyncs struct {
	mu    sync.Mutex
	syncs []bookmarkSync
}

type bookmarkSync struct {
	file *Bookmarks
	done func(error)
}

// Add has the next Run make the file's changes durable, and then call done.
func (s *BookmarkSyncs) Add(file *Bookmarks, done func(error)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.syncs = append(s.syncs, bookmarkSync{file, done})
}

// Run puts the files' moves in their log. One file alone, and one that has had
// more than moves, is synced itself. It may call several done functions at once.
func (s *BookmarkSyncs) Run() {
	s.mu.Lock()
	direct := s.syncs
	s.syncs = nil
	s.mu.Unlock()
	if len(direct) > 1 && direct[0].file.log.Started() {
		l := direct[0].file.log
		l.movesMu.Lock()
		defer l.movesMu.Unlock()
		direct = l.appendMoves(direct)
	}
	inParallel(direct, urgentWorkers, func(one bookmarkSync) error {
		one.done(one.file.Sync())
		return nil
	})
}

// appendMoves returns the syncs that it could not stand in for.
func (l *Log) appendMoves(syncs []bookmarkSync) (left []bookmarkSync) {
	for len(syncs) > 0 {
		var taken []bookmarkSync
		var entries []Entry
		for bytes := 0; len(syncs) > 0 && bytes <= l.BatchBytes(); syncs = syncs[1:] {
			file := syncs[0].file
			switch moves, onlyMoves := file.TakeMoves(); {
			case !onlyMoves:
				left = append(left, syncs[0])
			case len(moves) == 0:
				syncs[0].done(nil)
			default:
				e := Entry{Kind: moved, Path: file.path, Data: moves, Owner: file}
				taken, entries, bytes = append(taken, syncs[0]), append(entries, e), bytes+e.maxBytes()
			}
		}
		if len(entries) > 0 && l.Append(entries...) != nil {
			left = append(left, taken...)
			continue
		}
		for _, one := range taken {
			one.done(nil)
		}
	}
	return left
}

func redoMoves(fsys vfs.FS, path string, entries []Entry) error {
	var moves []byte
	for i := range entries {
		moves = append(moves, entries[i].Data...)
	}
	return offsets.RedoMoves(path, moves, vfs.On(fsys, offsets.Options{}))
}
