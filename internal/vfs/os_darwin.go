package vfs

import "golang.org/x/sys/unix"

const errCorruptMetadata = unix.EBADMSG

func spaceUnitBytes(stat *unix.Statfs_t) int64 { return int64(stat.Bsize) }

// syncFileSystem declines: macOS has no syncfs.
func syncFileSystem([]File, []error) bool { return false }
