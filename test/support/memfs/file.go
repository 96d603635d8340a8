package memfs

import (
	"io"
	"io/fs"
	"syscall"
)

type file struct {
	fsys     *FS
	node     *node
	path     string
	writable bool
	closed   bool
}

func (f *file) do(kind Kind, operation func() error) error {
	return f.fsys.do(kind, f.path, func() error {
		if f.closed {
			return fs.ErrClosed
		}
		return operation()
	})
}

func (f *file) ReadAt(buffer []byte, position int64) (int, error) {
	var n int
	err := f.do(OpRead, func() (err error) {
		if position < 0 {
			return syscall.EINVAL
		}
		n, err = f.node.read(buffer, position)
		f.fsys.counts.Reads++
		f.fsys.counts.ReadBytes += int64(n)
		return err
	})
	if err == nil && n < len(buffer) {
		err = io.EOF
	}
	return n, err
}

func (f *file) WriteAt(data []byte, position int64) (int, error) {
	var n int
	err := f.do(OpWrite, func() error {
		switch {
		case !f.writable:
			return syscall.EBADF
		case position < 0:
			return syscall.EINVAL
		}
		usedBefore := f.node.usedBytes()
		n = int(max(0, min(int64(len(data)), usedBefore+f.fsys.freeBytes()-position)))
		if n > 0 {
			f.node.write(data[:n], position)
			f.fsys.usedBytes += f.node.usedBytes() - usedBefore
			f.fsys.counts.Writes++
			f.fsys.counts.WrittenBytes += int64(n)
		}
		if n < len(data) {
			return syscall.ENOSPC
		}
		return nil
	})
	return n, err
}

func (f *file) Size() (int64, error) {
	var size int64
	err := f.do(OpSize, func() error {
		size = int64(len(f.node.visible.bytes))
		return nil
	})
	return size, err
}

func (f *file) Truncate(size int64) error {
	return f.do(OpTruncate, func() error {
		growth := wholeBlocks(size) - f.node.usedBytes()
		switch {
		case !f.writable || size < 0:
			return syscall.EINVAL
		case growth > f.fsys.freeBytes():
			return syscall.ENOSPC
		}
		f.node.truncate(size)
		f.fsys.usedBytes += growth
		return nil
	})
}

func (f *file) Sync() error {
	skip, err := f.fsys.beforeSync(OpSync, f.path)
	f.fsys.mu.Lock()
	defer f.fsys.mu.Unlock()
	switch {
	case f.closed:
		return fail(OpSync, f.path, fs.ErrClosed)
	case err != nil:
		f.node.unsynced = nil // Linux marks the pages clean, and never writes them
	case !skip:
		f.fsys.counts.Syncs++
		f.node.sync()
	}
	return err
}

func (f *file) Close() error {
	err := f.fsys.before(OpClose, f.path)
	f.fsys.mu.Lock()
	defer f.fsys.mu.Unlock()
	if f.closed {
		return fail(OpClose, f.path, fs.ErrClosed)
	}
	f.closed = true
	f.fsys.openFiles--
	f.node.openCount--
	if f.node.removed {
		f.fsys.discard(f.node)
	}
	return err
}
