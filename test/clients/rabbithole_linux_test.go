//go:build clients

package clients

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"runnel/test/harness"
	"runnel/test/support/testenv"
)

const (
	rabbitHoleModule = "github.com/michaelklishin/rabbit-hole/v3"

	// rabbitHolePasses is all of v3.5.0 but for rabbitHoleFederation, and three that skip themselves.
	rabbitHolePasses = 164
)

// rabbitHoleFederation are the specs that make a federation upstream. Several name other hosts.
var rabbitHoleFederation = []string{
	"GET /api/parameters/federation-upstream when there are upstreams",
	"GET /api/parameters/federation-upstream/{vhost} when there are upstreams",
	"GET /api/parameters/federation-upstream/{vhost}/{upstream} when the upstream exists",
	"PUT /api/parameters/federation-upstream/{vhost}/{upstream}",
	"DELETE /api/parameters/federation-upstream/{vhost}/{name} when the upstream exists",
	"GET /api/federation-links/{vhost} when there are links",
	"PUT /api/parameters/{component}/{vhost}/{name} when the parameter does not exist",
	"GET /api/parameters when there are runtime parameters",
}

// The suite dials 127.0.0.1:5672 and :15672, and deletes what it finds there. So it
// runs only in a network of its own, which has no other broker and no way out.
func TestRabbitHolesOwnSuite(t *testing.T) {
	t.Parallel()
	source := run(t, command(t, "go", "list", "-f", "{{.Dir}}", rabbitHoleModule))
	// The library's own go.sum covers what its tests import.
	inModule := func(args ...string) *exec.Cmd {
		cmd := command(t, "go", args...)
		cmd.Dir, cmd.Env = source, append(cmd.Env, "GOWORK=off")
		return cmd
	}
	run(t, inModule("list", "-deps", "-test")) // downloads them, while there is a network
	if !testenv.InOwnNetwork(t, harness.Binary) {
		return
	}
	suite, report := filepath.Join(t.TempDir(), "rabbit-hole.test"), filepath.Join(t.TempDir(), "report.json")
	run(t, inModule("test", "-c", "-vet=off", "-o", suite))

	b := harness.NewBroker(t)
	b.Start("--amqp-addr", "127.0.0.1:5672", "--http-addr", "127.0.0.1:15672")
	everything := harness.Table{"configure": ".*", "write": ".*", "read": ".*"}
	b.MustCallAPI(t, "PUT", "users/policymaker", harness.Table{"password": "policymaker", "tags": "policymaker"})
	b.MustCallAPI(t, "PUT", "permissions/%2F/policymaker", everything)
	b.MustCallAPI(t, "PUT", "vhosts/rabbit%2Fhole", nil)
	b.MustCallAPI(t, "PUT", "cluster-name", harness.Table{"name": "rabbitmq@localhost"})

	var skips []string
	for _, name := range rabbitHoleFederation {
		skips = append(skips, regexp.QuoteMeta(name))
	}
	cmd := command(t, suite, "-ginkgo.no-color", "-ginkgo.seed=1", "-ginkgo.json-report="+report, "-ginkgo.skip="+strings.Join(skips, "|"))
	cmd.Dir, cmd.Env = t.TempDir(), append(cmd.Env, "GOMEGA_DEFAULT_EVENTUALLY_TIMEOUT=20s")
	run(t, cmd)

	var suites []struct {
		SpecReports []struct{ LeafNodeType, State string }
	}
	text, err := os.ReadFile(report)
	must(t, err)
	must(t, json.Unmarshal(text, &suites))
	outcomes := map[string]int{}
	for _, spec := range suites[0].SpecReports {
		if spec.LeafNodeType == "It" {
			outcomes[spec.State]++
		}
	}
	if outcomes["passed"] != rabbitHolePasses {
		t.Errorf("%s: %v, want %d passed", filepath.Base(source), outcomes, rabbitHolePasses)
	}
}
