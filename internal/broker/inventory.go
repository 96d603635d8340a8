package broker

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"runnel/internal/broker/access"
	"runnel/internal/broker/policy"
	"runnel/internal/storage/clock"
	"runnel/internal/storage/datadir"
	"runnel/internal/storage/definitions"
)

// inventory is what a data folder holds outside its queues.
type inventory struct {
	vhosts    map[string]VHostInfo
	queues    []*definition
	exchanges []*exchange
	bindings  []*storedBinding
	// lostVHosts are known only from what is in them.
	lostVHosts []string
	// orphans are the queue folders that no definition names.
	orphans []uint64
	// deleted are the folders of those orphans whose delete a crash cut short.
	deleted []string
	// trusted says that an orphan's queue really was deleted.
	trusted bool
	marker  datadir.Marker
	// problems describes the damage found.
	problems []string
}

// readInventory reads the marker, the clock and the definitions. It writes nothing.
func (b *Broker) readInventory(source clock.Source) (*inventory, error) {
	var c inventory
	var err error
	if c.marker, err = b.shared.Folder.ReadMarker(); err != nil {
		return nil, err
	}
	var report definitions.Report
	if b.catalog.store, report, err = definitions.Open(b.shared.FS, b.shared.Folder.Dir()); err != nil {
		return nil, err
	}
	if c.orphans, err = b.shared.Folder.QueueIDs(); err != nil {
		return nil, err
	}
	c.problems, c.trusted = report.Problems, report.Trusted
	used := b.catalog.store.Sequence() > 0 || len(c.orphans) > 0
	if c.marker == datadir.MarkerDamaged || c.marker == datadir.MarkerMissing && used {
		c.problems = append(c.problems, b.shared.Folder.MarkerPath()+": the format marker is damaged or missing")
	}
	b.shared.Clock = clock.Open(b.shared.FS, b.shared.Folder.ClockPath(), source)
	if b.shared.Clock.Damaged() {
		if c.marker == datadir.MarkerMissing && !used {
			return nil, errors.New("it holds no runnel data, and a file named clock that runnel would overwrite; choose an empty folder")
		}
		c.problems = append(c.problems, b.shared.Folder.ClockPath()+": the clock file is damaged; messages may be kept longer than their age limit")
	}
	b.readDefinitions(&c)
	defined := make(map[uint64]bool)
	for _, d := range c.queues {
		defined[d.id] = true
	}
	c.orphans = slices.DeleteFunc(c.orphans, func(id uint64) bool { return defined[id] })
	return &c, nil
}

// readDefinitions decodes the store, and puts the users, policies and virtual hosts in place.
func (b *Broker) readDefinitions(c *inventory) {
	var unreadable []string
	b.access, unreadable = access.Load(b.catalog.store.All())
	policies, unreadablePolicies := policy.Load(b.catalog.store.All())
	b.catalog.policies.Store(policies)
	b.vhosts.bytes, unreadable = policies.Bytes(), append(unreadable, unreadablePolicies...)
	c.vhosts = map[string]VHostInfo{access.DefaultVHost: {Name: access.DefaultVHost}}
	for key, value := range b.catalog.store.All() {
		if err := c.add(key, value); err != nil {
			unreadable = append(unreadable, key)
		}
	}
	for _, key := range unreadable {
		c.problems = append(c.problems, fmt.Sprintf("the definition %q cannot be understood", key))
		c.trusted = false
	}
	for _, d := range c.queues {
		c.needVHost(d.vhostName)
	}
	for _, x := range c.exchanges {
		c.needVHost(x.vhostName)
	}
	for _, name := range policies.VHosts() {
		c.needVHost(name)
	}
	for _, info := range c.vhosts {
		b.vhosts.put(b, info)
	}
}

// needVHost keeps the loss of one definition from taking a virtual host's queues with it.
func (c *inventory) needVHost(name string) {
	if _, defined := c.vhosts[name]; !defined {
		c.vhosts[name] = VHostInfo{Name: name}
		c.lostVHosts = append(c.lostVHosts, name)
		c.problems = append(c.problems, fmt.Sprintf("the definition of vhost %q is lost; what was in it is kept", name))
	}
}

// add decodes a definition.
func (c *inventory) add(key string, value []byte) error {
	switch {
	case strings.HasPrefix(key, definitions.SettingPrefix), access.Owns(key), policy.Owns(key):
	case strings.HasPrefix(key, vhostPrefix) && access.IsErased(value):
		delete(c.vhosts, key[len(vhostPrefix):])
	case strings.HasPrefix(key, vhostPrefix):
		info, err := decodeVHost(value)
		if err != nil {
			return err
		}
		c.vhosts[info.Name] = info
	case strings.HasPrefix(key, exchangePrefix):
		x, err := decodeExchange(value)
		if err != nil {
			return err
		}
		c.exchanges = append(c.exchanges, x)
		if x.delays {
			c.queues = append(c.queues, x.delayedDefinition())
		}
	case strings.HasPrefix(key, bindingPrefix):
		stored, err := decodeBinding(key, value)
		if err != nil {
			return err
		}
		c.bindings = append(c.bindings, stored)
	default:
		d, err := decodeQueue(value)
		if err != nil {
			return err
		}
		d.deleted = strings.HasPrefix(key, deletedQueuePrefix)
		c.queues = append(c.queues, d)
	}
	return nil
}

// wasDeleted reports whether an orphan is what a crash left of a delete, and
// not a queue whose definition was lost.
func (b *Broker) wasDeleted(c *inventory, orphan uint64) bool {
	return c.trusted && orphan <= b.catalog.store.Sequence()
}
