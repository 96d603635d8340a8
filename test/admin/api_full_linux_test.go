package admin

import (
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"

	"runnel/internal/api"
	"runnel/test/harness"
)

func TestTheSocketAppearsOnceAFullDiskHasRoom(t *testing.T) {
	t.Parallel()
	b := harness.NewLoopDisk(t, harness.SmallDiskBytes).NewBroker()
	b.Start()
	b.Stop()
	// A socket needs no block, only an inode.
	filler := filepath.Join(filepath.Dir(b.DataDir), "filler")
	must(t, os.Mkdir(filler, 0o700))
	for i := 0; ; i++ {
		err := os.WriteFile(filepath.Join(filler, strconv.Itoa(i)), nil, 0o600)
		if errors.Is(err, syscall.ENOSPC) {
			break
		}
		must(t, err)
	}
	b.Start()
	b.AwaitLine(t, "until the disk has room for its socket")
	must(t, os.RemoveAll(filler))
	b.AwaitLine(t, "commands can reach the broker")
	apiExpectFields(t, b.DataDir, apiOnSocket[api.Status](t, filepath.Join(b.DataDir, "admin.sock"), api.RouteStatus.Path()).DataDir)
}
