package vfs

import (
	"errors"
	"fmt"
	"sync"

	"golang.org/x/sys/unix"
)

// errCorruptMetadata is how ext4, XFS and F2FS report a damaged inode.
const errCorruptMetadata = unix.EUCLEAN

func (f osFile) Sync() error { return f.control("sync", unix.Fdatasync) }

func spaceUnitBytes(stat *unix.Statfs_t) int64 {
	return int64(stat.Frsize) //nolint:unconvert // 32 bits wide on ARM
}

var syncfsReportsErrors = sync.OnceValue(func() bool {
	var name unix.Utsname
	return unix.Uname(&name) == nil && releaseReportsSyncfsErrors(unix.ByteSliceToString(name.Release[:]))
})

func releaseReportsSyncfsErrors(release string) bool {
	var major, minor int
	if _, err := fmt.Sscanf(release, "%d.%d", &major, &minor); err != nil {
		return false
	}
	return major > 5 || major == 5 && minor >= 8
}

// syncFileSystem syncs all files with one syncfs and fills in errs. It returns
// false, having done nothing, where that would not be safe.
func syncFileSystem(files []File, errs []error) bool {
	if !syncfsReportsErrors() || !shareFileSystem(files) {
		return false
	}
	err := files[0].(osFile).control("syncfs", unix.Syncfs)
	if errors.Is(err, unix.ENOSYS) || errors.Is(err, unix.EPERM) {
		return false // a sandbox forbids the call
	}
	for i, file := range files {
		if errs[i] = err; err == nil {
			errs[i] = file.(osFile).control("sync", writebackError)
		}
	}
	return true
}

func shareFileSystem(files []File) bool {
	var first, stat unix.Stat_t
	fstat := func(fd int) error { return unix.Fstat(fd, &stat) }
	for i, file := range files {
		opened, ok := file.(osFile)
		if !ok || opened.control("stat", fstat) != nil {
			return false
		}
		if i == 0 {
			first = stat
		}
		if stat.Dev != first.Dev {
			return false
		}
	}
	return true
}

// writebackError asks, without any I/O, whether the kernel dropped pages of this
// file. Syncfs does not say so if an earlier syncfs has reported the failure.
func writebackError(fd int) error {
	err := unix.SyncFileRange(fd, 0, 0, unix.SYNC_FILE_RANGE_WAIT_BEFORE)
	if errors.Is(err, unix.ENOSYS) || errors.Is(err, unix.EPERM) {
		return nil
	}
	return err
}
