package seglog

import (
	"slices"
	"syscall"
	"testing"
	"time"

	"runnel/internal/storage/commitlog"
	"runnel/internal/storage/vfs"
	"runnel/test/support/memfs"
)

func replayed(t *testing.T, disk vfs.FS) *commitlog.Log {
	t.Helper()
	commits := commitlog.New(commitlog.Options{FS: disk, Dir: "/", Redo: Redo})
	must(t, commits.Replay())
	must(t, commits.Kept())
	return commits
}

// loggedStore has a second log, to make rounds that are worth logging.
type loggedStore struct {
	*Store
	t       *testing.T
	commits *commitlog.Log
	other   *Log
}

func newLoggedStore(t *testing.T, disk vfs.FS, maxOpenFiles int) *loggedStore {
	s := &loggedStore{t: t, commits: replayed(t, disk)}
	s.commits.Start(0, 0)
	s.Store = NewStore(Options{FS: disk, CommitLog: s.commits, SyncInterval: time.Hour, MaxOpenFiles: maxOpenFiles, Labels: commaLabels})
	var err error
	s.other, err = s.Open("/other", LogOptions{})
	must(t, err)
	t.Cleanup(func() {
		_ = s.other.Close() // a test may have broken the disk
		s.Close()
		_ = s.commits.Close()
	})
	return s
}

// share has a commit share its round.
func (s *loggedStore) share(c *Commit) error {
	receipt, err := s.other.Append([]Record{{Body: []byte("x")}})
	must(s.t, err)
	c.urgent.Store(true)
	must(s.t, receipt.Commit.Wait())
	return c.Wait()
}

// rigIn returns a rig whose log is in the store.
func (s *loggedStore) rigIn(disk *memfs.FS) *rig {
	r := newRig(s.t, Options{}, LogOptions{})
	var err error
	r.disk = disk
	r.Log, err = s.Open(logDir, LogOptions{})
	must(s.t, err)
	s.t.Cleanup(func() { _ = r.Close() })
	return r
}

func (r *rig) wantAllAfter(t *testing.T, crashed *rig) {
	t.Helper()
	replayed(t, crashed.disk)
	defer crashed.open().stop()
	wantOffsets(t, crashed.readFrom(1), r.offsetsFrom(1))
}

func TestAReplayUndoesNoLaterWrite(t *testing.T) {
	disk := memfs.New()
	s := newLoggedStore(t, disk, 0)
	r := s.rigIn(disk)
	must(t, s.share(r.add(r.records(1, 100)...).Commit))
	r.put(r.records(1, 2*maxLoggedBytes)...)
	must(t, s.share(r.add(r.records(1, 100)...).Commit))
	for seed := range 20 {
		r.wantAllAfter(t, r.powerCut(seeded(seed)))
	}
	r.add(r.records(1, 100)...)
	r.wantAllAfter(t, r.killed())
}

func TestAReplayDoesNotOverwriteWhatAMirrorHasCutOffAndWrittenAnew(t *testing.T) {
	disk := memfs.New()
	s := newLoggedStore(t, disk, 0)
	mirror, err := s.OpenMirror(logDir)
	must(t, err)
	defer mirror.Close()
	copyFrom := func(r *rig, wait func(*Commit) error) {
		feed, err := r.NewFeed(mirror.Have())
		must(t, err)
		feed.Capture()
		must(t, feed.Send(func(head, data []byte) error {
			commit, err := mirror.Apply(slices.Concat(head, data))
			if commit != nil {
				return wait(commit)
			}
			return err
		}))
	}
	r := openRig(t, Options{}, LogOptions{})
	r.fill(1, 1, 100)
	earlier := r.killed()
	r.fill(3, 1, 100)
	copyFrom(r, s.share)

	defer earlier.open().stop()
	earlier.made += 100
	copyFrom(earlier, s.share)
	earlier.fill(1, 1, 2*maxLoggedBytes)
	copyFrom(earlier, (*Commit).Wait)
	earlier.wantAllAfter(t, earlier.on(disk.PowerCut(seeded(1))))
}

// With no descriptor open, the kernel may forget that it could not write a page, and show the old bytes.
func TestBytesLostWithoutAnErrorAreNoticed(t *testing.T) {
	loseLastBatch := func(r *rig) {
		path := r.files(segmentSuffix)[0]
		contents := r.contents(path)
		contents[r.Stats().Bytes-1]++
		r.overwrite(path, contents)
	}
	t.Run("by a checkpoint", func(t *testing.T) {
		disk := memfs.New()
		s := newLoggedStore(t, disk, 0)
		r := s.rigIn(disk)
		must(t, s.share(r.add(r.records(1, 100)...).Commit))
		loseLastBatch(r)
		must(t, s.commits.Checkpoint())
		r.wantAllAfter(t, r.powerCut(seeded(1)))
	})
	t.Run("by a commit", func(t *testing.T) {
		disk := memfs.New()
		s := newLoggedStore(t, disk, 1)
		r := s.rigIn(disk)
		commit := r.add(r.records(1, 100)...).Commit
		loseLastBatch(r)
		wantError(t, s.share(commit), errChecksum)
	})
}

func TestAFailedCheckpointFailsTheCommitWhoseBytesItDropped(t *testing.T) {
	disk := memfs.New()
	s := newLoggedStore(t, disk, 0)
	r := s.rigIn(disk)
	must(t, s.share(r.add(r.records(1, 100)...).Commit))
	pending := r.add(r.records(1, 100)...)
	failed := false
	disk.SetHook(func(op memfs.Op) error {
		if op.Kind == memfs.OpSync && !failed {
			failed = true
			return syscall.EIO
		}
		return nil
	})
	must(t, r.logged.Checkpoint())
	disk.SetHook(nil)
	wantError(t, s.share(pending.Commit), syscall.EIO)
	delete(r.written, pending.First)
	must(t, s.commits.Checkpoint())
	r.wantAllAfter(t, r.powerCut(seeded(1)))
}
