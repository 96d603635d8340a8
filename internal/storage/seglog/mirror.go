package seglog

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"syscall"

	"runnel/internal/buffers"
	"runnel/internal/storage/vfs"
)

var (
	errBadMessage = errors.New("a message of the feed is malformed or out of place")
	errDiverged   = errors.New("a segment differs from the original, and is to be copied anew")
)

// Mirror is a copy of a log that a [Feed] keeps up to date. Its folder is that of
// an ordinary log, which [Store.Open] continues after a gap in the offsets. It is
// for one goroutine at a time, but for Compress.
type Mirror struct {
	log *Log
	// clean says that the folder holds just what the log counts.
	clean bool
	// newestFile is the highest base of a segment file at the opening.
	newestFile      int64
	compressedStamp atomic.Int64
	// compressedAtBegin is compressedStamp as it was when the last segment was begun.
	compressedAtBegin int64
	keptFree          int64
	batches           []encodedBatch
	handedOver        []*segment
}

// KeepFree makes Apply fail as on a full disk rather than add records while fewer
// bytes are free, since dropping segments takes a little room too. It never keeps
// more than a fortieth of the disk.
func (m *Mirror) KeepFree(bytes int64) { m.keptFree = bytes }

func (m *Mirror) checkRoom(dir string) error {
	if m.keptFree == 0 {
		return nil
	}
	const mostKeptShare = 40
	// If the size is unknown, the write will tell.
	if space, err := m.log.store.fs.Space(dir); err == nil && space.FreeBytes < min(m.keptFree, space.TotalBytes/mostKeptShare) {
		return fmt.Errorf("only %d bytes are free: %w", space.FreeBytes, syscall.ENOSPC)
	}
	return nil
}

// Have describes the mirror, for [Log.NewFeed].
func (m *Mirror) Have() []byte {
	l := m.log
	l.mu.Lock()
	defer l.mu.Unlock()
	dst := appendUvarint(appendUvarint(appendUvarint(nil, l.start), l.next), m.newestFile)
	for _, seg := range l.segments {
		dst = seg.append(dst)
	}
	return dst
}

// Apply carries out a message of the feed, which it does not keep. The change is
// durable when it returns, or else with the commit. After an error, or a failed
// commit, close the mirror and open it again.
func (m *Mirror) Apply(message []byte) (*Commit, error) {
	commit, err := m.apply(message)
	if err != nil {
		return nil, fmt.Errorf("seglog: %s: %w", m.log.dir, err)
	}
	if message[0] == messageSeal {
		m.compressIfCold()
	}
	return commit, nil
}

// compressIfCold compresses the last segment if the original had done so before it was
// sent. Left to Compress, such segments would pile up faster than they shrink.
func (m *Mirror) compressIfCold() {
	l := m.log
	l.mu.Lock()
	seg := l.segments[len(l.segments)-1]
	cold := seg.stamp <= m.compressedAtBegin
	l.mu.Unlock()
	if !cold {
		return
	}
	l.compressMu.Lock()
	defer l.compressMu.Unlock()
	l.mu.Lock()
	worthTrying := seg.mayShrink()
	l.mu.Unlock()
	if worthTrying {
		_ = l.compress(seg) // Compress tries again, and reports
	}
}

func (m *Mirror) apply(message []byte) (*Commit, error) {
	l := m.log
	if len(message) == 0 {
		return nil, errBadMessage
	}
	kind, d := message[0], &decoder{rest: message[1:]}
	if kind == messageResume || !m.clean {
		l.compressMu.Lock()
		defer l.compressMu.Unlock()
	}
	l.store.syncer.waitForDescriptor()
	l.writeMu.Lock()
	defer l.writeMu.Unlock()
	if l.closed {
		return nil, ErrClosed
	}
	if kind == messageBegin && l.blank && l.store.options.CommitLog.Started() {
		if created, err := m.beginFirst(*d); created || err != nil {
			return nil, err
		}
	}
	if !m.clean {
		if err := m.cleanUp(); err != nil {
			return nil, err
		}
	}
	if kind == messageData || kind == messageBegin {
		if err := m.checkRoom(l.dir); err != nil {
			return nil, err
		}
	}
	if kind == messageData {
		return m.write(d)
	}
	if err := l.flush(); err != nil {
		return nil, err
	}
	switch kind {
	case messageLayout:
		return nil, m.setLayout(d)
	case messageResume:
		return nil, m.resume(d)
	case messageBegin:
		return nil, m.begin(d)
	case messageSeal:
		return nil, m.seal(d)
	case messageCompressed:
		m.compressedStamp.Store(d.varint())
		return nil, nil
	default:
		return nil, errBadMessage
	}
}

