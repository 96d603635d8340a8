package cli

import "testing"

func TestTailSaysThatAClassicQueueIsNotAStream(t *testing.T) {
	dir := t.TempDir()
	b := startBroker(t, dir)
	if created := runCommand(nil, "queues", "create", "jobs", "--data-dir", dir); created.status != exitOK {
		t.Fatalf("%+v", created)
	}
	runCommand(nil, "tail", "jobs", "--url", "amqp://"+b.AMQP).wantOneLine(t, exitFailure, `"jobs" is not a stream`)
}
