package service

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"runnel/internal/api"
	"runnel/internal/node"
	"runnel/internal/storage/vfs"
	"runnel/internal/units"
)

// spaceCheckBytes is how much a backup writes between two checks of the free space.
const spaceCheckBytes = 256 << 10

// checkBackupDir refuses a place that is in use.
func checkBackupDir(dir, dataDir string) error {
	entries, err := os.ReadDir(dir)
	switch {
	case slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return e.Name() == unfinishedName }):
		return fmt.Errorf("%q holds a backup that was cut short, or is under way; remove it, or name a new folder", dir)
	case len(entries) > 0:
		return fmt.Errorf("%q is not empty; name a new folder for each backup", dir)
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		return fmt.Errorf("cannot back up to %q: %w", dir, node.PathCause(err))
	case isInside(dir, dataDir):
		return fmt.Errorf("%q is inside the broker's data folder; name a place outside it", dir)
	}
	return nil
}

func isInside(path, folder string) bool {
	wanted, err := os.Stat(folder)
	if err == nil {
		path, err = filepath.Abs(path)
	}
	for ; err == nil && path != filepath.Dir(path); path = filepath.Dir(path) {
		if info, err := os.Stat(path); err == nil && os.SameFile(info, wanted) {
			return true
		}
	}
	return false
}

// keepReserve makes an archive fail before it fills the broker's own disk. At the
// reserve the broker would block its publishers, or drop its oldest messages.
func keepReserve(archive io.Reader, dir string, status *api.Status) io.Reader {
	var target, source syscall.Stat_t
	if syscall.Stat(dir, &target) != nil || syscall.Stat(status.DataDir, &source) != nil || target.Dev != source.Dev {
		return archive
	}
	// The margin is for what the broker and the backup write between two checks.
	reserve := status.Disk.ReserveBytes
	return &reserveReader{archive: archive, dir: dir, floorBytes: reserve + reserve/2 + 4*spaceCheckBytes}
}

type reserveReader struct {
	archive    io.Reader
	dir        string
	floorBytes int64
	// credit is how much may be read before the next check.
	credit int
}

func (r *reserveReader) Read(buffer []byte) (int, error) {
	if r.credit <= 0 {
		if space, err := (vfs.OS{}).Space(r.dir); err == nil && space.TotalBytes > 0 && space.FreeBytes < r.floorBytes {
			return 0, reserveError(r.floorBytes)
		}
		r.credit = spaceCheckBytes
	}
	n, err := r.archive.Read(buffer)
	r.credit -= n
	return n, err
}

// reserveError holds the free space that a backup must leave.
type reserveError int64

func (e reserveError) Error() string {
	return fmt.Sprintf("it would leave less than %s free on the broker's own disk (storage.reserve, and a margin); back up to another disk", units.FormatBytes(int64(e)))
}
