//go:build soak

package soak

import (
	"fmt"
	"math/rand/v2"
)

var polledPaths = []string{
	"/", "/healthz", "/api/status", "/api/overview", "/api/queues", "/api/exchanges", "/api/bindings", "/api/connections",
	"/api/channels", "/api/consumers", "/api/bookmarks", "/api/definitions", "/api/queues/%2F/readings/messages?offset=-20",
}

func pollAPI(b *broker, t *tally, round int64) error {
	t.add("HTTP polls", 1)
	_, err := b.call("GET", polledPaths[round%int64(len(polledPaths))], "", rand.N(2) == 0)
	return err
}

// churnThroughAPI makes and deletes a bookmark, and a virtual host with a queue in it.
func churnThroughAPI(b *broker, t *tally, round int64) error {
	name := fmt.Sprint("tenant-", round)
	bookmark := "/api/queues/%2F/images/bookmarks/" + name
	for _, request := range []struct{ method, path, body string }{
		{"PUT", bookmark, `{"offset": "next"}`},
		{"PUT", "/api/vhosts/" + name, `{}`},
		{"PUT", "/api/queues/" + name + "/inbox", `{"durable": true}`},
		{"POST", "/api/exchanges/" + name + "/amq.default/publish", `{"routing_key": "inbox", "payload": "hello"}`},
		{"GET", "/api/queues/" + name + "/inbox", ""},
		{"DELETE", "/api/vhosts/" + name, ""},
		{"DELETE", bookmark, ""},
	} {
		if _, err := b.call(request.method, request.path, request.body, true); err != nil {
			return err
		}
	}
	t.add("virtual hosts and bookmarks made and deleted over HTTP", 1)
	return nil
}
