package vfs

import (
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// errCorruptMetadata is how ext4, XFS and F2FS report a damaged inode.
const errCorruptMetadata = unix.EUCLEAN

func (f osFile) Sync() error { return f.control("sync", unix.Fdatasync) }

// skipAccessTime keeps reads from changing the inode, which even with relatime each one that
// follows a write does. Asked of open, it would fail for a file that another user owns.
func skipAccessTime(file *os.File) {
	_, _ = unix.FcntlInt(file.Fd(), unix.F_SETFL, unix.O_NOATIME) // it only saves time and wear
}

func spaceUnitBytes(stat *unix.Statfs_t) int64 {
	return int64(stat.Frsize) //nolint:unconvert // 32 bits wide on ARM
}

func spaceLags(stat *unix.Statfs_t) bool { return uint32(stat.Type) == unix.BTRFS_SUPER_MAGIC }

// fileSystemType returns one of the unix.*_MAGIC numbers, or 0.
func (f osFile) fileSystemType() uint32 {
	var stat unix.Statfs_t
	_ = f.control("statfs", func(fd int) error { return unix.Fstatfs(fd, &stat) })
	return uint32(stat.Type)
}

// noCopyOnWrite is FS_NOCOW_FL, the C of chattr.
const noCopyOnWrite = 0x00800000

// copyOnWriteFlags returns the attributes of a file that lacks noCopyOnWrite and could have it.
func (f osFile) copyOnWriteFlags() (flags uint32, found bool) {
	if f.fileSystemType() != unix.BTRFS_SUPER_MAGIC {
		return 0, false
	}
	err := f.control("getflags", func(fd int) (err error) {
		flags, err = unix.IoctlGetUint32(fd, unix.FS_IOC_GETFLAGS)
		return err
	})
	return flags, err == nil && flags&noCopyOnWrite == 0
}

func (f osFile) disableCopyOnWrite() {
	if flags, found := f.copyOnWriteFlags(); found {
		// Without it the file still works, until the disk is full.
		_ = f.control("setflags", func(fd int) error {
			return unix.IoctlSetPointerInt(fd, unix.FS_IOC_SETFLAGS, int(flags|noCopyOnWrite))
		})
	}
}

// settleSpace brings the free space up to date. btrfs counts writes and removals
// at its next commit, and XFS removals when a worker that statfs starts is done.
func (f osFile) settleSpace() {
	switch f.fileSystemType() {
	case unix.BTRFS_SUPER_MAGIC:
		_ = f.control("syncfs", unix.Syncfs) // the next commit does as well
	case unix.XFS_SUPER_MAGIC:
		const pause, maxPauses = 25 * time.Millisecond, 20
		var stat unix.Statfs_t
		for range maxPauses {
			before := stat.Bfree
			if f.control("statfs", func(fd int) error { return unix.Fstatfs(fd, &stat) }) != nil || before > 0 && stat.Bfree <= before {
				return
			}
			time.Sleep(pause)
		}
	}
}
