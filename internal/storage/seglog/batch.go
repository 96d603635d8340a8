package seglog

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"math"
)

const (
	// frameBytes is the length, guard and CRC before a batch's payload.
	frameBytes = 10
	// maxBatchOverhead covers the frame and the fields before the records.
	maxBatchOverhead = frameBytes + 2 + 4*binary.MaxVarintLen64 + 1 + producerAttributeBytes
	// batchTargetBytes bounds a batch of several records, and so what one bad
	// bit can cost.
	batchTargetBytes = 64 << 10
	maxBatchRecords  = math.MaxUint16
	maxPayloadBytes  = MaxBodyBytes + 2*MaxFieldBytes
	// headBytes is the most of one batch that is ever held in memory. It covers
	// everything before the body of the largest record.
	headBytes = 256 << 10

	// attributeRequired marks, in an attribute's tag, one that a reader must
	// understand.
	attributeRequired = 1
	// attributeProducer holds a producer's key and the number of the batch's last
	// record, which has a fixed size so that it can be filled in afterwards.
	attributeProducer      = 2
	producerValueBytes     = len(producerKey{}) + 8
	producerAttributeBytes = 2 + producerValueBytes
)

var (
	castagnoli = crc32.MakeTable(crc32.Castagnoli)

	errChecksum  = errors.New("checksum mismatch")
	errMalformed = errors.New("malformed batch")
)

// batch describes one batch of a segment.
type batch struct {
	position int64
	size     int // with the frame
	first    int64
	count    int
	time     int64
	stamp    int64
	// syncedTo is how much of the segment was known to be synced when the batch
	// was written. A fault before it is damage, not a torn write.
	syncedTo  int64
	recordsAt int
	// producerAt is where the producer attribute's value starts, or 0.
	producerAt int
}

func (b *batch) end() int64  { return b.position + int64(b.size) }
func (b *batch) next() int64 { return b.first + int64(b.count) }

// seeds returns a frame's guard and the start value of its CRC. The guard lets
// a search through damaged bytes dismiss a position without reading on; it is
// odd, so that zeros never pass.
func (id *identity) seeds(position int64, payloadBytes uint32) (guard uint16, crc uint32) {
	mixed := (uint64(position)<<32 | uint64(payloadBytes)) ^ id.salt
	mixed = (mixed ^ mixed>>32) * 0x9E3779B97F4A7C15
	mixed = (mixed ^ mixed>>32) * 0x9E3779B97F4A7C15
	return uint16(mixed>>48) | 1, uint32(mixed >> 16)
}

// appendBatchStart appends an unfinished frame and the fields before the records.
func (id *identity) appendBatchStart(dst []byte, b *batch, from *origin) []byte {
	dst = append(dst, make([]byte, frameBytes+2)...)
	dst = appendUvarint(dst, b.first-id.base)
	elapsed := b.time - id.baseTime
	dst = binary.AppendVarint(dst, elapsed)
	dst = binary.AppendVarint(dst, b.stamp-id.baseStamp-elapsed)
	dst = appendUvarint(dst, b.position-b.syncedTo)
	if from == nil {
		return append(dst, 0) // no attributes
	}
	dst = append(dst, byte(producerAttributeBytes), attributeProducer, byte(producerValueBytes))
	return append(append(dst, from.key[:]...), make([]byte, 8)...)
}

// producer returns the mark that a batch with a producer attribute sets.
func (b *batch) producer(head []byte) (producerKey, mark) {
	value := head[b.producerAt:][:producerValueBytes]
	sequence := binary.LittleEndian.Uint64(value[len(producerKey{}):])
	return producerKey(value), mark{sequence: int64(sequence & math.MaxInt64), next: b.next()}
}

// finishBatch fills in the count and the frame of a batch whose bytes are
// head followed by tail.
func (id *identity) finishBatch(head, tail []byte, b *batch) {
	binary.LittleEndian.PutUint16(head[frameBytes:], uint16(b.count))
	id.putFrame(head, tail, b.position)
}

func (id *identity) putFrame(head, tail []byte, position int64) {
	payloadBytes := uint32(len(head) - frameBytes + len(tail))
	guard, crc := id.seeds(position, payloadBytes)
	crc = crc32.Update(crc32.Update(crc, castagnoli, head[frameBytes:]), castagnoli, tail)
	binary.LittleEndian.PutUint32(head, payloadBytes)
	binary.LittleEndian.PutUint16(head[4:], guard)
	binary.LittleEndian.PutUint32(head[6:], crc)
}

// appendEndMark appends the mark that says nothing was written past position.
func (id *identity) appendEndMark(dst []byte, position int64) []byte {
	dst = append(dst, make([]byte, frameBytes)...)
	id.putFrame(dst[len(dst)-frameBytes:], nil, position)
	return dst
}

// frame is the checked start of a batch.
type frame struct {
	size    int // of the whole batch
	crcSeed uint32
	crc     uint32
}

// parseFrame reads the frame at the start of data, which lies at position.
func (id *identity) parseFrame(data []byte, position int64) (frame, bool) {
	if len(data) < frameBytes {
		return frame{}, false
	}
	payloadBytes := binary.LittleEndian.Uint32(data)
	guard, seed := id.seeds(position, payloadBytes)
	if guard != binary.LittleEndian.Uint16(data[4:]) || payloadBytes > maxPayloadBytes {
		return frame{}, false
	}
	return frame{size: frameBytes + int(payloadBytes), crcSeed: seed, crc: binary.LittleEndian.Uint32(data[6:])}, true
}

// parseBatch reads the fields of the verified batch that starts head.
func (id *identity) parseBatch(head []byte, position int64) (batch, error) {
	if len(head) < frameBytes+2 {
		return batch{}, errMalformed
	}
	b := batch{
		position: position,
		size:     frameBytes + int(binary.LittleEndian.Uint32(head)),
		count:    int(binary.LittleEndian.Uint16(head[frameBytes:])),
	}
	if b.size < frameBytes+2 {
		return batch{}, errMalformed
	}
	head = head[:min(len(head), b.size)]
	d := decoder{rest: head[frameBytes+2:]}
	b.first = id.base + d.uvarint()
	elapsed := d.varint()
	b.time = id.baseTime + elapsed
	b.stamp = id.baseStamp + elapsed + d.varint()
	b.syncedTo = position - d.uvarint()
	attributes := decoder{rest: d.sized()}
	for len(attributes.rest) > 0 {
		tag := attributes.uvarint()
		value := attributes.sized()
		if tag == attributeProducer && len(value) == producerValueBytes {
			b.producerAt = len(head) - len(d.rest) - len(attributes.rest) - len(value)
		}
		if tag&attributeRequired != 0 && !attributes.failed {
			return batch{}, fmt.Errorf("batch attribute %d: %w", tag, ErrUnsupported)
		}
	}
	if d.failed || attributes.failed || b.first < id.base || b.first > maxOffset-int64(b.count) {
		return batch{}, errMalformed
	}
	b.recordsAt = len(head) - len(d.rest)
	return b, nil
}
