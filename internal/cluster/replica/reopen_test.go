package replica

import (
	"bytes"
	"log/slog"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"runnel/test/support/memfs"
	"runnel/test/support/vfstest"
)

func TestAFollowerComesIntoSyncOnceTheLeaderCanOpenAQueue(t *testing.T) {
	t.Parallel()
	disk, other := memfs.New(), memfs.New()
	b := lead(t, disk)
	dir := b.declare("s", streamArguments()).Env.Dir()
	b.publish("s", 100, 0)
	b.close()
	var mended atomic.Bool
	disk.SetHook(func(op memfs.Op) error {
		if op.Kind == memfs.OpOpen && strings.HasPrefix(op.Path, dir+"/") && !mended.Load() {
			return syscall.ENOMEM
		}
		return nil
	})
	b = lead(t, disk)
	defer b.close()
	defer b.follow(other)()
	if len(b.Unopened()) != 1 {
		t.Fatal("the queue was opened")
	}
	mended.Store(true)
	b.awaitCaughtUp()
	b.publish("s", 100, 0)
	b.wantCopy(other.PowerCut(vfstest.Rand(1)))
}

func TestAFollowerLogsTheLossOfItsCommitLog(t *testing.T) {
	t.Parallel()
	b, other := lead(t, memfs.New()), memfs.New()
	defer b.close()
	defer b.follow(other)()
	b.awaitCaughtUp()
	b.declare("s", streamArguments())
	b.publish("s", 100, 0)
	cut := other.PowerCut(vfstest.Rand(1))
	must(t, cut.Remove(dataDir+"/commit-log.a"))
	var logged bytes.Buffer
	cfg := testConfig()
	folder, err := openFolder(cut, dataDir, &cfg, "", slog.New(slog.NewTextHandler(&logged, nil)))
	must(t, err)
	must(t, folder.close())
	if !strings.Contains(logged.String(), "commit-log.a: the file is missing") {
		t.Errorf("the log says %q", &logged)
	}
}
