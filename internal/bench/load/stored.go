package load

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"syscall"
)

// maxDataFiles stops the walk of a folder that is no broker's, such as /.
const maxDataFiles = 1_000_000

func storedSize(r *round) error {
	p, err := r.newPublisher(streamArguments(), tiny)
	if err != nil {
		return err
	}
	before, err := allocatedBytes(r.broker.dataDir)
	if err != nil {
		return err
	}
	if err := r.timed(r.count, func() error { return p.publishMany(r.count) }); err != nil {
		return err
	}
	if err := r.checkLastMessage(p); err != nil {
		return err
	}
	after, err := allocatedBytes(r.broker.dataDir)
	if err != nil {
		return err
	}
	// Only growth counts, since earlier queues may still be going.
	var grown int64
	for path, size := range after {
		grown += max(size-before[path], 0)
	}
	if grown == 0 {
		return fmt.Errorf("nothing grew in %s, so it is not this broker's data folder", r.broker.dataDir)
	}
	r.report("stored", "B/msg", float64(grown)/float64(r.count))
	return nil
}

// allocatedBytes returns the space that each file takes, which for a sparse one
// is less than its size.
func allocatedBytes(dir string) (map[string]int64, error) {
	const blockBytes = 512
	sizes := map[string]int64{}
	err := fs.WalkDir(os.DirFS(dir), ".", func(path string, entry fs.DirEntry, err error) error {
		var info fs.FileInfo
		if err == nil {
			info, err = entry.Info()
		}
		switch {
		case errors.Is(err, fs.ErrNotExist): // The broker has just removed it.
			return nil
		case err != nil:
			return err
		case len(sizes) == maxDataFiles:
			return fmt.Errorf("it has more than %d files", maxDataFiles)
		}
		sizes[path] = info.Sys().(*syscall.Stat_t).Blocks * blockBytes
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("cannot measure the data folder %s: %w", dir, err)
	}
	return sizes, nil
}
