package formats

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/klauspost/compress/zstd"

	"runnel/amqp"
	"runnel/internal/broker/filter"
)

const (
	segmentHeaderBytes = 44
	goldenRatio        = 0x9E3779B97F4A7C15
)

// header is what a segment's header and its summaries have in common.
type header struct {
	base, salt          uint64
	baseTime, baseStamp int64
}

type summary struct {
	header
	size, span, count uint64
}

func (d *decoder) summary(f *fields) summary {
	s := summary{header{f.uvarint(), uint64(f.varint()), f.varint(), f.varint()}, f.uvarint(), f.uvarint(), f.uvarint()}
	f.varint() // the highest time
	f.varint() // the highest stamp
	d.noteFlags("summary flag", f.uvarint())
	return s
}

func (d *decoder) manifest(file []byte) {
	for _, f := range d.journal(file) {
		start, next, _ := f.uvarint(), f.uvarint(), f.uvarint()
		flags := f.uvarint()
		d.noteFlags("manifest flag", flags)
		f.sized() // the boot ID
		for range f.uvarint() {
			from, to := f.uvarint(), f.uvarint()
			d.require(from < to && to <= start, "a gap")
			d.note("a gap in a manifest")
		}
		for range f.uvarint() {
			f.take(16)
			f.uvarint() // the sequence number
			d.require(f.uvarint() <= next, "a producer")
			d.note("a producer in a manifest")
		}
		if flags&8 != 0 {
			d.require(f.uvarint() > 0, "the number of producers")
		}
		for len(f) > 0 {
			s := d.summary(&f)
			d.require(s.base >= start && s.base+s.span <= next && s.count <= s.span, "a summary")
		}
	}
}

func (h header) seeds(position uint64, length uint32) (guard uint16, seed uint32) {
	m := (position<<32 | uint64(length)) ^ h.salt
	for range 2 {
		m = (m ^ m>>32) * goldenRatio
	}
	return uint16(m>>48) | 1, uint32(m >> 16)
}

// segment is the bytes of a plain one.
type segment struct {
	header
	bytes []byte
	// blanked says that guards and checksums may be zeros.
	blanked bool
}

func (d *decoder) segment(file []byte) {
	if len(file) == 0 {
		d.note("an empty segment")
		return
	}
	f := fields(file)
	d.require(string(f.take(8)) == "runlseg\x01", "the magic")
	s := segment{header: header{f.u64(), f.u64(), int64(f.u64()), int64(f.u64())}, bytes: file}
	stem := strings.TrimSuffix(d.name, path.Ext(d.name))
	d.require(f.u32() == checksum(0, file[:40]) && path.Base(stem) == fmt.Sprintf("%020d", s.base), "the header")
	if path.Ext(d.name) == ".segz" {
		d.unpack(&s)
	}
	if index, sealed := d.files[stem+".idx"]; sealed {
		d.index(&s, index)
		return
	}
	all := block{end: segmentHeaderBytes, next: s.base}
	for all.end < uint64(len(s.bytes)) && d.batch(&s, &all) {
	}
}

func (d *decoder) unpack(s *segment) {
	unpacker, err := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1))
	must(d.t, err)
	defer unpacker.Close()
	file := s.bytes
	s.bytes = bytes.Clone(file[:segmentHeaderBytes])
	for f := fields(file[segmentHeaderBytes:]); len(f) > 0; {
		covered := f[:20]
		position, length, packedLength, flags, dataChecksum, own := f.u32(), f.u32(), f.u32(), f.u32(), f.u32(), f.u32()
		_, seed := s.seeds(uint64(len(file)-len(f)), 24)
		frame := f.take(uint64(packedLength))
		d.require(own == checksum(seed, covered) && dataChecksum == checksum(0, frame), "a part's checksum")
		s.bytes, err = unpacker.DecodeAll(frame, s.bytes)
		must(d.t, err)
		d.require(len(s.bytes) == int(position+length), "a part's range")
		d.noteFlags("part flag", uint64(flags))
		d.noteIf(flags == 0, "a part of a large batch")
		s.blanked = s.blanked || flags == 1
	}
}

// block sums up a run of batches, as an index does.
type block struct {
	end, next, flags uint64
	times            []int64
	values           [128]byte
}

