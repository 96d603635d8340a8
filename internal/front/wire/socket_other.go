//go:build !linux

package wire

import (
	"errors"
	"syscall"
)

const canSendFile = false

func readNow(fd uintptr, room []byte) (int, error)      { return syscall.Read(int(fd), room) }
func writeNow(fd uintptr, pieces [][]byte) (int, error) { return syscall.Write(int(fd), pieces[0]) }

func sendFile(syscall.RawConn, []byte, syscall.RawConn, int64, int) error {
	return errors.ErrUnsupported
}

// hasHungUp cannot tell here; a failed heartbeat does.
func hasHungUp(syscall.RawConn) bool { return false }

func skipPacing(syscall.RawConn) {}

func limitUnsent(syscall.RawConn, int) {}
