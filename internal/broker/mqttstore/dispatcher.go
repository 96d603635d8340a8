package mqttstore

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"runnel/internal/broker/mqttstore/backlog"
	"runnel/internal/broker/mqttstore/host"
	"runnel/internal/broker/mqttstore/terms"
	"runnel/internal/broker/queue"
	"runnel/internal/mqtt/topic"
	"runnel/internal/storage/seglog"
)

// dispatcher is the log of messages, and the subscriptions by which they find their sessions.
type dispatcher struct {
	env   *host.Env
	queue *queue.Queue
	log   *seglog.Log
	// dispatched is the offset below which every message is in its backlogs. It changes under appendMu.
	dispatched atomic.Int64
	// appendedBytes is what a recovery would have to match again.
	appendedBytes atomic.Int64
	subscriptions atomic.Int64

	// appendMu is held while messages are appended and dispatched. Changing what follows takes
	// it and then mu, so that routing never waits for the disk.
	appendMu sync.Mutex
	mu       sync.RWMutex
	filters  topic.Tree[filter]
	groups   map[string]*group
	// sequence numbers the messages that have been dispatched.
	sequence uint64
}

// filter is all that subscribe with one pattern.
type filter struct {
	subscriptions []*subscription
	groups        []*group
	// storing counts the subscriptions, shared ones too, whose QoS is not 0.
	storing int
}

func (d *dispatcher) init(env *host.Env, q *queue.Queue) {
	d.env, d.queue, d.log, d.groups = env, q, q.Parts.Logs[0], make(map[string]*group)
}

func (d *dispatcher) wants(key []byte) bool {
	if d.subscriptions.Load() == 0 {
		return false
	}
	var found [16]*filter
	d.mu.RLock()
	matches := len(d.filters.Match(found[:0], key))
	d.mu.RUnlock()
	return matches > 0 && topic.Valid(key)
}

func (d *dispatcher) lock() {
	d.appendMu.Lock()
	d.mu.Lock()
}

func (d *dispatcher) unlock() {
	d.mu.Unlock()
	d.appendMu.Unlock()
}

// subscribe puts a new subscription to work from now on. The caller holds its session's mu, as for those below.
func (d *dispatcher) subscribe(sub *subscription) {
	d.lock()
	defer d.unlock()
	sub.Since = d.dispatched.Load()
	d.add(sub)
}

// add needs both locks, unless the caller is alone.
func (d *dispatcher) add(sub *subscription) {
	s := sub.session
	if s.subscriptions == nil {
		s.subscriptions = make(map[string]*subscription)
	}
	s.subscriptions[sub.Filter] = sub
	if sub.Kind != terms.Plain {
		s.others = append(s.others, sub)
	}
	if sub.Kind == terms.Replaying {
		return
	}
	f := d.filters.Get(sub.Pattern)
	if f == nil {
		f = new(filter)
		d.filters.Put(sub.Pattern, f)
	}
	if sub.Kind == terms.Plain {
		s.plain.Add(&sub.Terms)
		sub.at, f.subscriptions = len(f.subscriptions), append(f.subscriptions, sub)
	} else {
		d.join(sub, f)
	}
	d.countStoring(sub, 1)
	d.subscriptions.Add(1)
}

func (d *dispatcher) join(sub *subscription, f *filter) {
	g := d.groups[sub.Filter]
	if g == nil {
		g = &group{filter: sub.Filter, backlog: backlog.Backlog{Serial: backlog.NewSerial()}}
		d.groups[sub.Filter] = g
	}
	if len(g.members) == 0 {
		g.pattern, f.groups = sub.Pattern, append(f.groups, g)
		d.env.Shares.Backlogs.Add(1)
	}
	g.backlog.Lock()
	defer g.backlog.Unlock()
	sub.member.group, g.members = g, append(g.members, sub)
}

func (d *dispatcher) countStoring(sub *subscription, change int) {
	if sub.QoS == 0 || sub.Kind == terms.Replaying {
		return
	}
	d.filters.Get(sub.Pattern).storing += change
	if sub.Kind == terms.Shared {
		sub.member.group.storing += change
	}
}

// replace gives a subscription the options of another with its filter. No message is lost by that.
func (d *dispatcher) replace(sub, wanted *subscription) {
	d.lock()
	defer d.unlock()
	switch {
	case sub.QoS > 0 && wanted.QoS == 0:
		sub.StoredUntil = d.dispatched.Load()
	case sub.QoS == 0 && sub.StoredUntil == 0:
		sub.Since = d.dispatched.Load()
	}
	d.countStoring(sub, -1)
	sub.SetOptions(wanted.Options())
	sub.ID = wanted.ID
	d.countStoring(sub, 1)
}

func (d *dispatcher) unsubscribe(sub *subscription) {
	d.lock()
	defer d.unlock()
	s := sub.session
	delete(s.subscriptions, sub.Filter)
	s.others, s.retaining = without(s.others, sub), without(s.retaining, sub)
	if sub.Kind == terms.Replaying {
		return
	}
	d.countStoring(sub, -1)
	d.subscriptions.Add(-1)
	f := d.filters.Get(sub.Pattern)
	if sub.Kind == terms.Plain {
		s.plain.Remove(&sub.Terms)
		last := len(f.subscriptions) - 1
		moved := f.subscriptions[last]
		f.subscriptions[sub.at], moved.at = moved, sub.at
		f.subscriptions = slices.Delete(f.subscriptions, last, last+1)
	} else {
		d.leave(sub, f)
	}
	if len(f.subscriptions)+len(f.groups) == 0 {
		d.filters.Put(sub.Pattern, nil)
	}
}

func (d *dispatcher) leave(sub *subscription, f *filter) {
	sub.member.attach(nil)
	g := sub.member.group
	g.backlog.Lock()
	defer g.backlog.Unlock()
	g.members = without(g.members, sub)
	if len(g.members) == 0 {
		delete(d.groups, g.filter)
		g.stored, f.groups = false, without(f.groups, g)
		d.env.Shares.Backlogs.Add(-1)
	}
}

func (d *dispatcher) allGroups() []*group {
	d.mu.RLock()
	defer d.mu.RUnlock()
	return slices.Collect(maps.Values(d.groups))
}
