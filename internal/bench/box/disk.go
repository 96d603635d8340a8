package box

import (
	"context"
	"errors"
	"math/rand/v2"
	"path/filepath"
	"time"

	"runnel/internal/config"
	"runnel/internal/units"
	"runnel/internal/vfs"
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

// NewFile makes a file in dir that has no name, and so goes when it is closed.
// Only one call at a time may use a folder.
func NewFile(dir string) (vfs.File, error) {
	path := filepath.Join(dir, "probe")
	file, err := vfs.OS{}.Open(path, vfs.Create)
	if err != nil {
		return nil, err
	}
	if err := (vfs.OS{}).Remove(path); err != nil {
		file.Close()
		return nil, err
	}
	return file, nil
}

// noise is what no disk or file system can compress.
func noise(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data) // It cannot fail.
	return data
}

// syncTime times the cheapest durable write: a few bytes into a page that the
// file already has, so that no size or allocation has to be recorded.
func syncTime(ctx context.Context, dir string, total time.Duration) (float64, error) {
	const maxSyncs, recordBytes = 1024, 64
	file, err := NewFile(dir)
	if err != nil {
		return 0, err
	}
	defer file.Close()
	page := noise(PageBytes)
	// Written at once, the pages could be cached, and then synced, as one unit.
	for at := int64(0); at < maxSyncs*recordBytes; at += PageBytes {
		if _, err := file.WriteAt(page, at); err != nil {
			return 0, err
		}
	}
	if err := file.Sync(); err != nil {
		return 0, err
	}
	at := int64(-recordBytes)
	return medianTime(ctx, total, maxSyncs, func() error {
		at += recordBytes
		if _, err := file.WriteAt(page[:recordBytes], at); err != nil {
			return err
		}
		return file.Sync()
	})
}

// diskRate times appending to a file until all of it is synced. Syncs run beside
// the writes, so that the disk never waits for the processor.
func diskRate(ctx context.Context, dir string, total time.Duration, maxBytes int64) (float64, error) {
	const writeBytes, leastWrites, mostBytes = 256 * units.KiB, 4, 128 * units.MiB
	data := noise(writeBytes)
	most := int(max(min(maxBytes, mostBytes)/writeBytes, 1))
	writes, err := BestRate(ctx, total, leastWrites, most, func(count int) (time.Duration, error) {
		file, err := NewFile(dir)
		if err != nil {
			return 0, err
		}
		defer file.Close()
		start := time.Now()
		dirty, synced := make(chan struct{}, 1), make(chan error)
		go func() {
			var err error
			for range dirty {
				if err == nil {
					err = file.Sync()
				}
			}
			synced <- err
		}()
		for i := 0; i < count && err == nil; i++ {
			_, err = file.WriteAt(data, int64(i)*writeBytes)
			select {
			case dirty <- struct{}{}:
			default: // the sync that is due covers this write too
			}
		}
		close(dirty)
		err = errors.Join(err, <-synced)
		return time.Since(start), err
	})
	return writes * writeBytes, err
}
