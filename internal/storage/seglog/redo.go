package seglog

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"slices"

	"runnel/internal/storage/commitlog"
	"runnel/internal/storage/journal"
	"runnel/internal/storage/vfs"
)

// appendEntryStart appends what comes before the batches in an Appended entry. Half of
// the salt tells a segment from another of the same name.
func (e *extent) appendEntryStart(dst []byte) []byte {
	dst = appendUvarint(dst, e.base)
	dst = binary.LittleEndian.AppendUint32(dst, uint32(e.salt))
	return appendUvarint(dst, e.from)
}

// piece is bytes for a place in a segment.
type piece struct {
	base, position int64
	salt           uint32
	data           []byte
}

func parsePiece(data []byte) (piece, bool) {
	d := decoder{rest: data}
	base, salt, position := d.uvarint(), d.take(4), d.uvarint()
	if d.failed || base < 1 || base > maxOffset || position < segmentHeaderBytes || position > maxSegmentBytes+maxPayloadBytes {
		return piece{}, false
	}
	return piece{base, position, binary.LittleEndian.Uint32(salt), d.rest}, true
}

// Redo is the [commitlog.Options].Redo for the logs of a store. A segment's batches
// never change, so writing them again undoes nothing that came later. It leaves out
// the segments that have been dropped, compressed or replaced.
func Redo(fsys vfs.FS, dir string, entries []commitlog.Entry) (commitlog.Unsynced, error) {
	r := redo{fs: fsys, dir: dir}
	err := r.run(entries)
	return r.unsynced, err
}

type redo struct {
	fs  vfs.FS
	dir string
	// inUse says that the log is open, so that the end of a segment belongs to its writer.
	inUse    bool
	unsynced commitlog.Unsynced
}

func (r *redo) run(entries []commitlog.Entry) error {
	var run piece
	for _, entry := range entries {
		next, isPiece := parsePiece(entry.Data)
		switch {
		case entry.Kind == commitlog.Created:
			if err := r.create(entry.Data); err != nil {
				return err
			}
		case entry.Kind != commitlog.Appended || !isPiece:
			return fmt.Errorf("%s: an entry of the commit log is malformed", r.dir)
		case next.base == run.base && next.salt == run.salt && next.position == run.position+int64(len(run.data)):
			run.data = append(run.data, next.data...)
		default:
			if err := r.write(run); err != nil {
				return err
			}
			run = next
		}
	}
	return r.write(run)
}

// create redoes a Created entry, which is a segment's header and then the whole manifest.
func (r *redo) create(data []byte) error {
	id, ok := parseHeader(data[:min(len(data), segmentHeaderBytes)])
	if !ok {
		return fmt.Errorf("%s: an entry of the commit log is malformed", r.dir)
	}
	manifest, manifestPath := data[segmentHeaderBytes:], filepath.Join(r.dir, manifestName)
	_, found, err := journal.Open(r.fs, manifestPath)
	if err != nil {
		return err
	}
	r.unsynced.Names = true
	logged := journal.Decode(manifest)
	isLater := func(entry []byte) bool { return len(logged) == 0 || !bytes.Equal(entry, logged[0]) }
	if slices.ContainsFunc(found.Entries, isLater) {
		return nil // the files were checkpointed before the log went on
	}
	if err := vfs.MakeDirs(r.fs, r.dir); err != nil {
		return err
	}
	err = r.overwrite(segmentPath(r.dir, id.base, segmentSuffix), func(file vfs.File) error {
		return r.writeAndMarkEnd(file, &id, id.header(), 0)
	})
	if err != nil {
		return err
	}
	return r.overwrite(manifestPath, func(file vfs.File) error {
		vfs.OverwriteInPlace(file)
		_, err := file.WriteAt(manifest, 0)
		return err
	})
}

// overwrite has fill write to a file, which it makes if need be.
func (r *redo) overwrite(path string, fill func(vfs.File) error) error {
	file, err := r.fs.Open(path, vfs.Write)
	if errors.Is(err, fs.ErrNotExist) {
		file, err = r.fs.Open(path, vfs.Create)
	}
	if err != nil {
		return err
	}
	r.unsynced.Files = append(r.unsynced.Files, path)
	return cmp.Or(fill(file), file.Close())
}

func (r *redo) write(p piece) error {
	if len(p.data) == 0 {
		return nil
	}
	path := segmentPath(r.dir, p.base, segmentSuffix)
	file, _, err := openSized(func() (vfs.File, error) { return r.fs.Open(path, vfs.Write) })
	if errors.Is(err, fs.ErrNotExist) {
		r.unsynced.Names = true // or a power cut could bring it back without these bytes
		return nil
	}
	if err != nil {
		return err
	}
	defer file.Close()
	header := make([]byte, segmentHeaderBytes)
	n, _ := file.ReadAt(header, 0) // a damaged header is repaired from the manifest
	id, known := parseHeader(header[:n])
	if known && uint32(id.salt) != p.salt {
		return nil
	}
	r.unsynced.Files = append(r.unsynced.Files, path)
	if !known {
		_, err = file.WriteAt(p.data, p.position)
		return err
	}
	return r.writeAndMarkEnd(file, &id, p.data, p.position)
}

// writeAndMarkEnd adds the end mark unless a later batch follows, or the file was cut off there.
func (r *redo) writeAndMarkEnd(file vfs.File, id *identity, data []byte, position int64) error {
	size, err := file.Size()
	if err != nil {
		return err
	}
	end := position + int64(len(data))
	after := make([]byte, frameBytes)
	n, readErr := file.ReadAt(after, end)
	if readErr != nil && !errors.Is(readErr, io.EOF) && !vfs.IsDamage(readErr) {
		return readErr
	}
	_, goesOn := id.parseFrame(after[:n], end)
	if !r.inUse && !goesOn && size != end && !vfs.IsDamage(readErr) {
		data = id.appendEndMark(slices.Clip(data), end)
	}
	_, err = file.WriteAt(data, position)
	return err
}

var errRewriteInDoubt = errors.New("a sync failed while the messages were written again")

// holder is an open log as a [commitlog.Holder].
type holder struct{ log *Log }

func (h holder) Rewrite(entries []commitlog.Entry) (commitlog.Unsynced, error) {
	l := h.log
	l.writeMu.Lock()
	defer l.writeMu.Unlock()
	if l.closed {
		return commitlog.Unsynced{}, ErrClosed
	}
	r := redo{fs: l.store.fs, dir: l.dir, inUse: true}
	err := r.run(entries)
	return r.unsynced, err
}

// SyncRewritten minds that either this sync or one of the log's own may be told of the other's failure.
func (h holder) SyncRewritten(sync func() error) error {
	l, f := h.log, &h.log.logged
	l.writeMu.Lock()
	defer l.writeMu.Unlock()
	// With writeMu held, this leaves no bytes of the log's own for the sync to fail on.
	err := l.flush()
	f.syncMu.Lock()
	defer f.syncMu.Unlock()
	if f.rewriteInDoubt {
		f.rewriteInDoubt = false
		return errRewriteInDoubt
	}
	if err != nil {
		return err
	}
	return sync()
}
