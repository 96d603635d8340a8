package disk

import (
	"bytes"
	"os"
	"testing"
)

// There are more streams than files that stay open, and the disk's size makes the commit log small.
func TestPowerCutsAfterCheckpoints(t *testing.T) {
	t.Parallel()
	box := startPoweredBox(t, "RUNNEL_STORAGE_MAX_OPEN_FILES=16")
	set := box.NewAudited(t, 40, 200, nil)
	for _, sameBoot := range []bool{false, true} {
		load := set.StartFlood(64)
		var first []byte
		eventually(t, "a checkpoint to empty a file of the commit log", func() bool {
			header := readHeader(box.disk.Path("data/commit-log.a"))
			if first == nil {
				first = header
			}
			return !bytes.Equal(header, first)
		})
		id := box.bootID
		box.cutPower()
		load.End()
		load.ExpectNoNacks()
		box.DataDir = box.disk.Path("data")
		box.ExpectCheck(0, "sound")
		// A card that is pulled out loses as much, and leaves the boot ID alone.
		if sameBoot {
			box.bootAs(id)
		} else {
			box.boot()
		}
		set.SharePublisher()
		for _, a := range set {
			a.Audit()
		}
		if !sameBoot {
			box.ExpectNoDamageLogged()
		}
	}
}

func readHeader(path string) []byte {
	file, err := os.Open(path)
	if err != nil {
		return nil
	}
	defer file.Close()
	header := make([]byte, 20)
	n, _ := file.Read(header)
	return header[:n]
}
