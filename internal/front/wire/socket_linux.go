package wire

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

const canSendFile = true

// readNow and writeNow use a socket that never blocks, without telling the
// scheduler. Told of a call that copies for more than 20 µs, it wakes another
// thread to take over, which costs more than the call.
func readNow(fd uintptr, room []byte) (int, error) {
	n, _, errno := unix.RawSyscall(unix.SYS_READ, fd, uintptr(unsafe.Pointer(unsafe.SliceData(room))), uintptr(len(room)))
	return outcome(n, errno)
}

func writeNow(fd uintptr, pieces [][]byte) (int, error) {
	var vectors [64]unix.Iovec
	count := min(len(pieces), len(vectors))
	for i, piece := range pieces[:count] {
		vectors[i].Base = unsafe.SliceData(piece)
		vectors[i].SetLen(len(piece))
	}
	n, _, errno := unix.RawSyscall(unix.SYS_WRITEV, fd, uintptr(unsafe.Pointer(&vectors)), uintptr(count))
	return outcome(n, errno)
}

func outcome(n uintptr, errno syscall.Errno) (int, error) {
	if errno != 0 {
		return 0, errno
	}
	return int(n), nil
}

// sendFile writes head and then a range of a file to a socket. It names the
// position, since other connections share the file's descriptor.
func sendFile(socket syscall.RawConn, head []byte, file syscall.RawConn, position int64, size int) error {
	var waitErr, sendErr error
	controlErr := file.Control(func(from uintptr) {
		waitErr = socket.Write(func(to uintptr) (done bool) {
			for len(head) > 0 || size > 0 {
				var n int
				if len(head) > 0 {
					n, sendErr = unix.SendmsgN(int(to), head, nil, nil, unix.MSG_MORE|unix.MSG_NOSIGNAL)
					head = head[max(n, 0):]
				} else {
					n, sendErr = unix.Sendfile(int(to), int(from), &position, size)
					size -= max(n, 0)
					if n == 0 && sendErr == nil || errors.Is(sendErr, unix.EIO) {
						sendErr = fmt.Errorf("%w: %w", ErrUnreadableFile, cmp.Or(sendErr, io.ErrUnexpectedEOF))
					}
				}
				if sendErr != nil && !errors.Is(sendErr, unix.EINTR) {
					return !errors.Is(sendErr, unix.EAGAIN)
				}
			}
			return true
		})
	})
	return cmp.Or(controlErr, waitErr, sendErr)
}

// hasHungUp reports whether the peer has closed its side, even with input unread.
func hasHungUp(socket syscall.RawConn) (hungUp bool) {
	err := socket.Control(func(fd uintptr) {
		n, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLRDHUP}}, 0)
		hungUp = err == nil && n > 0
	})
	return hungUp || err != nil
}

// skipPacing spares a loopback socket the timers of a congestion control that
// paces, such as BBR. Nothing there can be congested, and Reno is always allowed.
func skipPacing(socket syscall.RawConn) {
	_ = socket.Control(func(fd uintptr) {
		_ = unix.SetsockoptString(int(fd), unix.IPPROTO_TCP, unix.TCP_CONGESTION, "reno") // it only saves time
	})
}

// limitUnsent bounds what the kernel holds for a client that has stopped reading.
func limitUnsent(socket syscall.RawConn, bytes int) {
	if socket == nil {
		return
	}
	_ = socket.Control(func(fd uintptr) {
		_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, bytes) // the send buffer is a bound too
	})
}
