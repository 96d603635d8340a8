package replica

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"runnel/internal/storage/vfs"
)

// A frame is a kind, the length of its payload as a u32, and the payload.
const (
	frameHeaderBytes = 5
	// maxFrameBytes holds the list of a log's segments, up to some 400,000 of them.
	maxFrameBytes = 16 << 20
	// keptFrameBytes is the largest buffer that a reader keeps for the next frame.
	keptFrameBytes = 512 << 10
	// linkBufferBytes is what fits in one TLS record.
	linkBufferBytes = 16 << 10
)

// From a follower. Numbers are little-endian u64s.
const (
	kindHave    = 'h' // the segments of the selected log
	kindHaveAll = 'H' // no more of those
	kindAnswer  = 'A' // the oldest barrier that had none is passed
)

// From a leader, or in a backup.
const (
	kindBacklog      = 'n' // about how many bytes the round brings
	kindClock        = 'c' // the clock file
	kindPut          = 'p' // a key's length, the key, its value
	kindDelete       = 'x' // a key
	kindDefined      = 'D' // the sequence number, and whether the puts before were all there are
	kindSelect       = 'q' // a queue's ID, and a folder within the queue's; a follower sends it too
	kindLog          = 'm' // a message of the selected log's feed
	kindBookmark     = 'b' // of the selected queue: offset, flags, provisional count, tag
	kindNoBookmark   = 'U' // the tag of one that was deleted
	kindAllBookmarks = 'B' // those since the selection were all there are; whether there ever was one
	kindBarrier      = 'R' // flags
	kindEnd          = 'E' // of a backup
)

// In the comparison that comes before the first round. A follower lends definitions
// as puts and files after a selection, and ends each answer with kindEnd.
const (
	kindWantDefinitions = 'd' // from the leader; the end of the answer says whether they are sound
	kindWant            = 'w' // of the selected log: whether to lend in any case, and ranges of offsets
	kindWantAll         = 'W' // no more of those
	kindFile            = 'f' // from the follower: a name in the selected folder
	kindPiece           = 'F' // the next bytes of that file
	kindProgress        = '.' // from either, while it reads its disk
	kindAdmitted        = 'Y' // from the leader: rounds follow
	kindRepairing       = 'M' // from the leader: call again in a moment
	kindRefusal         = 'N' // from the leader: why the follower must keep what it has
)

// The flags of a barrier.
const (
	syncMessages = 1 << iota
	syncAll
	followerInSync
)

// The flags of a bookmark.
const (
	bookmarkPinned = 1 << iota
	bookmarkAcknowledged
)

var errMalformed = errors.New("the other node sent something malformed")

type frameWriter struct {
	*bufio.Writer
}

func newFrameWriter(w io.Writer) frameWriter {
	return frameWriter{bufio.NewWriterSize(w, linkBufferBytes)}
}

// frame writes a payload that is in two pieces. An error stays, so that Flush reports it too.
func (w frameWriter) frame(kind byte, head, rest []byte) error {
	if len(head)+len(rest) > maxFrameBytes {
		return fmt.Errorf("an item of %d bytes is past the limit of %d", len(head)+len(rest), maxFrameBytes)
	}
	_, _ = w.Write(binary.LittleEndian.AppendUint32(append(w.AvailableBuffer(), kind), uint32(len(head)+len(rest))))
	_, _ = w.Write(head)
	_, err := w.Write(rest)
	return err
}

func numbers(values ...uint64) (encoded []byte) {
	for _, value := range values {
		encoded = binary.LittleEndian.AppendUint64(encoded, value)
	}
	return encoded
}

func flagIf(set bool, flag uint64) uint64 {
	if set {
		return flag
	}
	return 0
}

type frameReader struct {
	source io.Reader
	limit  uint32
	header [frameHeaderBytes]byte
	buffer []byte
}

func newFrameReader(r io.Reader) *frameReader {
	return &frameReader{source: bufio.NewReaderSize(r, linkBufferBytes), limit: maxFrameBytes}
}

// next returns a payload that is borrowed until the next call.
func (r *frameReader) next() (kind byte, p payload, err error) {
	if _, err := io.ReadFull(r.source, r.header[:]); err != nil {
		return 0, payload{}, err
	}
	size := binary.LittleEndian.Uint32(r.header[1:])
	if size > r.limit {
		return 0, payload{}, errMalformed
	}
	if int(size) > cap(r.buffer) || cap(r.buffer) > keptFrameBytes {
		r.buffer = make([]byte, size+size/4)
	}
	_, err = io.ReadFull(r.source, r.buffer[:size])
	return r.header[0], payload{rest: r.buffer[:size]}, err
}

// payload yields zeros once it has run short, so a caller checks short at the end.
type payload struct {
	rest  []byte
	short bool
}

func (p *payload) take(n uint64) []byte {
	if n > uint64(len(p.rest)) {
		p.rest, p.short = nil, true
		return nil
	}
	taken := p.rest[:n]
	p.rest = p.rest[n:]
	return taken
}

func (p *payload) number() uint64 {
	if taken := p.take(8); taken != nil {
		return binary.LittleEndian.Uint64(taken)
	}
	return 0
}

// logID names a log: a queue, and a folder within the queue's or "" for that itself.
type logID struct {
	queue  uint64
	folder string
}

const maxFolderBytes = 32

func (w frameWriter) selectLog(at logID) error {
	return w.frame(kindSelect, numbers(at.queue), []byte(at.folder))
}

func (p *payload) logID() (logID, error) {
	at := logID{queue: p.number(), folder: string(p.rest)}
	if p.short || !isLogFolder(at.folder) {
		return logID{}, errMalformed
	}
	return at, nil
}

// isLogFolder keeps a name from leading out of the queue's folder.
func isLogFolder(name string) bool {
	for _, c := range []byte(name) {
		if (c < 'a' || c > 'z') && (c < '0' || c > '9') && c != '-' {
			return false
		}
	}
	return len(name) <= maxFolderBytes && name != vfs.DamagedDir
}
