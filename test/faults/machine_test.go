package faults

import (
	"bytes"
	"maps"
	"math/rand/v2"
	"path"
	"slices"
	"time"

	"runnel/internal/config"
	"runnel/internal/storage/vfs"
	"runnel/test/support/clocktest"
	"runnel/test/support/memfs"
)

const (
	dataDir   = "/data"
	clockPath = dataDir + "/clock"
)

var syncModes = [...]string{config.SyncAlways, config.SyncInterval}

// machine is a box that a broker can run on.
type machine struct {
	disk   *memfs.FS
	clock  *clocktest.Source
	config config.Config
	// claimedBytes, if not zero, is the size that the disk gives for itself.
	claimedBytes int64
}

func newMachine(syncMode string) *machine {
	m := &machine{disk: memfs.New(), clock: clocktest.New(), config: config.Default()}
	m.config.DataDir, m.config.Storage.Sync = dataDir, syncMode
	return m
}

func (m *machine) start() (*node, error) {
	if m.claimedBytes != 0 {
		return startNode(claimedSize{m.disk, m.claimedBytes}, m.clock, m.config)
	}
	return startNode(m.disk, m.clock, m.config)
}

func (m *machine) check() (findings, error) { return checkFolder(m.disk, m.clock, dataDir) }

// crash is a way for a broker to end without warning.
type crash string

const (
	kill     crash = "kill -9"
	powerCut crash = "power cut"
)

// after returns the machine as the next broker would find it if the crash came
// at this instant. The receiver goes on unchanged.
func (m *machine) after(cause crash, rng *rand.Rand) *machine {
	next := &machine{clock: clocktest.New(), config: m.config, claimedBytes: m.claimedBytes}
	for next.clock.BootID() != m.clock.BootID() {
		next.clock.Reboot(0)
	}
	next.clock.Advance(m.clock.SinceBoot())
	next.clock.SetWall(m.clock.Wall())
	next.clock.SetSynced(m.clock.Synced())
	if cause == kill {
		next.disk = m.disk.Clone()
	} else {
		next.disk = m.disk.PowerCut(rng)
		next.clock.Reboot(time.Second)
	}
	return next
}

func (m *machine) copy() *machine { return m.after(kill, nil) }

func seeded(seed uint64) *rand.Rand { return rand.New(rand.NewPCG(seed, 0)) }

// files maps paths to contents.
type files map[string][]byte

func readFiles(fsys vfs.FS, dir string) (files, error) {
	entries, err := fsys.List(dir)
	all := files{}
	for _, entry := range entries {
		name := path.Join(dir, entry.Name)
		if entry.IsDir {
			var below files
			below, err = readFiles(fsys, name)
			maps.Copy(all, below)
		} else {
			all[name], err = vfs.ReadFile(fsys, name, 1<<30)
		}
		if err != nil {
			break
		}
	}
	return all, err
}

func (f files) paths() []string { return slices.Sorted(maps.Keys(f)) }

// changedIn lists the files that differ, but for the clock, which records every
// start and stop.
func (f files) changedIn(later files) []string {
	var changed []string
	for _, name := range slices.Concat(f.paths(), later.paths()) {
		before, existed := f[name]
		after, exists := later[name]
		if name != clockPath && (existed != exists || !bytes.Equal(before, after)) && !slices.Contains(changed, name) {
			changed = append(changed, name)
		}
	}
	return changed
}
