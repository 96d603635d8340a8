package admin

import (
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"runnel/internal/api"
	"runnel/test/harness"
)

func apiOnSocket[T any](t *testing.T, socket, path string) (value T) {
	t.Helper()
	must(t, api.NewClient(socket).Get(t.Context(), path, &value))
	return value
}

func apiExpectNoStart(t *testing.T, b *harness.Broker, patterns ...string) {
	t.Helper()
	p := harness.StartProcess(t, b.Command())
	if status := p.AwaitExit(t); status == 0 || !harness.MatchesAll(p.Text(), patterns) {
		t.Errorf("the start ended with status %d, and %q is not in:\n%s", status, patterns, p.Text())
	}
}

func TestTheSocketWorksWithoutHTTPAfterAKillAndGoesWithAStop(t *testing.T) {
	t.Parallel()
	b := harness.NewBroker(t)
	if runtime.GOOS == "linux" {
		b.DataDir += strings.Repeat("-long", 30)
	}
	socket := filepath.Join(b.DataDir, "admin.sock")
	b.Start("--http-addr", "")
	s := b.NewStream(t, nil)
	s.Publish(3)
	s.Bookmark("billing", nil, 1)
	b.Kill()
	b.Start("--http-addr", "")
	bookmark := apiOnSocket[[]api.Bookmark](t, socket, api.RouteBookmarks.Path())[0]
	apiExpectFields(t, "billing 2 2 absent", bookmark.Name, bookmark.Offset, bookmark.Lag, bookmark.State)
	b.Stop()
	if _, err := os.Lstat(socket); !os.IsNotExist(err) {
		t.Errorf("after a stop: %v", err)
	}
}

func TestASecondBrokerLeavesTheSocketAlone(t *testing.T) {
	t.Parallel()
	first := harness.StartBroker(t)
	socket := filepath.Join(first.DataDir, "admin.sock")
	sameFolder := harness.NewBroker(t)
	sameFolder.DataDir = first.DataDir
	apiExpectNoStart(t, sameFolder, "data folder")
	apiExpectNoStart(t, harness.NewBroker(t, "RUNNEL_ADMIN_SOCKET="+socket), "another process is listening", `admin\.socket`)
	apiExpectNoStart(t, harness.NewBroker(t, "RUNNEL_ADMIN_SOCKET="+filepath.Join(t.TempDir(), "missing", "s")), "no such file", `admin\.socket`)
	apiExpectFields(t, first.DataDir, apiOnSocket[api.Status](t, socket, api.RouteStatus.Path()).DataDir)
}

func TestABrokerThatCannotHaveItsSocketStillServes(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)
	b.Stop()
	must(t, os.Mkdir(filepath.Join(b.DataDir, "admin.sock"), 0o700))
	b.Start()
	b.AwaitLine(t, "commands cannot reach the broker", "not a socket")
	b.ExpectServing(t)
}

func TestDefinitionsFileIsLoadedAtEachStart(t *testing.T) {
	t.Parallel()
	file := filepath.Join(t.TempDir(), "definitions.json")
	b := harness.NewBroker(t, "RUNNEL_DEFINITIONS_FILE="+file)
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
	b.Start()
	b.AwaitLine(t, "imported definitions", `"created":3`)
	b.AwaitLine(t, "not imported", `"name":"up"`, "malformed")
	if strings.Contains(b.Text(), "hunter2") {
		t.Error("the log holds a password")
	}
	b.AwaitLine(t, "there is no user guest")
	b.Restart()
	b.AwaitLine(t, "imported definitions", `"created":0,"updated":0,"unchanged":3`)
	apiExpectFields(t, "stream", apiValue(apiClient(t, b, "ops", "hunter2").GetQueue("plant", "meter")).Type)
}
