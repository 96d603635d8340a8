package faults

import (
	"slices"
	"time"
)

var (
	fixtureJobs  = queueSpec{name: "jobs", kind: classicKind, maxPriority: 2, ttl: 24 * time.Hour}
	fixtureLinks = []link{hubToRelay, {source: hub.name, destination: "events"}, {source: relay.name, destination: fixtureJobs.name}}
	// fixtureDeadLink is still in the files, but its queue was deleted and declared again.
	fixtureDeadLink      = link{source: hub.name, destination: durableQueue.name}
	classicFixtureQueues = []queueSpec{fixtureJobs, durableQueue, fullQueue, heldUpQueue}
)

const firstClassicFixtureID = 201

func writeClassicFixture(r *rig) {
	for _, spec := range classicFixtureQueues {
		r.must(r.node.declare(spec))
	}
	r.must(r.node.declareExchange(hub))
	r.must(r.node.declareExchange(relay))
	for _, l := range append(fixtureLinks, fixtureDeadLink) {
		r.must(r.node.bind(l))
	}
	r.must(r.node.delete(durableQueue.name))
	r.must(r.node.declare(durableQueue))

	r.lastID = firstClassicFixtureID - 1
	r.offer(r.composeRanked(fixtureJobs.name, 9, 50))
	t := r.take(fixtureJobs.name, 4)
	t.settle(acked, t.got[1], t.got[3])
	t.drop()
	r.holdUpDeadLetter()
}

func wantClassicFixture(r *rig) {
	for _, spec := range classicFixtureQueues {
		r.must(r.node.declare(spec))
	}
	r.must(r.node.declareExchange(hub))
	r.must(r.node.declareExchange(relay))
	_, err := r.node.layout() // it sets up the witness
	r.must(err)
	for l, want := range map[link][]string{fixtureLinks[0]: {witness.name}, fixtureLinks[1]: {"events"}, fixtureLinks[2]: {fixtureJobs.name}, fixtureDeadLink: nil} {
		if got := r.node.route(l.source, l.key()); !slices.Equal(got, want) {
			r.t.Errorf("%s leads to %q, want %q", l.key(), got, want)
		}
	}

	for i, got := range r.wantDrained(fixtureJobs.name, []int{203, 209, 205, 208, 201, 204, 207}) {
		if got.redelivered != (i < 2) {
			r.t.Errorf("message %d has redelivered %t", got.id, got.redelivered)
		}
	}
	r.wantDrained(heldUpQueue.name, nil)
	r.wantDrained(fullQueue.name, []int{210})
	r.node.tick()
	if got := r.wantDrained(fullQueue.name, []int{211})[0]; got.died != "rejected" || got.queue != heldUpQueue.name {
		r.t.Errorf("the dead letter is %+v", got)
	}
}
