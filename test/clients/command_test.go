//go:build clients

package clients

import (
	"context"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"runnel/test/harness"
)

// stopTime is how long a program has between SIGTERM and SIGKILL.
const stopTime = 20 * time.Second

// maxLifetime frees a test whose program waits for something that never comes.
func maxLifetime() time.Duration {
	if harness.PeerURL != "" {
		return 6 * time.Minute // RabbitMQ can take minutes over the 80,000 channels of one test
	}
	return 2 * time.Minute
}

// command prepares a program that is stopped when the test ends.
func command(t *testing.T, name string, args ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(t.Context(), maxLifetime())
	t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, name, args...)
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	cmd.WaitDelay = stopTime
	cmd.Env = append(slices.DeleteFunc(os.Environ(), isBrokerSetting), "PYTHONDONTWRITEBYTECODE=1")
	return cmd
}

// isBrokerSetting picks the developer's own variables that would reconfigure
// the broker, or point a client or rabbitmqctl at another one.
func isBrokerSetting(variable string) bool {
	return slices.ContainsFunc([]string{"RUNNEL_", "AMQP_", "CELERY_", "RABBITMQ_"}, func(prefix string) bool {
		return strings.HasPrefix(variable, prefix)
	})
}

// run returns the output of a program that must succeed.
func run(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", cmd, err, output)
	}
	return strings.TrimSpace(string(output))
}
