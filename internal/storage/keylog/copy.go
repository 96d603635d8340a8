package keylog

import (
	"encoding/binary"
	"fmt"
	"slices"

	"runnel/internal/buffers"
	"runnel/internal/ranges"
	"runnel/internal/storage/seglog"
)

// The kinds of record in the log of copies.
const (
	// kindCopy is a copy of the last record of its range.
	kindCopy = 'c'
	// kindEmpty covers a range that had nothing worth keeping.
	kindEmpty = 'e'
	// kindUncover takes back what was said of a range.
	kindUncover = 'u'

	maxPrefixBytes = 1 + 4*binary.MaxVarintLen64
	// overheadBytes is about what a copy takes besides its fields, its share of a batch included.
	overheadBytes = 32

	writeBytes, writeRecords = 64 << 10, 1024
)

// sizeOf is no less than what a copy of the record takes on the disk.
func sizeOf(r *seglog.Record, bodyBytes int) int64 {
	return int64(overheadBytes + len(r.Exchange) + len(r.Key) + len(r.Header) + bodyBytes)
}

// prefix begins the Exchange of each record in the log of copies.
type prefix struct {
	kind        byte
	from, to    int64
	time, stamp int64
}

func (p *prefix) append(dst []byte) []byte {
	dst = binary.AppendUvarint(append(dst, p.kind), uint64(p.from))
	dst = binary.AppendUvarint(dst, uint64(p.to-p.from))
	return binary.AppendVarint(binary.AppendVarint(dst, p.time), p.stamp)
}

func (p *prefix) times() times {
	if p.kind != kindCopy {
		return noTimes
	}
	return times{p.time, p.time}
}

// parsePrefix also returns what follows it.
func parsePrefix(field []byte) (p prefix, rest []byte, ok bool) {
	if len(field) == 0 || field[0] != kindCopy && field[0] != kindEmpty && field[0] != kindUncover {
		return p, nil, false
	}
	var numbers [4]uint64
	rest = field[1:]
	for i := range numbers {
		number, size := binary.Uvarint(rest)
		if size <= 0 {
			return p, nil, false
		}
		numbers[i], rest = number, rest[size:]
	}
	const maxOffset = 1 << 62
	signed := func(zigzag uint64) int64 { return int64(zigzag>>1) ^ -int64(zigzag&1) }
	from, length := numbers[0], numbers[1]
	p = prefix{kind: field[0], from: int64(from), to: int64(from + length), time: signed(numbers[2]), stamp: signed(numbers[3])}
	return p, rest, from > 0 && from < maxOffset && length > 0 && length < maxOffset
}

// restore sets original to what a record of the log of copies was made from.
func restore(copied, original *seglog.Entry) (prefix, error) {
	p, exchange, ok := parsePrefix(copied.Exchange)
	if !ok {
		return p, fmt.Errorf("keylog: copy %d: %w", copied.Offset, seglog.ErrUnsupported)
	}
	*original = *copied
	original.Exchange, original.Offset, original.Repeat = exchange, p.to-1, false
	original.Time, original.Stamp = p.time, p.stamp
	return p, nil
}

// writer appends copies in the order of their offsets.
type writer struct {
	store *Store
	// covered is the offset at which the next copy's range begins.
	covered int64

	// records point into buffer, and waiting has a span for each.
	buffer  *buffers.Buffer
	records []seglog.Record
	waiting []span
	// written does not count until commits have been synced.
	written spans
	commits []*seglog.Commit
}

func (s *Store) newWriter(from int64) *writer {
	return &writer{store: s, covered: from, buffer: buffers.Get(writeBytes)}
}

