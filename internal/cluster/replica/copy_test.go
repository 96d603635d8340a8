package replica

import (
	"bytes"
	"context"
	"flag"
	"fmt"
	"io"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"runnel/internal/storage/vfs"
	"runnel/test/support/memfs"
	"runnel/test/support/vfstest"
)

var seeds = flag.Int("seeds", 4, "how many seeds the seeded tests run")

func TestFollowerThatLosesPowerHasAllThatWasConfirmed(t *testing.T) {
	t.Parallel()
	for seed := range *seeds {
		rng := vfstest.Rand(seed)
		b, other := lead(t, memfs.New()), memfs.New()
		for range 3 {
			for range rng.IntN(20) {
				b.change(rng)
			}
			stop := b.follow(other)
			b.awaitInSync()
			for range 25 {
				b.change(rng)
				b.wantCopy(other.PowerCut(rng))
			}
			// The leader goes on alone for a while, and then they swap.
			stop()
			for range rng.IntN(10) {
				b.change(rng)
			}
			former := b
			b, other = lead(t, other.PowerCut(rng)), b.disk.PowerCut(rng)
			b.made = former.made
			former.close()
		}
		b.close()
	}
}

func TestFollowerWhoseDiskFailsLeavesAndRejoins(t *testing.T) {
	t.Parallel()
	for seed := range *seeds {
		rng := vfstest.Rand(seed)
		b, other := lead(t, memfs.New()), memfs.New()
		stop := b.follow(other)
		for range 5 {
			b.awaitInSync()
			repair := vfstest.FailNth(other, rng.IntN(40), []error{syscall.EIO, syscall.ENOSPC}[rng.IntN(2)])
			for range 10 {
				b.change(rng)
			}
			repair()
			b.awaitCaughtUp()
			b.wantCopy(other.PowerCut(rng))
		}
		stop()
		b.close()
	}
}

func TestConfirmWaitsForTheFollowersSync(t *testing.T) {
	t.Parallel()
	b, other := lead(t, memfs.New()), memfs.New()
	defer b.close()
	defer b.follow(other)()
	b.declare("stream", streamArguments())
	b.awaitInSync()
	b.publish("stream", 10, 0)
	var synced atomic.Int64
	other.SetHook(func(op memfs.Op) error {
		if op.Kind == memfs.OpSync {
			synced.Add(1)
		}
		return nil
	})
	for i := range int64(20) {
		if b.publish("stream", 10, 0); synced.Load() <= i {
			t.Fatalf("message %d was confirmed after %d syncs", i+1, synced.Load())
		}
	}
}

func TestSlowFollowerIsTrackedInBoundedMemory(t *testing.T) {
	t.Parallel()
	b, other := lead(t, memfs.New()), memfs.New()
	defer b.close()
	frozen, thaw := make(chan struct{}), make(chan struct{})
	freeze := sync.OnceFunc(func() { close(frozen) })
	other.SetHook(func(op memfs.Op) error {
		if strings.Contains(op.Path, "clock") && op.Kind.Changes() {
			freeze()
			<-thaw
		}
		return nil
	})
	defer b.follow(other)()
	<-frozen
	for i := range maxTracked + 100 {
		name := fmt.Sprint("queue-", i)
		b.leader.Changed(b.declare(name, nil), 1)
		if i > 0 {
			_, err := b.session.DeleteQueue(name, false, false)
			must(t, err)
		}
	}
	b.leader.mu.Lock()
	queues, keys := len(b.leader.peers[0].queues), len(b.leader.peers[0].keys)
	b.leader.mu.Unlock()
	if queues > maxTracked+1 || keys > maxTracked+1 {
		t.Errorf("%d queues and %d keys are remembered", queues, keys)
	}
	b.publish("queue-0", 10, 0)
	close(thaw)
	b.awaitInSync()
	b.wantCopy(other.PowerCut(vfstest.Rand(1)))
}

func noProgress(_, _ int64) {}

// busyArchive changes the broker while its first round is being written.
type busyArchive struct {
	bytes.Buffer
	meanwhile func()
}

func (a *busyArchive) Write(data []byte) (int, error) {
	a.meanwhile()
	return a.Buffer.Write(data)
}

func TestBackupHoldsWhatTheBrokerDoes(t *testing.T) {
	t.Parallel()
	for seed := range *seeds {
		rng := vfstest.Rand(seed)
		b := openBox(t, memfs.New())
		for range 60 {
			b.change(rng)
		}
		b.declare("large", nil)
		b.publish("large", 2*linkBufferBytes, 0)
		archive := &busyArchive{meanwhile: sync.OnceFunc(func() {
			for range 30 {
				b.change(rng)
			}
		})}
		must(t, WriteBackup(context.Background(), b.Broker, archive))
		disk := memfs.New()
		must(t, vfs.EnsureDir(disk, dataDir))
		_, err := ReadBackup(bytes.NewReader(archive.Bytes()), disk, dataDir, noProgress)
		must(t, err)
		b.wantCopy(disk.PowerCut(rng))

		cut := io.LimitReader(archive, rng.Int64N(int64(archive.Len())))
		if _, err := ReadBackup(cut, memfs.New(), dataDir, noProgress); err == nil {
			t.Error("an archive that was cut short passed for whole")
		}
		b.close()
	}
}

func TestABackupThatIsPassedOnHoldsWhatTheBrokerDoes(t *testing.T) {
	t.Parallel()
	var taken, withdrawn int
	for seed := range *seeds {
		rng := vfstest.Rand(seed)
		b := openBox(t, memfs.New())
		churn := func() {
			for range 150 {
				b.change(rng)
			}
		}
		churn()
		b.declare("large", nil)
		b.publish("large", 2*linkBufferBytes, 0)
		archive := &busyArchive{meanwhile: sync.OnceFunc(churn)}
		must(t, WriteBackup(context.Background(), b.Broker, archive))
		disk, files := memfs.New(), map[string][]byte{}
		must(t, vfs.EnsureDir(disk, dataDir))
		_, err := PassBackup(bytes.NewReader(archive.Bytes()), disk, dataDir, noProgress, func(path string) error {
			files[path] = vfstest.Read(t, disk, path)
			return disk.Remove(path)
		})
		must(t, err)
		for path, contents := range files {
			if _, err := vfs.FileSize(disk, path); err == nil {
				withdrawn++
				continue
			}
			taken++
			must(t, vfs.EnsureDir(disk, filepath.Dir(path)))
			vfstest.Write(t, disk, path, contents)
		}
		b.wantCopy(disk)
		b.close()
	}
	if taken == 0 || withdrawn == 0 {
		t.Errorf("%d files were taken and %d withdrawn, which shows too little", taken, withdrawn)
	}
}

func FuzzBackup(f *testing.F) {
	b := openBox(f, memfs.New())
	b.declare("queue", nil)
	b.publish("queue", 10, 0)
	_, err := b.declare("stream", streamArguments()).SetBookmark("reader", firstPosition)
	must(f, err)
	var archive bytes.Buffer
	must(f, WriteBackup(context.Background(), b.Broker, &archive))
	b.close()
	f.Add(archive.Bytes())
	f.Fuzz(func(t *testing.T, data []byte) {
		disk := memfs.New()
		disk.SetCapacity(4 << 20)
		_, _ = ReadBackup(bytes.NewReader(data), disk, dataDir, noProgress) // most inputs are refused
		if entries, err := disk.List("/"); err != nil || len(entries) > 1 {
			t.Fatalf("wrote outside the folder: %v, %v", entries, err)
		}
		if open := disk.OpenFiles(); open > 0 {
			t.Fatalf("%d files are left open", open)
		}
	})
}
