package pubsub

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"runnel/internal/cli/command"
)

type unsyncableFile struct{ *os.File }

var errSync = errors.New("the sync failed")

func (unsyncableFile) Sync() error { return errSync }

func TestABookmarkWaitsForTheSyncOfTheOutputFile(t *testing.T) {
	file, err := os.Create(filepath.Join(t.TempDir(), "out"))
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	c, err := TailCommand.Parse(command.Process{Stdout: unsyncableFile{file}}, []string{"s", "--bookmark", "nightly"})
	if err != nil {
		t.Fatal(err)
	}
	w := newMessageWriter(c)
	if err := errors.Join(w.Write(1, &amqp091.Delivery{}), w.Flush()); !errors.Is(err, errSync) {
		t.Errorf("got %v", err)
	}
}
