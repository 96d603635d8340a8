package broker

import (
	"errors"
	"math/rand/v2"
	"path/filepath"
	"slices"

	"runnel/internal/storage/vfs"
)

func (b *Broker) open(options Options) (err error) {
	if !options.Locked {
		if b.lock, err = LockFolder(b.fs, b.folder.dir); err != nil {
			return err
		}
	}
	found, err := b.readInventory(options.Clock)
	if err != nil {
		return err
	}
	if err := b.folder.checkWritable(); err != nil {
		return err
	}
	b.counters.damage.Add(int64(len(found.problems)))
	for _, problem := range found.problems {
		b.logger.Error("damage found", "detail", problem)
	}
	if found.marker == markerDamaged {
		b.keepMarkerAside()
	}
	// Once repaired, the definitions look trustworthy, so what they lost must be set aside first.
	b.clearOrphans(found)
	b.unrepaired = true
	if err := b.repair(); err != nil {
		b.logger.Warn("could not write to the data folder; trying again at the next declare", "error", err)
	}
	for _, name := range found.lostVHosts {
		_ = accessStore{b, "restore a vhost"}.Put(vhostPrefix+name, found.vhosts[name].encode()) // logged, and the next start tries again
	}
	b.finishDeletes(found)
	b.removeTransient()
	b.disk.readSpace() // the size of segments depends on it
	b.openQueues(found.queues)
	b.beginEras(b.allQueues())
	// From here on a change waits for the followers, which cannot connect until the broker is open.
	if b.replicator != nil {
		b.definitions.Watch(b.replicator)
	}
	b.restoreRoutes(found)
	b.disk.check()
	return nil
}

func (b *Broker) restoreRoutes(found *inventory) {
	for _, x := range found.exchanges {
		b.vhostsByName[x.vhostName].addExchange(x)
	}
	for _, stored := range found.bindings {
		if vhost := b.vhostsByName[stored.vhostName]; vhost == nil || !vhost.restoreBinding(stored) {
			b.definitions.Forget(stored.key)
		}
	}
}

// removeTransient deletes the files of the queues that do not outlive the broker.
func (b *Broker) removeTransient() {
	if err := vfs.RemoveTree(b.fs, b.folder.transientDir()); err != nil {
		b.logger.Warn("could not remove the transient queues' folder", "error", err)
		// New queues must not find the old ones' files.
		b.transientCount = rand.Uint64N(transientID / 2)
	}
}

func (b *Broker) keepMarkerAside() {
	path := b.folder.markerPath()
	if bad, err := vfs.ReadFile(b.fs, path, maxMarkerBytes); err == nil && len(bad) > 0 {
		_, _ = vfs.KeepAside(b.fs, path, 0, int64(len(bad))) // only of interest to a person
	}
}

// repair makes the marker and both copies of the definitions sound and durable.
// The caller holds definitionsMu, or is alone.
func (b *Broker) repair() error {
	if !b.unrepaired {
		return nil
	}
	if err := b.folder.prepare(); err != nil {
		return err
	}
	if err := b.definitions.Repair(); err != nil {
		return err
	}
	b.unrepaired = false
	return nil
}

// clearOrphans finishes the deletes that a crash cut short, and moves aside the
// folders whose definitions were lost.
func (b *Broker) clearOrphans(found *inventory) {
	highest := b.definitions.Sequence()
	for _, id := range found.orphans {
		highest = max(highest, id)
		dir := b.folder.queueDir(id)
		if b.wasDeleted(found, id) {
			found.deleted = append(found.deleted, dir)
			continue
		}
		aside, err := b.moveAside(dir)
		b.logger.Error("damage found", "detail", dir+": no definition names this queue folder", "kept", aside)
		if err != nil {
			b.logger.Warn("could not move a queue folder aside", "error", err)
		}
	}
	b.definitions.SkipTo(highest)
}

// finishDeletes waits for the definitions to be durable, or a power cut could
// bring a queue back without its messages and offsets.
func (b *Broker) finishDeletes(found *inventory) {
	if !b.definitions.Durable() {
		return
	}
	for _, dir := range found.deleted {
		if err := vfs.RemoveTree(b.fs, dir); err != nil {
			b.logger.Warn("could not remove a deleted queue's folder", "error", err)
		}
	}
}

func (b *Broker) moveAside(dir string) (string, error) {
	if err := vfs.EnsureDir(b.fs, b.folder.damagedDir()); err != nil {
		return dir, err
	}
	taken, err := b.fs.List(b.folder.damagedDir())
	if err != nil {
		return dir, err
	}
	name := "queue-" + filepath.Base(dir)
	for slices.ContainsFunc(taken, func(entry vfs.Entry) bool { return entry.Name == name }) {
		name += "+"
	}
	aside := filepath.Join(b.folder.damagedDir(), name)
	if err := b.fs.Rename(dir, aside); err != nil {
		return dir, err
	}
	return aside, errors.Join(b.fs.SyncDir(b.folder.damagedDir()), b.fs.SyncDir(b.folder.queuesDir()))
}

// openQueues recovers the queues, and then starts the clock from their stamps.
func (b *Broker) openQueues(defined []*definition) {
	queues := make([]*Queue, len(defined))
	for i, d := range defined {
		queues[i] = b.newQueue(d)
	}
	_ = inParallel(queues, func(q *Queue) error {
		if q.fault = q.open(q.logDamage); q.fault != nil {
			q.logger().Error("the queue cannot be opened, and refuses clients until the next start", "error", q.fault)
		}
		return nil
	})
	var latest int64
	for _, q := range queues {
		b.register(q)
		if q.fault == nil {
			latest = max(latest, q.contents.latestStamp())
		}
	}
	if err := b.clock.Start(latest); err != nil {
		b.logger.Warn("could not record the time of the start", "error", err)
	}
}

// register makes a queue known. The caller holds definitionsMu, or is alone.
func (b *Broker) register(q *Queue) {
	vhost := q.vhost
	vhost.mu.Lock()
	if q.deleted {
		vhost.deletedQueues[q.id] = q
	} else {
		vhost.queues[q.name] = q
	}
	vhost.mu.Unlock()
	b.queueCount++
}
