package seglog

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"maps"
	"slices"
	"sort"

	"runnel/internal/buffers"
	"runnel/internal/storage/vfs"
)

// The first byte of a message from a feed to a mirror says what it is.
const (
	// messageLayout has the bases of segments to drop, and the log's state.
	messageLayout = 'l'
	// messageResume has the base of the last segment, the size to go on from, a
	// checksum of the bytes before that, and whether more will be written to it.
	messageResume = 'r'
	// messageBegin has the summary of a new, empty segment.
	messageBegin = 'b'
	// messageData has a position, the start of the run of whole batches that ends
	// with this message or else 0, and the bytes.
	messageData = 'd'
	// messageSeal has the last segment's final summary.
	messageSeal = 's'
	// messageCompressed has the stamp up to which segments are compressed.
	messageCompressed = 'p'

	// resumeCheckBytes takes in a whole batch, unless it is a very large one.
	resumeCheckBytes = batchTargetBytes
)

// Feed makes the messages that keep one [Mirror] equal to a log, byte for byte.
// It holds no records in memory. It is for one goroutine at a time, and of no
// more use after an error.
type Feed struct {
	log *Log
	// These describe the mirror once all that was captured has been sent.
	producersVersion int64
	held             []heldSegment
	start, next      int64
	compressedStamp  int64
	resumed          bool
	// reshapes is the log's at the last capture.
	reshapes int64
	// newestFile is the highest base of a segment file that the mirror has, counted or not.
	newestFile int64

	plan    plan
	scratch []byte
}

// heldSegment is what a mirror has of a segment. A segment is only ever appended
// to, and only by the process that drew its salt or by one that took its place.
type heldSegment struct {
	base, size int64
	salt       uint64
	sealed     bool
	// count is of its records if it has lost some, and else -1.
	count int64
}

// plan is the difference between the mirror and the log at one moment.
type plan struct {
	dropped []int64
	// dropFirst says that the mirror has what is in the way of the steps. Otherwise
	// segments go last, since what makes them needless may be among the steps.
	dropFirst bool
	// boundary, if not nil, is the last segment that both have, up to boundarySize.
	boundary     *segment
	boundarySize int64
	steps        []step
	// state is nil if the mirror can tell it from the steps.
	state           *logState
	compressedStamp int64
}

// step brings one segment from a size up to a summary.
type step struct {
	segment *segment
	from    int64 // 0 for a new segment
	to      summary
}

// NewFeed returns a feed for the mirror that [Mirror.Have] described so. Nil
// stands for an empty one.
func (l *Log) NewFeed(have []byte) (*Feed, error) {
	f := &Feed{log: l, start: 1, next: 1}
	if len(have) == 0 {
		return f, nil
	}
	d := decoder{rest: have}
	f.start, f.next, f.newestFile = d.uvarint(), d.uvarint(), d.uvarint()
	for len(d.rest) > 0 {
		s := d.summary()
		if n := len(f.held); s.size < segmentHeaderBytes || n > 0 && s.base <= f.held[n-1].base {
			d.fail()
		}
		held := heldSegment{base: s.base, size: s.size, salt: s.salt, sealed: s.sealed, count: s.count}
		if s.count == s.next-s.base {
			held.count = -1
		}
		f.held = append(f.held, held)
	}
	if d.failed {
		return nil, errors.New("seglog: a mirror's description of itself is malformed")
	}
	return f, nil
}

// Capture fixes what the next Send brings the mirror up to: all that is written
// now, synced or not. It reads nothing, and returns about how many bytes that is.
func (f *Feed) Capture() (bytes int64) {
	l := f.log
	l.mu.Lock()
	f.compare()
	if f.plan.state != nil {
		// The producers belong to the other lock, which is too slow to take each time.
		l.mu.Unlock()
		l.writeMu.Lock()
		defer l.writeMu.Unlock()
		l.mu.Lock()
		f.compare()
	}
	defer l.mu.Unlock()
	p := &f.plan
	f.reshapes = l.reshapes
	if p.state != nil {
		p.state.marks = l.producers.marks
		if !p.dropFirst {
			l.producers.keepChanges(p.state, f.producersVersion)
		}
		p.state.marks = maps.Clone(p.state.marks)
		f.start, f.next, f.producersVersion = l.start, l.next, l.producers.version
	}
	if len(p.dropped) > 0 {
		f.held = slices.DeleteFunc(f.held, func(h heldSegment) bool {
			_, dropped := slices.BinarySearch(p.dropped, h.base)
			return dropped
		})
	}
	for _, s := range p.steps {
		if s.from > 0 {
			f.held = f.held[:len(f.held)-1]
		}
		f.held = append(f.held, heldSegment{base: s.to.base, size: s.to.size, salt: s.to.salt, sealed: s.to.sealed, count: -1})
		bytes += s.to.size - s.from
	}
	return bytes
}

