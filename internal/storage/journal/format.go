package journal

import (
	"encoding/binary"
	"hash/crc32"
)

const (
	magic         = "RNLJ"
	formatVersion = 1
	headerBytes   = 20

	startMark  = 0xF5
	endMark    = 0xF6
	escapeMark = 0xF7
	escapeBit  = 0x80
	seal       = endMark

	saltBytes     = 4
	saltLimit     = 1 << (7 * saltBytes)
	checksumBytes = 5
	// minFrameBytes is the size of an empty entry.
	minFrameBytes = 1 + saltBytes + checksumBytes + 1

	blockBytes = 4096
	// minSpareBytes is room for the few entries that it takes to record the
	// deletions which relieve a full disk.
	minSpareBytes = 1024
	// maxFileBytes bounds what a damaged file size can make Open allocate.
	maxFileBytes = 256 << 20
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

type header struct {
	version     uint32
	salt        uint32
	snapshotEnd int64
}

// encodeFile returns a whole file, and the position of its seal.
func encodeFile(salt uint32, entries [][]byte) (file []byte, end int64) {
	file = make([]byte, headerBytes, blockBytes)
	for _, entry := range entries {
		file = appendFrame(file, int64(len(file)), salt, entry)
	}
	end = int64(len(file))
	copy(file, magic)
	binary.LittleEndian.PutUint32(file[4:], formatVersion)
	binary.LittleEndian.PutUint32(file[8:], salt)
	binary.LittleEndian.PutUint32(file[12:], uint32(end))
	binary.LittleEndian.PutUint32(file[16:], crc32.Checksum(file[:16], castagnoli))
	return append(file, sealedRoom(sizeWithSpare(end)-end)...), end
}

func decodeHeader(file []byte) (header, bool) {
	if len(file) < headerBytes || string(file[:4]) != magic ||
		binary.LittleEndian.Uint32(file[16:]) != crc32.Checksum(file[:16], castagnoli) {
		return header{}, false
	}
	return header{
		version:     binary.LittleEndian.Uint32(file[4:]),
		salt:        binary.LittleEndian.Uint32(file[8:]),
		snapshotEnd: int64(binary.LittleEndian.Uint32(file[12:])),
	}, true
}

// sizeWithSpare is the size of a file whose entries stop at end.
func sizeWithSpare(end int64) int64 {
	return (end + minSpareBytes + blockBytes - 1) / blockBytes * blockBytes
}

// sealedRoom is what follows the last entry.
func sealedRoom(length int64) []byte {
	room := make([]byte, length)
	room[0] = seal
	return room
}

// appendFrame encodes an entry that will lie at position in the file.
func appendFrame(out []byte, position int64, salt uint32, entry []byte) []byte {
	out = append(out, startMark)
	covered := len(out)
	out = appendSeptets(out, salt, saltBytes)
	for _, b := range entry {
		if b >= startMark && b <= escapeMark {
			out = append(out, escapeMark, b&^escapeBit)
		} else {
			out = append(out, b)
		}
	}
	out = appendSeptets(out, crc32.Update(uint32(position), castagnoli, out[covered:]), checksumBytes)
	return append(out, endMark)
}

// decodeFrame takes the bytes from a start mark to an end mark. The entry is a copy.
func decodeFrame(frame []byte, position int64) (entry []byte, salt uint32, ok bool) {
	if len(frame) < minFrameBytes {
		return nil, 0, false
	}
	checksumAt := len(frame) - 1 - checksumBytes
	covered := frame[1:checksumAt]
	var want [checksumBytes]byte
	appendSeptets(want[:0], crc32.Update(uint32(position), castagnoli, covered), checksumBytes)
	if want != [checksumBytes]byte(frame[checksumAt:]) {
		return nil, 0, false
	}
	for i, septet := range covered[:saltBytes] {
		salt |= uint32(septet) << (7 * i)
	}
	entry = make([]byte, 0, len(covered)-saltBytes)
	var restore byte
	for _, b := range covered[saltBytes:] {
		if b == escapeMark {
			restore = escapeBit
			continue
		}
		entry = append(entry, b|restore)
		restore = 0
	}
	return entry, salt, true
}

func appendSeptets(out []byte, value uint32, count int) []byte {
	for range count {
		out = append(out, byte(value&0x7F))
		value >>= 7
	}
	return out
}
