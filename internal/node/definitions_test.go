package node

import (
	"log/slog"
	"math/rand/v2"
	"os"
	"path/filepath"
	"sync/atomic"
	"syscall"
	"testing"

	"runnel/internal/broker"
	"runnel/internal/broker/access"
	"runnel/internal/config"
	"runnel/test/support/memfs"
)

func openInMemory(t *testing.T, fs *memfs.FS) *broker.Broker {
	t.Helper()
	cfg := config.Default()
	cfg.DataDir = "/data"
	b, err := broker.Open(broker.Options{Config: cfg, Logger: slog.New(slog.DiscardHandler), FS: fs})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { b.Close() })
	return b
}

func startWithDefinitions(t *testing.T, b *broker.Broker, text string) *requests {
	t.Helper()
	path, requests := filepath.Join(t.TempDir(), "definitions.json"), newRequests()
	t.Cleanup(requests.stop)
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	l := &leading{broker: b, requests: requests}
	if err := l.loadDefinitions(&config.Config{DefinitionsFile: path}, slog.New(slog.DiscardHandler)); err != nil {
		t.Fatal(err)
	}
	return requests
}

func TestDefinitionsFileNarrowsAccessOnAFailingDiskAndIsStoredLater(t *testing.T) {
	fs := memfs.New()
	b := openInMemory(t, fs)
	var working atomic.Bool
	fs.SetHook(func(op memfs.Op) error {
		if op.Kind == memfs.OpWrite && !working.Load() {
			return syscall.ENOSPC
		}
		return nil
	})
	requests := startWithDefinitions(t, b, `{"queues": [{"name": "q", "vhost": "/"}],
		"topic_permissions": [{"user": "guest", "vhost": "/", "exchange": "amq.topic", "write": "", "read": ""}]}`)
	expect := func(when string, b *broker.Broker, queues int) {
		t.Helper()
		allowed := b.Access().Guard(access.Guest, "/").AllowsTopic(access.Write, "amq.topic", []byte("a"))
		if got := len(b.Queues()); allowed || got != queues {
			t.Errorf("%s, the key is allowed: %v, and there are %d queues", when, allowed, got)
		}
	}
	expect("while the disk fails", b, 0)
	working.Store(true)
	requests.active.Wait()
	expect("once it works", b, 1)
	expect("after a power cut", openInMemory(t, fs.PowerCut(rand.New(rand.NewPCG(1, 1)))), 1)
}

func TestPublishersStayBlockedUntilDefinitionsFileIsStored(t *testing.T) {
	fs := memfs.New()
	b := openInMemory(t, fs)
	var working atomic.Bool
	fs.SetHook(func(op memfs.Op) error {
		if op.Kind == memfs.OpWrite && !working.Load() {
			return syscall.ENOSPC
		}
		return nil
	})
	requests := startWithDefinitions(t, b, `{"queues": [{"name": "q", "vhost": "/"}]}`)
	working.Store(true)
	b.HoldPublishers("for a look at the disk")
	b.HoldPublishers("")
	if b.Alarm() == nil && len(b.Queues()) == 0 {
		t.Error("publishers go on before the file's queue exists")
	}
	requests.active.Wait()
	if alarm := b.Alarm(); alarm != nil {
		t.Errorf("publishers are still blocked: %s", alarm.Reason)
	}
}

func TestTheUsersOfDefinitionsFileReplaceGuestOnlyInANewBroker(t *testing.T) {
	const ann, queue = `{"users": [{"name": "ann"}]}`, `{"queues": [{"name": "q", "vhost": "/"}]}`
	for _, c := range []struct {
		files []string
		guest bool
	}{
		{[]string{ann}, false},
		{[]string{queue, ann}, true},
		{[]string{`{"users": [{"name": "guest"}, {"name": "bob"}]}`, ann}, true},
		{[]string{`{"users": [{"name": "ann"}], "permissions": [{"user": "guest", "vhost": "/", "configure": "", "write": "", "read": ""}]}`}, true},
	} {
		fs := memfs.New()
		b := openInMemory(t, fs)
		for _, file := range c.files {
			startWithDefinitions(t, b, file)
		}
		for _, b := range []*broker.Broker{b, openInMemory(t, fs.PowerCut(rand.New(rand.NewPCG(1, 1))))} {
			if _, exists := b.Access().User(access.Guest); exists != c.guest {
				t.Errorf("after %s, guest exists: %v", c.files, exists)
			}
		}
	}
}

func TestABrokerInUseStartsWithAnUnsafeDefinitionsFile(t *testing.T) {
	b := openInMemory(t, memfs.New())
	startWithDefinitions(t, b, `{"queues": [{"name": "q", "vhost": "/", "arguments": {"x-max-length": 1}}]}`)
	startWithDefinitions(t, b, `{"queues": [{"name": "q", "vhost": "/"}, {"name": "r", "vhost": "/"}]}`)
	if got := len(b.Queues()); got != 2 {
		t.Errorf("there are %d queues", got)
	}
}
