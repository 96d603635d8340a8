package faults

import (
	"maps"
	"path"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"runnel/internal/config"
)

var (
	rankedQueue = queueSpec{name: "ranked", kind: classicKind, maxPriority: 1}
	hubToRanked = link{source: hub.name, destination: rankedQueue.name}
)

// newClassicSample also returns the messages in the order of delivery, and those that were acknowledged.
func newClassicSample(t *testing.T, how ending) (s *sample, inTurn, settled []int) {
	m := newMachine(config.SyncAlways)
	m.config.Storage.SegmentSize = 4 << 10
	r := runningRig(t, m, rankedQueue)
	r.must(r.node.declareExchange(hub))
	r.must(r.node.bind(hubToRanked))
	var writes [][]message
	for range 7 {
		messages := r.composeRanked(rankedQueue.name, 3, 320)
		r.offer(messages)
		writes = append(writes, messages)
	}
	taken := r.take(rankedQueue.name, everything)
	for i := 1; i < len(taken.got); i += 3 {
		taken.settle(acked, taken.got[i])
		settled = append(settled, taken.got[i].id)
	}
	r.syncAcks(rankedQueue.name)
	how.end(r)
	r.replayCommitLog()
	s = &sample{machine: r.machine, files: r.files(), lastID: r.lastID}
	s.locate(writes)
	return s, idsIn(taken.got), settled
}

// syncAcks is a purge of a queue that has no message ready.
func (r *rig) syncAcks(queue string) { r.must(r.node.purge(queue)) }

func TestDamageToAnyFileOfAClassicQueueCostsOnlyWhatWasHit(t *testing.T) {
	for _, how := range [...]ending{cleanStop, suddenCut} {
		t.Run(how.name, func(t *testing.T) {
			t.Parallel()
			var s *sample
			var inTurn, settled []int
			synctest.Test(t, func(t *testing.T) { s, inTurn, settled = newClassicSample(t, how) })
			for _, name := range s.files.paths() {
				for _, hurt := range injuriesTo(s.files[name], s.usedBytes(name)) {
					runInBubble(t, strings.TrimPrefix(name, dataDir+"/")+" "+hurt.name, func(t *testing.T) {
						c := damageCase{rig: s.rig(t), sample: s, path: name, hurt: hurt, clean: how.name == cleanStop.name}
						c.runClassic(inTurn, settled)
					})
				}
			}
		})
	}
}

func (c *damageCase) runClassic(inTurn, settled []int) {
	queue := rankedQueue.name
	c.inflict(c.path, c.hurt)
	changed := maps.Clone(c.sample.files)
	changed[c.path] = c.hurt.readable
	c.wantCheckToReport()

	c.boot()
	taken := c.take(queue, everything)
	got, spared := idsIn(taken.got), c.sample.spared(queue, changed)
	acksHit := path.Base(path.Dir(c.path)) == "acks" && path.Ext(c.path) == ".seg"
	want := slices.DeleteFunc(slices.Clone(inTurn), func(id int) bool {
		excused := acksHit && slices.Contains(got, id)
		return !slices.Contains(spared, id) || slices.Contains(settled, id) && !excused
	})
	if !slices.Equal(got, want) {
		c.t.Errorf("the queue delivers %v, want %v", got, want)
	}
	if slices.ContainsFunc(taken.got, func(r receipt) bool { return !r.redelivered }) {
		c.t.Errorf("not all are flagged as redelivered: %+v", taken.got)
	}
	c.wantLogToReport()
	c.wantBadBytesKept()
	if reached := c.node.route(hub.name, hubToRanked.key()); !slices.Equal(reached, []string{queue}) {
		c.t.Errorf("the binding leads to %q", reached)
	}

	// Acknowledgements must work again, and no old one may count for a new message.
	taken.settle(acked, taken.got...)
	taken.drop()
	fresh := c.offer(c.composeRanked(queue, 2, 50))
	c.restart()
	c.wantDrained(queue, []int{fresh[1], fresh[0]})
}
