package admin

import (
	"log/slog"
	"net"
	"net/http"
	"sync/atomic"
	"time"
)

// These keep slow or greedy HTTP clients from taking the memory and file
// descriptors that the broker needs.
const (
	maxHeaderBytes = 16 << 10
	maxBodyBytes   = 64 << 10

	readTimeout  = 10 * time.Second
	writeTimeout = 10 * time.Second
	idleTimeout  = time.Minute
)

// NewServer returns a server for handler with time-outs and size limits.
func NewServer(handler http.Handler, maxConnections int, logger *slog.Logger) *http.Server {
	var open atomic.Int64
	return &http.Server{
		Handler:        http.MaxBytesHandler(handler, maxBodyBytes),
		MaxHeaderBytes: maxHeaderBytes,
		ReadTimeout:    readTimeout,
		WriteTimeout:   writeTimeout,
		IdleTimeout:    idleTimeout,
		ErrorLog:       slog.NewLogLogger(logger.Handler(), slog.LevelWarn),
		ConnState: func(conn net.Conn, state http.ConnState) {
			switch state {
			case http.StateNew:
				if open.Add(1) > int64(maxConnections) {
					conn.Close() // net/http still reports it as closed
				}
			case http.StateClosed, http.StateHijacked:
				open.Add(-1)
			}
		},
	}
}
