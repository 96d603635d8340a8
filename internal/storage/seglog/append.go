package seglog

import (
	"errors"
	"fmt"

	"runnel/internal/buffers"
	"runnel/internal/storage/vfs"
)

const (
	// writeBufferBytes bounds one write, but for a single larger record.
	writeBufferBytes = 512 << 10
	maxAppendRecords = 1 << 16
	// earlySyncBytes are synced though nobody waits. The disk then works beside the
	// appends, which would otherwise all stop for it at the end of the segment.
	earlySyncBytes = 1 << 20

	// A sync that changes a file's size also writes file system metadata, which
	// takes longer and wears flash more than a small write itself. So a small
	// write at the end of the file brings zeros with it for the next ones to fill.
	pageBytes       = 4 << 10
	maxPaddingBytes = 64 << 10
)

// Receipt says what an append wrote.
type Receipt struct {
	// First is the offset of the first record. The others follow without a gap.
	First int64
	// Count is how many of the records were written.
	Count int
	// Commit tells when they are durable.
	Commit *Commit
	// Repeat says that the records were in the log already, and were not written
	// again. First is then zero, and Commit tells when the originals are durable.
	Repeat bool
}

// Append writes records from the front of the slice: at least one, and as many
// as fit in one write to one segment. Call it again with the rest. After an
// error none was written. The records are not kept, and they survive the end of
// the process, though not yet a power cut, when Append returns.
func (l *Log) Append(records []Record) (Receipt, error) {
	if len(records) == 0 {
		return Receipt{}, nil
	}
	return l.append(nil, records)
}

// append does the work of Append and, with an origin, of AppendFrom.
func (l *Log) append(from *origin, records []Record) (Receipt, error) {
	if err := records[0].checkSize(); err != nil {
		return Receipt{}, err
	}
	records = records[:min(len(records), maxAppendRecords)]
	l.store.syncer.waitForDescriptor()

	l.writeMu.Lock()
	defer l.writeMu.Unlock()
	if l.closed {
		return Receipt{}, ErrClosed
	}
	// An earlier failure concerns earlier records; these go to a new segment.
	_ = l.abandonIfFailed()
	if from != nil {
		if receipt, found := l.repeats(from); found {
			return receipt, nil
		}
		records = records[:from.rising(len(records))]
	}
	wall, stamp := l.store.options.Now()
	if err := l.makeRoom(&records[0], wall, stamp); err != nil {
		return Receipt{}, err
	}
	// Were it to fail later than this, it would take these records with it.
	if from != nil && from.after != nil {
		if _, err := from.after.Result(); err != nil {
			return Receipt{}, errors.Join(ErrOutOfOrder, err)
		}
	}
	receipt, err := l.write(from, records, wall, stamp)
	if err != nil {
		_ = l.abandonIfFailed() // err already says why
		return Receipt{}, err
	}
	if from != nil {
		latest := mark{sequence: from.sequences[receipt.Count-1], next: receipt.First + int64(receipt.Count), commit: receipt.Commit}
		l.noteMark(from.key, latest, receipt.First)
	}
	_ = l.trim() // the records are written; the manifest's next entry carries the change
	return receipt, nil
}

// write puts records in the active segment, which has room for the first.
func (l *Log) write(from *origin, records []Record, wall, stamp int64) (Receipt, error) {
	seg := l.active
	file, err := l.store.files.acquire(seg, vfs.Write)
	if err != nil {
		if !isShortage(err) {
			l.retireActive()
		}
		return Receipt{}, fmt.Errorf("segstore: %w", err)
	}
	l.mu.Lock()
	at := batch{position: seg.size, first: l.next, time: wall, stamp: stamp, syncedTo: l.synced.size}
	l.mu.Unlock()

	e := l.store.encoders.Get().(*encoder)
	defer l.store.encoders.Put(e)
	buffer := buffers.Get(bufferBytesFor(records))
	defer buffer.Release()
	room := min(l.segmentBytes-seg.size, int64(cap(buffer.B))) - frameBytes
	buffer.B = e.encode(buffer.B, &seg.identity, at, from, records, int(room))
	err = l.writeEncoded(file, seg.size, buffer, e.tail)
	e.tail = nil
	if err != nil {
		l.undoWrite(file, err)
		return Receipt{}, fmt.Errorf("segstore: %w", err)
	}
	commit, err := l.record(e.batches, file)
	return Receipt{First: at.first, Count: e.records, Commit: commit}, err
}

