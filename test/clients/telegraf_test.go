//go:build clients

package clients

import (
	"path/filepath"
	"regexp"
	"testing"

	"runnel/test/harness"
)

func TestTelegrafsRabbitMQInput(t *testing.T) {
	t.Parallel()
	scrape := filepath.Join(t.TempDir(), "telegraf")
	// Unoptimised, its dependencies compile sooner.
	build := command(t, "go", "build", "-gcflags=github.com/...=-N -l", "-gcflags=google.golang.org/...=-N -l", "-ldflags=-s -w", "-o", scrape, ".")
	build.Dir, build.Env = "telegraf", append(build.Env, "GOWORK=off")
	run(t, build)

	b := harness.StartBroker(t)
	q := b.Confirming(t).NewQueue(nil).Put("1 2 3")
	q.Take("1")
	output := run(t, command(t, scrape, "http://"+b.HTTPAddr))
	queue := "queue/" + regexp.QuoteMeta(q.Name)
	for _, want := range []string{
		"overview.messages_published=3", "overview.messages_delivered_get=1", "overview.connections=1", "overview.amqp_listeners=1",
		"node.running=1", `node.mem_total=[1-9]\d+`, `node.mem_limit=[1-9]\d+`, `node.fd_used=[1-9]\d*`, `node.disk_free=[1-9]\d+`, "node.sockets_used=1",
		queue + ".messages_ready=2", queue + ".messages_publish=3", `exchange.\w+=\d+`,
	} {
		if !regexp.MustCompile("(?m)^rabbitmq_" + want + "$").MatchString(output) {
			t.Fatalf("no %s in\n%s", want, output)
		}
	}
}
