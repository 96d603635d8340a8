package cluster

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"

	"runnel/internal/api"
	"runnel/internal/config"
	"runnel/test/support/testenv"
)

// request uses the admin socket.
func (n *node) request(method, path string, body, result any) error {
	ctx, cancel := context.WithTimeout(context.Background(), testenv.Patience)
	defer cancel()
	return api.NewClient(config.Config{DataDir: n.dir}.AdminSocket()).Do(ctx, method, path, body, result)
}

func (n *node) put(path string, body any) {
	n.t.Helper()
	must(n.t, n.request(http.MethodPut, path, body, nil))
}

func get[T any](n *node, path string) (result T) {
	n.t.Helper()
	must(n.t, n.request(http.MethodGet, path, nil, &result))
	return result
}

// replication is the zero value while the node cannot answer.
func (n *node) replication() api.Replication {
	n.t.Helper()
	n.expectAlive()
	var status api.Status
	if n.process == nil || n.frozen || n.request(http.MethodGet, api.RouteStatus.Path(), nil, &status) != nil || status.Replication == nil {
		return api.Replication{}
	}
	return *status.Replication
}

// countsOn reports whether this node leads, and waits for that follower.
func (n *node) countsOn(follower *node) bool {
	n.t.Helper()
	return slices.ContainsFunc(n.replication().Followers, func(f api.Follower) bool { return f.Name == follower.name && f.InSync })
}

func (n *node) awaitInSync(follower *node) {
	n.t.Helper()
	eventually(n.t, follower.name+" to be in sync", func() bool { return n.countsOn(follower) && follower.replication().InSync })
}

func (n *node) awaitDropped(follower *node) {
	n.t.Helper()
	eventually(n.t, follower.name+" to leave the in-sync set", func() bool { return !n.countsOn(follower) })
}

// health returns the status of /healthz, or 0.
func (n *node) health() int {
	client := http.Client{Timeout: testenv.Patience, Transport: &http.Transport{DisableKeepAlives: true}}
	response, err := client.Get("http://" + n.httpAddr + "/healthz")
	if err != nil {
		return 0
	}
	defer response.Body.Close()
	return response.StatusCode
}

func (n *node) awaitHealth(want int) {
	n.t.Helper()
	eventually(n.t, fmt.Sprintf("/healthz of %s to answer %d", n.name, want), func() bool {
		n.expectAlive()
		return n.health() == want
	})
}

func (n *node) metrics() string {
	n.t.Helper()
	response, err := api.NewClient(config.Config{DataDir: n.dir}.AdminSocket()).Send(n.t.Context(), http.MethodGet, "/metrics", nil)
	must(n.t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	must(n.t, err)
	return string(text)
}

// backlog counts a queue's messages, with those that are not acknowledged yet.
func (n *node) backlog(queue string) int64 {
	n.t.Helper()
	return get[api.Queue](n, api.RouteQueue.Path("/", queue)).Messages
}
