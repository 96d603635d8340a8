//go:build clients

package clients

import (
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"runnel/test/harness"
)

// requireRabbitmqadmin returns version 1, a script that comes with RabbitMQ's management plugin.
func requireRabbitmqadmin(t *testing.T) string {
	t.Helper()
	cache, err := os.UserCacheDir()
	must(t, err)
	tools := filepath.Join(cache, "runnel")
	found, _ := filepath.Glob(filepath.Join(tools, "rabbitmq/lib/rabbitmq/plugins/rabbitmq_management-*/priv/www/cli/rabbitmqadmin"))
	if len(found) == 0 {
		t.Fatalf("rabbitmqadmin is missing: run %q", "bash .ci/install "+tools)
	}
	return found[0]
}

func TestRabbitmqadmin(t *testing.T) {
	t.Parallel()
	script, b := requireRabbitmqadmin(t), harness.StartBroker(t)
	host, port, err := net.SplitHostPort(b.HTTPAddr)
	must(t, err)
	// An empty config keeps the developer's own from redirecting it.
	options := []string{script, "--config", harness.WriteTemporary(t, ""), "--host", host, "--port", port, "--format", "tsv"}
	exported := filepath.Join(t.TempDir(), "definitions.json")
	b.Connect(t).SubscribeWith(b.Connect(t).NewQueue(nil).Name, harness.ConsumeFlags{}, nil)

	for _, step := range []struct{ line, shows string }{
		{"declare queue name=jobs", "queue declared"},
		{"declare queue name=log queue_type=stream", "queue declared"},
		{"declare exchange name=work type=topic internal=false", "exchange declared"},
		{"declare binding source=work destination=jobs", "binding declared"},
		{`publish exchange=work routing_key= payload=hello properties={"delivery_mode":2}`, "Message published"},
		{"list queues name durable messages", "jobs\tTrue\t1"},
		{"get queue=jobs", "hello"},
		{"purge queue name=jobs", "queue purged"},
		{"declare vhost name=plant tracing=false default_queue_type=quorum", "vhost declared"},
		{"declare user name=ann password=secret tags=management", "user declared"},
		{"declare permission vhost=plant user=ann configure=.* write=.* read=.*", "permission declared"},
		{`declare policy name=short pattern=^jobs definition={"max-length":5}`, "policy declared"},
		{`declare operator_policy name=cap pattern=^jobs definition={"max-length":9} apply-to=queues`, "operator_policy declared"},
		{"declare vhost_limit vhost=plant name=max-queues value=7", "vhost_limit declared"},
		{`declare parameter component=shovel name=copy value={"src-uri":"amqp://","src-queue":"a","dest-uri":"amqp://","dest-queue":"b"}`, "parameter declared"},
		{"show overview", "4.0.0"},
		{"list nodes", "runnel@"},
		{"list connections", "guest"},
		{"list channels", "guest"},
		{"list consumers", "consumer_tag"},
		{"list exchanges", "work\ttopic"},
		{"list bindings", "work\tjobs"},
		{"list vhosts", "plant"},
		{"list users", "management"},
		{"list permissions", "ann"},
		{"list policies", "short"},
		{"list operator_policies", "cap"},
		{"list vhost_limits", "max-queues"},
		{"list parameters", "src-queue"},
		{"export " + exported, "Exported"},
		{"delete binding source=work destination_type=queue destination=jobs", "binding deleted"},
		{"delete parameter component=shovel name=copy", "parameter deleted"},
		{"delete policy name=short", "policy deleted"},
		{"delete exchange name=work", "exchange deleted"},
		{"delete queue name=jobs", "queue deleted"},
		{"delete user name=ann", "user deleted"},
		{"delete vhost name=plant", "vhost deleted"},
		{"import " + exported, "Uploaded"},
		{"list queues name policy", "jobs\tshort"},
		{"list parameters", "copy"},
	} {
		output := run(t, command(t, debianPython, slices.Concat(options, strings.Fields(step.line))...))
		if !strings.Contains(output, step.shows) || strings.Contains(output, "NOT routed") {
			t.Errorf("%s: no %q in\n%s", step.line, step.shows, output)
		}
	}
}
