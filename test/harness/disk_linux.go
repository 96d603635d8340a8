package harness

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
	"runnel/test/support/testenv"
)

// FileSystem is how to make one.
type FileSystem struct {
	Name string
	// LeastBytes is the smallest image that mkfs takes.
	LeastBytes int64
	options    []string
}

var (
	// -m 0 keeps no blocks back for root, who could otherwise write to a full disk.
	Ext4  = FileSystem{Name: "ext4", options: []string{"-F", "-b", "4096", "-m", "0", "-O", "has_journal"}}
	XFS   = FileSystem{Name: "xfs", LeastBytes: 300 * MiB}
	Btrfs = FileSystem{Name: "btrfs", LeastBytes: 128 * MiB}
)

func (f FileSystem) With(options ...string) FileSystem {
	f.options = slices.Concat(f.options, options)
	return f
}

func OnEachFileSystem(t *testing.T, test func(*testing.T, FileSystem)) {
	for _, kind := range []FileSystem{Ext4, XFS, Btrfs} {
		Parallel(t, kind.Name, func(t *testing.T) { test(t, kind) })
	}
}

// LoopDisk is a file system on an image in memory. The
// image has no name, the loop device clears itself and the mount is attached
// nowhere, so the kernel frees all three however the test process ends.
type LoopDisk struct {
	t             *testing.T
	Kind          FileSystem
	Image, Device *os.File
	// root is the top folder, and keeps the file system mounted.
	root *os.File
}

func NewLoopDisk(t *testing.T, bytes int64) *LoopDisk {
	t.Helper()
	return Ext4.NewDisk(t, bytes)
}

// NewDisk needs root and a loop device. If the file system has to be larger,
// a file takes up all that is free above the reserve but for so many bytes.
func (f FileSystem) NewDisk(t *testing.T, bytes int64) *LoopDisk {
	t.Helper()
	control, err := os.OpenFile("/dev/loop-control", os.O_RDWR, 0)
	if err != nil {
		testenv.Unavailable(t, "loop devices are not permitted: %v", err)
	}
	defer control.Close()
	d := &LoopDisk{t: t, Kind: f, Image: f.newImage(t, max(bytes, f.LeastBytes))}
	t.Cleanup(func() { d.Image.Close() })
	if d.Device, err = attachLoop(control, d.Image); err != nil {
		testenv.Unavailable(t, "cannot set up a loop device: %v", err)
	}
	t.Cleanup(func() { d.Device.Close() })
	if err := d.mount(); err != nil {
		testenv.Unavailable(t, "cannot mount %s: %v", f.Name, err)
	}
	t.Cleanup(func() { d.root.Close() })
	if space := d.space(); bytes < f.LeastBytes {
		spacer, err := os.Create(d.Path("spacer"))
		must(t, err)
		defer spacer.Close()
		must(t, unix.Fallocate(int(spacer.Fd()), 0, 0, space.FreeBytes-space.TotalBytes/10-bytes))
		vfs.OS{}.SettleSpace(d.Path(""))
	}
	return d
}

// pathOf names an open file for other processes.
func pathOf(file *os.File) string {
	return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), file.Fd())
}

func (f FileSystem) newImage(t *testing.T, bytes int64) *os.File {
	t.Helper()
	mkfs := testenv.Program(t, "mkfs."+f.Name)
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

func (d *LoopDisk) mount() error {
	setup, err := unix.Fsopen(d.Kind.Name, unix.FSOPEN_CLOEXEC)
	if err != nil {
		return err
	}
	defer unix.Close(setup)
	if err := unix.FsconfigSetString(setup, "source", d.Device.Name()); err != nil {
		return err
	}
	// With so long a commit interval, only the broker's own syncs save anything.
	if d.Kind.Name != XFS.Name {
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

// Path names a file in the top folder, until the next remount.
func (d *LoopDisk) Path(name string) string {
	return filepath.Join(pathOf(d.root), name)
}

// NewBroker prepares a broker whose data folder is on the disk.
func (d *LoopDisk) NewBroker(settings ...string) *Broker {
	b := NewBroker(d.t, settings...)
	b.DataDir = d.Path("data")
	return b
}

// ShutDown makes ext4 or XFS stop at once, and forget all that is not on the device.
func (d *LoopDisk) ShutDown() {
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
	must(d.t, unix.Fstat(int(d.Device.Fd()), &device))
	if target.Dev != device.Rdev {
		d.t.Fatalf("the folder is on device %#x, not on the test's own %#x", target.Dev, device.Rdev)
	}
	must(d.t, unix.IoctlSetPointerInt(folder, request, noLogFlush))
}

// Remount replays the journal. No process may be using the disk.
func (d *LoopDisk) Remount() {
	d.t.Helper()
	d.unmount()
	d.mountAgain()
}

// RemountWithoutWriting takes back all that unmounting writes.
func (d *LoopDisk) RemountWithoutWriting() {
	d.t.Helper()
	before, err := os.ReadFile(pathOf(d.Image))
	must(d.t, err)
	d.unmount()
	_, err = d.Image.WriteAt(before, 0)
	must(d.t, err)
	d.mountAgain()
}

func (d *LoopDisk) unmount() {
	d.t.Helper()
	must(d.t, d.root.Close())
	// Another test's child may hold the mount for a moment, between fork and exec.
	eventually(d.t, "the disk to be unmounted", func() bool {
		exclusive, err := os.OpenFile(d.Device.Name(), os.O_RDONLY|unix.O_EXCL, 0)
		if err == nil {
			exclusive.Close()
		}
		return err == nil
	})
}

func (d *LoopDisk) mountAgain() {
	d.t.Helper()
	must(d.t, unix.IoctlSetInt(int(d.Device.Fd()), unix.BLKFLSBUF, 0))
	var err error
	eventually(d.t, "the device to be free", func() bool {
		err = d.mount()
		return !errors.Is(err, unix.EBUSY)
	})
	must(d.t, err)
}

func (d *LoopDisk) space() vfs.Space {
	d.t.Helper()
	space, err := vfs.OS{}.Space(d.Path(""))
	must(d.t, err)
	return space
}

const ballastName = "ballast"

// Fill takes every free block, as another program might.
func (d *LoopDisk) Fill() {
	d.t.Helper()
	ballast, err := os.OpenFile(d.Path(ballastName), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	must(d.t, err)
	defer ballast.Close()
	// A sync frees the blocks that were set aside in case they were needed.
	eventually(d.t, "the disk to be full", func() bool {
		must(d.t, unix.Syncfs(int(ballast.Fd())))
		full := true
		for _, size := range []int{MiB, 4 * KiB} {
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

// Free undoes fill.
func (d *LoopDisk) Free() {
	d.t.Helper()
	must(d.t, os.Remove(d.Path(ballastName)))
	vfs.OS{}.SettleSpace(d.Path(""))
}

// SmallDiskBytes leaves about 14 MiB after the journal and the inode tables.
const SmallDiskBytes = 20 * MiB
