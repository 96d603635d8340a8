package test

import (
	"os"
	"path/filepath"
	"testing"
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
	s.bookmark("reader", from("first"), 40)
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
