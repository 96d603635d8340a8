package cli

import (
	"bytes"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"runnel/internal/broker"
)

func TestCheckExitStatus(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "data")
	check := func() outcome { return runCommand(nil, "check", "--data-dir", dir) }
	check().wantOneLine(t, exitUnchecked, "no data folder", dir)

	const body = "a body that is easy to find on disk"
	b := startBroker(t, dir)
	publish(t, b, "events", body, "second", "third")
	check().wantOneLine(t, exitUnchecked, "running broker")
	b.stop()

	if got := check(); got.status != exitOK || !strings.Contains(got.stdout, `Stream "events": ok, 3 messages`) ||
		!strings.HasPrefix(got.stderr, "Checked ") {
		t.Errorf("sound folder: %+v", got)
	}
	replaceOnDisk(t, dir, body, strings.ToUpper(body))
	if got := check(); got.status != exitDamaged || !strings.Contains(got.stdout, `Stream "events": DAMAGED`) {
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

func TestReport(t *testing.T) {
	sound := broker.QueueReport{Stream: true, VHost: "site", Name: "a", Messages: 1, Bytes: 1536, Segments: 1, Notes: []string{"a torn tail"}}
	damaged := broker.QueueReport{Stream: true, VHost: "/", Name: "b\n\x1b[2J", Messages: 9, Bytes: 512, Segments: 2, Bookmarks: 1, Problems: []string{"tag \x1b\n"}}
	for want, report := range map[string]broker.CheckReport{
		`Data folder "/d"
Stream "a" in "site": ok, 1 message, 1.5 KiB in 1 segment, 0 bookmarks
  note: a torn tail

The folder is sound: 1 stream, 1 message, 1.5 KiB. There is nothing to do.
`: {Queues: []broker.QueueReport{sound}},
		`Data folder "/d"
  damage: the version marker is zeroed
Stream "b\n\x1b[2J": DAMAGED, 9 messages, 512 B in 2 segments, 1 bookmark
  damage: tag \x1b\n

Found 2 problems in 1 stream, 9 messages, 512 B.

` + adviceOnDamage: {Problems: []string{"the version marker is zeroed"}, Queues: []broker.QueueReport{damaged}},
	} {
		var got strings.Builder
		printReport(&got, "/d", report)
		if got.String() != want {
			t.Errorf("got\n%s\nwant\n%s", got.String(), want)
		}
	}
}

func TestProgressMeter(t *testing.T) {
	for redraw, want := range map[bool]string{
		false: "Checked 0 B of 4 KiB (0%)\nChecked 3 KiB of 4 KiB (75%)\n",
		true: eraseLine + "Checked 0 B of 4 KiB (0%)" + eraseLine + "Checked 2 KiB of 4 KiB (50%)" +
			eraseLine + "Checked 3 KiB of 4 KiB (75%)" + eraseLine,
	} {
		var got strings.Builder
		now := time.Unix(0, 0)
		meter := progressMeter{w: &got, verb: "Checked", redraw: redraw, now: func() time.Time { return now }}
		for kib, wait := range []time.Duration{0, time.Millisecond, time.Second, lineInterval} {
			now = now.Add(wait)
			meter.update(int64(kib)<<10, 4<<10)
		}
		meter.finish()
		if got.String() != want {
			t.Errorf("redraw %v: got %q, want %q", redraw, got.String(), want)
		}
	}
}

func TestProgressOfAnEmptyFolder(t *testing.T) {
	var got strings.Builder
	meter := progressMeter{w: &got, verb: "Checked", now: time.Now}
	meter.update(0, 0)
	if want := "Checked 0 B of 0 B (100%)\n"; got.String() != want {
		t.Errorf("got %q, want %q", got.String(), want)
	}
}