func (m *Mirror) setLayout(d *decoder) error {
	l := m.log
	var bases []int64
	for range min(d.uvarint(), int64(len(d.rest))) {
		bases = append(bases, d.uvarint())
	}
	state, _, sound := replayManifest([][]byte{d.rest})
	if !sound || d.failed {
		return errBadMessage
	}
	before := l.encodeState(state.remembered == 0)
	var dropped []*segment
	for _, seg := range l.segments {
		if _, listed := slices.BinarySearch(bases, seg.base); listed || seg.base < state.start {
			dropped = append(dropped, seg)
			l.manifestStale = l.manifestStale || seg.base >= state.start
		}
	}
	l.manifestStale = l.manifestStale || state.start < l.start
	// Segments that were not dropped by retention may be sent again, in part.
	if l.manifestStale {
		if err := l.forgetLogged(); err != nil {
			return err
		}
	}
	l.mu.Lock()
	l.unlist(dropped)
	l.start, l.next, l.droppedGaps = state.start, state.next, state.gaps
	if n := len(l.segments); n > 0 {
		l.next = max(l.next, l.segments[n-1].next)
	}
	l.mu.Unlock()
	l.producers.takeFrom(&state)
	if len(dropped) == 0 && bytes.Equal(before, l.encodeState(state.remembered == 0)) {
		return nil
	}
	// Unlike those below the start, these would count again if a power cut brought them back.
	inMiddle := l.manifestStale
	if err := l.discard(dropped); err != nil || !inMiddle {
		return err
	}
	return l.store.fs.SyncDir(l.dir)
}

// encodeState serves to tell whether the state has changed.
func (l *Log) encodeState(allMarks bool) []byte {
	state := l.state()
	if !allMarks {
		l.producers.keepChanges(&state, l.producers.saved)
	}
	return encodeManifestEntry(&state, nil)
}

// resume checks the last segment against the original, and makes it the one being
// written if more is to come. The caller holds compressMu too.
func (m *Mirror) resume(d *decoder) error {
	l := m.log
	base, size, check, reopen := d.uvarint(), d.uvarint(), d.uvarint(), d.uvarint() != 0
	n := len(l.segments)
	if d.failed || n == 0 || l.segments[n-1].base != base || size < segmentHeaderBytes {
		return errBadMessage
	}
	seg := l.segments[n-1]
	own, err := l.checksumBefore(seg, min(size, seg.size))
	if err != nil {
		return err
	}
	same := own == check && size <= seg.size
	if same && (!reopen || seg == l.active && size == seg.size) {
		return nil
	}
	found, err := l.scanSegment(seg.identity, size)
	if err != nil {
		return err
	}
	l.mu.Lock()
	l.unlist([]*segment{seg})
	l.mu.Unlock()
	l.store.files.evict(seg, true)
	// The marks may stand for records that are being cut off. The feed sends them again.
	l.producers.replace(nil)
	if !same || found.compressed || found.size != size || !found.headerOK {
		return errors.Join(errDiverged, m.cleanUp())
	}
	reopened := &segment{dir: l.dir, summary: found.summary}
	l.mu.Lock()
	l.segments, l.next = append(l.segments, reopened), reopened.next
	l.addToTotals(reopened.count, reopened.size)
	l.mu.Unlock()
	l.activate(reopened, found)
	return m.cleanUp()
}

