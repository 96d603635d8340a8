package broker

import (
	"cmp"
	"maps"
	"slices"
	"sync"

	"runnel/internal/broker/access"
	"runnel/internal/broker/mqttstore/host"
	"runnel/internal/broker/queue"
	"runnel/internal/broker/schema"
)

// vhostSet is the virtual hosts of a broker.
type vhostSet struct {
	// changeMu is held through the making or deleting of one.
	changeMu sync.Mutex
	// Changing byName takes catalog.mu first, so its holder may read it without mu.
	mu     sync.RWMutex
	byName map[string]*VHost
	// bytes is the memory that their queues, exchanges, bindings and policies take. catalog.mu guards it.
	bytes int64
	// mqttShares is what their MQTT stores have in common.
	mqttShares *host.Shares
}

// put makes a virtual host known, or describes it anew. The caller holds catalog.mu, or is alone.
func (set *vhostSet) put(b *Broker, info schema.VHost) {
	v := set.byName[info.Name]
	if v == nil {
		v = newVHost(b, info.Name)
	}
	set.add(v, info)
}

func (set *vhostSet) add(v *VHost, info schema.VHost) {
	info.Tags = slices.Clone(info.Tags)
	v.info.Store(&info)
	set.mu.Lock()
	defer set.mu.Unlock()
	set.byName[v.name] = v
}

// VHost returns a virtual host by name.
func (b *Broker) VHost(name string) (*VHost, bool) {
	b.vhosts.mu.RLock()
	defer b.vhosts.mu.RUnlock()
	vhost, ok := b.vhosts.byName[name]
	return vhost, ok
}

// VHosts returns all virtual hosts, by name.
func (b *Broker) VHosts() []*VHost {
	b.vhosts.mu.RLock()
	defer b.vhosts.mu.RUnlock()
	return slices.SortedFunc(maps.Values(b.vhosts.byName), func(a, b *VHost) int { return cmp.Compare(a.name, b.name) })
}

// PutVHost adds a virtual host, in which nobody has a permission yet, or replaces
// what is defined about one. Lower limits close nothing.
func (b *Broker) PutVHost(info schema.VHost) (created bool, err error) {
	b.vhosts.changeMu.Lock()
	defer b.vhosts.changeMu.Unlock()
	b.catalog.mu.Lock()
	defer b.catalog.mu.Unlock()
	store := accessStore{b, "store a vhost"}
	exists, err := b.rules().AdmitVHost(info)
	switch {
	case err != nil:
		return false, err
	case exists && b.vhosts.byName[info.Name].Info().Equal(info):
		return false, nil
	case !exists:
		// Damage may have left permissions for a namesake.
		if err := b.access.DeletePermissionsIn(store, info.Name); err != nil {
			return false, err
		}
	}
	if err := store.Put(schema.VHostKey(info.Name), info.Encode()); err != nil {
		return false, err
	}
	b.vhosts.put(b, info)
	return !exists, nil
}

// DeleteVHost closes a virtual host's connections, and removes it with all that is
// in it. Its own definition goes last: after a failure or a power cut it is there
// with what is left, and can be deleted again.
func (b *Broker) DeleteVHost(name string) error {
	b.vhosts.changeMu.Lock()
	defer b.vhosts.changeMu.Unlock()
	v, exists := b.VHost(name)
	if !exists {
		return schema.NoVHost(name)
	}
	// With the lock, no declare that has missed the mark is still under way.
	b.catalog.mu.Lock()
	v.deleted.Store(true)
	queues, deleted := slices.Collect(maps.Values(v.queues)), slices.Collect(maps.Values(v.deletedQueues))
	queues = slices.DeleteFunc(queues, func(q *Queue) bool { return q.def.Delays }) // they go with their exchanges
	b.catalog.mu.Unlock()
	b.sessions.review(func(s *Session) bool { return s.vhost == v })
	v.dropMQTT()
	err := inParallel(queues, func(q *Queue) error {
		_, err := q.delete(queue.Conditions{})
		return err
	})
	if err == nil {
		err = inParallel(deleted, (*Queue).removeDeleted)
	}
	if err == nil {
		err = b.deletePoliciesIn(name)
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
	b.catalog.mu.Lock()
	defer b.catalog.mu.Unlock()
	for _, x := range v.exchanges {
		if x.ID != 0 { // it is not built in
			if err := v.removeExchange(x); err != nil {
				return err
			}
		}
	}
	store := accessStore{b, "delete a vhost"}
	// Bindings between built-in exchanges have no ID that would tell a namesake's from them.
	for _, x := range v.exchanges {
		for bound := range x.outgoing {
			key, _ := bound.definition().Encode()
			if err := store.Delete(key); err != nil {
				return err
			}
			v.dropBindings(bindingSet{bound: {}})
		}
	}
	if err := b.access.DeletePermissionsIn(store, v.name); err != nil {
		return err
	}
	if err := access.Erase(store, schema.VHostKey(v.name), v.name == access.DefaultVHost); err != nil {
		return err
	}
	b.vhosts.mu.Lock()
	defer b.vhosts.mu.Unlock()
	delete(b.vhosts.byName, v.name)
	return nil
}
