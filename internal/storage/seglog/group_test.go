package seglog

import (
	"strconv"
	"testing"
	"time"

	"runnel/internal/storage/vfs"
	"runnel/test/support/memfs"
)

// heldSyncs reports the size of each round, and finishes it when that is received.
type heldSyncs struct {
	vfs.FS
	rounds chan int
}

func (h heldSyncs) SyncFiles(files []vfs.File) []error {
	h.rounds <- len(files)
	return h.FS.SyncFiles(files)
}

func TestLogsWrittenDuringOneSyncShareTheNext(t *testing.T) {
	const logs = 100
	disk := heldSyncs{memfs.New(), make(chan int)}
	store := NewStore(Options{FS: disk, SyncInterval: time.Hour})
	defer store.Close()
	for i := range logs {
		log, err := store.Open("/"+strconv.Itoa(i), LogOptions{})
		must(t, err)
		defer log.Close()
		receipt, err := log.Append([]Record{{Body: []byte("x")}})
		must(t, err)
		receipt.Commit.Notify(newAlarm())
	}
	rounds := 0
	for synced := 0; synced < logs; rounds++ {
		synced += <-disk.rounds
	}
	if rounds > 2 {
		t.Errorf("%d logs took %d rounds, want the one under way and one more", logs, rounds)
	}
}
