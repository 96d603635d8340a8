package broker

import (
	"math/rand/v2"
	"slices"

	"runnel/internal/broker/inventory"
	"runnel/internal/broker/mqttstore/host"
	"runnel/internal/broker/schema"
	"runnel/internal/storage/clock"
	"runnel/internal/storage/datadir"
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
	b.shared.Counters.Damage.Add(int64(len(found.Problems)))
	for _, problem := range found.Problems {
		b.shared.Log.Error("damage found", "detail", problem)
	}
	if found.Marker == datadir.MarkerDamaged {
		b.shared.Folder.KeepMarkerAside()
	}
	// Once repaired, the definitions look trustworthy, so what they lost must be set aside first.
	found.ClearOrphans(b.shared.Log)
	b.catalog.unrepaired, b.catalog.onPrepared = true, b.startCommitLog
	if err := b.catalog.repair(); err != nil {
		b.shared.Log.Warn("could not write to the data folder; trying again at the next declare", "error", err)
	}
	for _, name := range found.LostVHosts {
		_ = accessStore{b, "restore a vhost"}.Put(schema.VHostKey(name), found.VHosts[name].Encode()) // logged, and the next start tries again
	}
	found.FinishDeletes(b.shared.Log)
	b.removeTransient()
	b.shared.Disk.Measure() // the size of segments depends on it
	b.vhosts.mqttShares = host.NewShares(&b.shared.Config.Limits)
	b.openQueues(found.Queues)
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

// readInventory puts the clock, the users, the policies and the virtual hosts in place. It writes nothing.
func (b *Broker) readInventory(source clock.Source) (*inventory.Inventory, error) {
	found, err := inventory.Read(b.shared.FS, b.shared.Folder, source)
	if err != nil {
		return nil, err
	}
	b.catalog.store, b.shared.Clock, b.access = found.Store, found.Clock, found.Access
	b.catalog.policies.Store(found.Policies)
	b.vhosts.bytes = found.Policies.Bytes()
	for _, info := range found.VHosts {
		b.vhosts.put(b, info)
	}
	return found, nil
}

func (b *Broker) restoreRoutes(found *inventory.Inventory) {
	for _, x := range found.Exchanges {
		b.vhosts.byName[x.VHost].addExchange(x.Exchange, x.Changes)
	}
	for _, stored := range found.Bindings {
		bound, err := b.rules().FindBinding(stored.VHost, &stored.Binding)
		if err == nil && int64(bound.Source.ID) == stored.SourceID && int64(bound.Destination.ID) == stored.DestinationID {
			b.vhosts.byName[stored.VHost].addBinding(bound)
		} else {
			b.catalog.store.Forget(stored.Key)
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

// openQueues recovers the queues, and then starts the clock from their stamps.
func (b *Broker) openQueues(defined []*schema.Queue) {
	queues := make([]*Queue, len(defined))
	for i, d := range defined {
		queues[i] = b.newQueue(d, b.vhosts.byName[d.VHost])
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