// compare sets the plan. The mirror keeps the segments that it shares with the log
// up to the first that it lacks any of. The caller holds mu.
func (f *Feed) compare() {
	l, held := f.log, f.held
	p := plan{steps: f.plan.steps[:0], dropFirst: !f.resumed, compressedStamp: f.compressedStamp}
	end := int64(1)
	segments := l.segments
	// Unless the older segments have changed, the mirror has them all.
	if n := len(held); n > 0 && f.resumed && f.reshapes == l.reshapes {
		last := sort.Search(len(segments), func(i int) bool { return segments[i].base >= held[n-1].base })
		segments, held = segments[last:], held[n-1:]
	}
	for _, seg := range segments {
		if seg.size <= segmentHeaderBytes {
			continue
		}
		end = seg.next
		if seg.compressedBytes.Load() != 0 {
			p.compressedStamp = max(p.compressedStamp, seg.stamp)
		}
		if len(p.steps) > 0 {
			p.steps = append(p.steps, step{seg, 0, seg.summary})
			continue
		}
		for ; len(held) > 0 && held[0].base < seg.base; held = held[1:] {
			p.dropped = append(p.dropped, held[0].base)
		}
		if len(held) == 0 || held[0].base != seg.base || held[0].salt != seg.salt || held[0].count >= 0 && held[0].count < seg.count {
			p.steps = append(p.steps, step{seg, 0, seg.summary})
			continue
		}
		h := held[0]
		p.boundary, p.boundarySize, held = seg, min(h.size, seg.size), held[1:]
		if h.size != seg.size || h.sealed != seg.sealed {
			p.steps = append(p.steps, step{seg, p.boundarySize, seg.summary})
			p.dropFirst = p.dropFirst || h.size > seg.size
		}
	}
	p.dropFirst = p.dropFirst || len(held) > 0 && len(p.steps) > 0
	for _, h := range held {
		p.dropped = append(p.dropped, h.base)
	}
	unused := l.next == 1 && f.next == 1 && len(f.held) == 0
	if !unused && (p.dropFirst || len(p.dropped) > 0 || l.start != f.start || l.next != end && l.next != f.next) {
		p.state = &logState{start: l.start, next: l.next, gaps: slices.Clone(l.droppedGaps)}
	}
	// The mirror's start must never be in the way of a segment.
	if p.dropFirst && l.start < f.start && len(p.dropped) == 0 {
		p.dropped = []int64{0}
	}
	f.plan = p
}

// SendDrops is an optional first part of Send. It has a mirror that has just
// connected drop what the log does not have, and adds nothing.
func (f *Feed) SendDrops(send func(head, data []byte) error) error {
	if f.resumed {
		return nil
	}
	return f.sendDrops(send)
}

// Send passes the messages for what was captured to send, each as two pieces that
// are borrowed for the call. What retention has dropped since is left out.
func (f *Feed) Send(send func(head, data []byte) error) error {
	p := &f.plan
	defer func() { clear(p.steps); *p = plan{steps: p.steps[:0]} }()
	f.resumed = true
	if p.dropFirst {
		if err := f.sendResume(send); err != nil {
			return err
		}
	}
	// Said first, so that the mirror never needs room for all the segments uncompressed.
	if p.compressedStamp != f.compressedStamp {
		f.compressedStamp = p.compressedStamp
		if err := send(binary.AppendVarint([]byte{messageCompressed}, p.compressedStamp), nil); err != nil {
			return err
		}
	}
	for i := range p.steps {
		if err := f.sendStep(&p.steps[i], send); err != nil {
			return err
		}
	}
	if p.state == nil {
		return nil
	}
	return send(encodeLayout(p.dropped, p.state), nil)
}

func encodeLayout(dropped []int64, state *logState) []byte {
	dst := appendUvarint([]byte{messageLayout}, int64(len(dropped)))
	for _, base := range dropped {
		dst = appendUvarint(dst, base)
	}
	return append(dst, encodeManifestEntry(state, nil)...)
}

