package seglog

import (
	"slices"
	"time"

	"runnel/internal/buffers"
	"runnel/internal/storage/commitlog"
	"runnel/internal/storage/vfs"
)

const loneRoundsLogged = 8

// round makes some commits durable: small ones together in the commit log, and the
// rest in their own files. Its slices are reused.
type round struct {
	fs      vfs.FS
	commits *commitlog.Log
	// maxFiles bounds the files that it opens at once.
	maxFiles int
	// observe is told how long each sync took.
	observe func(time.Duration)
	// alone is the log that had the last round's only small commit, if there was one.
	alone *Log
	// sharedLately counts down the rounds of one commit since there was one of several.
	sharedLately int64

	small, logged, direct []*Commit
	entries               []commitlog.Entry
	files                 []vfs.File
}

func (r *round) sync(begun []*Commit) {
	for _, c := range begun {
		if c.direct {
			r.direct = append(r.direct, c)
		} else {
			r.small = append(r.small, c)
		}
	}
	if r.worthLogging() {
		r.logSmall()
	} else {
		r.direct = append(r.direct, r.small...)
	}
	for some := range slices.Chunk(r.direct, r.maxFiles) {
		r.syncDirect(some)
	}
	clear(r.small)
	clear(r.direct)
	r.small, r.direct = r.small[:0], r.direct[:0]
}

// worthLogging leaves a file that is alone to its own sync, unless that would cost far
// more: for a new log's files, or amid shared rounds, of which it has logged bytes too.
func (r *round) worthLogging() bool {
	before := r.alone
	r.alone = nil
	if len(r.small) == 0 || !r.commits.Started() {
		return false
	}
	if len(r.small) > 1 {
		r.sharedLately = loneRoundsLogged
		return true
	}
	c := r.small[0]
	r.alone, r.sharedLately = c.log, r.sharedLately-1
	return c.log != before && (r.sharedLately >= 0 || c.from.position == segmentHeaderBytes) && c.log.logged.any()
}

func (r *round) logSmall() {
	limit, total := r.commits.BatchBytes(), 0
	for _, c := range r.small {
		total += c.maxEntryBytes()
	}
	// The entries point into the buffer, so it must never have to grow.
	buffer := buffers.Get(min(total, limit+maxLoggedBytes+maxEntryStartBytes))
	defer buffer.Release()
	gathered := 0
	for _, c := range r.small {
		start := len(buffer.B)
		if !c.readBatches(buffer) {
			buffer.B, r.direct = buffer.B[:start], append(r.direct, c)
			continue
		}
		l := c.log
		l.logged.add(c.extent())
		r.logged = append(r.logged, c)
		r.entries = append(r.entries, commitlog.Entry{Kind: commitlog.Appended, Path: l.dir, Data: buffer.B[start:], Owner: &l.logged})
		gathered += len(buffer.B) - start + len(l.dir)
		if gathered >= limit {
			r.appendEntries()
			buffer.B, gathered = buffer.B[:0], 0
		}
	}
	r.appendEntries()
}

func (r *round) appendEntries() {
	if len(r.entries) == 0 {
		return
	}
	started := time.Now()
	err := r.commits.Append(r.entries...)
	if err == nil {
		r.observe(time.Since(started))
	}
	for _, c := range r.logged {
		// A checkpoint that failed meanwhile may have written the file again without this entry.
		if err != nil || c.log.logged.failure(c.covers.identity) != nil {
			r.direct = append(r.direct, c)
		} else {
			c.log.syncsLogged.Store(true)
			c.log.endSync(c, nil)
		}
	}
	clear(r.logged)
	clear(r.entries)
	r.logged, r.entries = r.logged[:0], r.entries[:0]
}

func (r *round) syncDirect(commits []*Commit) {
	opened := commits[:0]
	for _, c := range commits {
		if err := c.open(); err != nil {
			c.log.endSync(c, err)
			continue
		}
		c.log.logged.syncMu.Lock()
		opened, r.files = append(opened, c), append(r.files, c.file.File)
	}
	if len(opened) == 0 {
		return
	}
	started := time.Now()
	errs := r.fs.SyncFiles(r.files)
	r.observe(time.Since(started))
	for i, c := range opened {
		l, err := c.log, errs[i]
		if err == nil && c.unheldTo != 0 {
			unheld := extent{c.covers.identity, c.from.position, c.unheldTo}
			err = unheld.verify(c.file)
		}
		err = l.logged.afterOwnSync(c.covers.identity, err)
		l.logged.syncMu.Unlock()
		l.syncsLogged.Store(false)
		l.endSync(c, err)
	}
	clear(r.files)
	r.files = r.files[:0]
}

// maxEntryStartBytes is what extent.appendEntryStart adds.
const maxEntryStartBytes = 24

func (c *Commit) extent() extent { return extent{c.covers.identity, c.from.position, c.covers.size} }

func (c *Commit) maxEntryBytes() int { return maxEntryStartBytes + int(c.covers.size-c.from.position) }

// open gives the commit its file, if it has not held on to it. A passing fault would cost its records.
func (c *Commit) open() (err error) {
	for range 2 {
		if c.file == nil {
			c.file, err = c.log.store.files.acquire(c.from.segment, vfs.Write)
		}
	}
	return err
}

// readBatches appends the data of the commit's entry, and reports whether it could. Reading
// the batches back spares the appends a copy, and shows that the kernel has not lost them.
func (c *Commit) readBatches(buffer *buffers.Buffer) bool {
	e, files := c.extent(), c.log.store.files
	file, err := c.file, c.log.logged.failure(e.identity)
	if file == nil && err == nil {
		if file, err = files.acquire(c.from.segment, vfs.Write); err == nil {
			defer files.release(file)
		}
	}
	if err != nil {
		return false
	}
	buffer.B = e.appendEntryStart(buffer.B)
	batches := buffer.B[len(buffer.B):][:e.to-e.from]
	buffer.B = buffer.B[:len(buffer.B)+len(batches)]
	return readFull(file, batches, e.from) == nil && e.intactBytes(batches, e.from) == len(batches)
}
