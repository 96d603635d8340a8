package broker

import (
	"math/rand/v2"
	"slices"

	"runnel/internal/broker/mqttstore/host"
	"runnel/internal/storage/datadir"
	"runnel/internal/storage/vfs"
)

func (b *Broker) open(options Options) (err error) {
	if !options.Locked {
		if b.lock, err = b.shared.Folder.Lock(); err != nil {
			return err
		}
	}
	if _, err := b.shared.Folder.ReadMarker(); err != nil {
		return err
	}
	if err := b.shared.CommitLog.Replay(); err != nil {
		return err
	}
	found, err := b.readInventory(options.Clock)
	if err != nil {
		return err
	}
	if err := b.shared.Folder.CheckWritable(); err != nil {
		return err
	}
	b.shared.Counters.Damage.Add(int64(len(found.problems)))
	for _, problem := range found.problems {
		b.shared.Log.Error("damage found", "detail", problem)
	}
	if found.marker == datadir.MarkerDamaged {
		b.shared.Folder.KeepMarkerAside()
	}
	// Once repaired, the definitions look trustworthy, so what they lost must be set aside first.
	b.clearOrphans(found)
	b.catalog.unrepaired, b.catalog.onPrepared = true, b.startCommitLog
	if err := b.catalog.repair(); err != nil {
		b.shared.Log.Warn("could not write to the data folder; trying again at the next declare", "error", err)
	}
	for _, name := range found.lostVHosts {
		_ = accessStore{b, "restore a vhost"}.Put(vhostPrefix+name, found.vhosts[name].encode()) // logged, and the next start tries again
	}
	b.finishDeletes(found)
	b.removeTransient()
	b.shared.Disk.Measure() // the size of segments depends on it
	b.vhosts.mqttShares = host.NewShares(&b.shared.Config.Limits)
	b.openQueues(found.queues)
	b.beginUplinks()
	// From here on a change waits for the followers, which cannot connect until the broker is open.
	if b.replicator != nil {
		b.catalog.store.Watch(b.replicator)
	}
	b.restoreRoutes(found)
	b.eachVHost((*VHost).loadMQTT)
	b.chores.reopener.done = b.chores.reopener.done && !slices.ContainsFunc(b.VHosts(), (*VHost).awaitsMQTT)
	b.shared.Disk.Check()
	return nil
}

func (b *Broker) restoreRoutes(found *inventory) {
	for _, x := range found.exchanges {
		b.vhosts.byName[x.vhostName].addExchange(x)
	}
	for _, stored := range found.bindings {
		if bound := b.findStoredBinding(stored); bound != nil {
			b.vhosts.byName[stored.vhostName].addBinding(bound)
		} else {
			b.catalog.store.Forget(stored.key)
		}
	}
}

// removeTransient deletes the files of the queues that do not outlive the broker.
func (b *Broker) removeTransient() {
	if err := b.shared.Folder.RemoveTransient(); err != nil {
		b.shared.Log.Warn("could not remove the transient queues' folder", "error", err)
		// New queues must not find the old ones' files.
		b.catalog.transientCount = rand.Uint64N(datadir.TransientID / 2)
	}
}

// clearOrphans finishes the deletes that a crash cut short, and moves aside the
// folders whose definitions were lost.
func (b *Broker) clearOrphans(found *inventory) {
	highest := b.catalog.store.Sequence()
	for _, id := range found.orphans {
		highest = max(highest, id)
		dir := b.shared.Folder.QueueDir(id)
		if b.wasDeleted(found, id) {
			found.deleted = append(found.deleted, dir)
			continue
		}
		aside, err := b.shared.Folder.SetAside(id)
		b.shared.Log.Error("damage found", "detail", dir+": no definition names this queue folder", "kept", aside)
		if err != nil {
			b.shared.Log.Warn("could not move a queue folder aside", "error", err)
		}
	}
	b.catalog.store.SkipTo(highest)
}

// finishDeletes waits for the definitions to be durable, or a power cut could
// bring a queue back without its messages and offsets.
func (b *Broker) finishDeletes(found *inventory) {
	if !b.catalog.store.Durable() {
		return
	}
	for _, dir := range found.deleted {
		if err := vfs.RemoveTree(b.shared.FS, dir); err != nil {
			b.shared.Log.Warn("could not remove a deleted queue's folder", "error", err)
		}
	}
}

// findStoredBinding returns nil unless both its ends still exist.
func (b *Broker) findStoredBinding(stored *storedBinding) *binding {
	v := b.vhosts.byName[stored.vhostName]
	if v == nil {
		return nil
	}
	bound, err := b.rules().findBinding(v, &Binding{stored.source, stored.destination, stored.toExchange, stored.routingKey, stored.arguments})
	if err != nil || int64(bound.source.id) != stored.sourceID || int64(bound.Destination.declared().id) != stored.destinationID {
		return nil
	}
	return bound
}

// openQueues recovers the queues, and then starts the clock from their stamps.
func (b *Broker) openQueues(defined []*definition) {
	queues := make([]*Queue, len(defined))
	for i, d := range defined {
		queues[i] = b.newQueue(d, b.vhosts.byName[d.vhostName])
	}
	forEachInParallel(queues, func(q *Queue) {
		if err := q.open(); err != nil {
			q.Env.Logger().Error("the queue cannot be opened, and refuses clients until it can", "error", err)
		}
	})
	var latest int64
	var unopened []string
	for _, q := range queues {
		q.register()
		latest = max(latest, q.LatestStamp())
		if q.Fault() != nil {
			unopened = append(unopened, q.messageDirs()...)
		}
	}
	if len(unopened) > 0 {
		latest = max(latest, b.shared.Store.LatestStampOfClosed(unopened))
	}
	b.chores.reopener.done = len(unopened) == 0 && b.shared.CommitLog.Kept() == nil
	if err := b.shared.Clock.Start(latest); err != nil {
		b.shared.Log.Warn("could not record the time of the start", "error", err)
	}
}
