//go:build clients

package clients

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"
)

const (
	amqp091Module = "github.com/rabbitmq/amqp091-go"

	// amqp091Passes is what RabbitMQ 4 passes of v1.17.0: 76 tests and an example.
	amqp091Passes = 77
)

var (
	// These dial nothing but AMQP_URL. recovery_test.go is left out, since it
	// also dials a fixed management port.
	amqp091TestFiles   = []string{"connection_test.go", "integration_test.go", "reconnect_test.go"}
	amqp091HelperFiles = []string{"client_test.go", "shared_test.go"}

	// amqp091Skips need rabbitmqctl.
	amqp091Skips = []string{"TestConnection_Close_WhenMemoryAlarmIsActive"}

	// Unless the product is called RabbitMQ, these pass without checking
	// anything, and leave a connection open that fails the suite's leak check.
	amqp091RabbitOnly = []string{
		"TestIntegrationRecoverNotImplemented",
		"TestRabbitMQQueueNackMultipleRequeue",
		"TestRabbitMQQueueTTLGet",
	}

	testDeclaration = regexp.MustCompile(`(?m)^func ((?:Test|Example)\w+)\((?:t \*testing\.T)?\)`)
	testOutcome     = regexp.MustCompile(`(?m)^--- (PASS|FAIL|SKIP): (\w+)`)
)

// This test is not parallel: many of the library's tests allow a delivery only 200 ms.
func TestAmqp091GoIntegrationTests(t *testing.T) {
	source := run(t, command(t, "go", "list", "-f", "{{.Dir}}", amqp091Module))
	suite := compileAmqp091Tests(t, source)
	broker := startBroker(t)

	general := slices.DeleteFunc(amqp091TestNames(t, source), func(name string) bool {
		return slices.Contains(amqp091RabbitOnly, name)
	})
	output := runAmqp091Tests(t, suite, broker, general) + "\n" +
		runAmqp091Tests(t, suite, renameProduct(t, broker, "RabbitMQ"), amqp091RabbitOnly)

	outcomes := map[string][]string{}
	for _, match := range testOutcome.FindAllStringSubmatch(output, -1) {
		outcomes[match[1]] = append(outcomes[match[1]], match[2])
	}
	passed, failed, skipped := len(outcomes["PASS"]), outcomes["FAIL"], outcomes["SKIP"]
	t.Logf("%s: %d passed, failed: %v, skipped: %v", filepath.Base(source), passed, failed, skipped)
	if passed != amqp091Passes || len(failed) > 0 || !slices.Equal(skipped, amqp091Skips) {
		t.Errorf("want %d passed, none failed, skipped: %v", amqp091Passes, amqp091Skips)
	}
}

// compileAmqp091Tests builds the test binary in the library's own module,
// whose go.sum covers what the tests import.
func compileAmqp091Tests(t *testing.T, source string) string {
	t.Helper()
	library := strings.Fields(run(t, command(t, "go", "list", "-f", `{{join .GoFiles " "}}`, amqp091Module)))
	suite := filepath.Join(t.TempDir(), "amqp091.test")
	flags := []string{"test", "-c", "-vet=off", "-tags=integration", "-o", suite}
	compile := command(t, "go", slices.Concat(flags, library, amqp091TestFiles, amqp091HelperFiles)...)
	compile.Dir = source
	compile.Env = append(compile.Env, "GOWORK=off")
	run(t, compile)
	return suite
}

func amqp091TestNames(t *testing.T, source string) (names []string) {
	t.Helper()
	for _, file := range amqp091TestFiles {
		text, err := os.ReadFile(filepath.Join(source, file))
		must(t, err)
		for _, match := range testDeclaration.FindAllSubmatch(text, -1) {
			names = append(names, string(match[1]))
		}
	}
	return names
}

func runAmqp091Tests(t *testing.T, suite, url string, names []string) string {
	t.Helper()
	// The suite's own timeout comes first, to show where a test hangs.
	timeout := maxLifetime() - 10*time.Second
	cmd := command(t, suite, "-test.v", "-test.timeout="+timeout.String(), "-test.run=^("+strings.Join(names, "|")+")$")
	cmd.Env = append(cmd.Env, "AMQP_URL="+url)
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Errorf("%v\n%s", err, output)
	}
	return string(output)
}
