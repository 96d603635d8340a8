package box

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"runnel/internal/bench/task"
	"runnel/internal/config"
	"runnel/internal/storage/vfs"
	"runnel/internal/units"
)

// PageBytes is the least that a sync writes.
const PageBytes = 4 * units.KiB

// Room returns how much a measurement may keep in dir at once: half of what is
// free above a broker's reserve.
func Room(dir string) (int64, error) {
	space, err := vfs.OS{}.Space(dir)
	reserve := min(config.Default().Storage.Reserve, space.TotalBytes/10)
	return max(space.FreeBytes-reserve, 0) / 2, err
}

// AllocatedBytes returns the space that each file below dir takes, which for a
// sparse one is less than its size.
func AllocatedBytes(dir string) (map[string]int64, error) {
	const blockBytes = 512
	const maxFiles = 1_000_000 // stops the walk of a folder that is no broker's, such as /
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
		case len(sizes) == maxFiles:
			return fmt.Errorf("it has more than %d files", maxFiles)
		}
		sizes[path] = info.Sys().(*syscall.Stat_t).Blocks * blockBytes
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("cannot measure the data folder %s: %w", dir, err)
	}
	return sizes, nil
}

// NewFile makes a file in dir that has no name, and so goes when it is closed.
// Only one call at a time may use a folder.
func NewFile(g *task.Group, dir string) vfs.File {
	path := filepath.Join(dir, "probe")
	file, err := vfs.OS{}.Open(path, vfs.Create)
	g.Check(err)
	if err := os.Remove(path); err != nil {
		file.Close()
		g.Check(err)
	}
	return file
}

// Noise is what no disk or file system can compress. It is the same on every call.
func Noise(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data) // It cannot fail.
	return data
}

// syncTime times the cheapest durable write: a few bytes into a page that the
// file already has, so that no size or allocation has to be recorded.
func syncTime(g *task.Group, dir string, total time.Duration) float64 {
	const maxSyncs, recordBytes = 1024, 64
	file := NewFile(g, dir)
	defer file.Close()
	page := Noise(PageBytes)
	// Written at once, the pages could be cached, and then synced, as one unit.
	for at := int64(0); at < maxSyncs*recordBytes; at += PageBytes {
		_, err := file.WriteAt(page, at)
		g.Check(err)
	}
	g.Check(file.Sync())
	records := io.NewOffsetWriter(file, 0)
	return medianTime(g, total, maxSyncs, func() {
		_, err := records.Write(page[:recordBytes])
		g.Check(err)
		g.Check(file.Sync())
	})
}

// diskRate times appending to a file until all of it is synced. Syncs run beside
// the writes, so that the disk never waits for the processor.
func diskRate(g *task.Group, dir string, total time.Duration, maxBytes int64) float64 {
	const writeBytes, leastWrites, mostBytes = 256 * units.KiB, 4, 128 * units.MiB
	data := Noise(writeBytes)
	most := int(max(min(maxBytes, mostBytes)/writeBytes, 1))
	return writeBytes * BestRate(g, total, leastWrites, most, func(g *task.Group, count int) time.Duration {
		file, written := NewFile(g, dir), g.NewCounter()
		defer file.Close()
		return Time(g, func() {
			for i := range int64(count) {
				_, err := file.WriteAt(data, i*writeBytes)
				g.Check(err)
				written.Set(uint64(i) + 1)
			}
		}, func() {
			for synced := uint64(0); synced < uint64(count); {
				synced = written.Await(synced + 1)
				g.Check(file.Sync())
			}
		})
	})
}
