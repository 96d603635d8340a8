package journal

import (
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"path/filepath"
	"syscall"

	"runnel/internal/storage/vfs"
)

// condition says how far the file can be relied on.
type condition int

const (
	// sound: good entries, the seal, and zeros.
	sound condition = iota
	// tornTail: good entries, and then whatever a torn or failed append left.
	tornTail
	// unusable: missing or damaged, so that only a rewrite helps.
	unusable
)

// errFileChanged reports a file that was removed or cut while it was in use.
var errFileChanged = errors.New("file is not as it was left")

// Journal is a journal file. It holds no descriptor between calls, and is not
// safe for concurrent use.
type Journal struct {
	fsys vfs.FS
	path string

	condition condition
	salt      uint32
	end       int64 // position of the seal; less than size in a sound file
	size      int64
	compactAt int64 // the end past which the file has outgrown its snapshot
	// durable is false until we have synced the file and its name ourselves: a
	// killed process may have left either in memory only.
	durable bool
}

// Open reads a journal, and never writes. A missing file is an empty journal,
// and damage is no error. The folder must exist before the first write.
func Open(fsys vfs.FS, path string) (*Journal, Contents, error) {
	j := &Journal{fsys: fsys, path: path, condition: unusable}
	file, err := vfs.Salvage(fsys, path, maxFileBytes)
	if errors.Is(err, fs.ErrNotExist) {
		return j, Contents{Missing: true}, nil
	}
	if err != nil {
		return nil, Contents{}, err
	}
	return j.load(file)
}

// Encode returns a journal's file, for a caller that makes it durable in its own way.
func Encode(entries [][]byte) []byte {
	file, _ := encodeFile(rand.Uint32N(saltLimit), entries)
	return file
}

// Decode returns the intact entries of a journal's file.
func Decode(file []byte) [][]byte {
	contents, _, _ := scan(file)
	return contents.Entries
}

// Adopt is Open for a file to which the caller has written the result of Encode.
func Adopt(fsys vfs.FS, path string, file []byte) *Journal {
	j := &Journal{fsys: fsys, path: path, condition: unusable}
	_, _, _ = j.load(vfs.Salvaged{Data: file}) // it is of this version
	return j
}

func (j *Journal) load(file vfs.Salvaged) (*Journal, Contents, error) {
	contents, head, end := scan(file.Data)
	if head.version > formatVersion {
		return nil, Contents{}, fmt.Errorf("journal: %s: format %d is newer than this program's %d", j.path, head.version, formatVersion)
	}
	if file.Fault != nil {
		contents.Torn, contents.Damaged = false, true
	}
	switch {
	case contents.Torn:
		j.condition = tornTail
	case !contents.Damaged:
		j.condition = sound
	}
	j.salt, j.end, j.size = head.salt, end, int64(len(file.Data))
	j.compactAt = compactionPoint(head.snapshotEnd)
	return j, contents, nil
}

// compactionPoint doubles, so that rewrites cost a constant per append, and
// lets a small journal use all of its one block.
func compactionPoint(snapshotEnd int64) int64 {
	return max(2*snapshotEnd, blockBytes-minSpareBytes)
}

// Append makes one entry durable. If the file is missing, torn, damaged or has
// outgrown its snapshot, or after a failure, it instead rewrites the file from
// snapshot(), which must include the entry's effect. Neither is kept.
//
// If that rewrite fails, as on a full disk, but all earlier entries are intact,
// the entry is appended after all. So an entry whose Append failed does not
// become durable through a later success; it is erased as far as the disk allows.
func (j *Journal) Append(entry []byte, snapshot func() [][]byte) error {
	frame := appendFrame(nil, j.end, j.salt, entry)
	if j.condition == sound && j.end+int64(len(frame)) <= j.compactAt {
		if err := j.appendInPlace(frame); !errors.Is(err, errFileChanged) {
			return err
		}
	}
	err := j.Rewrite(snapshot())
	if err == nil || j.condition == unusable {
		return err
	}
	j.compactAt = compactionPoint(j.end) // or every append would try again
	return j.appendInPlace(frame)
}

// Rewrite atomically and durably replaces all entries.
func (j *Journal) Rewrite(entries [][]byte) error {
	salt := rand.Uint32N(saltLimit)
	file, end := encodeFile(salt, entries)
	if len(file) > maxFileBytes {
		return &fs.PathError{Op: "write", Path: j.path, Err: syscall.EFBIG}
	}
	previous, previousErr := vfs.Salvage(j.fsys, j.path, maxFileBytes)
	if err := vfs.Replace(j.fsys, j.path, file); err != nil {
		return err
	}
	if err := j.fsys.SyncDir(filepath.Dir(j.path)); err != nil {
		// The caller is told that this failed, so a restart should not find it.
		j.condition = unusable
		if errors.Is(previousErr, fs.ErrNotExist) {
			_ = j.fsys.Remove(j.path)
		} else if previousErr == nil {
			_ = vfs.WriteAtomic(j.fsys, j.path, previous.Data)
		}
		return err
	}
	j.condition, j.durable = sound, true
	j.salt, j.end, j.size = salt, end, int64(len(file))
	j.compactAt = compactionPoint(end)
	return nil
}

// Sync makes durable what Open read, which a killed process may have left in
// memory only. It writes nothing. Append does this by itself.
func (j *Journal) Sync() error {
	if j.durable {
		return nil
	}
	file, err := j.fsys.Open(j.path, vfs.Write)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	defer file.Close()
	return j.makeDurable(file)
}

func (j *Journal) makeDurable(file vfs.File) error {
	if j.durable {
		return nil
	}
	if err := file.Sync(); err != nil {
		j.condition = unusable // entries that we read may never reach the disk
		return err
	}
	if err := j.fsys.SyncDir(filepath.Dir(j.path)); err != nil {
		return err
	}
	j.durable = true
	return nil
}
