package web

import (
	"context"
	"io"
	"net/http"
	"sync"
	"time"

	"runnel/internal/api"
)

const retryAfterSeconds = "5"

// serve takes a request from its route, through the checks, to its answer.
func (h *Handler) serve(w http.ResponseWriter, incoming *http.Request, onSocket, crowded bool, turns chan struct{}) {
	header := w.Header()
	header.Set("Cache-Control", "no-store")
	// An answer holds users' text, which a browser must neither run nor show to another site.
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Content-Security-Policy", "default-src 'none'; frame-ancestors 'none'")
	header.Set("X-Frame-Options", "DENY")
	header.Set("Cross-Origin-Resource-Policy", "same-origin")

	ctx, cancel := context.WithCancel(incoming.Context())
	defer cancel()
	answer := &Response{ResponseWriter: w, control: http.NewResponseController(w), ctx: ctx, Timeout: writeTimeout}
	r := &Request{Request: incoming.WithContext(ctx), Writer: answer, Node: &h.Node, OnSocket: onSocket, bulk: h.bulk}
	defer r.releaseBulk()
	found, err := findRoute(w, r.Request, h.routes)
	if err == nil {
		if crowded && found.Needs&Device != 0 {
			header.Set("Connection", "close") // or a fleet's idle connections would take them all
		}
		r.Backend = h.Backend()
		r.ReleaseBackend = sync.OnceFunc(r.holdBackend(cancel))
		defer r.ReleaseBackend()
		if err = h.admit(r, found); err == nil {
			err = h.handleInTurn(r, found, turns)
		}
	}
	if err == nil {
		if r.Method != http.MethodGet && r.Method != http.MethodHead {
			h.Logger.Debug("HTTP request", "method", r.Method, "path", r.URL.EscapedPath(), "user", r.User.Name, "client", r.RemoteAddr)
		}
		return
	}
	if answer.Started {
		// The client must not take half an answer for a whole one.
		panic(http.ErrAbortHandler)
	}
	if r.hasSmallBody() && r.Header.Get("Expect") == "" {
		_, _ = io.Copy(io.Discard, r.Body) // closing with it unread would reset the connection, and a small client would lose the answer
	}
	explained := Explain(err)
	if explained.Status == http.StatusServiceUnavailable {
		header.Set("Retry-After", retryAfterSeconds)
	}
	_ = r.ReplyWith(explained.Status, explained) // there is nobody else to tell
}

// handleInTurn bounds the requests that hold a list of all queues, or a decoded body. A health check holds neither,
// nor does a device's small reading, of which many should share a sync.
func (h *Handler) handleInTurn(r *Request, to *Route, turns chan struct{}) error {
	small := to.Needs&Device != 0 && r.hasSmallBody()
	if to.Needs&Public == 0 && !small {
		if err := r.awaitTurn(turns, "as many requests are under way as the broker's memory allows (limits.memory); try again"); err != nil {
			return err
		}
		defer func() { <-turns }()
	}
	h.Rates.Sweep(r.Broker, r.Servers.Connections, time.Now())
	return to.handle(r)
}

// holdBackend ends the request's waits, reads and writes if the backend stops. It
// returns the function that releases the backend.
func (r *Request) holdBackend(cancel context.CancelFunc) (release func()) {
	var watcher sync.WaitGroup
	done := make(chan struct{})
	if r.Stopping != nil {
		watcher.Go(func() {
			select {
			case <-done:
			case <-r.Stopping:
				cancel()
				_ = r.Writer.control.SetReadDeadline(time.Now())
				_ = r.Writer.control.SetWriteDeadline(time.Now().Add(stopGrace))
			}
		})
	}
	return func() {
		close(done)
		watcher.Wait()
		if r.Release != nil {
			r.Release()
		}
	}
}

// admit decides whether a request may have its route.
func (h *Handler) admit(r *Request, to *Route) error {
	if to.Needs&Public != 0 {
		return nil
	}
	if err := r.logIn(to); err != nil {
		return err
	}
	if err := r.checkRole(to.Needs); err != nil {
		return err
	}
	if r.Broker == nil && to.Needs&OnFollower == 0 {
		return notLeading(r.Replication)
	}
	return r.Query().Err
}

func notLeading(replication *api.Replication) error {
	if replication == nil || replication.Leader == "" || replication.Role != api.RoleFollower {
		return api.Errorf(http.StatusServiceUnavailable, "this node is not the leader, and knows of none just now; try again")
	}
	return api.Errorf(http.StatusServiceUnavailable, "this node is a follower; ask the leader, %s", replication.Leader)
}
