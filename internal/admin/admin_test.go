package admin

import (
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

const maxConnections = 8

func TestHealthz(t *testing.T) {
	for _, c := range []struct {
		name, method, path string
		health             error
		status             int
		body               string
	}{
		{"healthy", "GET", "/healthz", nil, 200, "ok\n"},
		{"unhealthy", "GET", "/healthz", errors.New("<html> is full"), 503, "<html> is full\n"},
		{"other method", "POST", "/healthz", nil, 405, "Method Not Allowed\n"},
		{"other path", "GET", "/", nil, 404, "404 page not found\n"},
	} {
		response := httptest.NewRecorder()
		Handler(func() error { return c.health }).ServeHTTP(response, httptest.NewRequest(c.method, c.path, nil))
		contentType := response.Header().Get("Content-Type")
		if response.Code != c.status || response.Body.String() != c.body || !strings.HasPrefix(contentType, "text/plain") {
			t.Errorf("%s: got %d %q as %s", c.name, response.Code, response.Body, contentType)
		}
	}
}

func TestServerLimitsRequestSize(t *testing.T) {
	server := httptest.NewUnstartedServer(nil)
	server.Config = NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, err := io.Copy(io.Discard, r.Body); err != nil {
			w.WriteHeader(http.StatusRequestEntityTooLarge)
		}
	}), maxConnections, slog.New(slog.DiscardHandler))
	server.Start()
	defer server.Close()

	for _, c := range []struct{ headerBytes, bodyBytes, status int }{
		{maxHeaderBytes / 2, maxBodyBytes, http.StatusOK},
		{maxHeaderBytes * 2, 0, http.StatusRequestHeaderFieldsTooLarge},
		{0, maxBodyBytes + 1, http.StatusRequestEntityTooLarge},
	} {
		request, err := http.NewRequest("POST", server.URL, strings.NewReader(strings.Repeat("x", c.bodyBytes)))
		if err != nil {
			t.Fatal(err)
		}
		request.Header.Set("X-Padding", strings.Repeat("x", c.headerBytes))
		response, err := server.Client().Do(request)
		if err != nil {
			t.Fatal(err)
		}
		response.Body.Close()
		if response.StatusCode != c.status {
			t.Errorf("%+v: got %d", c, response.StatusCode)
		}
	}
}

type closeRecorder struct {
	net.Conn
	closed bool
}

func (c *closeRecorder) Close() error {
	c.closed = true
	return nil
}

func TestServerLimitsConnections(t *testing.T) {
	server := NewServer(http.NotFoundHandler(), maxConnections, slog.New(slog.DiscardHandler))
	admitted := func() bool {
		conn := new(closeRecorder)
		server.ConnState(conn, http.StateNew)
		if conn.closed {
			server.ConnState(conn, http.StateClosed)
		}
		return !conn.closed
	}
	for i := range maxConnections {
		if !admitted() {
			t.Fatalf("connection %d was refused", i+1)
		}
	}
	if admitted() {
		t.Error("a connection past the limit was admitted")
	}
	server.ConnState(new(closeRecorder), http.StateClosed)
	if !admitted() {
		t.Error("a closed connection's place was not freed")
	}
}
