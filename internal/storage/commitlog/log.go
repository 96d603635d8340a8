package commitlog

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"runnel/internal/buffers"
	"runnel/internal/storage/vfs"
)

const (
	// The log takes at most one part in diskShare of the disk and in budgetShare of a budget, as a segment does.
	diskShare, budgetShare = 40, 16
	// Below minFileBytes, checkpoints would cost as many syncs as the log saves.
	minFileBytes = 32 << 10
)

// ErrUnavailable reports that the log takes no entries at present.
var ErrUnavailable = errors.New("commitlog: no room, or not in use")

// Kind says what an entry's data is.
type Kind byte

// The kinds of entry that [Options].Redo gets.
const (
	// Created has the first files of a segment log.
	Created Kind = 'c'
	// Appended has batches that were added to a segment.
	Appended Kind = 'a'

	moved     Kind = 'b'
	forgotten Kind = 'f'
)

// Entry describes a change to a file or a folder in the log's own folder or below it.
type Entry struct {
	Kind Kind
	Path string
	Data []byte
	// Owner is nil in an entry that was read back.
	Owner Owner
}

// Owner is who logs the changes to one path. Owners must be comparable.
type Owner interface {
	// Checkpoint makes all that it has logged durable in its own files. It is
	// called from any goroutine, and again after an error.
	Checkpoint() error
}

// Options configure a [Log].
type Options struct {
	FS  vfs.FS
	Dir string
	// Redo repeats some of one path's entries, given oldest first and borrowed for the call.
	Redo func(fsys vfs.FS, path string, entries []Entry) (Unsynced, error)
	// MayGrow, if not nil, is asked before the log takes more of the disk.
	MayGrow func(bytes int64) bool
	// MaxWorkers bounds the files that a checkpoint syncs at once, each with a thread. Zero means 32.
	MaxWorkers int
	// OnDamage, if not nil, is told of damage to the log that a replay finds.
	OnDamage func(problem string)
	// OnFailure, if not nil, is told when a write to the log, or a checkpoint, fails.
	OnFailure func(error)
}

// Log is a commit log. It is safe for concurrent use. A nil Log is never started.
type Log struct {
	options Options
	// prefix is what the paths in entries are stored without.
	prefix string
	// left is what a replay could not finish, or nil. Its files must not be written meanwhile.
	left atomic.Pointer[unfinished]
	// holders has a Holder for each of its failed paths that has been opened.
	holders sync.Map
	folders newFolders
	// fileBytes bounds each file, and is zero unless the log has been started.
	fileBytes atomic.Int64
	files     [2]file

	// movesMu is held until the moves that were taken from bookmark files are durable.
	movesMu sync.Mutex
	// checkpointMu is held through a checkpoint.
	checkpointMu sync.Mutex
	background   sync.WaitGroup

	mu sync.Mutex
	// gathering is the group that the next write takes. writing admits one writer to
	// the files that are not sealed. changed tells of a change to either.
	gathering *group
	writing   bool
	changed   sync.Cond
	// active has records and takes more, and sealed wait for their checkpoint, oldest first.
	active *file
	sealed []*file
	// failed says that a sealed file may lack its last record, so none may follow yet.
	failed     bool
	lastNumber uint64
	// checkpointing says that a goroutine is at it. After a failure none starts before retryAt.
	checkpointing bool
	retryAt       time.Time
}

// group is the entries of one record, which may come from many callers.
type group struct {
	entries []Entry
	bytes   int
	done    bool
	err     error
}

// New touches no file. [Log.Replay] must come before any other use of the folder.
func New(options Options) *Log {
	options.Dir = filepath.Clean(options.Dir)
	l := &Log{options: options, prefix: strings.TrimSuffix(filepath.Join(options.Dir, "x"), "x")}
	l.changed.L = &l.mu
	l.folders.fs, l.folders.root = options.FS, options.Dir
	for i, name := range FileNames {
		l.files[i].fs, l.files[i].path = options.FS, filepath.Join(options.Dir, name)
	}
	return l
}

// Start has the log take entries. Its size is a share of the disk's and of the folder's
// budget, for each of which zero means no limit. It does nothing if that is too
// little, and takes effect only once the files that [Log.Replay] found are gone.
func (l *Log) Start(diskBytes, budgetBytes int64) {
	fileBytes := min(cmp.Or(diskBytes, math.MaxInt64)/diskShare/2, cmp.Or(budgetBytes, math.MaxInt64)/budgetShare/2, maxFileBytes)
	fileBytes -= fileBytes % pageBytes
	if fileBytes >= minFileBytes {
		l.fileBytes.Store(fileBytes)
	}
}

