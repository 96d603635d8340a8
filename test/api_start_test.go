package test

import (
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"runnel/internal/api"
)

func apiOnSocket[T any](t *testing.T, socket, path string) (value T) {
	t.Helper()
	must(t, api.NewClient(socket).Get(t.Context(), path, &value))
	return value
}

func apiExpectNoStart(t *testing.T, b *broker, patterns ...string) {
	t.Helper()
	p := startProcess(t, b.command())
	if status := p.awaitExit(t); status == 0 || !matchesAll(p.text(), patterns) {
		t.Errorf("the start ended with status %d, and %q is not in:\n%s", status, patterns, p.text())
	}
}

func TestTheSocketWorksWithoutHTTPAfterAKillAndGoesWithAStop(t *testing.T) {
	t.Parallel()
	b := newBroker(t)
	if runtime.GOOS == "linux" {
		b.dataDir += strings.Repeat("-long", 30)
	}
	socket := filepath.Join(b.dataDir, "admin.sock")
	b.start("--http-addr", "")
	s := b.newStream(t, nil)
	s.publish(3)
	s.bookmark("billing", nil, 1)
	b.kill()
	b.start("--http-addr", "")
	bookmark := apiOnSocket[[]api.Bookmark](t, socket, api.RouteBookmarks.Path())[0]
	apiExpectFields(t, "billing 2 2 absent", bookmark.Name, bookmark.Offset, bookmark.Lag, bookmark.State)
	b.stop()
	if _, err := os.Lstat(socket); !os.IsNotExist(err) {
		t.Errorf("after a stop: %v", err)
	}
}

func TestASecondBrokerLeavesTheSocketAlone(t *testing.T) {
	t.Parallel()
	first := startBroker(t)
	socket := filepath.Join(first.dataDir, "admin.sock")
	sameFolder := newBroker(t)
	sameFolder.dataDir = first.dataDir
	apiExpectNoStart(t, sameFolder, "data folder")
	apiExpectNoStart(t, newBroker(t, "RUNNEL_ADMIN_SOCKET="+socket), "another process is listening", `admin\.socket`)
	apiExpectNoStart(t, newBroker(t, "RUNNEL_ADMIN_SOCKET="+filepath.Join(t.TempDir(), "missing", "s")), "no such file", `admin\.socket`)
	apiExpectFields(t, first.dataDir, apiOnSocket[api.Status](t, socket, api.RouteStatus.Path()).DataDir)
}

func TestABrokerThatCannotHaveItsSocketStillServes(t *testing.T) {
	t.Parallel()
	b := startBroker(t)
	b.stop()
	must(t, os.Mkdir(filepath.Join(b.dataDir, "admin.sock"), 0o700))
	b.start()
	b.awaitLine(t, "commands cannot reach the broker", "not a socket")
	b.expectServing(t)
}

func TestDefinitionsFileIsLoadedAtEachStart(t *testing.T) {
	t.Parallel()
	file := filepath.Join(t.TempDir(), "definitions.json")
	b := newBroker(t, "RUNNEL_DEFINITIONS_FILE="+file)
	apiExpectNoStart(t, b, "definitions_file", "no such file")
	must(t, os.WriteFile(file, []byte(`{"queues": [{"name": "meter", "vhost": "plant"}]}`), 0o600))
	apiExpectNoStart(t, b, "definitions_file", `queues\[0\]`, "no vhost 'plant'")

	must(t, os.WriteFile(file, []byte(`{"policies": [{"name": "dlx", "definition": {"dead-letter-exchange": "dead"}}]}`), 0o600))
	apiExpectNoStart(t, b, "definitions_file", "messages could be lost", "policy .*dlx")

	must(t, os.WriteFile(file, []byte(`{
		"users": [{"name": "ops", "password": "hunter2", "tags": "administrator"}],
		"vhosts": [{"name": "plant"}],
		"queues": [{"name": "meter", "vhost": "plant", "type": "stream"}],
		"parameters": [{"name": "up", "vhost": "/", "component": "shovel", "value": {"dest-uri": "amqp://ops:hunter2@centre"}}]
	}`), 0o600))
	b.start()
	b.awaitLine(t, "imported definitions", `"created":3`)
	b.awaitLine(t, "not imported", `"name":"up"`, `\[\[forward\]\]`)
	if strings.Contains(b.text(), "hunter2") {
		t.Error("the log holds a password")
	}
	b.awaitLine(t, "there is no user guest")
	b.restart()
	b.awaitLine(t, "imported definitions", `"created":0,"updated":0,"unchanged":3`)
	apiExpectFields(t, "stream", apiValue(b.apiClient(t, "ops", "hunter2").GetQueue("plant", "meter")).Type)
}
