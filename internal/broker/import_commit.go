package broker

import (
	"runnel/internal/broker/access"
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
func (b *batch) Delete(key string) error { return b.broker.definitions.Delete(key) }

// assignID gives the number of the change that the caller adds next, if it is durable.
func (b *batch) assignID(d *declared) {
	if d.durable {
		d.id = b.broker.definitions.Sequence() + 1 + uint64(len(b.changes))
	} else {
		d.id, _ = b.broker.newID(false) // only a stored one can fail
	}
}

// Commit makes all that was accepted, or after an error none of it (but see AtStart),
// and ends the import.
func (im *Import) Commit() error {
	err := im.store()
	if err == nil {
		im.publish()
	} else if im.atStart {
		// The file may take rights away, and a full disk must not keep them.
		_ = im.changeAccess(im.broker.access, alreadyStored{}) // only a store can fail
	}
	im.End()
	if err != nil {
		return im.broker.storageError("import definitions", err)
	}
	for _, s := range im.broker.sessionsWhere(func(s *Session) bool {
		_, listed := im.permissions[[2]string{s.user, s.vhost.name}]
		return listed
	}) {
		s.client.AccessChanged(s)
	}
	return nil
}

func (im *Import) store() error {
	b := im.broker
	if err := b.repair(); err != nil {
		return err
	}
	pending := &batch{broker: b}
	// A directory changes as it writes, so a copy finds out what is to be written.
	rehearsal, _ := access.Load(b.definitions.All())
	if err := im.changeAccess(rehearsal, pending); err != nil {
		return err
	}
	for name, v := range im.vhosts {
		if v.isNew || v.listed != nil && !sameVHost(v.Info(), *v.listed) {
			_ = pending.Put(vhostPrefix+name, v.listed.encode())
		}
	}
	for _, x := range im.exchanges {
		if pending.assignID(&x.declared); x.stored() {
			_ = pending.Put(x.keyWith(exchangePrefix), x.encode())
		}
	}
	for _, q := range im.queues {
		if pending.assignID(&q.declared); q.stored() {
			_ = pending.Put(q.keyWith(queuePrefix), q.encode())
		}
	}
	for bound := range im.bindings {
		if bound.stored() {
			_ = pending.Put(bound.encode())
		}
	}
	return im.openQueues(func() error { return b.definitions.PutAll(pending.changes) })
}

// openQueues leaves the new queues open only if then succeeds too. Opening writes nothing.
func (im *Import) openQueues(then func() error) (err error) {
	opened := 0
	for _, q := range im.queues {
		if err = q.open(q.logDamage); err != nil {
			break
		}
		opened++
	}
	if err == nil {
		err = then()
	}
	if err != nil {
		for _, q := range im.queues[:opened] {
			_ = q.close() // it has no files
		}
	}
	return err
}

func (im *Import) changeAccess(directory *access.Directory, store access.Store) error {
	for name, v := range im.vhosts {
		if v.isNew {
			if err := directory.DeletePermissionsIn(store, name); err != nil {
				return err
			}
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

// publish puts what has been stored to work. Access comes last, so that a new
// user finds everything in place.
func (im *Import) publish() {
	b := im.broker
	for _, x := range im.exchanges {
		im.vhosts[x.vhostName].addExchange(x)
	}
	for _, q := range im.queues {
		q.start()
		b.register(q)
	}
	for bound, v := range im.bindings {
		v.addBinding(&bound)
	}
	b.vhostsMu.Lock()
	for name, v := range im.vhosts {
		if v.listed != nil {
			v.info.Store(v.listed)
			b.vhostsByName[name] = v.VHost
		}
	}
	b.vhostsMu.Unlock()
	_ = im.changeAccess(b.access, alreadyStored{}) // only a store can fail
}
