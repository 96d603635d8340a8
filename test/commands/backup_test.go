package commands

import (
	"io"
	"net/http"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"testing"

	"runnel/internal/api"
	"runnel/internal/front/admin"
	"runnel/test/harness"
)

// restore starts another broker on a backup.
func restore(t *testing.T, dir string) *harness.Broker {
	t.Helper()
	restored := harness.NewBroker(t)
	restored.DataDir, restored.Crashed = dir, true
	restored.Shell(t).Ok("check", "--data-dir", dir)
	restored.Start()
	return restored
}

func TestBackupOfABusyBrokerCanBeRestored(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)
	sh := b.Shell(t)
	sh.Feeding("ann's password").Ok("users", "add", "ann")
	s := b.NewStream(t, harness.WithSmallSegments(nil))
	s.PublishSized(100, harness.KiB)
	s.Bookmark("reader", nil, 40)
	q := b.Confirming(t).NewQueue(nil).Put("a b c")
	must(t, q.Take("a")[0].Ack(false))
	q.RoundTrip()

	other := b.NewStream(t, nil)
	busy, feed := sh.StartPiped("publish", other.Name)
	written := make(chan struct{})
	go func() {
		defer close(written)
		for {
			if _, err := feed.Write([]byte(harness.NumberedLines(1, 100))); err != nil {
				return
			}
		}
	}()
	eventually(t, "the publisher to be busy", func() bool { return other.Inspect().Messages > 0 })
	dir := filepath.Join(t.TempDir(), "new", "backup")
	sh.Ok("backup", dir).Shows("Backed up 3 ")
	must(t, feed.Close())
	<-written
	busy.End(0)
	s.Publish(1)

	restored := restore(t, dir)
	restored.Shell(t).Ok("users", "list").Shows("ann")
	q.On(restored.Confirming(t)).Drain("b* c*")
	s.Broker, s.Published = restored, 100
	s.ExpectCount(100)
	s.ExpectResume("reader", 41)
	s.Consume("", harness.From("first")).ExpectRest(1)
}

func TestBackupSparesWhatIsThere(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)
	sh, dir := b.Shell(t), t.TempDir()
	sh.Ok("backup", dir).Shows("Backed up 0 ")
	sh.Fails(1, "not empty", "backup", dir)
	sh.Fails(1, "not a directory", "backup", harness.WriteTemporary(t, "a file"))
	restore(t, dir).ExpectServing(t)

	b.Stop()
	missing := filepath.Join(t.TempDir(), "backup")
	sh.Fails(3, "not running", "backup", missing)
	if _, err := os.Stat(missing); err == nil {
		t.Error("a backup that failed left a folder")
	}
}

func TestBackupRefusesPlacesThatWouldSurprise(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)
	sh := b.Shell(t)
	sh.Dir = t.TempDir()
	sh.Fails(1, "inside the broker's data folder", "backup", filepath.Join(b.DataDir, "backups", "monday"))
	must(t, os.MkdirAll(filepath.Join(sh.Dir, "killed", "unfinished"), 0o700))
	sh.Fails(1, "was cut short", "backup", "killed")
}

func TestBackupSaysThatItLacksAQueueThatIsDown(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)
	b.DeclareStream(t, "meter", nil).Publish(1)
	b.Stop()
	folders, err := filepath.Glob(filepath.Join(b.DataDir, "queues", "*"))
	must(t, err)
	must(t, os.RemoveAll(folders[0]))
	must(t, os.WriteFile(folders[0], nil, 0o600))
	b.Crashed = true
	b.Start()
	b.Shell(t).Fails(1, `lacks the messages of "meter"`, "backup", t.TempDir()).Shows("Backed up")
}

func TestAnInterruptedBackupLeavesNothing(t *testing.T) {
	t.Parallel()
	// This stands for a broker that has sent nothing of its archive so far.
	socket := filepath.Join(t.TempDir(), "s")
	listener, err := admin.ListenSocket(socket)
	must(t, err)
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != api.RouteBackup.Path() {
			_, _ = io.WriteString(w, "null")
			return
		}
		_ = http.NewResponseController(w).Flush()
		<-r.Context().Done()
	})}
	go func() { _ = server.Serve(listener) }()
	defer server.Close()

	for _, sent := range []syscall.Signal{syscall.SIGTERM, syscall.SIGHUP} {
		if signal.Ignored(sent) {
			continue // as under nohup, which the command heeds
		}
		dir := filepath.Join(t.TempDir(), "backup")
		backup := harness.Shell{T: t}.Start("backup", dir, "--socket", socket)
		eventually(t, "the backup to begin", func() bool { _, err := os.Stat(dir); return err == nil })
		must(t, backup.Cmd.Process.Signal(sent))
		backup.End(130, "no backup was made")
		if _, err := os.Stat(dir); err == nil {
			t.Errorf("%v left a folder", sent)
		}
	}
}
