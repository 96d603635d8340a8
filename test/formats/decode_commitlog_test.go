package formats

import (
	"bytes"
	"fmt"
	"path"

	"github.com/klauspost/compress/snappy"
)

const pageBytes = 4096

// commitLog reads one that a kill has left, so the files that it names lack nothing.
func (d *decoder) commitLog(file []byte) {
	f := fields(file)
	d.require(string(f.take(8)) == "runlcom\x01" && (len(file)%pageBytes == 0 || len(file)%pageBytes == 8), "the magic")
	salt := f.u64()
	d.require(f.u32() == checksum(0, file[:16]) && bytes.Equal(file[:20], file[2048:][:20]), "the header")
	var last uint64
	for position := pageBytes; position < len(file); {
		f := fields(file[position:])
		length, own := f.u32()^uint32(salt), f.u32()
		if length < 16 || uint64(length) > uint64(len(file)-position) {
			d.require(isZero(file[position:]), "the end")
			return
		}
		f = f.take(uint64(length - 8))
		d.require(own == checksum(uint32(salt>>32)^uint32(position), f), "a record's checksum")
		number := f.u64()
		d.require(last == 0 || number == last+1, "a record's number")
		entries, err := snappy.DecodeStrict(nil, f)
		must(d.t, err)
		for f := fields(entries); len(f) > 0; {
			d.commitLogEntry(f.u8(), string(f.sized()), f.sized())
		}
		last, position = number, position+(int(length)+pageBytes-1)/pageBytes*pageBytes
	}
}

func (d *decoder) commitLogEntry(kind byte, name string, data fields) {
	d.note("commit log entry", string(kind))
	switch kind {
	case 'c':
		d.require(string(data.take(segmentHeaderBytes)[:8]) == "runlseg\x01" && len(d.journal(data)) == 1, "a new log")
	case 'a':
		base, salt, position := data.uvarint(), data.u32(), data.uvarint()
		if segment := fields(d.files[path.Join(name, fmt.Sprintf("%020d.seg", base))]); len(segment) > 0 {
			d.require(bytes.HasPrefix(segment[position:], data), "the batches")
			segment.take(16)
			d.require(segment.u32() == salt, "the salt")
		}
	case 'b':
		for len(data) > 0 {
			cell := data.take(32)
			d.require(cell[4] == 'E' && bytes.Contains(d.files[name], data.take(uint64(cell[5]))), "a bookmark's move")
		}
	default:
		d.require(kind == 'f' && len(data) == 0, "an entry")
	}
}
