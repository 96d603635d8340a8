package private

import (
	"os"
	"path/filepath"
	"testing"

	"runnel/test/support/testenv"
)

func TestOnlyAbandonedFoldersAreRemoved(t *testing.T) {
	parent := t.TempDir()
	newFolder := func() *Folder {
		f, err := NewFolder(parent)
		testenv.Must(t, err)
		return f
	}
	running, killed := newFolder(), newFolder()
	testenv.Must(t, killed.lock.Close())
	namesake := filepath.Join(parent, folderPrefix+"results")
	testenv.Must(t, os.Mkdir(namesake, 0o700))

	next := newFolder()
	testenv.Must(t, next.Remove())
	for path, stays := range map[string]bool{running.Path: true, namesake: true, killed.Path: false, next.Path: false} {
		if _, err := os.Stat(path); (err == nil) != stays {
			t.Errorf("%s: stays is %v, but: %v", path, stays, err)
		}
	}
	testenv.Must(t, running.Remove())
}
