package formats

import (
	"archive/zip"
	"bytes"
	"flag"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"runnel/internal/broker"
	"runnel/internal/storage/vfs"
	"runnel/test/support/memfs"
	"runnel/test/support/vfstest"
)

const latestFormat = 2

var (
	write = flag.String("write", "", "add a fixture of this name to testdata")
	must  = vfstest.Must
)

// What today's code writes is as documented, and of no kind that the fixtures lack.
func TestNewFolders(t *testing.T) {
	var folders map[state]*memfs.FS
	synctest.Test(t, func(t *testing.T) { folders = writeFolders(t) })
	if *write != "" {
		for left, disk := range folders {
			checkHoldings(t, disk, left, latestFormat)
		}
		saveFixture(t, filepath.Join("testdata", *write), folders)
	}
	held := kindsInFixtures(t)
	for left, disk := range folders {
		t.Run(string(left), func(t *testing.T) {
			for kind := range decodeFolder(t, readTree(t, disk, dataDir)) {
				if !held[kind] {
					t.Errorf("the broker writes %s, which no fixture holds", kind)
				}
			}
		})
	}
}

func TestFoldersOfEveryFormatStillOpen(t *testing.T) {
	for format := 1; format <= latestFormat; format++ {
		for _, left := range []state{stopped, crashed, copied} {
			t.Run(fmt.Sprint("format ", format, "/", left), func(t *testing.T) {
				checkHoldings(t, unpackFixture(t, format, left), left, format)
			})
		}
	}
}

// An older release must refuse the folder before anything of the new format is in it.
func TestAStartMarksAFormat1FolderAsFormat2(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := laterBox(t, unpackFixture(t, 1, stopped), stopped)
		b.start()
		defer func() { b.must(b.Close()) }()
		want(b, "the marker", string(vfstest.Read(t, b.disk, dataDir+"/FORMAT")), strings.Repeat("runnel data format 2\n", 2))
	})
}

func unpackFixture(t *testing.T, format int, left state) *memfs.FS {
	disk := memfs.New()
	for name, contents := range readArchive(t, filepath.Join("testdata", fmt.Sprint("format-", format), string(left)+".zip")) {
		name = path.Join(dataDir, name)
		must(t, vfs.EnsureDir(disk, path.Dir(name)))
		vfstest.Write(t, disk, name, contents)
	}
	return disk
}

func checkHoldings(t *testing.T, disk *memfs.FS, left state, format int) {
	b := laterBox(t, disk, left)
	report, err := broker.Check(broker.CheckOptions{Dir: dataDir, FS: b.disk, Clock: b.clock})
	must(t, err)
	for _, q := range report.Queues {
		report.Problems = slices.Concat(report.Problems, q.Problems, q.Notes)
	}
	if len(report.Problems) > 0 {
		t.Errorf("the check finds %q", report.Problems)
	}
	checkEachHolding(t, disk, left, format)
}

func checkEachHolding(t *testing.T, disk *memfs.FS, left state, format int) {
	for _, h := range holdings {
		if h.since > format {
			continue
		}
		t.Run(h.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				b := laterBox(t, disk, left)
				b.start()
				defer func() { b.must(b.Close()) }()
				h.check(b)
				if strings.Contains(b.log.String(), "level=ERROR") {
					t.Errorf("the broker has logged:\n%s", &b.log)
				}
			})
		})
	}
}

// files maps paths within a folder to contents.
type files map[string][]byte

func readTree(t *testing.T, disk vfs.FS, dir string) files {
	entries, err := disk.List(dir)
	must(t, err)
	all := files{}
	for _, entry := range entries {
		if !entry.IsDir {
			all[entry.Name] = vfstest.Read(t, disk, path.Join(dir, entry.Name))
			continue
		}
		for name, contents := range readTree(t, disk, path.Join(dir, entry.Name)) {
			all[path.Join(entry.Name, name)] = contents
		}
	}
	return all
}

// saveFixture packs the folders, most of whose bytes are spare room.
func saveFixture(t *testing.T, dir string, folders map[state]*memfs.FS) {
	must(t, os.Mkdir(dir, 0o755)) // one that exists must not change
	for left, disk := range folders {
		var packed bytes.Buffer
		archive, all := zip.NewWriter(&packed), readTree(t, disk, dataDir)
		for _, name := range slices.Sorted(maps.Keys(all)) {
			file, err := archive.Create(name)
			must(t, err)
			_, err = file.Write(all[name])
			must(t, err)
		}
		must(t, archive.Close())
		must(t, os.WriteFile(filepath.Join(dir, string(left)+".zip"), packed.Bytes(), 0o644))
	}
}

func readArchive(t *testing.T, name string) files {
	archive, err := zip.OpenReader(name)
	must(t, err)
	defer archive.Close()
	all := files{}
	for _, file := range archive.File {
		all[file.Name], err = fs.ReadFile(archive, file.Name)
		must(t, err)
	}
	return all
}
