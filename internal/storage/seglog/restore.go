package seglog

import (
	"errors"
	"fmt"
	"math"
	"path/filepath"
	"slices"

	"runnel/internal/buffers"
	"runnel/internal/ranges"
	"runnel/internal/storage/vfs"
)

// ErrConflict reports a copy that has other records than the log at the same offsets.
var ErrConflict = errors.New("the two copies have different messages at the same offsets")

// segmentMerge is what a lent segment can give to a log.
type segmentMerge struct {
	id identity
	// lent is what the lent file holds, and own what the log's does.
	lent, own *scanResult
	// positions and offsets are those of the batches to take.
	positions, offsets ranges.Set
	// replaced are the log's own version of the segment, and empty ones that are in its way.
	replaced []*segment
}

// Restorable returns the offsets that [Log.Restore] would put back. It writes nothing.
func (l *Log) Restorable(dir string, wanted *ranges.Set) (offsets ranges.Set, err error) {
	lender := &Log{store: l.store, dir: dir}
	_, segments, err := lender.listSegments()
	for i := 0; i < len(segments) && err == nil; i++ {
		var g *segmentMerge
		g, err = l.planMerge(lender, segments[i].identity, wanted)
		if g != nil {
			offsets.Merge(&g.offsets)
		}
	}
	if err != nil {
		return offsets, fmt.Errorf("seglog: %s: %w", l.dir, err)
	}
	return offsets, nil
}

// Restore takes the wanted records from the lent files in dir, which it may remove, and
// returns the offsets that it has put back. With producers set it also takes their sequence
// numbers from the lent manifest. Nothing else may use the log meanwhile. After a
// crash the log has all that it had, and the call can be made again.
func (l *Log) Restore(dir string, wanted *ranges.Set, producers bool) (restored ranges.Set, err error) {
	lender := &Log{store: l.store, dir: dir}
	state, segments, err := lender.listSegments()
	for i := 0; i < len(segments) && err == nil; i++ {
		var g *segmentMerge
		g, err = l.planMerge(lender, segments[i].identity, wanted)
		if g == nil {
			continue
		}
		if err = l.applyMerge(lender, g); err == nil {
			restored.Merge(&g.offsets)
		}
	}
	if err == nil && producers && len(state.marks) > 0 {
		l.writeMu.Lock()
		defer l.writeMu.Unlock()
		l.producers.raiseAll(state.marks, l.store.options.MaxProducers)
		if err = l.ensureDir(); err == nil {
			err = l.saveManifest()
		}
	}
	if err != nil {
		return restored, fmt.Errorf("seglog: %s: %w", l.dir, err)
	}
	return restored, nil
}

// planMerge returns nil if the lent segment has no wanted record that the log lacks.
func (l *Log) planMerge(lender *Log, id identity, wanted *ranges.Set) (g *segmentMerge, err error) {
	g = &segmentMerge{id: id, own: &scanResult{summary: emptySummary(id), index: new(index)}}
	if g.lent, err = lender.scanSegment(id, math.MaxInt64); err != nil {
		return nil, err
	}
	known, later, conflict := l.placeMerge(g)
	if known.size > segmentHeaderBytes {
		if g.own, err = l.scanSegment(id, known.size); err != nil {
			return nil, err
		}
	}
	var ownOffsets, ownPositions ranges.Set
	for _, b := range g.own.index.blocks {
		ownOffsets.Add(ranges.Range{From: b.first, To: b.next})
		ownPositions.Add(ranges.Range{From: b.position, To: b.end})
	}
	resends := resendFinder{log: l, later: later, firsts: make(map[producerKey]int64)}
	var gains bool
	err = lender.eachBatch(id, g.lent.index, func(b *batch, head []byte) error {
		isWanted, isBeyond := overlaps(wanted, b.first, b.next()), b.first >= known.next
		inOwnFile := overlaps(&ownOffsets, b.first, b.next())
		if inOwnFile && isWanted {
			// The index leaves it out: a restore was cut short, or the disk has recovered.
			gains = true
			g.offsets.Add(ranges.Range{From: b.first, To: b.next()})
		}
		if inOwnFile || !isWanted && isBeyond && known.next > id.base {
			return nil
		}
		if isBeyond {
			if resent, err := resends.wasResent(b, head); resent || err != nil {
				return err
			}
		}
		gains, conflict = gains || isWanted, conflict || overlaps(&ownPositions, b.position, b.end())
		g.positions.Add(ranges.Range{From: b.position, To: b.end()})
		g.offsets.Add(ranges.Range{From: b.first, To: b.next()})
		return nil
	})
	switch {
	case err != nil || !gains:
		return nil, err
	case conflict:
		return nil, ErrConflict
	}
	return g, nil
}

