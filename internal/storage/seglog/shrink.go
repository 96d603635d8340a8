package seglog

import "runnel/internal/storage/vfs"

// Padding returns how much room [Log.DropPadding] would free.
func (l *Log) Padding() int64 {
	l.writeMu.Lock()
	defer l.writeMu.Unlock()
	return l.padding()
}

func (l *Log) padding() int64 {
	if l.closed || l.active == nil {
		return 0
	}
	return max(l.allocated-(l.active.size+frameBytes), 0)/pageBytes*pageBytes + l.preallocated()
}

// preallocated is what the file system has added to a file that is being written.
// Less than maxPaddingBytes is its own bookkeeping.
func (l *Log) preallocated() int64 {
	file := l.store.files.acquireIfOpen(l.active)
	if file == nil {
		return 0
	}
	defer l.store.files.release(file)
	return vfs.Preallocated(file.File) / maxPaddingBytes * maxPaddingBytes
}

// DropPadding cuts off the zeros that were written ahead. None are written again
// before the next segment, or the next append would take the room back.
func (l *Log) DropPadding() error {
	l.writeMu.Lock()
	defer l.writeMu.Unlock()
	if l.padding() == 0 {
		return nil
	}
	file, err := l.store.files.acquire(l.active, vfs.Write)
	if err != nil {
		return err
	}
	defer l.store.files.release(file)
	l.allocated, l.unpadded = l.active.size+frameBytes, true
	return file.Truncate(l.allocated)
}

// Roll has the next append begin a new segment, so that all before it can be dropped.
func (l *Log) Roll() {
	l.writeMu.Lock()
	defer l.writeMu.Unlock()
	if !l.closed && l.active != nil && l.active.count > 0 {
		l.retireActive()
	}
}
