package seglog

import "encoding/binary"

// encoder turns records into the bytes of one write. It is pooled.
type encoder struct {
	labeler *labeler
	batches []encodedBatch
	// records counts what the batches hold.
	records int
	// tail is a body that belongs after the encoded bytes, too large to copy.
	tail []byte
}

type encodedBatch struct {
	batch
	labels labelSet
}

// encode appends to dst batches that hold the first record and as many more as
// fit in room bytes. The first batch is described by at, less its contents.
func (e *encoder) encode(dst []byte, id *identity, at batch, from *origin, records []Record, room int) []byte {
	e.batches, e.records, e.tail = e.batches[:0], 0, nil
	for len(records) > 0 && (e.records == 0 || maxBatchOverhead+records[0].maxBytes() <= room) {
		dst = e.encodeBatch(dst, id, &at, from, records, min(room, batchTargetBytes))
		e.batches = append(e.batches, encodedBatch{at, e.labeler.take()})
		e.records += at.count
		records, room = records[at.count:], room-at.size
		at.position, at.first = at.end(), at.next()
		if len(records) > 0 && records[0].fieldBytes() > MaxFieldBytes {
			break // the next append reports it
		}
	}
	return dst
}

// encodeBatch appends one batch, and sets its count and size in b.
func (e *encoder) encodeBatch(dst []byte, id *identity, b *batch, from *origin, records []Record, room int) []byte {
	start := len(dst)
	dst = id.appendBatchStart(dst, b, from)
	recordsAt := len(dst)
	previous := &Record{}
	b.count = 0
	for i := range records[:min(len(records), maxBatchRecords)] {
		r := &records[i]
		if i > 0 && len(dst)-start+r.maxBytes() > room {
			break
		}
		var changed uint64
		dst, changed = appendRecordStart(dst, r, previous)
		if r.Unlabelled {
			e.labeler.set.unlabelled = true
		} else if i == 0 || changed&hasHeader != 0 {
			e.labeler.add(r.Header)
		}
		previous = r
		b.count++
		if len(r.Body) > cap(dst)-len(dst) {
			e.tail = r.Body
			break
		}
		dst = append(dst, r.Body...)
	}
	if from != nil {
		binary.LittleEndian.PutUint64(dst[recordsAt-8:], uint64(from.sequences[e.records+b.count-1]))
	}
	b.size = len(dst) - start + len(e.tail)
	id.finishBatch(dst[start:], e.tail, b)
	return dst
}