// placeMerge sets g.replaced. It returns what the log knows of the segment, the
// segments after it, and whether one with other records is in its way.
func (l *Log) placeMerge(g *segmentMerge) (known summary, later []summary, conflict bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	known = emptySummary(g.id)
	for _, seg := range l.segments {
		switch {
		case seg.identity == g.id:
			known, g.replaced = seg.summary, append(g.replaced, seg)
		case seg.base >= g.lent.next:
			later = append(later, seg.summary)
		case seg.base < g.id.base && seg.next <= g.id.base:
		case seg.count > 0:
			conflict = true
		default:
			g.replaced = append(g.replaced, seg)
		}
	}
	return known, later, conflict
}

// eachBatch visits the batches that a scan has found, each with its first bytes.
func (l *Log) eachBatch(id identity, x *index, visit func(b *batch, head []byte) error) error {
	if len(x.blocks) == 0 {
		return nil
	}
	file, err := openSegment(l.store.fs, l.store.files.decompressors, l.dir, id, vfs.Read)
	if err != nil {
		return err
	}
	defer file.Close()
	s := scanner{
		window:  window{file: file, size: x.blocks[len(x.blocks)-1].end, buffer: buffers.Get(2 * headBytes)},
		labeler: newLabeler(nil), result: &scanResult{summary: emptySummary(id)}, maxProducers: 1,
	}
	defer s.buffer.Release()
	for _, run := range x.blocks {
		for position := run.position; position < run.end; {
			b, err := s.batchAt(position)
			if err != nil {
				return fmt.Errorf("segment %d: byte %d: %w", id.base, position, err)
			}
			if err := visit(&b, s.read(position, min(b.size, headBytes))); err != nil {
				return err
			}
			position = b.end()
		}
	}
	return nil
}

// resendFinder tells which lost batches their producers have sent again since. The
// end of a mirror may never have been confirmed, and must not be stored twice.
type resendFinder struct {
	log *Log
	// later are the segments after the loss that are not read yet.
	later []summary
	// firsts has, for each producer, no less than its first sequence number after the loss.
	firsts map[producerKey]int64
}

func (r *resendFinder) wasResent(b *batch, head []byte) (bool, error) {
	if b.producerAt == 0 {
		return false, nil
	}
	key, last := b.producer(head)
	r.log.writeMu.Lock()
	wentOn := r.log.producers.marks[key].next > last.next
	r.log.writeMu.Unlock()
	for {
		first, found := r.firsts[key]
		if found || !wentOn || len(r.later) == 0 {
			return found && first <= last.sequence-int64(b.count)+1, nil
		}
		if err := r.readNext(); err != nil {
			return false, err
		}
	}
}

func (r *resendFinder) readNext() error {
	s := r.later[0]
	r.later = r.later[1:]
	found, err := r.log.scanSegment(s.identity, s.size)
	if err != nil {
		return err
	}
	return r.log.eachBatch(s.identity, found.index, func(b *batch, head []byte) error {
		if b.producerAt != 0 && len(r.firsts) < maxProducers {
			key, last := b.producer(head)
			if _, seen := r.firsts[key]; !seen {
				r.firsts[key] = last.sequence - int64(b.count) + 1
			}
		}
		return nil
	})
}

// applyMerge puts the file in place first. Until the manifest follows, the log only
// goes on lacking what it lacked.
func (l *Log) applyMerge(lender *Log, g *segmentMerge) error {
	l.writeMu.Lock()
	defer l.writeMu.Unlock()
	if err := l.ensureDir(); err != nil {
		return err
	}
	l.flushAndSeal()
	if err := l.forgetLogged(); err != nil {
		return err
	}
	if g.own.count == 0 {
		l.forget(g.replaced)
		if err := l.discard(g.replaced); err != nil {
			return err
		}
		g.replaced = nil
	} else if err := l.saveManifest(); err != nil {
		return err
	}
	compressedBytes, err := l.placeFile(lender, g)
	if err != nil {
		return err
	}
	found, err := l.scanSegment(g.id, math.MaxInt64)
	if err != nil {
		return err
	}
	seg := &segment{dir: l.dir, summary: found.summary}
	seg.sealed = true
	for _, old := range g.replaced {
		if old.identity == g.id {
			// What neither copy has stays a hole, which a third may fill.
			seg.size, seg.next = max(seg.size, old.size), max(seg.next, old.next)
		}
	}
	l.forget(g.replaced)
	l.insert(seg, compressedBytes)
	l.producers.raiseAll(found.marks, l.store.options.MaxProducers)
	l.storeIndex(seg, found.index)
	if compressedBytes == 0 {
		l.cutToSize(seg)
	}
	if err := l.saveManifest(); err != nil || compressedBytes != 0 {
		return err
	}
	return l.remove(segmentPath(l.dir, seg.base, compressedSuffix))
}

