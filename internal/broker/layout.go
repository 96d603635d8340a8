package broker

import (
	"errors"
	"io/fs"
	"path/filepath"
	"strconv"
	"strings"

	"runnel/internal/config"
	"runnel/internal/storage/seglog"
	"runnel/internal/storage/vfs"
)

// Names within a queue's folder, and among the definitions.
const (
	AcksFolder    = "acks"
	BookmarksFile = "bookmarks"
	SettingPrefix = settingPrefix
)

// Layout tells whoever fills a data folder without a broker where things belong.
type Layout struct {
	folder folder
}

// NewLayout fails with ErrNewerFormat for a folder that must not be touched.
func NewLayout(fsys vfs.FS, dir string) (Layout, error) {
	l := Layout{folder{fs: fsys, dir: filepath.Clean(dir)}}
	_, err := l.folder.readMarker()
	return l, err
}

// ClockPath is the file that Broker.ClockFile reads.
func (l Layout) ClockPath() string { return l.folder.clockPath() }

// QueueDir is the folder of a stored queue.
func (l Layout) QueueDir(id uint64) string { return l.folder.queueDir(id) }

// QueueIDs lists the queues that have a folder.
func (l Layout) QueueIDs() ([]uint64, error) { return l.folder.queueIDs() }

// HasForeignClock reports whether something other than runnel has left a file where the clock belongs.
func (l Layout) HasForeignClock() bool {
	state, _ := l.folder.readMarker() // an error counts as a marker
	_, err := vfs.FileSize(l.folder.fs, l.ClockPath())
	return state == markerMissing && !errors.Is(err, fs.ErrNotExist)
}

// Prepare durably makes what every data folder has, and removes what a killed broker leaves.
func (l Layout) Prepare() error {
	return errors.Join(l.folder.prepare(), vfs.RemoveTree(l.folder.fs, l.folder.transientDir()))
}

// DefinedQueue returns the ID of the queue that a definition is about, if it is about one.
func DefinedQueue(key string, value []byte) (uint64, bool) {
	if !strings.HasPrefix(key, queuePrefix) && !strings.HasPrefix(key, deletedQueuePrefix) {
		return 0, false
	}
	d, err := decodeDeclared(value)
	return d.id, err == nil
}

// StoreOptions are those that the logs of a data folder need.
func StoreOptions(fsys vfs.FS, cfg *config.Config, bootID string) seglog.Options {
	return seglog.Options{
		FS:           fsys,
		MaxProducers: cfg.Streams.MaxProducers,
		SyncInterval: cfg.Storage.SyncInterval,
		CacheBytes:   cfg.Storage.CacheSize,
		MaxOpenFiles: cfg.Storage.MaxOpenFiles,
		Labels:       filterValues,
		BootID:       bootID,
	}
}

func laneFolder(priority int64) string {
	if priority == 0 {
		return ""
	}
	return "priority-" + strconv.FormatInt(priority, 10)
}
