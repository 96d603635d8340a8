package commitlog

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"path/filepath"

	"github.com/klauspost/compress/s2"

	"runnel/internal/buffers"
)

const (
	// A record begins a page, so that writing it leaves synced pages alone, and
	// follows the last write without a seek.
	pageBytes         = 4 << 10
	recordHeaderBytes = 16
	// maxBatchBytes takes a card 25 ms, beside which another sync is little.
	maxBatchBytes   = 384 << 10
	maxEntriesBytes = 1 << 20
)

var (
	castagnoli = crc32.MakeTable(crc32.Castagnoli)

	errMalformed = errors.New("malformed record")
)

func wholePages(bytes int) int64 { return int64(bytes+pageBytes-1) / pageBytes * pageBytes }

func (e *Entry) maxBytes() int { return 1 + len(e.Path) + len(e.Data) + 2*binary.MaxVarintLen32 }

// encodeRecord returns a record without its header's values and its padding. The
// entries are compressed because those of a fan-out are nearly all the same.
func encodeRecord(entries []Entry, maxBytes int, prefix string) *buffers.Buffer {
	plain := buffers.Get(maxBytes)
	defer plain.Release()
	for i := range entries {
		path, data := entries[i].Path[len(prefix):], entries[i].Data
		plain.B = append(plain.B, byte(entries[i].Kind))
		plain.B = append(binary.AppendUvarint(plain.B, uint64(len(path))), path...)
		plain.B = append(binary.AppendUvarint(plain.B, uint64(len(data))), data...)
	}
	record := buffers.Get(int(wholePages(recordHeaderBytes + s2.MaxEncodedLen(len(plain.B)))))
	block := s2.EncodeSnappy(record.B[recordHeaderBytes:cap(record.B)], plain.B)
	record.B = record.B[:recordHeaderBytes+len(block)]
	return record
}

// finishRecord fills in the header, which ties the record to its place and to this use of the file.
func finishRecord(record []byte, salt uint64, position int64, number uint64) {
	binary.LittleEndian.PutUint32(record, uint32(len(record))^uint32(salt))
	binary.LittleEndian.PutUint64(record[8:], number)
	binary.LittleEndian.PutUint32(record[4:], recordChecksum(record, salt, position))
}

func recordChecksum(record []byte, salt uint64, position int64) uint32 {
	return crc32.Update(uint32(salt>>32)^uint32(position), castagnoli, record[8:])
}

// recordLength reports false if no record with the salt begins with the header.
func recordLength(header []byte, salt uint64) (int, bool) {
	length := binary.LittleEndian.Uint32(header) ^ uint32(salt)
	return int(length), length > recordHeaderBytes && length <= uint32(recordHeaderBytes+s2.MaxEncodedLen(maxEntriesBytes))
}

func recordIntact(record []byte, salt uint64, position int64) bool {
	return binary.LittleEndian.Uint32(record[4:]) == recordChecksum(record, salt, position)
}

func recordNumber(record []byte) uint64 { return binary.LittleEndian.Uint64(record[8:]) }

// decodeRecord returns the entries of an intact record, in memory of their own.
func decodeRecord(record []byte, prefix string) (entries []Entry, err error) {
	block := record[recordHeaderBytes:]
	if size, err := s2.DecodedLen(block); err != nil || size > maxEntriesBytes {
		return nil, errMalformed
	}
	rest, err := s2.Decode(nil, block)
	if err != nil {
		return nil, errMalformed
	}
	for len(rest) > 0 {
		path, afterPath, hasPath := cutSized(rest[1:])
		data, afterData, hasData := cutSized(afterPath)
		if !hasPath || !hasData || !filepath.IsLocal(string(path)) {
			return nil, errMalformed
		}
		entries, rest = append(entries, Entry{Kind: Kind(rest[0]), Path: prefix + string(path), Data: data}), afterData
	}
	return entries, nil
}

func cutSized(data []byte) (value, rest []byte, ok bool) {
	length, n := binary.Uvarint(data)
	if n <= 0 || length > uint64(len(data)-n) {
		return nil, nil, false
	}
	end := n + int(length)
	return data[n:end:end], data[end:], true
}
