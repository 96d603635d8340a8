package journal

import (
	"bytes"

	"runnel/internal/storage/vfs"
)

// Contents is what Open found. At most one of the flags is set.
type Contents struct {
	// Entries holds every intact entry, oldest first. They are the caller's.
	Entries [][]byte
	// Missing means that there is no file.
	Missing bool
	// Torn means that only the end is bad, as after a power cut during Append.
	Torn bool
	// Damaged means harm that no power cut explains: bad bytes before a good
	// entry or in the snapshot, a bad header, a file cut short, or a read error.
	Damaged bool
}

// scan finds the intact entries of a file, and the position after the last.
// The header is the zero value if it is bad.
func scan(file []byte) (contents Contents, head header, end int64) {
	head, headerGood := decodeHeader(file)
	damaged := !headerGood
	next := headerBytes
	for from := headerBytes; from < len(file); {
		length := bytes.IndexByte(file[from:], endMark) + 1
		if length == 0 {
			break
		}
		// Marks are escaped within a frame, so it begins at the last start mark.
		if at := bytes.LastIndexByte(file[from:from+length], startMark); at >= 0 {
			start := from + at
			entry, salt, ok := decodeFrame(file[start:from+length], int64(start))
			if ok && (salt == head.salt || !headerGood) {
				contents.Entries = append(contents.Entries, entry)
				damaged = damaged || start != next
				next = from + length
			}
		}
		from += length
	}
	end = int64(next)
	tail := file[min(next, len(file)):]
	contents.Damaged = damaged || end < head.snapshotEnd || wasCut(int64(len(file)), head) || holdsSeveralEntries(tail, head.salt)
	contents.Torn = !contents.Damaged && !isSealedRoom(tail)
	return contents, head, end
}

// wasCut spots sizes that no write of ours, however interrupted, leaves behind.
func wasCut(size int64, head header) bool {
	return size < sizeWithSpare(head.snapshotEnd) || size%vfs.SectorBytes != 0
}

// holdsSeveralEntries spots a bad tail that is more than one torn append.
func holdsSeveralEntries(tail []byte, salt uint32) bool {
	return bytes.Count(tail, appendSeptets([]byte{startMark}, salt, saltBytes)) > 1
}

func isSealedRoom(tail []byte) bool {
	return len(tail) > 0 && tail[0] == seal && bytes.Count(tail, []byte{0}) == len(tail)-1
}
