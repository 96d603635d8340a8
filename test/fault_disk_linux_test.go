package test

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

// loopDisk is an ext4 file system, with a journal, on an image in memory. The
// image has no name, the loop device clears itself and the mount is attached
// nowhere, so the kernel frees all three however the test process ends.
type loopDisk struct {
	t      *testing.T
	device *os.File
	// root is the top folder, and keeps the file system mounted.
	root *os.File
}

// newLoopDisk skips the test where it may not mount one.
func newLoopDisk(t *testing.T, bytes int64) *loopDisk {
	t.Helper()
	control, err := os.OpenFile("/dev/loop-control", os.O_RDWR, 0)
	if err != nil {
		t.Skipf("loop devices are not permitted: %v", err)
	}
	defer control.Close()
	image := newExt4Image(t, bytes)
	defer image.Close()

	d := &loopDisk{t: t}
	if d.device, err = attachLoop(control, image); err != nil {
		t.Skipf("cannot set up a loop device: %v", err)
	}
	t.Cleanup(func() { d.device.Close() })
	if err := d.mount(); err != nil {
		t.Skipf("cannot mount ext4: %v", err)
	}
	t.Cleanup(func() { d.root.Close() })
	return d
}

// pathOf names an open file for other processes.
func pathOf(file *os.File) string {
	return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), file.Fd())
}

func newExt4Image(t *testing.T, bytes int64) *os.File {
	t.Helper()
	mkfs, err := exec.LookPath("mkfs.ext4")
	if err != nil {
		t.Skipf("cannot make a file system: %v", err)
	}
	fd, err := unix.MemfdCreate("runnel-test-disk", unix.MFD_CLOEXEC)
	must(t, err)
	image := os.NewFile(uintptr(fd), "disk image")
	must(t, image.Truncate(bytes))
	// -m 0 keeps no blocks back for root, who could otherwise write to a full disk.
	if output, err := exec.Command(mkfs, "-q", "-F", "-b", "4096", "-m", "0", "-O", "has_journal", pathOf(image)).CombinedOutput(); err != nil {
		t.Fatalf("mkfs.ext4: %v\n%s", err, output)
	}
	return image
}

func attachLoop(control, image *os.File) (*os.File, error) {
	for {
		number, err := unix.IoctlRetInt(int(control.Fd()), unix.LOOP_CTL_GET_FREE)
		if err != nil {
			return nil, err
		}
		device, err := os.OpenFile(fmt.Sprint("/dev/loop", number), os.O_RDWR, 0)
		if err != nil {
			return nil, err
		}
		config := unix.LoopConfig{Fd: uint32(image.Fd()), Info: unix.LoopInfo64{Flags: unix.LO_FLAGS_AUTOCLEAR}}
		if err = unix.IoctlLoopConfigure(int(device.Fd()), &config); err == nil {
			return device, nil
		}
		device.Close()
		if !errors.Is(err, unix.EBUSY) { // which means that another test came first
			return nil, err
		}
	}
}

func (d *loopDisk) mount() error {
	setup, err := unix.Fsopen("ext4", unix.FSOPEN_CLOEXEC)
	if err != nil {
		return err
	}
	defer unix.Close(setup)
	// With so long a commit interval, only the broker's own syncs save anything.
	if err := cmp.Or(unix.FsconfigSetString(setup, "source", d.device.Name()), unix.FsconfigSetString(setup, "commit", "600")); err != nil {
		return err
	}
	if err := unix.FsconfigCreate(setup); err != nil {
		return err
	}
	root, err := unix.Fsmount(setup, unix.FSMOUNT_CLOEXEC, 0)
	if err != nil {
		return err
	}
	d.root = os.NewFile(uintptr(root), "disk")
	return nil
}

// path names a file in the top folder, until the next remount.
func (d *loopDisk) path(name string) string {
	return filepath.Join(pathOf(d.root), name)
}

// newBroker prepares a broker whose data folder is on the disk.
func (d *loopDisk) newBroker(settings ...string) *broker {
	b := newBroker(d.t, settings...)
	b.dataDir = d.path("data")
	return b
}

// shutDown makes ext4 stop at once, and forget all that is not on the device.
func (d *loopDisk) shutDown() {
	d.t.Helper()
	const noLogFlush = 2
	request := uint(0x8004587d) // EXT4_IOC_SHUTDOWN
	if strings.HasPrefix(runtime.GOARCH, "mips") || strings.HasPrefix(runtime.GOARCH, "ppc") {
		request = 0x4004587d
	}
	folder, err := unix.Openat(int(d.root.Fd()), ".", unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	must(d.t, err)
	defer unix.Close(folder)
	// On any other file system the request would take the machine's own disk down.
	var target, device unix.Stat_t
	must(d.t, unix.Fstat(folder, &target))
	must(d.t, unix.Fstat(int(d.device.Fd()), &device))
	if target.Dev != device.Rdev {
		d.t.Fatalf("the folder is on device %#x, not on the test's own %#x", target.Dev, device.Rdev)
	}
	must(d.t, unix.IoctlSetPointerInt(folder, request, noLogFlush))
}

// remount replays the journal. No process may be using the disk.
func (d *loopDisk) remount() {
	d.t.Helper()
	must(d.t, d.root.Close())
	// Another test's child may hold the mount for a moment, between fork and exec.
	eventually(d.t, "the disk to be unmounted", func() bool {
		exclusive, err := os.OpenFile(d.device.Name(), os.O_RDONLY|unix.O_EXCL, 0)
		if err == nil {
			exclusive.Close()
		}
		return err == nil
	})
	must(d.t, unix.IoctlSetInt(int(d.device.Fd()), unix.BLKFLSBUF, 0))
	var err error
	eventually(d.t, "the device to be free", func() bool {
		err = d.mount()
		return !errors.Is(err, unix.EBUSY)
	})
	must(d.t, err)
}

func (d *loopDisk) freeBytes() int64 {
	d.t.Helper()
	var space unix.Statfs_t
	must(d.t, unix.Fstatfs(int(d.root.Fd()), &space))
	return int64(space.Bavail) * 4096
}

const ballastName = "ballast"

// fill takes every free block, as another program might.
func (d *loopDisk) fill() {
	d.t.Helper()
	ballast, err := os.OpenFile(d.path(ballastName), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	must(d.t, err)
	defer ballast.Close()
	// A sync frees the blocks that ext4 set aside in case it needed them.
	eventually(d.t, "the disk to be full", func() bool {
		for _, size := range []int{mib, 4 * kib} {
			for block := make([]byte, size); ; {
				if _, err := ballast.Write(block); errors.Is(err, unix.ENOSPC) {
					break
				} else if err != nil {
					d.t.Fatal(err)
				}
			}
		}
		must(d.t, unix.Syncfs(int(ballast.Fd())))
		return d.freeBytes() == 0
	})
}

// free undoes fill.
func (d *loopDisk) free() {
	d.t.Helper()
	must(d.t, os.Remove(d.path(ballastName)))
}