// Started reports whether Append is worth a try.
func (l *Log) Started() bool { return l != nil && l.fileBytes.Load() > 0 && l.left.Load() == nil }

// Dir returns the log's folder.
func (l *Log) Dir() string { return l.options.Dir }

// Bytes returns the size of the log's files.
func (l *Log) Bytes() int64 { return l.files[0].size.Load() + l.files[1].size.Load() }

// BatchBytes is how much data a caller should gather for one Append.
func (l *Log) BatchBytes() int { return int(min(l.fileBytes.Load()/4, maxBatchBytes)) }

// Append makes entries durable, and does not keep their data. Concurrent calls share
// a write. After an error they may or may not be redone.
func (l *Log) Append(entries ...Entry) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.Started() {
		return ErrUnavailable
	}
	bytes := 0
	for i := range entries {
		e := &entries[i]
		// Forgetting the path would void the entries of an owner that nobody asks any more.
		earlier := l.ownerOf(e.Path)
		if !strings.HasPrefix(e.Path, l.prefix) || earlier != nil && earlier != e.Owner {
			return ErrUnavailable
		}
		bytes += e.maxBytes()
	}
	for l.gathering != nil && l.gathering.bytes+bytes > l.BatchBytes() {
		l.changed.Wait()
	}
	if l.gathering == nil {
		l.gathering = new(group)
	}
	g := l.gathering
	g.entries, g.bytes = append(g.entries, entries...), g.bytes+bytes
	for l.writing && !g.done {
		l.changed.Wait()
	}
	if !g.done {
		l.gathering, l.writing = nil, true
		l.changed.Broadcast()
		g.err = l.write(g)
		g.done, l.writing = true, false
		l.changed.Broadcast()
	}
	return g.err
}

// ownerOf returns nil if the log holds nothing about the path. The caller holds mu.
func (l *Log) ownerOf(path string) Owner {
	if owner := l.files[0].owners[path]; owner != nil {
		return owner
	}
	return l.files[1].owners[path]
}

// write makes a record of the group. The caller has set writing, and holds mu,
// which is released while the work is done.
func (l *Log) write(g *group) error {
	if l.failed || len(l.sealed) == len(l.files) {
		l.beginCheckpoint()
		return ErrUnavailable
	}
	if g.bytes > maxEntriesBytes {
		return ErrUnavailable
	}
	l.mu.Unlock()
	record := encodeRecord(g.entries, g.bytes, l.prefix)
	defer record.Release()
	l.mu.Lock()

	f := l.fileWithRoom(record, g.bytes)
	if f == nil {
		return ErrUnavailable
	}
	// Even a write that fails may have reached the disk.
	for i := range g.entries {
		f.owners[g.entries[i].Path] = g.entries[i].Owner
	}
	l.active = f
	l.lastNumber++
	number := l.lastNumber
	l.mu.Unlock()
	err := f.append(record, number)
	if err != nil {
		err = fmt.Errorf("commitlog: %w", err)
		l.reportFailure(err)
	}
	l.mu.Lock()
	if err != nil {
		l.failed = true
		l.seal()
		l.beginCheckpoint()
		return err
	}
	f.end, f.entryBytes = f.end+wholePages(len(record.B)), f.entryBytes+int64(g.bytes)
	return nil
}

// fileWithRoom returns the active file or else an empty one, or nil. It is called as write is.
func (l *Log) fileWithRoom(record *buffers.Buffer, entryBytes int) *file {
	fits := func(f *file) bool {
		limit := l.fileBytes.Load()
		// Entries that compress well must not make for a long replay.
		if f.entryBytes+int64(entryBytes) > limit*maxCompressionRatio {
			return false
		}
		l.mu.Unlock()
		defer l.mu.Lock()
		return f.makeRoom(wholePages(len(record.B)), limit, l.options.MayGrow)
	}
	if l.active != nil {
		if fits(l.active) {
			return l.active
		}
		l.seal()
		l.beginCheckpoint()
	}
	for i := range l.files {
		f := &l.files[i]
		if f.owners == nil && fits(f) {
			f.owners = make(map[string]Owner)
			return f
		}
	}
	return nil
}

func (l *Log) reportFailure(err error) {
	if l.options.OnFailure != nil {
		l.options.OnFailure(err)
	}
}
