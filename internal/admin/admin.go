// Package admin is runnel's HTTP interface.
package admin

import (
	"fmt"
	"net/http"
)

// Handler routes the HTTP interface. healthy returns why the broker cannot
// work, or nil; it is called for each request, from any goroutine.
func Handler(healthy func() error) http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/plain; charset=utf-8")
		w.Header().Set("Cache-Control", "no-store")
		// A cause may hold a queue's name, which a browser must not take for HTML.
		w.Header().Set("X-Content-Type-Options", "nosniff")
		if err := healthy(); err != nil {
			w.WriteHeader(http.StatusServiceUnavailable)
			fmt.Fprintln(w, err)
			return
		}
		fmt.Fprintln(w, "ok")
	})
	return mux
}