// bufferBytesFor keeps a small append from borrowing a large buffer.
func bufferBytesFor(records []Record) int {
	size := frameBytes + maxBatchOverhead
	for i := range records {
		size += records[i].maxBytes()
		if size > batchTargetBytes {
			return writeBufferBytes
		}
	}
	return size
}

// writeEncoded writes the buffer, the tail, an end mark and any padding.
func (l *Log) writeEncoded(file vfs.File, position int64, buffer *buffers.Buffer, tail []byte) error {
	seg := l.active
	if tail != nil {
		for _, part := range [...][]byte{buffer.B, tail} {
			if _, err := file.WriteAt(part, position); err != nil {
				return err
			}
			position += int64(len(part))
		}
		buffer.B = buffer.B[:0]
	}
	buffer.B = seg.appendEndMark(buffer.B, position+int64(len(buffer.B)))
	end := position + int64(len(buffer.B))
	// A file that is synced only at checkpoints gains nothing by them, unless it needs the room.
	if end > l.allocated && end-seg.size <= pageBytes && !l.unpadded && (l.inPlace || !l.syncsLogged.Load()) {
		// Growing with the file keeps a stream of few records small.
		padded := min(end+min(end, maxPaddingBytes)+pageBytes-1, l.segmentBytes) / pageBytes * pageBytes
		padding := int(padded - end)
		if padding > 0 {
			buffer.Grow(padding)
			buffer.B = append(buffer.B, make([]byte, padding)...)
			end = padded
		}
	}
	if _, err := file.WriteAt(buffer.B, position); err != nil {
		return err
	}
	l.allocated = max(l.allocated, end)
	return nil
}

// undoWrite durably removes what a failed write may have left, which could be
// whole batches. It takes over the use of the file.
func (l *Log) undoWrite(file *openFile, cause error) {
	seg := l.active
	l.allocated = seg.size
	if err := file.Truncate(seg.size); err != nil {
		l.store.files.release(file)
		l.retireActive()
		return
	}
	// Without its end mark the segment only looks torn after a crash.
	_, _ = file.WriteAt(seg.appendEndMark(nil, seg.size), seg.size)
	// A sync of our own could swallow an error that is due to a pending commit.
	l.mu.Lock()
	l.joinCommit(file, 0)
	l.mu.Unlock()
	_ = l.flush() // a failure seals the segment, which serves as well
	if vfs.IsDamage(cause) && seg.count > 0 {
		l.retireActive() // the next write would hit the same bad block
	}
}

// retireActive ends a segment whose file cannot be trusted with more.
func (l *Log) retireActive() {
	l.flushAndSeal()
	_ = l.saveManifest() // the next entry carries the change
}

// joinCommit hands the use of a changed file to the commit that will sync it. If the
// change is batches that continue the segment, extendsTo is their end, and else 0.
// It reports false if a sync has failed. The caller holds both locks.
func (l *Log) joinCommit(file *openFile, extendsTo int64) bool {
	if l.failure != nil {
		l.store.files.release(file)
		return false
	}
	s, c := l.store.syncer, l.commit
	if c == nil {
		c = &Commit{log: l, from: highWaterMark{l.active, l.active.next, l.active.size}}
		l.commit = c
		s.schedule(c)
	}
	c.direct = c.direct || extendsTo == 0 || extendsTo-c.from.position > maxLoggedBytes
	switch {
	case c.file != nil:
		l.store.files.release(file)
	case c.direct || s.shouldHoldFile():
		c.file = file
		s.heldFiles.Add(1)
	default:
		c.unheldTo = extendsTo
		l.store.files.release(file)
	}
	return true
}

// record makes written batches part of the log. It takes over the use of their file.
func (l *Log) record(batches []encodedBatch, file *openFile) (*Commit, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	seg := l.active
	var extendsTo int64
	if n := len(batches); n > 0 && batches[0].position == seg.size {
		extendsTo = batches[n-1].end()
	}
	if !l.joinCommit(file, extendsTo) {
		return nil, l.failure
	}
	grown := seg.summary
	for i := range batches {
		grown.add(&batches[i].batch)
		seg.live.add(&batches[i].batch, &batches[i].labels)
	}
	l.noteChange(grown.size - seg.size)
	l.setSummary(seg, grown)
	l.next = seg.next

	if l.readUnsynced {
		l.setVisible(seg.next, seg.size)
	}
	if !l.readUnsynced && len(l.waiting) > 0 || seg.size-l.commit.from.position >= earlySyncBytes {
		l.store.syncer.hurry(l.commit)
	}
	return l.commit, nil
}
