package admin

import (
	"errors"
	"io/fs"
	"net"
	"os"
	"sync"
	"syscall"

	"runnel/internal/api"
)

const socketMode = 0o600

// ErrSocketInUse says that a running process answers on the socket's path.
var ErrSocketInUse = errors.New("another process is listening on it")

// ListenSocket opens a Unix socket that only this user and root can connect to.
// It replaces one that a dead process left, and closing it removes the file.
func ListenSocket(path string) (listener net.Listener, err error) {
	err = api.WithSocketAddress(path, func(address string) error {
		if err := removeStale(address); err != nil {
			return err
		}
		listener, err = listenPrivately(address)
		return err
	})
	if err != nil {
		return nil, err
	}
	made, _ := os.Lstat(path) // if it is gone already, Close has nothing to remove
	return &socketListener{Listener: listener, path: path, made: made}, nil
}

func removeStale(address string) error {
	info, err := os.Lstat(address)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	if info.Mode().Type() != fs.ModeSocket {
		return errors.New("something that is not a socket has that name")
	}
	conn, err := net.Dial("unix", address)
	switch {
	case err == nil:
		conn.Close()
		return ErrSocketInUse
	case errors.Is(err, syscall.EAGAIN): // its backlog is full
		return ErrSocketInUse
	case errors.Is(err, syscall.ECONNREFUSED):
		return os.Remove(address)
	}
	return err
}

// listenPrivately sets the mode between bind and listen, when nobody can connect
// yet. net.Listen has no such moment, and the umask belongs to every thread.
func listenPrivately(address string) (net.Listener, error) {
	syscall.ForkLock.RLock()
	fd, err := syscall.Socket(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	if err == nil {
		syscall.CloseOnExec(fd)
	}
	syscall.ForkLock.RUnlock()
	if err != nil {
		return nil, err
	}
	file := os.NewFile(uintptr(fd), address)
	defer file.Close()
	if err := syscall.Bind(fd, &syscall.SockaddrUnix{Name: address}); err != nil {
		return nil, err
	}
	if err = os.Chmod(address, socketMode); err == nil {
		err = syscall.Listen(fd, syscall.SOMAXCONN)
	}
	if err != nil {
		_ = os.Remove(address) // the next start would
		return nil, err
	}
	return net.FileListener(file)
}

type socketListener struct {
	net.Listener
	path string
	made fs.FileInfo
	once sync.Once
}

// Close leaves the path alone if it has since been given to another socket.
func (l *socketListener) Close() error {
	l.once.Do(func() {
		if now, err := os.Lstat(l.path); err == nil && os.SameFile(now, l.made) {
			_ = os.Remove(l.path) // the next start would
		}
	})
	return l.Listener.Close()
}
