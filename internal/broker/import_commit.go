package broker

import (
	"maps"
	"slices"

	"runnel/internal/broker/access"
	"runnel/internal/broker/errs"
	"runnel/internal/storage/definitions"
)

// batch gathers changes to the definitions, to be written together.
type batch struct {
	broker  *Broker
	changes []definitions.Change
}

func (b *batch) Put(key string, value []byte) error {
	b.changes = append(b.changes, definitions.Change{Key: key, Value: value})
	return nil
}

// Delete takes effect at once. An import deletes only permissions that damage has orphaned.
func (b *batch) Delete(key string) error { return b.broker.catalog.store.Delete(key) }

// assignID gives the number of the change that the caller adds next, if it is durable.
func (b *batch) assignID(d *declared) {
	if d.durable {
		d.id = b.broker.catalog.store.Sequence() + 1 + uint64(len(b.changes))
	} else {
		d.id, _ = b.broker.catalog.newID(false) // only a stored one can fail
	}
}

// Commit makes all that was accepted, or after an error none of it (but see AtStart),
// and ends the import.
func (im *Import) Commit() error {
	var changed []*Queue
	err := im.store()
	if err == nil {
		changed = im.activate()
	} else if im.atStart {
		// The file may take rights away, and a full disk must not keep them.
		_ = im.changeAccess(im.broker.access, alreadyStored{}) // only a store can fail
	}
	im.End()
	if err != nil {
		im.broker.applySettings(slices.Collect(maps.Keys(im.alignedQueues))) // which ends what BeginKeeping began
		if errs.Is(err, errs.Invalid) {
			return err
		}
		return im.broker.shared.StorageError("import definitions", err)
	}
	im.broker.finishEdit(im.policies, changed)
	im.broker.sessions.review(func(s *Session) bool {
		_, listed := im.permissions[userIn{s.user, s.vhost.name}]
		return listed || s.user == access.Guest
	})
	return nil
}

func (im *Import) store() error {
	b := im.broker
	if err := b.catalog.repair(); err != nil {
		return err
	}
	pending := &batch{broker: b}
	// A directory changes as it writes, so a copy finds out what is to be written.
	rehearsal, _ := access.Load(b.catalog.store.All())
	if err := im.changeAccess(rehearsal, pending); err != nil {
		return err
	}
	for name, info := range im.vhosts {
		if v, exists := b.VHost(name); !exists || !v.Info().equal(info) {
			_ = pending.Put(vhostPrefix+name, info.encode())
		}
	}
	for _, x := range im.exchanges {
		pending.assignID(&x.declared)
		if x.stored() {
			_ = pending.Put(x.keyWith(exchangePrefix), x.encode())
		}
	}
	for _, q := range im.queues {
		pending.assignID(&q.declared)
		if q.stored() {
			_ = pending.Put(q.keyWith(queuePrefix), q.encode())
		}
	}
	for bound := range im.newBindings {
		if bound.stored() {
			_ = pending.Put(bound.encode())
		}
	}
	if err := im.storeAligned(pending); err != nil {
		return err
	}
	pending.changes = append(pending.changes, im.policies.Changes...)
	policies := im.policies.Result()
	for _, q := range im.queues {
		settings, _ := b.resolveUnder(policies, q.definition, nil) // its arguments are valid
		q.SetSettings(settings)
	}
	return im.openQueues(func() error { return b.catalog.store.PutAll(pending.changes) })
}

// openQueues leaves the new queues open only if then succeeds too. Opening writes nothing.
func (im *Import) openQueues(then func() error) (err error) {
	opened := 0
	for _, q := range im.queues {
		if err = q.open(); err != nil {
			break
		}
		opened++
	}
	if err == nil {
		err = then()
	}
	if err != nil {
		for _, q := range im.queues[:opened] {
			_ = q.Close() // it has no files
		}
	}
	return err
}

func (im *Import) changeAccess(directory *access.Directory, store access.Store) error {
	for name := range im.newVHosts {
		if err := directory.DeletePermissionsIn(store, name); err != nil {
			return err
		}
	}
	if im.DropsGuest() {
		if err := directory.DeleteUser(store, access.Guest); err != nil {
			return err
		}
	}
	for _, user := range im.users {
		if err := directory.PutUser(store, user); err != nil {
			return err
		}
	}
	// These come first, or a new permission would be wider for a moment.
	for _, listed := range im.topics {
		for _, p := range listed {
			if err := directory.PutTopicPermission(store, p); err != nil {
				return err
			}
		}
	}
	for _, p := range im.permissions {
		if err := directory.PutPermission(store, p); err != nil {
			return err
		}
	}
	return nil
}

// alreadyStored is the store of changes that have been written.
type alreadyStored struct{}

func (alreadyStored) Put(string, []byte) error { return nil }
func (alreadyStored) Delete(string) error      { return nil }

// activate puts what has been stored to work. New limits come once their dead letters have
// a route, and access comes last, so that a new user finds everything in place.
func (im *Import) activate() (changed []*Queue) {
	b := im.broker
	for _, x := range im.exchanges {
		v, _ := im.vhost(x.vhostName)
		v.addExchange(x)
	}
	for _, q := range im.queues {
		q.start()
		q.register()
	}
	for bound, v := range im.newBindings {
		v.addBinding(&bound)
	}
	for name, info := range im.vhosts {
		v, _ := im.vhost(name)
		b.vhosts.add(v, info)
	}
	changed = im.activateChanges()
	_ = im.changeAccess(b.access, alreadyStored{}) // only a store can fail
	return changed
}
