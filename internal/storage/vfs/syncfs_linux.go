package vfs

import (
	"errors"
	"fmt"
	"sync"

	"golang.org/x/sys/unix"
)

var syncfsReportsErrors = sync.OnceValue(func() bool {
	var name unix.Utsname
	return unix.Uname(&name) == nil && releaseReportsSyncfsErrors(unix.ByteSliceToString(name.Release[:]))
})

// Before Linux 5.17, syncfs ignores a failure to commit the file system's own journal.
func releaseReportsSyncfsErrors(release string) bool {
	var major, minor int
	if _, err := fmt.Sscanf(release, "%d.%d", &major, &minor); err != nil {
		return false
	}
	return major > 5 || major == 5 && minor >= 17
}

// honoursSyncfs lists what is known to. Elsewhere, as on overlayfs, FUSE and FAT,
// the call may succeed with nothing stored.
func honoursSyncfs(fileSystemType uint32) bool {
	return fileSystemType == unix.EXT4_SUPER_MAGIC || fileSystemType == unix.XFS_SUPER_MAGIC || fileSystemType == unix.BTRFS_SUPER_MAGIC
}

// syncFileSystem syncs all files with one syncfs and fills in errs. It returns
// false, having done nothing, where that would not be safe.
func syncFileSystem(files []File, errs []error) bool {
	first, isReal := files[0].(osFile)
	if !isReal || !syncfsReportsErrors() || !honoursSyncfs(first.fileSystemType()) || !shareFileSystem(files) {
		return false
	}
	err := first.control("syncfs", unix.Syncfs)
	if errors.Is(err, unix.ENOSYS) || errors.Is(err, unix.EPERM) {
		return false // a sandbox forbids the call
	}
	if err == nil {
		// XFS flushes the drive's cache only if its log had something to write. One
		// file's sync always does, and also fails on a file system that has shut down.
		err = first.Sync()
	}
	for i, file := range files {
		errs[i] = err
		if err == nil {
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
