package test

import (
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"

	"runnel/internal/api"
)

func TestTheSocketAppearsOnceAFullDiskHasRoom(t *testing.T) {
	t.Parallel()
	b := newLoopDisk(t, smallDiskBytes).newBroker()
	b.start()
	b.stop()
	// A socket needs no block, only an inode.
	filler := filepath.Join(filepath.Dir(b.dataDir), "filler")
	must(t, os.Mkdir(filler, 0o700))
	for i := 0; ; i++ {
		err := os.WriteFile(filepath.Join(filler, strconv.Itoa(i)), nil, 0o600)
		if errors.Is(err, syscall.ENOSPC) {
			break
		}
		must(t, err)
	}
	b.start()
	b.awaitLine(t, "until the disk has room for its socket")
	must(t, os.RemoveAll(filler))
	b.awaitLine(t, "commands can reach the broker")
	apiExpectFields(t, b.dataDir, apiOnSocket[api.Status](t, filepath.Join(b.dataDir, "admin.sock"), api.RouteStatus.Path()).DataDir)
}
