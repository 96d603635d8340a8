package broker

import (
	"cmp"
	"maps"
	"slices"

	"runnel/amqp"
	"runnel/internal/broker/access"
)

const maxDescriptionBytes = 4096

// VHostInfo is what is defined about a virtual host.
type VHostInfo struct {
	Name, Description string
	Tags              []string
}

// Validate says what keeps a virtual host from being stored.
func (info VHostInfo) Validate() error {
	if len(info.Description) > maxDescriptionBytes {
		return refusal("the description takes %d bytes; the limit is %d", len(info.Description), maxDescriptionBytes)
	}
	return cmp.Or(access.CheckName("a vhost's name", info.Name), access.CheckTags(info.Tags))
}

// VHost returns a virtual host by name.
func (b *Broker) VHost(name string) (*VHost, bool) {
	b.vhostsMu.RLock()
	defer b.vhostsMu.RUnlock()
	vhost, ok := b.vhostsByName[name]
	return vhost, ok
}

// VHosts returns all virtual hosts, by name.
func (b *Broker) VHosts() []*VHost {
	b.vhostsMu.RLock()
	defer b.vhostsMu.RUnlock()
	return slices.SortedFunc(maps.Values(b.vhostsByName), func(a, b *VHost) int { return cmp.Compare(a.name, b.name) })
}

// PutVHost adds a virtual host, in which nobody has a permission yet, or replaces
// one's description and tags.
func (b *Broker) PutVHost(info VHostInfo) (created bool, err error) {
	if err := info.Validate(); err != nil {
		return false, err
	}
	b.vhostChangeMu.Lock()
	defer b.vhostChangeMu.Unlock()
	b.definitionsMu.Lock()
	defer b.definitionsMu.Unlock()
	store := accessStore{b, "store a vhost"}
	v, exists := b.VHost(info.Name)
	switch limit := b.config.Limits.MaxVHosts; {
	case exists && sameVHost(v.Info(), info):
		return false, nil
	case !exists && len(b.vhostsByName) >= limit:
		return false, refusal("cannot add vhost %s: the broker has %d vhosts (limits.max_vhosts)", quoted(info.Name), limit)
	case !exists:
		// Damage may have left permissions for a namesake.
		if err := b.access.DeletePermissionsIn(store, info.Name); err != nil {
			return false, err
		}
	}
	if err := store.Put(vhostPrefix+info.Name, info.encode()); err != nil {
		return false, err
	}
	b.setVHost(info)
	return !exists, nil
}

// setVHost makes a virtual host known. The caller holds definitionsMu, or is alone.
func (b *Broker) setVHost(info VHostInfo) {
	b.vhostsMu.Lock()
	defer b.vhostsMu.Unlock()
	v := b.vhostsByName[info.Name]
	if v == nil {
		v = newVHost(b, info.Name)
		b.vhostsByName[info.Name] = v
	}
	info.Tags = slices.Clone(info.Tags)
	v.info.Store(&info)
}

// DeleteVHost closes a virtual host's connections, and removes it with all that is
// in it. Its own definition goes last: after a failure or a power cut it is there
// with what is left, and can be deleted again.
func (b *Broker) DeleteVHost(name string) error {
	b.vhostChangeMu.Lock()
	defer b.vhostChangeMu.Unlock()
	v, exists := b.VHost(name)
	if !exists {
		return noVHost(name)
	}
	// With the lock, no declare that has missed the mark is still under way.
	b.definitionsMu.Lock()
	v.deleted.Store(true)
	queues, deleted := slices.Collect(maps.Values(v.queues)), slices.Collect(maps.Values(v.deletedQueues))
	b.definitionsMu.Unlock()
	for _, s := range b.sessionsWhere(func(s *Session) bool { return s.vhost == v }) {
		s.client.AccessChanged(s)
	}
	err := inParallel(queues, func(q *Queue) error {
		_, err := q.delete(conditions{})
		return err
	})
	if err == nil {
		err = inParallel(deleted, (*Queue).removeDeleted)
	}
	if err == nil {
		err = v.undefine()
	}
	v.deleted.Store(err == nil)
	return err
}

// undefine removes a virtual host that has no queue left.
func (v *VHost) undefine() error {
	b := v.broker
	b.definitionsMu.Lock()
	defer b.definitionsMu.Unlock()
	for name, x := range v.exchanges {
		if _, builtIn := builtInExchanges[name]; !builtIn {
			if err := v.removeExchange(x); err != nil {
				return err
			}
		}
	}
	store := accessStore{b, "delete a vhost"}
	// Bindings between built-in exchanges have no ID that would tell a namesake's from them.
	for _, x := range v.exchanges {
		for bound := range x.outgoing {
			key, _ := bound.encode()
			if err := store.Delete(key); err != nil {
				return err
			}
			v.dropBindings(bindingSet{bound: {}})
		}
	}
	if err := b.access.DeletePermissionsIn(store, v.name); err != nil {
		return err
	}
	if err := access.Erase(store, vhostPrefix+v.name, v.name == access.DefaultVHost); err != nil {
		return err
	}
	b.vhostsMu.Lock()
	defer b.vhostsMu.Unlock()
	delete(b.vhostsByName, v.name)
	return nil
}

func noVHost(name string) error { return amqp.Errorf(amqp.NotFound, "no vhost %s", quoted(name)) }
