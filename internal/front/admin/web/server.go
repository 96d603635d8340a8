package web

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

	readTimeout = 10 * time.Second
	// writeTimeout is for each ChunkBytes, so a long answer on a slow link gets through.
	writeTimeout = 30 * time.Second
	ChunkBytes   = 32 << 10
	idleTimeout  = time.Minute
)

// NetworkServer returns a server that asks for a login.
func (h *Handler) NetworkServer(maxConnections int) *http.Server {
	return h.newServer(false, maxConnections)
}

// SocketServer returns a server that takes every client for an administrator.
// It is for a listener from [ListenSocket] alone.
func (h *Handler) SocketServer(maxConnections int) *http.Server {
	return h.newServer(true, maxConnections)
}

func (h *Handler) newServer(onSocket bool, maxConnections int) *http.Server {
	var open atomic.Int64
	// Each server has its own, so that no client on the network holds up the commands.
	turns := make(chan struct{}, h.Config.Limits.AtOnce(requestBytes, maxConnections))
	// One request to a connection makes the limit on connections one on requests too.
	var protocols http.Protocols
	protocols.SetHTTP1(true)
	serve := func(w http.ResponseWriter, r *http.Request) {
		h.serve(w, r, onSocket, open.Load() > int64(maxConnections/2), turns)
	}
	return &http.Server{
		Handler:        http.HandlerFunc(serve),
		Protocols:      &protocols,
		MaxHeaderBytes: maxHeaderBytes,
		ReadTimeout:    readTimeout,
		WriteTimeout:   writeTimeout,
		IdleTimeout:    idleTimeout,
		ErrorLog:       slog.NewLogLogger(h.Logger.Handler(), slog.LevelWarn),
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
