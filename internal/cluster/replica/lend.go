package replica

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"path/filepath"
	"time"

	"runnel/internal/ranges"
	"runnel/internal/storage/datadir"
	"runnel/internal/storage/vfs"
)

const (
	pieceBytes = 64 << 10
	// pageBytes is what a bad sector costs of a file that is lent.
	pageBytes = 4 << 10
)

// refusal is a leader's word that it will not have the follower now.
type refusal string

func (r refusal) Error() string { return "the leader says: " + string(r) }

// request is what the leader lacks of one log.
type request struct {
	offsets ranges.Set
	// always asks for the manifest and the bookmarks, even if no offset is there.
	always bool
}

// lender is a follower's side of a comparison. It writes nothing to the folder.
type lender struct {
	*Folder
	out frameWriter
	// requests are by queue, and then by folder.
	requests map[uint64]map[string]*request
}

// lend answers the leader until that admits the follower.
func (f *Folder) lend(k link, in *frameReader, out frameWriter) error {
	l := lender{f, out, make(map[uint64]map[string]*request)}
	for at := (logID{}); ; {
		_ = k.SetReadDeadline(time.Now().Add(silenceTimeout)) // a closed link fails below
		kind, p, err := in.next()
		switch {
		case err != nil, kind == kindProgress:
		case kind == kindAdmitted:
			return nil
		case kind == kindRefusal:
			return refusal(p.rest)
		case kind == kindRepairing:
			return errRepairing
		case kind == kindSelect:
			at, err = p.logID()
		case kind == kindWant:
			err = l.noteRequest(at, p)
		case kind == kindWantAll:
			err = l.lendQueues()
		case kind == kindWantDefinitions:
			err = l.lendDefinitions()
		default:
			err = errMalformed
		}
		if err != nil {
			return err
		}
	}
}

func (l lender) noteRequest(at logID, p payload) error {
	r := &request{always: p.number() != 0}
	for len(p.rest) > 0 {
		r.offsets.Add(ranges.Range{From: int64(p.number() & math.MaxInt64), To: int64(p.number() & math.MaxInt64)})
	}
	if p.short || l.mirrors[at.queue][at.folder] == nil {
		return errMalformed
	}
	if l.requests[at.queue] == nil {
		l.requests[at.queue] = make(map[string]*request)
	}
	l.requests[at.queue][at.folder] = r
	return nil
}

func (l lender) lendDefinitions() error {
	for key, value := range l.definitions.All() {
		if err := l.out.frame(kindPut, append(numbers(uint64(len(key))), key...), value); err != nil {
			return err
		}
	}
	return errors.Join(l.out.frame(kindEnd, numbers(flagIf(l.trusted, 1)), nil), l.out.Flush())
}

func (l lender) lendQueues() error {
	for id, requests := range l.requests {
		if err := l.lendQueue(id, requests); err != nil {
			return err
		}
	}
	return errors.Join(l.out.frame(kindEnd, nil, nil), l.out.Flush())
}

// lendQueue sends, with any messages, what says which of them are done with.
func (l lender) lendQueue(id uint64, requests map[string]*request) error {
	var lent bool
	for folder, r := range requests {
		some, err := l.lendLog(logID{id, folder}, r)
		if err != nil {
			return err
		}
		lent = lent || some
	}
	if !lent {
		return nil
	}
	if l.mirrors[id][datadir.AcksFolder] != nil {
		_, err := l.lendLog(logID{id, datadir.AcksFolder}, &request{offsets: *ranges.Of(ranges.Range{From: 1, To: math.MaxInt64})})
		return err
	}
	return l.lendFile(logID{queue: id}, filepath.Join(l.layout.QueueDir(id), datadir.BookmarksFile))
}

func (l lender) lendLog(at logID, r *request) (lent bool, err error) {
	progress := func() error { return errors.Join(l.out.frame(kindProgress, nil, nil), l.out.Flush()) }
	paths, err := l.mirrors[at.queue][at.folder].Lend(&r.offsets, r.always, progress)
	for _, path := range paths {
		if err == nil {
			err = l.lendFile(at, path)
		}
	}
	return len(paths) > 0, err
}

// lendFile sends a file as it is, with zeros for what cannot be read. The leader checks every batch.
func (l lender) lendFile(at logID, path string) error {
	file, err := l.fs.Open(path, vfs.Read)
	if errors.Is(err, fs.ErrNotExist) || vfs.IsDamage(err) {
		return nil
	}
	if err != nil {
		return err
	}
	defer file.Close()
	size, err := file.Size()
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	err = errors.Join(l.out.selectLog(at), l.out.frame(kindFile, []byte(filepath.Base(path)), nil))
	buffer := make([]byte, min(size, pieceBytes))
	for position := int64(0); position < size && err == nil; position += pieceBytes {
		piece := buffer[:min(size-position, pieceBytes)]
		readAround(file, piece, position)
		err = l.out.frame(kindPiece, nil, piece)
	}
	return err
}

func readAround(file io.ReaderAt, piece []byte, position int64) {
	n, _ := file.ReadAt(piece, position)
	if n == len(piece) {
		return
	}
	for at := 0; at < len(piece); at += pageBytes {
		page := piece[at:min(at+pageBytes, len(piece))]
		n, _ := file.ReadAt(page, position+int64(at))
		clear(page[n:])
	}
}

// join records that the folder is a copy of the leader's from now on.
func (f *Folder) join(leader greeting, elected bool) error {
	if err := errors.Join(f.prepare(), vfs.RemoveTree(f.fs, filepath.Join(f.dir, loanFolder))); err != nil {
		return err
	}
	f.startCommitLog()
	joined := Identity{
		Node: f.Node, Cluster: leader.Cluster, Epoch: leader.Epoch, Following: true, Elected: elected,
		Copied: f.dataEpoch(), Sequence: f.leaderSequence(),
	}
	if f.Empty {
		joined.Copied, joined.Sequence = leader.Epoch, 0
	}
	return f.setIdentity(joined)
}

// noteSequence records how far the leader's definitions have got, to tell if they are ever rolled back.
func (f *Folder) noteSequence(sequence uint64) error {
	id := f.Identity
	id.Sequence = sequence
	return f.setIdentity(id)
}
