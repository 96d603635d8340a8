package memfs

import (
	"maps"
	"math/rand/v2"
	"slices"

	"runnel/internal/storage/vfs"
)

// PowerCut returns the disk as it could be if power were lost at this instant.
// The same history and seed give the same disk. The receiver goes on unchanged,
// and the result has its limits but not its hook.
func (m *FS) PowerCut(rng *rand.Rand) *FS {
	m.mu.Lock()
	defer m.mu.Unlock()
	cut := powerCut{rng: rng, after: m.emptyCopy(), names: map[*node]map[string]*node{}}
	cut.applySome(m.moves)
	cut.after.root = cut.rebuild(m.root)
	return cut.after
}

func (m *FS) emptyCopy() *FS {
	return &FS{capacityBytes: m.capacityBytes, maxOpenFiles: m.maxOpenFiles}
}

type powerCut struct {
	rng   *rand.Rand
	after *FS
	names map[*node]map[string]*node // of each folder, after the cut
}

// survivalRate favours the extremes, which a fair coin would almost never reach.
func (c *powerCut) survivalRate() float64 {
	rates := [...]float64{0, 0, 0.1, 0.5, 0.5, 0.9, 1, 1}
	return rates[c.rng.IntN(len(rates))]
}

func (c *powerCut) namesIn(folder *node) map[string]*node {
	if c.names[folder] == nil {
		c.names[folder] = maps.Clone(folder.diskNames)
	}
	return c.names[folder]
}

func (c *powerCut) applySome(moves []move) {
	rate := c.survivalRate()
	// A node leaves the place where it really is, which is not the move's
	// origin if an earlier move was lost. So it never has two names.
	places := map[*node]place{}
	for _, next := range moves {
		at, known := places[next.node]
		if !known {
			at = next.from
		}
		if next.synced || c.rng.Float64() < rate {
			if at.folder != nil && c.namesIn(at.folder)[at.name] == next.node {
				delete(c.namesIn(at.folder), at.name)
			}
			if at = next.to; at.folder != nil {
				c.namesIn(at.folder)[at.name] = next.node
			}
			if next.synced && next.from.folder != nil {
				delete(c.namesIn(next.from.folder), next.from.name)
			}
		}
		places[next.node] = at
	}
}

func (c *powerCut) rebuild(before *node) *node {
	if !before.isFolder() {
		disk := c.survivingBytes(&before.content)
		return &node{content: content{visible: disk.share(), disk: disk.share(), unreadable: before.unreadable}}
	}
	folder := newFolder()
	names := c.namesIn(before)
	for _, name := range slices.Sorted(maps.Keys(names)) {
		child := c.rebuild(names[name])
		folder.names[name], folder.diskNames[name] = child, child
		c.after.usedBytes += child.usedBytes()
	}
	return folder
}

func (c *powerCut) survivingBytes(file *content) image {
	disk := file.disk.share()
	if len(file.unsynced) == 0 {
		return disk
	}
	rate, garbage := c.survivalRate(), c.rng.IntN(2) == 0
	// The size on the disk is the one that the first sized changes left.
	sized := len(file.unsynced)
	if c.rng.IntN(2) == 0 {
		sized = c.rng.IntN(sized + 1)
	}
	size := int64(len(disk.bytes))
	for i, change := range file.unsynced {
		if i < sized {
			size = change.sizeAfter
			if change.sectors == nil {
				disk.resize(size)
			}
		}
		position := change.position
		for sector := range slices.Chunk(change.sectors, vfs.SectorBytes) {
			if c.rng.Float64() < rate {
				disk.write(sector, position)
			} else if garbage && position >= int64(len(disk.bytes)) {
				disk.write(c.garbageSector(), position)
			}
			position += vfs.SectorBytes
		}
	}
	disk.resize(size)
	return disk
}

func (c *powerCut) garbageSector() []byte {
	sector := make([]byte, vfs.SectorBytes)
	var bits uint64
	for i := range sector {
		if i%8 == 0 {
			bits = c.rng.Uint64()
		}
		sector[i], bits = byte(bits), bits>>8
	}
	return sector
}

// Clone returns the file system as the next process finds it after kill -9:
// everything written is visible, what was not synced still is not, and no file
// is open or locked. The receiver goes on unchanged, and the result has its
// limits but not its hook.
func (m *FS) Clone() *FS {
	m.mu.Lock()
	defer m.mu.Unlock()
	twins := twins{}
	after := m.emptyCopy()
	after.root = twins.of(m.root)
	after.usedBytes = usedBelow(after.root)
	for _, next := range m.moves {
		next.node, next.from.folder, next.to.folder = twins.of(next.node), twins.of(next.from.folder), twins.of(next.to.folder)
		after.moves = append(after.moves, next)
	}
	return after
}

// twins maps nodes to their copies.
type twins map[*node]*node

func (t twins) of(original *node) *node {
	if original == nil || t[original] != nil {
		return t[original]
	}
	if !original.isFolder() {
		t[original] = &node{content: content{
			visible:    original.visible.share(),
			disk:       original.disk.share(),
			unsynced:   slices.Clone(original.unsynced),
			unreadable: original.unreadable,
		}}
		return t[original]
	}
	twin := newFolder()
	t[original] = twin
	for name, child := range original.names {
		twin.names[name] = t.of(child)
	}
	for name, child := range original.diskNames {
		twin.diskNames[name] = t.of(child)
	}
	return twin
}

func usedBelow(folder *node) (total int64) {
	for _, child := range folder.names {
		total += child.usedBytes() + usedBelow(child)
	}
	return total
}
