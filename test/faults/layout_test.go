package faults

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"
)

var (
	deadQueue  = queueSpec{name: "dead", kind: classicKind}
	deadStream = queueSpec{name: "dead stream", segmentBytes: 2 << 10}
	retryQueue = queueSpec{name: "retry", kind: classicKind, ttl: 30 * time.Second, deadKey: deadStream.name}
	// deadEnds get only dead letters, and are never purged or deleted.
	deadEnds = []queueSpec{retryQueue, deadQueue, deadStream}

	durableQueue   = queueSpec{name: "durable", kind: classicKind}
	priorityQueue  = queueSpec{name: "priority", kind: classicKind, maxPriority: 2, deadKey: deadQueue.name}
	quorumQueue    = queueSpec{name: "quorum", kind: quorumKind, deliveryLimit: 1, deadKey: retryQueue.name}
	transientQueue = queueSpec{name: "transient", kind: classicKind, transient: true, deadKey: deadQueue.name}
	fleetingQueue  = queueSpec{name: "auto-delete", kind: classicKind, autoDelete: true}
	limitedQueues  = []queueSpec{
		{name: "ttl", kind: classicKind, ttl: time.Minute, deadKey: deadStream.name},
		{name: "drop-head", kind: classicKind, maxLength: 3, deadKey: deadQueue.name},
		{name: "drop-head by bytes", kind: classicKind, maxBytes: 1 << 10},
		{name: "reject-publish", kind: classicKind, maxLength: 3, overflow: "reject-publish"},
		{name: "reject-publish-dlx", kind: classicKind, maxLength: 3, overflow: "reject-publish-dlx", deadKey: retryQueue.name},
	}
	homeQueues = append([]queueSpec{durableQueue, priorityQueue, quorumQueue, transientQueue, fleetingQueue}, limitedQueues...)
	// classicQueues has each queue before those that its dead letters go to.
	classicQueues = slices.Concat(homeQueues, deadEnds)

	hub = exchangeSpec{name: "hub"}
	// The alternate exchange leads to the witness, which shows that a message came through here.
	relay     = exchangeSpec{name: "relay", autoDelete: true, alternate: "amq.fanout"}
	scratch   = exchangeSpec{name: "scratch", transient: true}
	exchanges = []exchangeSpec{hub, relay, scratch}
	witness   = queueSpec{name: "witness", kind: classicKind, transient: true}

	hubToRelay = link{hub.name, relay.name, true}
	links      = func() []link {
		all := []link{hubToRelay}
		for _, source := range [...]string{hub.name, relay.name, scratch.name, "amq.direct"} {
			for _, spec := range homeQueues {
				all = append(all, link{source: source, destination: spec.name})
			}
		}
		return all
	}()
)

func specNamed(name string) queueSpec {
	return classicQueues[slices.IndexFunc(classicQueues, func(spec queueSpec) bool { return spec.name == name })]
}

// deadPath lists the queues that the dead letters of a queue can reach.
func deadPath(spec queueSpec) (names []string) {
	for ; spec.deadKey != ""; spec = specNamed(spec.deadKey) {
		names = append(names, spec.deadKey)
	}
	return names
}

// layout is the set of queues and exchanges by name, and of bindings by key.
type layout map[string]bool

func (l layout) String() string { return fmt.Sprintf("%q", slices.Sorted(maps.Keys(l))) }

func (l layout) with(name string) layout {
	next := maps.Clone(l)
	next[name] = true
	return next
}

// without also leaves out the bindings that lose an end.
func (l layout) without(names ...string) layout {
	next := maps.Clone(l)
	for _, name := range names {
		delete(next, name)
	}
	for _, each := range links {
		if slices.Contains(names, each.source) || slices.Contains(names, each.destination) {
			delete(next, each.key())
		}
	}
	return next
}

func (l layout) afterRestart() layout { return l.without(transientQueue.name, scratch.name) }

func (l layout) bindsFrom(exchange string) bool {
	return slices.ContainsFunc(links, func(each link) bool { return each.source == exchange && l[each.key()] })
}

// stepsTo returns the layouts that a broker goes through on its way to next.
func (l layout) stepsTo(next layout) []layout {
	if l.bindsFrom(relay.name) && !next.bindsFrom(relay.name) {
		return []layout{l, next, next.without(relay.name)}
	}
	return []layout{l, next}
}

func (l layout) checkAmong(allowed []layout) error {
	if slices.ContainsFunc(allowed, func(other layout) bool { return maps.Equal(l, other) }) {
		return nil
	}
	return fmt.Errorf("the definitions are %v, and must be one of %v", l, allowed)
}

// layout asks a broker what it has, and changes no file.
func (n *node) layout() (layout, error) {
	if err := errors.Join(n.declare(witness), n.bind(link{source: relay.alternate, destination: witness.name})); err != nil {
		return nil, err
	}
	found := layout{}
	for _, spec := range classicQueues {
		if _, exists := n.count(spec.name); exists {
			found[spec.name] = true
		}
	}
	for _, spec := range exchanges {
		if n.hasExchange(spec.name) {
			found[spec.name] = true
		}
	}
	for _, each := range links {
		end := each.destination
		if each.toExchange {
			end = witness.name
		}
		if slices.Contains(n.route(each.source, each.key()), end) {
			found[each.key()] = true
		}
	}
	return found, nil
}
