package test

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
)

// restore starts another broker on a backup.
func restore(t *testing.T, dir string) *broker {
	t.Helper()
	restored := newBroker(t)
	restored.dataDir, restored.crashed = dir, true
	restored.shell(t).ok("check", "--data-dir", dir)
	restored.start()
	return restored
}

func TestBackupOfABusyBrokerCanBeRestored(t *testing.T) {
	t.Parallel()
	b := startBroker(t)
	sh := b.shell(t)
	sh.feeding("ann's password").ok("users", "add", "ann")
	s := b.newStream(t, withSmallSegments(nil))
	s.publishSized(100, kib)
	s.bookmark("reader", nil, 40)
	q := b.confirming(t).newQueue(nil).put("a b c")
	must(t, q.take("a")[0].Ack(false))
	q.roundTrip()

	other := b.newStream(t, nil)
	busy, feed := sh.startPiped("publish", other.name)
	written := make(chan struct{})
	go func() {
		defer close(written)
		for {
			if _, err := feed.Write([]byte(numberedLines(1, 100))); err != nil {
				return
			}
		}
	}()
	eventually(t, "the publisher to be busy", func() bool { return other.inspect().Messages > 0 })
	dir := filepath.Join(t.TempDir(), "new", "backup")
	sh.ok("backup", dir).shows("Backed up 3 ")
	must(t, feed.Close())
	<-written
	busy.end(0)
	s.publish(1)

	restored := restore(t, dir)
	restored.shell(t).ok("users", "list").shows("ann")
	q.on(restored.confirming(t)).drain("b* c*")
	s.broker, s.published = restored, 100
	s.expectCount(100)
	s.expectResume("reader", 41)
	s.consume("", from("first")).expectRest(1)
}

func TestBackupSparesWhatIsThere(t *testing.T) {
	t.Parallel()
	b := startBroker(t)
	sh, dir := b.shell(t), t.TempDir()
	sh.ok("backup", dir).shows("Backed up 0 ")
	sh.fails(1, "not empty", "backup", dir)
	sh.fails(1, "not a directory", "backup", writeTemporary(t, "a file"))
	restore(t, dir).expectServing(t)

	b.stop()
	missing := filepath.Join(t.TempDir(), "backup")
	sh.fails(3, "not running", "backup", missing)
	if _, err := os.Stat(missing); err == nil {
		t.Error("a backup that failed left a folder")
	}
}

func TestBackupRefusesPlacesThatWouldSurprise(t *testing.T) {
	t.Parallel()
	b := startBroker(t)
	sh := b.shell(t)
	sh.dir = t.TempDir()
	sh.fails(2, "standard output", "backup", "-")
	sh.fails(1, "inside the broker's data folder", "backup", filepath.Join(b.dataDir, "backups", "monday"))
	must(t, os.MkdirAll(filepath.Join(sh.dir, "killed", "unfinished"), 0o700))
	sh.fails(1, "was cut short", "backup", "killed")
}

func TestBackupSaysThatItLacksAQueueThatIsDown(t *testing.T) {
	t.Parallel()
	b := startBroker(t)
	b.declareStream(t, "meter", nil).publish(1)
	b.stop()
	folders, err := filepath.Glob(filepath.Join(b.dataDir, "queues", "*"))
	must(t, err)
	must(t, os.RemoveAll(folders[0]))
	must(t, os.WriteFile(folders[0], nil, 0o600))
	b.crashed = true
	b.start()
	b.shell(t).fails(1, `lacks the messages of "meter"`, "backup", t.TempDir()).shows("Backed up")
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
		backup := shell{t: t}.start("backup", dir, "--socket", socket)
		eventually(t, "the backup to begin", func() bool { _, err := os.Stat(dir); return err == nil })
		must(t, backup.cmd.Process.Signal(sent))
		backup.end(130, "no backup was made")
		if _, err := os.Stat(dir); err == nil {
			t.Errorf("%v left a folder", sent)
		}
	}
}
