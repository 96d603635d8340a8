package memfs

import "slices"

// Counts are the operations that reached the file system since it was made.
type Counts struct {
	Writes       int64
	WrittenBytes int64
	Reads        int64
	ReadBytes    int64
	Syncs        int64 // of files
	DirSyncs     int64
}

// Counts returns the counters. They start at zero after PowerCut and Clone.
func (m *FS) Counts() Counts {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.counts
}

// SetCapacity sets the size of the disk. At or below UsedBytes it is full: a
// write gets as far as the end of its file's last block, and fails with ENOSPC.
func (m *FS) SetCapacity(bytes int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.capacityBytes = bytes
}

// UsedBytes is the space taken, by removed files that are still open too.
func (m *FS) UsedBytes() int64 {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.usedBytes
}

func (m *FS) freeBytes() int64 {
	return max(0, m.capacityBytes-m.usedBytes) / blockBytes * blockBytes
}

// SetMaxOpenFiles makes Open, List, SyncDir and Lock fail with EMFILE while
// that many files are open. Zero means no limit.
func (m *FS) SetMaxOpenFiles(limit int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.maxOpenFiles = limit
}

// OpenFiles is the number of files that are open, not counting locks.
func (m *FS) OpenFiles() int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.openFiles
}

func (m *FS) outOfDescriptors() bool { return m.maxOpenFiles > 0 && m.openFiles >= m.maxOpenFiles }

// SetUnreadable makes reads of a file fail with EIO from position from up to
// position to. The fault survives renames, power cuts and writes, and ends when
// the file is truncated to before it.
func (m *FS) SetUnreadable(path string, from, to int64) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	_, found, err := m.locateExisting(path)
	if err != nil {
		return fail(OpOpen, path, err)
	}
	found.unreadable = append(slices.Clip(found.unreadable), span{from, to})
	return nil
}
