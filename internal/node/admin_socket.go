package node

import (
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"

	"runnel/internal/config"
	"runnel/internal/front/admin"
	"runnel/internal/storage/vfs"
)

// socketRetryInterval is how often a socket that the disk had no room for is tried again.
const socketRetryInterval = 2 * time.Second

// serveSocket serves the Unix socket until stop is called. Only a fault in the
// settings is an error: messages matter more than commands, so a disk that is
// full, or cannot hold a socket, does not keep the broker from starting.
func serveSocket(cfg *config.Config, logger *slog.Logger, server *http.Server) (stop func(), err error) {
	path := cfg.AdminSocket()
	listener, err := admin.ListenSocket(path)
	switch {
	case err == nil:
	case vfs.IsFull(err):
		logger.Warn("commands cannot reach the broker until the disk has room for its socket", "socket", path)
	case cfg.Admin.Socket != "" || errors.Is(err, admin.ErrSocketInUse):
		return nil, fmt.Errorf("cannot listen on the socket %q: %w; choose another path with admin.socket", path, rootCause(err))
	default:
		logger.Warn("commands cannot reach the broker; give its socket another path with admin.socket", "socket", path, "error", rootCause(err))
		return func() {}, nil
	}
	quit := make(chan struct{})
	var serving sync.WaitGroup
	serving.Go(func() {
		if listener == nil {
			listener = awaitSocket(path, quit)
			if listener == nil {
				return
			}
			logger.Info("commands can reach the broker", "socket", path)
		}
		go func() { _ = server.Serve(listener) }() // it retries, and ends with the listener
		<-quit
		listener.Close()
	})
	return func() {
		close(quit)
		serving.Wait()
	}, nil
}

// awaitSocket returns nil if quit is closed first.
func awaitSocket(path string, quit <-chan struct{}) net.Listener {
	for {
		select {
		case <-quit:
			return nil
		case <-time.After(socketRetryInterval):
			if listener, err := admin.ListenSocket(path); err == nil {
				return listener
			}
		}
	}
}
