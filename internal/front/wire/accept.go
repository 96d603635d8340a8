package wire

import (
	"errors"
	"log/slog"
	"net"
	"time"
)

// acceptRetryDelay is the pause after accept fails, as when descriptors run out.
const acceptRetryDelay = 100 * time.Millisecond

// Accept passes a listener's connections to take until the listener is closed,
// and returns that error.
func Accept(listener net.Listener, logger *slog.Logger, take func(net.Conn)) error {
	for failing := false; ; {
		socket, err := listener.Accept()
		switch {
		case err == nil:
			failing = false
			take(socket)
		case errors.Is(err, net.ErrClosed):
			return err
		default:
			if !failing {
				logger.Error("cannot accept connections for now", "error", err)
			}
			failing = true
			time.Sleep(acceptRetryDelay)
		}
	}
}
