//go:build clients

package clients

import (
	"net/http"
	"strings"
	"testing"

	"runnel/test/harness"
	"runnel/test/support/testenv"
)

// Bitnami's chart for RabbitMQ probes with curl -f at these paths. It restarts the
// pod if the first fails, and takes it out of service if the second does.
func TestKubernetesProbesOfARabbitMQChart(t *testing.T) {
	t.Parallel()
	require(t, "curl", "apt-get install curl", "sh", "-c", "command -v curl")
	probe := func(b *harness.Broker) (alive, ready bool) {
		passes := func(check string) bool {
			return command(t, "curl", "-q", "--noproxy", "*", "-f", "--user", "guest:guest", b.HTTPAddr+"/api/health/checks/"+check).Run() == nil
		}
		return passes("virtual-hosts"), passes("local-alarms")
	}
	if alive, ready := probe(harness.StartBroker(t)); !alive || !ready {
		t.Errorf("a sound broker: alive %v, ready %v", alive, ready)
	}
	full := harness.StartBroker(t, "RUNNEL_STORAGE_BUDGET=1MiB")
	full.MustCallAPI(t, "PUT", "queues/%2F/q", harness.Table{"durable": true})
	testenv.Eventually(t, "publishers are blocked", func() bool {
		status, _ := full.CallAPI(t, "POST", "exchanges/%2F/amq.default/publish", harness.Table{"routing_key": "q", "payload": strings.Repeat("x", 100*harness.KiB)})
		return status == http.StatusServiceUnavailable
	})
	if alive, ready := probe(full); !alive || ready {
		t.Errorf("a full disk: alive %v, ready %v", alive, ready)
	}
}
