package plan

import (
	"runnel/internal/broker/access"
	"runnel/internal/broker/schema"
	"runnel/internal/storage/definitions"
)

// batch gathers changes to the definitions, to be written together.
type batch struct {
	store   *definitions.Store
	changes []definitions.Change
}

func (b *batch) Put(key string, value []byte) error {
	b.changes = append(b.changes, definitions.Change{Key: key, Value: value})
	return nil
}

// Delete takes effect at once. An import deletes only permissions that damage has orphaned.
func (b *batch) Delete(key string) error { return b.store.Delete(key) }

// assignID gives the number of the change that the caller adds next, if it is durable.
func (b *batch) assignID(d *schema.Declared, transientID func() uint64) {
	if d.Durable {
		d.ID = b.store.Sequence() + 1 + uint64(len(b.changes))
	} else {
		d.ID = transientID()
	}
}

// Changes gives the new queues and exchanges their IDs, and returns what the caller must write next.
func (d *Draft) Changes(transientID func() uint64) ([]definitions.Change, error) {
	pending := &batch{store: d.store}
	// A directory changes as it writes, so a copy finds out what is to be written.
	rehearsal, _ := access.Load(d.store.All())
	if err := d.changeAccess(rehearsal, pending); err != nil {
		return nil, err
	}
	for name, info := range d.VHosts {
		if current, exists := d.catalog.VHost(name); !exists || !current.Equal(info) {
			_ = pending.Put(schema.VHostKey(name), info.Encode())
		}
	}
	for _, x := range d.Exchanges {
		pending.assignID(&x.Declared, transientID)
		if x.Stored() {
			_ = pending.Put(x.Key(), x.Encode(nil))
		}
	}
	for _, q := range d.Queues {
		pending.assignID(&q.Declared, transientID)
		if q.Stored() {
			_ = pending.Put(q.Key(), q.Encode())
		}
	}
	for _, bound := range d.Bindings {
		if bound.Stored() {
			_ = pending.Put(bound.Encode())
		}
	}
	for q, aligned := range d.AlignedQueues {
		if changed := *q; changed.Stored() {
			changed.Changes = aligned.Sources().Changed
			_ = pending.Put(changed.Key(), changed.Encode())
		}
	}
	for x, aligned := range d.AlignedExchanges {
		if x.Stored() {
			_ = pending.Put(x.Key(), x.Encode(aligned.Changes))
		}
	}
	return append(pending.changes, d.Policies.Changes...), nil
}

// ApplyAccess puts the users and permissions into effect, and stores nothing.
func (d *Draft) ApplyAccess() {
	_ = d.changeAccess(d.access, alreadyStored{}) // only a store can fail
}

func (d *Draft) changeAccess(directory *access.Directory, store access.Store) error {
	for name := range d.newVHosts {
		if err := directory.DeletePermissionsIn(store, name); err != nil {
			return err
		}
	}
	if d.DropsGuest() {
		if err := directory.DeleteUser(store, access.Guest); err != nil {
			return err
		}
	}
	for _, user := range d.users {
		if err := directory.PutUser(store, user); err != nil {
			return err
		}
	}
	// These come first, or a new permission would be wider for a moment.
	for _, listed := range d.topics {
		for _, p := range listed {
			if err := directory.PutTopicPermission(store, p); err != nil {
				return err
			}
		}
	}
	for _, p := range d.permissions {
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
