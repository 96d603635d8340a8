package vfs

import (
	"os"

	"golang.org/x/sys/unix"
)

const errCorruptMetadata = unix.EBADMSG

func spaceLags(*unix.Statfs_t) bool { return false }

func spaceUnitBytes(stat *unix.Statfs_t) int64 { return int64(stat.Bsize) }

func (osFile) copyOnWriteFlags() (flags uint32, found bool) { return 0, false }
func (osFile) disableCopyOnWrite()                          {}
func (osFile) settleSpace()                                 {}

func skipAccessTime(*os.File) {}