// copy takes the entry that a reader has just returned.
func (w *writer) copy(source *seglog.Reader, e *seglog.Entry) error {
	p := prefix{kindCopy, w.covered, e.Offset + 1, e.Time, e.Stamp}
	if len(e.Body) == e.BodyBytes {
		return w.add(&p, &e.Record)
	}
	options := &w.store.options
	if int64(e.BodyBytes) > options.MaxBodyBytes {
		return fmt.Errorf("keylog: the body at offset %d has %d bytes, and the memory allows a copy of %d", e.Offset, e.BodyBytes, options.MaxBodyBytes)
	}
	options.Budget.loading.Lock()
	defer options.Budget.loading.Unlock()
	whole := e.Record
	body, err := source.OpenBody()
	if err != nil {
		return err
	}
	defer body.Close()
	if whole.Body, err = body.Load(e.BodyBytes); err != nil {
		return err
	}
	return w.add(&p, &whole)
}

// coverTo says that nothing more before an offset is worth keeping.
func (w *writer) coverTo(offset int64) error {
	if offset <= w.covered {
		return nil
	}
	return w.add(&prefix{kind: kindEmpty, from: w.covered, to: offset}, new(seglog.Record))
}

func (w *writer) add(p *prefix, r *seglog.Record) error {
	size := sizeOf(r, len(r.Body))
	fits := func() bool { return int64(len(w.buffer.B))+maxPrefixBytes+size <= writeBytes }
	if !fits() || len(w.records) == writeRecords {
		if err := w.flush(); err != nil {
			return err
		}
	}
	w.covered = p.to
	w.waiting = append(w.waiting, span{from: p.from, to: p.to, bytes: size, times: p.times()})
	if !fits() {
		w.records = append(w.records, seglog.Record{Exchange: append(p.append(nil), r.Exchange...), Key: r.Key, Header: r.Header, Body: r.Body})
		return w.flush()
	}
	start := len(w.buffer.B)
	w.buffer.B = p.append(w.buffer.B)
	keep := func(field []byte) (kept []byte) {
		w.buffer.B = append(w.buffer.B, field...)
		kept, start = w.buffer.B[start:], len(w.buffer.B)
		return kept
	}
	w.records = append(w.records, seglog.Record{Exchange: keep(r.Exchange), Key: keep(r.Key), Header: keep(r.Header), Body: keep(r.Body)})
	return nil
}

func (w *writer) flush() error {
	s := w.store
	// What was passed over must not have given way to a record that a power cut can take.
	if s.options.ReadUnsynced {
		if err := s.main.Sync(); err != nil {
			return err
		}
	}
	for done := 0; done < len(w.records); {
		receipt, err := s.copies.Append(w.records[done:])
		if err != nil {
			return err
		}
		for i, written := range w.waiting[done:][:receipt.Count] {
			written.first, written.next = receipt.First+int64(i), receipt.First+int64(i)+1
			w.written.cover(written)
		}
		w.commits = slices.Compact(append(w.commits, receipt.Commit))
		done += receipt.Count
	}
	clear(w.records)
	w.records, w.waiting, w.buffer.B = w.records[:0], w.waiting[:0], w.buffer.B[:0]
	return nil
}

// sync returns once all that was added is on this disk.
func (w *writer) sync() error {
	if err := w.flush(); err != nil {
		return err
	}
	return syncAll(w.store.copies, w.commits...)
}

func syncAll(log *seglog.Log, commits ...*seglog.Commit) error {
	if err := log.Sync(); err != nil {
		return err
	}
	// Another goroutine may have met the failure first.
	for _, commit := range commits {
		if _, err := commit.Result(); err != nil {
			return err
		}
	}
	return nil
}

// Uncover has the next [Open] read a range of the main log again. It comes before
// records that were lost there are put back.
func Uncover(copies *seglog.Log, offsets ranges.Range) error {
	p := prefix{kind: kindUncover, from: offsets.From, to: offsets.To}
	receipt, err := copies.Append([]seglog.Record{{Exchange: p.append(nil)}})
	if err != nil {
		return err
	}
	return syncAll(copies, receipt.Commit)
}