func (f *Feed) sendDrops(send func(head, data []byte) error) error {
	p := &f.plan
	if len(p.dropped) == 0 {
		return nil
	}
	message := encodeLayout(p.dropped, &logState{start: p.state.start, next: p.state.start})
	p.dropped = nil
	return send(message, nil)
}

// sendResume cuts the mirror back to what it shares with the log.
func (f *Feed) sendResume(send func(head, data []byte) error) error {
	p := &f.plan
	if err := f.sendDrops(send); err != nil || p.boundary == nil {
		return err
	}
	check, err := f.log.checksumBefore(p.boundary, p.boundarySize)
	if err != nil {
		return err
	}
	message := []byte{messageResume}
	for _, field := range [...]int64{p.boundary.base, p.boundarySize, check, bitIf(len(p.steps) > 0 && p.steps[0].from > 0, 1)} {
		message = appendUvarint(message, field)
	}
	return send(message, nil)
}

// checksumBefore tells apart two histories of one segment, such as a folder that
// was put back from an old copy leaves. Unreadable bytes count as zeros.
func (l *Log) checksumBefore(seg *segment, position int64) (int64, error) {
	file, err := l.store.files.acquire(seg, vfs.Read)
	if isShortage(err) {
		return 0, fmt.Errorf("seglog: %w", err)
	}
	if err != nil {
		return 1 << 32, nil // no checksum is
	}
	defer l.store.files.release(file)
	from := max(position-resumeCheckBytes, segmentHeaderBytes)
	w := window{file: file, size: position, buffer: buffers.Get(int(position-from) + frameBytes)}
	defer w.buffer.Release()
	return int64(crc32.Checksum(w.read(from, int(position-from)), castagnoli)), w.shortage
}

func (f *Feed) sendStep(s *step, send func(head, data []byte) error) error {
	if s.from == 0 {
		empty := emptySummary(s.to.identity)
		if err := send(empty.append([]byte{messageBegin}), nil); err != nil {
			return err
		}
	}
	for position := s.from; position < s.to.size; {
		var err error
		if position, err = f.sendBlock(s.segment, position, s.to.size, send); err != nil {
			return err
		}
	}
	f.log.mu.Lock()
	closed, dropped := f.log.closed, s.segment.dropped
	f.log.mu.Unlock()
	if closed {
		return ErrClosed
	}
	// A seal would make a segment that was only partly sent look complete.
	if dropped || !s.to.sealed {
		return nil
	}
	return send(s.to.append([]byte{messageSeal}), nil)
}

// sendBlock sends the first sound bytes between two positions, and returns where to go on.
func (f *Feed) sendBlock(seg *segment, from, to int64, send func(head, data []byte) error) (int64, error) {
	l := f.log
	x, err := l.indexOf(seg)
	if x == nil {
		return to, err
	}
	l.mu.Lock()
	b := block{position: to}
	if i := sort.Search(len(x.blocks), func(i int) bool { return x.blocks[i].end > from }); i < len(x.blocks) {
		b = x.blocks[i]
	}
	l.mu.Unlock()
	if b.position >= to {
		return to, nil
	}
	from, b.end = max(from, b.position), min(b.end, to)
	verified, err := l.load(seg, &b, from, b.end)
	if err == nil {
		defer l.store.chunks.release(verified, true)
		if data := verified.from(from); int64(len(data)) >= b.end-from {
			return b.end, send(f.dataHead(from, from), data[:b.end-from])
		}
		var file *openFile
		file, err = l.store.files.acquire(seg, vfs.Read)
		if err == nil {
			defer l.store.files.release(file)
			return b.end, f.sendLarge(file, from, b.end, send)
		}
	}
	x, err = l.handleReadError(seg, x, b.first, err)
	if x == nil {
		return to, err
	}
	return from, err
}

// sendLarge sends a batch that is too large to hold in memory.
func (f *Feed) sendLarge(file vfs.File, from, to int64, send func(head, data []byte) error) error {
	return readPieces(file, from, to, headBytes, func(piece []byte, position int64) error {
		return send(f.dataHead(position, bitIf(position+headBytes >= to, from)), piece)
	})
}

func (f *Feed) dataHead(position, runStart int64) []byte {
	f.scratch = appendUvarint(appendUvarint(append(f.scratch[:0], messageData), position), runStart)
	return f.scratch
}
