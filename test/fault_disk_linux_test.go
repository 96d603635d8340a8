package test

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"runnel/internal/storage/vfs"
)

// fileSystem is how to make one.
type fileSystem struct {
	name string
	// leastBytes is the smallest image that mkfs takes.
	leastBytes int64
	options    []string
}

var (
	// -m 0 keeps no blocks back for root, who could otherwise write to a full disk.
	ext4  = fileSystem{name: "ext4", options: []string{"-F", "-b", "4096", "-m", "0", "-O", "has_journal"}}
	xfs   = fileSystem{name: "xfs", leastBytes: 300 * mib}
	btrfs = fileSystem{name: "btrfs", leastBytes: 128 * mib}
)

func (f fileSystem) with(options ...string) fileSystem {
	f.options = slices.Concat(f.options, options)
	return f
}

func onEachFileSystem(t *testing.T, test func(*testing.T, fileSystem)) {
	for _, kind := range []fileSystem{ext4, xfs, btrfs} {
		parallel(t, kind.name, func(t *testing.T) { test(t, kind) })
	}
}

// loopDisk is a file system on an image in memory. The
// image has no name, the loop device clears itself and the mount is attached
// nowhere, so the kernel frees all three however the test process ends.
type loopDisk struct {
	t             *testing.T
	kind          fileSystem
	image, device *os.File
	// root is the top folder, and keeps the file system mounted.
	root *os.File
}

func newLoopDisk(t *testing.T, bytes int64) *loopDisk {
	t.Helper()
	return ext4.newDisk(t, bytes)
}

// newDisk skips the test where it may not mount one. If the file system has to
// be larger, a file takes up all that is free above the reserve but for so many bytes.
func (f fileSystem) newDisk(t *testing.T, bytes int64) *loopDisk {
	t.Helper()
	control, err := os.OpenFile("/dev/loop-control", os.O_RDWR, 0)
	if err != nil {
		t.Skipf("loop devices are not permitted: %v", err)
	}
	defer control.Close()
	d := &loopDisk{t: t, kind: f, image: f.newImage(t, max(bytes, f.leastBytes))}
	t.Cleanup(func() { d.image.Close() })
	if d.device, err = attachLoop(control, d.image); err != nil {
		t.Skipf("cannot set up a loop device: %v", err)
	}
	t.Cleanup(func() { d.device.Close() })
	if err := d.mount(); err != nil {
		t.Skipf("cannot mount %s: %v", f.name, err)
	}
	t.Cleanup(func() { d.root.Close() })
	if space := d.space(); bytes < f.leastBytes {
		spacer, err := os.Create(d.path("spacer"))
		must(t, err)
		defer spacer.Close()
		must(t, unix.Fallocate(int(spacer.Fd()), 0, 0, space.FreeBytes-space.TotalBytes/10-bytes))
		vfs.OS{}.SettleSpace(d.path(""))
	}
	return d
}

// pathOf names an open file for other processes.
func pathOf(file *os.File) string {
	return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), file.Fd())
}

func (f fileSystem) newImage(t *testing.T, bytes int64) *os.File {
	t.Helper()
	mkfs, err := exec.LookPath("mkfs." + f.name)
	if err != nil {
		t.Skipf("cannot make a file system: %v", err)
	}
	fd, err := unix.MemfdCreate("runnel-test-disk", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	must(t, err)
	image := os.NewFile(uintptr(fd), "disk image")
	must(t, image.Truncate(bytes))
	if output, err := exec.Command(mkfs, slices.Concat([]string{"-q"}, f.options, []string{pathOf(image)})...).CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", mkfs, err, output)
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
	setup, err := unix.Fsopen(d.kind.name, unix.FSOPEN_CLOEXEC)
	if err != nil {
		return err
	}
	defer unix.Close(setup)
	if err := unix.FsconfigSetString(setup, "source", d.device.Name()); err != nil {
		return err
	}
	// With so long a commit interval, only the broker's own syncs save anything.
	if d.kind.name != xfs.name {
		if err := unix.FsconfigSetString(setup, "commit", "600"); err != nil {
			return err
		}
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

// shutDown makes ext4 or XFS stop at once, and forget all that is not on the device.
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
	d.unmount()
	d.mountAgain()
}

// remountWithoutWriting takes back all that unmounting writes.
func (d *loopDisk) remountWithoutWriting() {
	d.t.Helper()
	before, err := os.ReadFile(pathOf(d.image))
	must(d.t, err)
	d.unmount()
	_, err = d.image.WriteAt(before, 0)
	must(d.t, err)
	d.mountAgain()
}

func (d *loopDisk) unmount() {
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
}

func (d *loopDisk) mountAgain() {
	d.t.Helper()
	must(d.t, unix.IoctlSetInt(int(d.device.Fd()), unix.BLKFLSBUF, 0))
	var err error
	eventually(d.t, "the device to be free", func() bool {
		err = d.mount()
		return !errors.Is(err, unix.EBUSY)
	})
	must(d.t, err)
}

func (d *loopDisk) space() vfs.Space {
	d.t.Helper()
	space, err := vfs.OS{}.Space(d.path(""))
	must(d.t, err)
	return space
}

const ballastName = "ballast"

// fill takes every free block, as another program might.
func (d *loopDisk) fill() {
	d.t.Helper()
	ballast, err := os.OpenFile(d.path(ballastName), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	must(d.t, err)
	defer ballast.Close()
	// A sync frees the blocks that were set aside in case they were needed.
	eventually(d.t, "the disk to be full", func() bool {
		must(d.t, unix.Syncfs(int(ballast.Fd())))
		full := true
		for _, size := range []int{mib, 4 * kib} {
			for block := make([]byte, size); ; full = false {
				if _, err := ballast.Write(block); errors.Is(err, unix.ENOSPC) {
					break
				} else if err != nil {
					d.t.Fatal(err)
				}
			}
		}
		return full
	})
}

// free undoes fill.
func (d *loopDisk) free() {
	d.t.Helper()
	must(d.t, os.Remove(d.path(ballastName)))
	vfs.OS{}.SettleSpace(d.path(""))
}
