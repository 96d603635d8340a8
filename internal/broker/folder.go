package broker

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"runnel/internal/storage/vfs"
)

const (
	formatVersion = 2
	formatPrefix  = "runnel data format "
	// maxMarkerBytes leaves a later version room to say more.
	maxMarkerBytes = 64 << 10
)

// ErrNewerFormat reports a data folder that a later version of runnel wrote.
var ErrNewerFormat = errors.New("the data folder has a newer format")

// LockFolder makes a data folder if need be, and keeps other processes out of it.
func LockFolder(fsys vfs.FS, dir string) (io.Closer, error) {
	// A parent that cannot be synced is no reason to refuse a folder that is there.
	dirErr := vfs.EnsureDir(fsys, filepath.Clean(dir))
	lock, err := fsys.Lock(filepath.Clean(dir))
	if err != nil && dirErr != nil && !errors.Is(err, vfs.ErrLocked) {
		return nil, dirErr
	}
	return lock, err
}

// folder knows where things are in the data folder.
type folder struct {
	fs  vfs.FS
	dir string
}

func (f folder) markerPath() string   { return filepath.Join(f.dir, "FORMAT") }
func (f folder) clockPath() string    { return filepath.Join(f.dir, "clock") }
func (f folder) queuesDir() string    { return filepath.Join(f.dir, "queues") }
func (f folder) transientDir() string { return filepath.Join(f.dir, "transient-queues") }
func (f folder) damagedDir() string   { return filepath.Join(f.dir, vfs.DamagedDir) }

// queueDir names a queue's folder by its ID, so no user's text reaches a path.
func (f folder) queueDir(id uint64) string {
	if id&transientID != 0 {
		return filepath.Join(f.transientDir(), strconv.FormatUint(id&^transientID, 10))
	}
	return filepath.Join(f.queuesDir(), strconv.FormatUint(id, 10))
}

// queueIDs lists the queues that have a folder.
func (f folder) queueIDs() ([]uint64, error) {
	entries, err := f.fs.List(f.queuesDir())
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var ids []uint64
	for _, entry := range entries {
		if id, err := strconv.ParseUint(entry.Name, 10, 62); err == nil && entry.IsDir && strconv.FormatUint(id, 10) == entry.Name {
			ids = append(ids, id)
		}
	}
	return ids, nil
}

// marker says the version twice, so that one flipped bit cannot make the
// folder look newer and keep the broker from starting.
func marker(version int) string {
	return strings.Repeat(formatPrefix+strconv.Itoa(version)+"\n", 2)
}

type markerState int

const (
	markerSound markerState = iota
	// markerOld is format 1. Format 2 only adds to it, so a new marker is the whole migration.
	markerOld
	markerMissing
	markerDamaged
)

// readMarker fails with ErrNewerFormat if every readable line names a later version.
func (f folder) readMarker() (markerState, error) {
	contents, err := vfs.ReadFile(f.fs, f.markerPath(), maxMarkerBytes)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return markerMissing, nil
	case errors.Is(err, fs.ErrPermission):
		return markerDamaged, err
	case string(contents) == marker(formatVersion):
		return markerSound, nil
	case string(contents) == marker(1):
		return markerOld, nil
	}
	lowest := 0
	for line := range strings.Lines(string(contents)) {
		digits, ok := strings.CutPrefix(strings.TrimSpace(line), formatPrefix)
		if version, err := strconv.Atoi(digits); ok && err == nil && version > 0 && (lowest == 0 || version < lowest) {
			lowest = version
		}
	}
	if lowest > formatVersion {
		return markerDamaged, fmt.Errorf("%w: it is %d, and this runnel reads up to %d", ErrNewerFormat, lowest, formatVersion)
	}
	return markerDamaged, nil
}

func (f folder) writeMarker() error {
	return vfs.WriteAtomic(f.fs, f.markerPath(), []byte(marker(formatVersion)))
}

// checkWritable finds out at the start, rather than at the first publish, that
// the folder cannot be written. A disk that is merely full passes.
func (f folder) checkWritable() error {
	path := filepath.Join(f.dir, "runnel-probe.tmp")
	file, err := f.fs.Open(path, vfs.Create)
	if err == nil {
		file.Close()
		err = f.fs.Remove(path)
	}
	if errors.Is(err, fs.ErrPermission) || errors.Is(err, syscall.EROFS) {
		return err
	}
	return nil
}

// prepare makes the marker and the folder of queues sound and durable.
func (f folder) prepare() error {
	if state, err := f.readMarker(); err != nil || state != markerSound {
		if err := f.writeMarker(); err != nil {
			return err
		}
	}
	// A folder that a killed process made may not be durable yet.
	if err := vfs.EnsureDir(f.fs, f.queuesDir()); err != nil {
		return err
	}
	return f.fs.SyncDir(f.queuesDir())
}
