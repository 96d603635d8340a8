package seglog

import (
	"fmt"
	"slices"
	"sync/atomic"
)

// Waker is told that something it waits for has happened. Wake is called with
// a lock held: it must return at once and must not call into the log.
type Waker interface {
	Wake()
}

// Commit stands for one sync of one log, shared by all appends that it covers.
// A log's commits finish in order. It is safe for concurrent use.
type Commit struct {
	log *Log
	// urgent puts it in the next round, and hurried says that this round has been asked for.
	urgent, hurried atomic.Bool
	// These change under Log.mu until the sync begins. A commit holds its file open, so
	// that the sync sees any error that the writes ran into. If too many do, it has no
	// file, and the batches up to unheldTo must be read back instead.
	file     *openFile
	unheldTo int64
	// direct says that it is not for the commit log.
	direct bool
	// covers is the segment as it was when the sync began.
	covers summary

	// from is where its first record lies.
	from highWaterMark

	// Log.mu guards these, and err is fixed once done is set.
	wakers []Waker
	// copied says that the copier has answered, with copyErr.
	copied  bool
	copyErr error
	err     error
	done    atomic.Bool
}

// Result reports whether the sync has finished and, if so, how. After an error
// the records are gone, unless readers could already see them.
func (c *Commit) Result() (done bool, err error) {
	if !c.done.Load() {
		return false, nil
	}
	return true, c.err
}

// Notify asks for the sync to happen now, and wakes w when it has finished.
func (c *Commit) Notify(w Waker) {
	l := c.log
	l.mu.Lock()
	defer l.mu.Unlock()
	if c.done.Load() {
		w.Wake()
		return
	}
	// Among many, waking one twice costs less than finding it.
	const searched = 16
	if !slices.Contains(c.wakers[max(len(c.wakers)-searched, 0):], w) {
		c.wakers = append(c.wakers, w)
	}
	l.store.syncer.hurry(c)
}

// JoinNextRound has the sync share the round that the next Notify, of any commit, starts.
// Notify or Wait must follow.
func (c *Commit) JoinNextRound() { c.urgent.Store(true) }

// SyncHere does the sync on the caller's goroutine if the disk is idle and
// quick, which spares waking a thread for it and another for the result. It may
// do nothing, so Notify or Wait must follow.
func (c *Commit) SyncHere() { c.log.store.syncer.syncHere(c) }

type signal chan struct{}

func (s signal) Wake() { close(s) }

// Wait asks for the sync to happen now, and returns its result.
func (c *Commit) Wait() error {
	finished := make(signal)
	c.Notify(finished)
	<-finished
	return c.err
}

// finish publishes the result. The caller holds Log.mu.
func (c *Commit) finish(err error) {
	c.err = err
	c.done.Store(true)
	for _, w := range c.wakers {
		w.Wake()
	}
	c.wakers = nil
}

// waitForOwnSync is Wait, but not for any copies.
func (c *Commit) waitForOwnSync() {
	l := c.log
	l.mu.Lock()
	defer l.mu.Unlock()
	for l.commit == c || l.syncing == c {
		l.syncEnded.Wait()
	}
}

// beginSync closes c to further appends. It reports false if an earlier sync
// has failed and taken c with it.
func (l *Log) beginSync(c *Commit) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.commit != c {
		return false
	}
	c.covers = l.active.summary
	l.commit, l.syncing = nil, c
	l.store.syncer.noteTaken(c)
	return true
}

func (c *Commit) releaseFile() {
	if c.file != nil {
		c.log.store.files.release(c.file)
	}
}

func (l *Log) endSync(c *Commit, err error) {
	if err != nil {
		l.failSync(c, err)
		return
	}
	c.releaseFile()
	l.mu.Lock()
	defer l.mu.Unlock()
	l.syncing, l.synced = nil, c.covers
	if l.copier == nil {
		c.finish(nil)
	} else {
		l.held = append(l.held, c)
		l.finishCopied()
	}
	if !l.readUnsynced {
		l.setVisible(c.covers.next, c.covers.size)
	}
	l.syncEnded.Broadcast()
}

// failSync fails c and all that was written after it. The sync is never tried
// again, since the kernel may have dropped the pages and would report success.
func (l *Log) failSync(c *Commit, err error) {
	l.mu.Lock()
	l.failure = fmt.Errorf("segstore: %w", err)
	l.failedCommits = append(l.failedCommits, c)
	if l.commit != nil {
		l.failedCommits = append(l.failedCommits, l.commit)
		l.store.syncer.noteTaken(l.commit)
	}
	l.commit, l.syncing = nil, nil
	l.syncEnded.Broadcast()
	l.mu.Unlock()
	// The syncer must not wait for writeMu, whose holder may be waiting for it.
	l.store.syncer.running.Go(func() {
		l.writeMu.Lock()
		defer l.writeMu.Unlock()
		_ = l.abandonIfFailed() // the failed commits carry the error
	})
}

// flush waits until all that was written is synced, or abandoned because its
// sync failed. The caller holds writeMu.
func (l *Log) flush() error {
	l.waitForSyncs()
	return l.abandonIfFailed()
}

func (l *Log) waitForSyncs() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for l.commit != nil || l.syncing != nil {
		if l.commit != nil {
			l.store.syncer.hurry(l.commit)
		}
		l.syncEnded.Wait()
	}
}

// abandonIfFailed seals a segment whose sync has failed, and returns that
// failure. The failed commits finish only then, so that what they report as
// lost does not come back after a restart. The caller holds writeMu.
func (l *Log) abandonIfFailed() error {
	l.mu.Lock()
	failure, seg := l.failure, l.active
	if failure == nil {
		l.mu.Unlock()
		return nil
	}
	lost := Damage{Path: seg.path(), From: l.synced.size, To: seg.size, Cause: failure.Error(), Unsynced: true}
	if !l.readUnsynced {
		lost.FirstOffset, lost.NextOffset = l.synced.next, seg.next
		seg.live = seg.live.upTo(&l.synced)
		l.setSummary(seg, l.synced)
	}
	seg.cut = true
	l.mu.Unlock()

	l.producers.replace(l.syncedMarks())
	l.report(lost)
	l.seal()
	_ = l.saveManifest() // the next entry carries the change

	l.mu.Lock()
	failedCommits := l.failedCommits
	l.failure, l.failedCommits = nil, nil
	for _, c := range failedCommits {
		c.finish(failure)
	}
	l.mu.Unlock()
	for _, c := range failedCommits {
		c.releaseFile()
	}
	return failure
}
