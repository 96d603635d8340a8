package journal

import (
	"errors"
	"io/fs"
	"syscall"

	"runnel/internal/storage/vfs"
)

// appendInPlace writes and syncs one frame, or takes it back.
func (j *Journal) appendInPlace(frame []byte) error {
	end := j.end + int64(len(frame))
	if sizeWithSpare(end) > maxFileBytes {
		return &fs.PathError{Op: "write", Path: j.path, Err: syscall.EFBIG}
	}
	file, err := j.openUnchanged()
	if err != nil {
		return err
	}
	defer file.Close()

	// Everything before the frame must be settled first, or a power cut could
	// leave bad bytes before a good entry.
	if err := j.makeDurable(file); err != nil {
		return err
	}
	if j.condition == tornTail {
		if err := j.eraseTail(file); err != nil {
			return err
		}
	}
	size, err := j.writeFrame(file, frame)
	if err == nil {
		err = file.Sync()
	}
	if err != nil {
		j.condition = tornTail
		_ = j.eraseTail(file) // the next append erases it again
		return err
	}
	j.condition, j.end, j.size = sound, end, size
	return nil
}

func (j *Journal) openUnchanged() (vfs.File, error) {
	file, err := j.fsys.Open(j.path, vfs.Write)
	if err == nil {
		var size int64
		size, err = file.Size()
		if err == nil && size >= j.size {
			return file, nil
		}
		file.Close()
	}
	if err == nil || errors.Is(err, fs.ErrNotExist) || vfs.IsDamage(err) {
		j.condition = unusable
		return nil, &fs.PathError{Op: "append", Path: j.path, Err: errors.Join(errFileChanged, err)}
	}
	return nil, err
}

// writeFrame grows the file while there is still room to spare, and uses that
// room only if it cannot. It returns the new size.
func (j *Journal) writeFrame(file vfs.File, frame []byte) (int64, error) {
	end := j.end + int64(len(frame))
	size := sizeWithSpare(end)
	if size > j.size {
		_, err := file.WriteAt(append(frame, sealedRoom(size-end)...), j.end)
		if err == nil || end >= j.size || !vfs.IsFull(err) {
			return size, err
		}
		if err := file.Truncate(j.size); err != nil {
			return 0, err
		}
	}
	_, err := file.WriteAt(append(frame, seal), j.end)
	return j.size, err
}

// eraseTail durably removes whatever follows the last good entry.
func (j *Journal) eraseTail(file vfs.File) error {
	var err error
	if j.end < j.size {
		_, err = file.WriteAt(sealedRoom(j.size-j.end), j.end)
	}
	return errors.Join(err, file.Truncate(j.size), file.Sync())
}
