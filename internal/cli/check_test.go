package cli

import (
	"bytes"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"runnel/internal/cli/command"
)

func TestCheckExitStatus(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "data")
	check := func() outcome { return runCommand(nil, "check", "--data-dir", dir) }
	check().wantOneLine(t, 2, "no data folder", dir)

	const body = "a body that is easy to find on disk"
	b := startBroker(t, dir)
	publish(t, b, "events", body, "second", "third")
	check().wantOneLine(t, 2, "running broker")
	b.stop()

	if got := check(); got.status != command.ExitOK || !strings.Contains(got.stdout, `Stream "events": ok, 3 messages`) ||
		!strings.HasPrefix(got.stderr, "Checked ") {
		t.Errorf("sound folder: %+v", got)
	}
	replaceOnDisk(t, dir, body, strings.ToUpper(body))
	if got := check(); got.status != 1 || !strings.Contains(got.stdout, `Stream "events": DAMAGED`) {
		t.Errorf("damaged folder: %+v", got)
	}
}

func publish(t *testing.T, b servedBroker, stream string, bodies ...string) {
	t.Helper()
	channel, err := b.dial(t).Channel()
	if err != nil {
		t.Fatal(err)
	}
	if _, err := channel.QueueDeclare(stream, true, false, false, false, amqp091.Table{"x-queue-type": "stream"}); err != nil {
		t.Fatal(err)
	}
	if err := channel.Confirm(false); err != nil {
		t.Fatal(err)
	}
	for _, body := range bodies {
		confirm, err := channel.PublishWithDeferredConfirm("", stream, false, false, amqp091.Publishing{Body: []byte(body)})
		if err != nil || !confirm.Wait() {
			t.Fatalf("%q was not confirmed: %v", body, err)
		}
	}
}

func replaceOnDisk(t *testing.T, dir, old, replacement string) {
	t.Helper()
	err := filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		data, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		return os.WriteFile(path, bytes.ReplaceAll(data, []byte(old), []byte(replacement)), 0o600)
	})
	if err != nil {
		t.Fatal(err)
	}
}
