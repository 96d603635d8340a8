package cli

import (
	"testing"

	"runnel/internal/cli/command"
)

func TestTailSaysThatAClassicQueueIsNotAStream(t *testing.T) {
	dir := t.TempDir()
	b := startBroker(t, dir)
	if created := runCommand(nil, "queues", "create", "jobs", "--data-dir", dir); created.status != command.ExitOK {
		t.Fatalf("%+v", created)
	}
	runCommand(nil, "tail", "jobs", "--url", "amqp://"+b.AMQP).wantOneLine(t, command.ExitFailure, `"jobs" is not a stream`)
}