// forget takes segments out of the log, and leaves their files. The caller holds writeMu.
func (l *Log) forget(segments []*segment) {
	l.manifestStale = true
	l.mu.Lock()
	l.unlist(segments)
	l.mu.Unlock()
	for _, seg := range segments {
		l.store.files.evict(seg, true)
	}
}

// insert adds a sealed segment to a log that has no active one. The caller holds writeMu.
func (l *Log) insert(seg *segment, compressedBytes int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	at := slices.IndexFunc(l.segments, func(other *segment) bool { return other.base > seg.base })
	if at < 0 {
		at = len(l.segments)
	}
	l.segments = ranges.Splice(l.segments, at, at, []*segment{seg})
	l.noteReshaped()
	l.addToTotals(seg.count, seg.size)
	l.noteCompressed(seg, compressedBytes)
	l.start, l.next = min(l.start, seg.base), max(l.next, seg.next)
	l.droppedGaps = slices.DeleteFunc(l.droppedGaps, func(g gap) bool { return g.to > l.start })
	l.setVisible(l.next, 0)
}

// placeFile durably gives the segment its new file, and returns the size of that if it is compressed.
func (l *Log) placeFile(lender *Log, g *segmentMerge) (compressedBytes int64, err error) {
	source := g.lent.path
	if g.own.count > 0 || !g.lent.headerOK || len(g.lent.holes) > 0 || g.offsets.Len() < g.lent.count {
		source = filepath.Join(l.dir, compressingName)
		err = l.writeMerged(source, lender, g)
	} else {
		err = vfs.SyncFile(l.store.fs, source)
		if err == nil && g.lent.compressed {
			compressedBytes, err = vfs.FileSize(l.store.fs, source)
		}
	}
	// An empty file may hold the name, and a plain file counts before a compressed one.
	if err == nil && compressedBytes != 0 {
		err = l.remove(segmentPath(l.dir, g.id.base, segmentSuffix))
	}
	if err == nil {
		err = l.store.fs.Rename(source, segmentPath(l.dir, g.id.base, suffixFor(compressedBytes != 0)))
	}
	if err != nil {
		return 0, errors.Join(err, l.remove(filepath.Join(l.dir, compressingName)))
	}
	return compressedBytes, l.store.fs.SyncDir(l.dir)
}

// writeMerged makes a synced file of the log's own batches and the lent ones, each at its position.
func (l *Log) writeMerged(path string, lender *Log, g *segmentMerge) error {
	target, err := l.store.fs.Open(path, vfs.Create)
	if err != nil {
		return err
	}
	var own ranges.Set
	for _, b := range g.own.index.blocks {
		own.Add(ranges.Range{From: b.position, To: b.end})
	}
	_, err = target.WriteAt(g.id.header(), 0)
	err = errors.Join(err, l.copyBytes(target, g.id, &own), lender.copyBytes(target, g.id, &g.positions))
	if err == nil {
		err = target.Sync()
	}
	return errors.Join(err, target.Close())
}

func (l *Log) copyBytes(target vfs.File, id identity, positions *ranges.Set) error {
	if positions.Len() == 0 {
		return nil
	}
	file, err := openSegment(l.store.fs, l.store.files.decompressors, l.dir, id, vfs.Read)
	if err != nil {
		return err
	}
	defer file.Close()
	for _, run := range positions.Runs() {
		err := readPieces(file, run.From, run.To, headBytes, func(piece []byte, position int64) error {
			_, err := target.WriteAt(piece, position)
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// DropBelow drops the segments that end by an offset, and makes the gaps below
// it count as dropped too, so that no mirror fills them.
func (l *Log) DropBelow(offset int64) error {
	if err := l.DropIf(func(_, next int64) bool { return next <= offset }); err != nil {
		return err
	}
	l.writeMu.Lock()
	defer l.writeMu.Unlock()
	offset = min(offset, l.next)
	if len(l.segments) > 0 {
		offset = min(offset, l.segments[0].base)
	}
	if offset <= l.start {
		return nil
	}
	l.mu.Lock()
	l.droppedGaps = append(l.droppedGaps[max(len(l.droppedGaps)-maxDroppedGaps+1, 0):], gap{l.start, offset})
	l.start = offset
	l.mu.Unlock()
	if err := l.ensureDir(); err != nil {
		return fmt.Errorf("seglog: %w", err)
	}
	return l.saveManifest()
}

// BeginAt makes offset the first of a log that has never been used, and reports whether
// it is one. It writes nothing, so the next [Store.Open] knows of it only after an append.
func (l *Log) BeginAt(offset int64) (unused bool) {
	l.writeMu.Lock()
	defer l.writeMu.Unlock()
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.next > 1 || len(l.segments) > 0 {
		return false
	}
	l.next = min(offset, maxOffset)
	l.setVisible(l.next, 0)
	return true
}