// beginFirst is begin for a mirror without files, if the commit log can make them.
func (m *Mirror) beginFirst(d decoder) (created bool, err error) {
	s := d.summary()
	if d.failed {
		return false, errBadMessage
	}
	if err := m.checkRoom(m.log.store.options.CommitLog.Dir()); err != nil {
		return false, err
	}
	m.compressedAtBegin = m.compressedStamp.Load()
	m.clean = m.log.createLogged(s.identity, 0)
	return m.clean, nil
}

func (m *Mirror) begin(d *decoder) error {
	l, s := m.log, d.summary()
	if n := len(l.segments); d.failed || s.base < l.start || n > 0 && s.base < max(l.segments[n-1].next, l.segments[n-1].base+1) {
		return errBadMessage
	}
	m.compressedAtBegin = m.compressedStamp.Load()
	l.seal()
	l.storeWaitingIndexes()
	if err := l.addSegment(s.identity); err != nil {
		return err
	}
	return l.saveManifest()
}

func (m *Mirror) seal(d *decoder) error {
	l, final := m.log, d.summary()
	seg := l.active
	if d.failed || seg == nil || seg.identity != final.identity || final.size < seg.size || final.next < seg.next {
		return errBadMessage
	}
	// The original may have lost its end to damage.
	l.mu.Lock()
	grown := seg.summary
	grown.size, grown.next = final.size, final.next
	l.setSummary(seg, grown)
	seg.cut, l.next = final.cut, max(l.next, seg.next)
	l.mu.Unlock()
	l.seal()
	l.storeWaitingIndexes()
	return l.saveManifest()
}

func (m *Mirror) write(d *decoder) (*Commit, error) {
	l := m.log
	if err := l.abandonIfFailed(); err != nil {
		return nil, err
	}
	position, runStart, data, seg := d.uvarint(), d.uvarint(), d.rest, l.active
	if d.failed || seg == nil || position < seg.size || position > maxSegmentBytes+maxPayloadBytes ||
		runStart != 0 && (runStart < seg.size || runStart > position) {
		return nil, errBadMessage
	}
	file, err := l.store.files.acquire(seg, vfs.Write)
	if err != nil {
		return nil, err
	}
	buffer := buffers.Get(len(data) + frameBytes)
	defer buffer.Release()
	buffer.B = append(buffer.B, data...)
	err = l.writeEncoded(file, position, buffer, nil)
	var latest marks
	m.batches = m.batches[:0]
	if err == nil && runStart != 0 {
		// Only a run that came in several messages has to be read back.
		run := window{file: file, size: position + int64(len(data)), buffer: &buffers.Buffer{B: data}, position: position}
		if runStart < position {
			run.buffer = buffers.Get(2 * headBytes)
			defer run.buffer.Release()
		}
		latest, err = m.examine(run, runStart)
	}
	if err != nil {
		l.store.files.release(file)
		return nil, err
	}
	commit, err := l.record(m.batches, file)
	if err != nil {
		return nil, err
	}
	for key, found := range latest {
		found.commit = commit
		l.noteMark(key, found, m.batches[0].first)
	}
	return commit, nil
}

// examine verifies the batches from a position to the window's end into m.batches.
func (m *Mirror) examine(run window, position int64) (marks, error) {
	l := m.log
	e := l.store.encoders.Get().(*encoder)
	defer l.store.encoders.Put(e)
	s := scanner{window: run, labeler: e.labeler, result: &scanResult{summary: l.active.summary}, maxProducers: maxProducers}
	for position < s.size {
		b, err := s.batchAt(position)
		labels := s.labeler.take()
		if err != nil {
			return nil, fmt.Errorf("byte %d as it arrived: %w", position, errors.Join(err, s.shortage))
		}
		s.result.add(&b)
		m.batches, position = append(m.batches, encodedBatch{b, labels}), b.end()
	}
	return s.result.marks, nil
}

// Compress is [Log.Compress] for the segments that the original has compressed.
func (m *Mirror) Compress() (tried bool, err error) {
	return m.log.Compress(m.compressedStamp.Load())
}

// Close syncs the mirror.
func (m *Mirror) Close() error { return m.log.Close() }