func (d *decoder) index(s *segment, file []byte) {
	f, end := fields(file[:len(file)-4]), fields(file[len(file)-4:])
	d.require(end.u32() == checksum(0, f) && string(f.take(8)) == "runlidx\x01", "the index")
	described := d.summary(&f)
	offset, position, records := s.base, uint64(segmentHeaderBytes), uint64(0)
	for len(f) > 0 {
		offsetGap, count, byteGap, length := f.uvarint(), f.uvarint(), f.uvarint(), f.uvarint()
		d.noteIf(offsetGap > 0 && byteGap > 0, "a gap between blocks")
		found := block{end: position + byteGap, next: offset + offsetGap}
		offset, position, records = found.next+count, found.end+length, records+count
		for found.end < position && d.batch(s, &found) {
		}
		lowest, timeSpan, flags := f.varint(), f.varint(), f.uvarint()
		d.noteFlags("block flag", flags)
		d.require(found.end == position && found.next == offset && found.flags == flags, "a block")
		d.require(lowest == slices.Min(found.times) && lowest+timeSpan == slices.Max(found.times), "a block's time")
		d.require(flags&2 == 0 || bytes.Equal(f.take(128), found.values[:]), "a block's filter")
	}
	d.require(described == summary{s.header, position, offset - s.base, records}, "the summary")
}

// batch adds the next one to a block, or reports false at the end mark.
func (d *decoder) batch(s *segment, b *block) bool {
	f := fields(s.bytes[b.end:])
	length, guard, own := f.u32(), f.u16(), f.u32()
	payload := fields(f.take(uint64(length)))
	wantGuard, seed := s.seeds(b.end, length)
	d.require(guard == wantGuard && own == checksum(seed, payload) || s.blanked && guard == 0 && own == 0, "a batch's checksum")
	if length == 0 {
		d.require(isZero(f), "what follows the end mark")
		d.note("an end mark")
		return false
	}
	d.noteIf(length > 64<<10, "a batch over 64 KiB")
	count := uint64(payload.u16())
	d.require(s.base+payload.uvarint() == b.next, "a batch's offset")
	b.times = append(b.times, payload.varint())
	payload.varint() // the drift
	d.require(payload.uvarint() <= b.end-segmentHeaderBytes, "a batch's unsynced bytes")
	var producer fields
	for attributes := fields(payload.sized()); len(attributes) > 0; {
		tag, value := attributes.uvarint(), attributes.sized()
		if d.note("batch attribute", tag); tag == 2 {
			producer = value
		}
	}
	headers := d.records(&payload, count, b)
	if producer != nil {
		id, _ := headers.Lookup("x-producer-id")
		text, _ := id.Bytes()
		sequence, _ := headers.Lookup("x-producer-seq")
		key := sha256.Sum256(text)
		d.require(bytes.Equal(producer.take(16), key[:16]) && sequence.Equal(amqp.Int64(int64(producer.u64()))), "a batch's producer")
	}
	d.require(len(payload) == 0, "a batch's length")
	b.end, b.next = b.end+10+uint64(length), b.next+count
	return true
}

// records returns the headers of the last.
func (d *decoder) records(f *fields, count uint64, b *block) (headers amqp.Table) {
	var given [3][]byte
	for range count {
		start := f.uvarint()
		for i, name := range [...]string{"topic", "key", "header"} {
			if start&(1<<i) != 0 {
				given[i] = f.sized()
				d.note("a record with its", name)
			}
		}
		d.noteIf(start%8 == 0, "a record that repeats all three")
		body := fields(f.take(start / 8))
		d.mqttRecord(given[0], given[1], body)
		if strings.Contains(d.name, "/acks/") {
			d.note("acknowledgement", string(given[1]))
			for len(body) > 0 {
				body.uvarint() // the distance
				d.require(body.uvarint() > 0, "a range of IDs")
				if string(given[1]) == "b" || string(given[1]) == "c" {
					body.uvarint() // the size, or the count
				}
			}
		}
		if prefix := fields(given[0]); strings.Contains(d.name, "/keys/") {
			d.note("copy", string(prefix.take(1)))
			from, length := prefix.uvarint(), prefix.uvarint()
			d.require(from > 0 && length > 0, "a copy's range")
			prefix.varint() // the time
			prefix.varint() // the stamp
		}
		headers = amqp.Properties(given[2]).Headers()
		flag := uint64(1)
		filter.Values(headers, func(value []byte) {
			flag = 2
			h := (uint64(checksum(0, value)) + 1) * goldenRatio
			for _, bit := range [...]uint64{h >> 54, h >> 44 % 1024, h >> 34 % 1024} {
				b.values[bit/8] |= 1 << (bit % 8)
			}
		})
		b.flags |= flag
	}
	return headers
}
