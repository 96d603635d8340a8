package faults

import (
	"bytes"
	"fmt"
	"path"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"runnel/internal/broker/queue"
	"runnel/internal/config"
	"runnel/test/support/memfs"
)

func TestDefaultSettingsConfirmOnlyWhatSurvivesAPowerCut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := runningRig(t, newMachine(config.Default().Storage.Sync), queueSpec{name: "s"})
		var ids []int
		for round := range uint64(30) {
			ids = append(ids, r.publish("s", 3, 200)...)
			after := runningRig(t, r.after(powerCut, seeded(round)))
			after.wantHeld("s", ids)
			after.stop()
		}
	})
}

func TestConfirmsAcrossManyQueuesTakeOneSyncEachAndSurviveAPowerCut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const queues = 100
		r := runningRig(t, newMachine(config.SyncAlways))
		var messages []message
		for i := range queues {
			name := fmt.Sprint("queue ", i)
			r.must(r.node.declare(queueSpec{name: name}))
			r.publish(name, 1, 20)
			messages = append(messages, r.compose(name, 1, 20)...)
		}
		before := r.disk.Counts()
		if confirmed := r.offer(messages); len(confirmed) != queues {
			t.Fatalf("%d messages are confirmed", len(confirmed))
		}
		if after := r.disk.Counts(); after.Syncs-before.Syncs > queues || after.DirSyncs > before.DirSyncs {
			t.Errorf("the counts went from %+v to %+v", before, after)
		}
		r.crash(powerCut)
		r.boot()
		for _, m := range messages {
			r.wantHeld(m.queue, []int{m.id - 1, m.id})
		}
	})
}

func TestATrickleWritesLittleMoreThanItsPayload(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const queues, rounds, bodyBytes = 80, 25, 200
		r := runningRig(t, newMachine(config.SyncAlways))
		round := func() {
			for i := range queues {
				name := fmt.Sprint("queue ", i)
				r.must(r.node.declare(queueSpec{name: name}))
				r.publish(name, 1, bodyBytes)
				r.acknowledge(name, "reader", 1)
			}
			r.node.tick()
		}
		round()
		before := r.disk.Counts()
		for range rounds {
			round()
		}
		after := r.disk.Counts()
		// A message and its bookmark: each sync costs flash at least a page.
		if syncs := after.Syncs - before.Syncs + after.DirSyncs - before.DirSyncs; syncs > 2*queues*rounds {
			t.Errorf("%d messages took %d syncs", queues*rounds, syncs)
		}
		if written, payload := after.WrittenBytes-before.WrittenBytes, int64(queues*rounds*bodyBytes); written > 4*payload {
			t.Errorf("%d bytes of payload took %d", payload, written)
		}
	})
}

func TestCrashesDuringEveryStartStillLeadToOne(t *testing.T) {
	for _, cause := range [...]crash{kill, powerCut} {
		runInBubble(t, string(cause), func(t *testing.T) {
			s := newSample(t, suddenCut)
			for _, r := range [...]*rig{newRig(t, newMachine(config.SyncAlways)), s.rig(t)} {
				for nth := int64(1); r.crashDuringStart(cause, nth); nth++ {
				}
				if damage := r.node.log.damage(); len(damage) > 0 {
					t.Errorf("the log reports damage: %v", damage)
				}
				for _, spec := range sampleQueues {
					var held []int
					if r.lastID >= s.lastID {
						held = idsOf(s.held[spec.name])
					}
					r.must(r.node.declare(spec))
					r.wantHeld(spec.name, append(held, r.publish(spec.name, 1, 20)...))
				}
			}
		})
	}
}

// crashDuringStart crashes at a start's nth file operation. If it has fewer,
// the broker is left running.
func (r *rig) crashDuringStart(cause crash, nth int64) (crashed bool) {
	var operations atomic.Int64
	var wreck *machine
	r.disk.SetHook(func(op memfs.Op) error {
		if op.Kind.Changes() && operations.Add(1) == nth {
			wreck = r.after(cause, seeded(uint64(nth)))
		}
		return nil
	})
	r.boot()
	r.disk.SetHook(nil)
	if wreck != nil {
		r.abandon()
		r.machine = wreck
	}
	return wreck != nil
}

func TestEmptyNewFilesDoNotStopAStart(t *testing.T) {
	s := sharedSample(t, suddenCut)
	queue := sampleQueues[0].name
	held := s.held[queue]
	dir := path.Dir(s.newestSegment(queue))
	for _, name := range []string{
		fmt.Sprintf("%s/%020d.seg", dir, held[len(held)-1].offset+1),
		strings.TrimSuffix(s.newestSegment(queue), ".seg") + ".idx",
		dir + "/manifest.tmp", dir + "/bookmarks.tmp",
		dataDir + "/definitions.a.tmp", dataDir + "/clock.tmp", dataDir + "/FORMAT.tmp",
	} {
		runInBubble(t, path.Base(name), func(t *testing.T) {
			r := s.rig(t)
			r.writeFile(name, nil)
			r.wantSound()
			r.boot()
			ids := append(idsOf(held), r.publish(queue, 1, 20)...)
			r.restart()
			r.wantHeld(queue, ids)
		})
	}
}

func TestABookmarkPastTheEndOfACutLogStarvesNobody(t *testing.T) {
	for name, cutBack := range map[string]func(r *rig, at60 files){
		"segment cut short": func(r *rig, at60 files) {
			name := r.segments()[0]
			r.writeFile(name, at60[name])
		},
		"segment and manifest from an older copy": func(r *rig, at60 files) {
			name := r.segments()[0]
			r.writeFile(name, at60[name])
			name = path.Join(path.Dir(name), "manifest")
			r.writeFile(name, at60[name])
		},
	} {
		for restarts := range 2 {
			runInBubble(t, fmt.Sprintf("%s/%d more restarts", name, restarts), func(t *testing.T) {
				r := runningRig(t, newMachine(config.SyncAlways), queueSpec{name: "s"})
				kept := r.publish("s", 60, 50)
				r.stop()
				at60 := r.files()
				r.boot()
				r.publish("s", 40, 50)
				r.acknowledge("s", "reader", 100)
				r.stop()
				cutBack(r, at60)
				r.boot()
				fresh := r.publish("s", 10, 50)
				for range restarts {
					r.restart()
				}
				r.wantDelivered(resuming("s", "reader"), fresh)
				r.wantHeld("s", slices.Concat(kept, fresh))
			})
		}
	}
}

func TestLosingTheNewestSegmentStarvesNobody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := runningRig(t, newMachine(config.SyncAlways), queueSpec{name: "s", segmentBytes: 2 << 10})
		messages := r.compose("s", 20, 400)
		r.offer(messages)
		r.acknowledge("s", "reader", len(messages))
		r.stop()
		newest := slices.Max(r.segments())
		inNewest := slices.IndexFunc(messages, func(m message) bool { return bytes.Contains(r.files()[newest], m.body()) })
		r.must(r.disk.Remove(newest))
		r.boot()
		damage := r.node.log.damage()
		if len(damage) != 1 || damage[0]["first_lost_offset"] != fmt.Sprint(inNewest+1) || damage[0]["last_lost_offset"] != "20" {
			t.Errorf("offsets %d to 20 are lost, and the log says %v", inNewest+1, damage)
		}
		fresh := r.publish("s", 5, 400)
		r.wantDelivered(resuming("s", "reader"), fresh)
		r.wantHeld("s", append(idRange(1, inNewest), fresh...))
	})
}

func TestATagResumesAtItsFirstUnacknowledgedMessage(t *testing.T) {
	for _, how := range endings {
		runInBubble(t, how.name, func(t *testing.T) {
			r := runningRig(t, newMachine(config.SyncAlways), queueSpec{name: "s"})
			ids := r.publish("s", 20, 50)
			c, err := r.node.subscribe(subscription{queue: "s", tag: "reader"})
			r.must(err)
			got, err := c.read(5)
			r.must(err)
			c.ack(got[:3])
			c.drop()
			r.node.tick()
			how.end(r)
			r.boot()
			r.wantDelivered(resuming("s", "reader"), ids[3:])
		})
	}
}

func TestIntervalModeSyncsWithinItsInterval(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := runningRig(t, newMachine(config.SyncInterval), queueSpec{name: "s"})
		ids := r.publish("s", 1, 50)
		before := r.disk.Counts().Syncs
		for range 20 {
			ids = append(ids, r.publish("s", 1, 50)...)
		}
		r.idleFor(1, func() {})
		if syncs := r.disk.Counts().Syncs - before; syncs != 1 {
			t.Errorf("one interval took %d syncs", syncs)
		}
		r.afterSomeCuts(func(after *rig) { after.wantHeld("s", ids) })
	})
}

func TestAMessageDroppedJustBeforeItsDeliveryIsNoFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := runningRig(t, newMachine(config.SyncAlways), queueSpec{name: "s"})
		r.publish("s", 2, fileBodyBytes)
		c, err := r.node.subscribe(subscription{queue: "s", start: "first"})
		r.must(err)
		defer c.drop()
		// Without a pause the consumer holds on to the batch, and so to the second message.
		var first *queue.Delivery
		for turn := 0; first == nil && turn < maxIdleTurns; turn++ {
			first = c.source.Next()
		}
		_, err = c.identify(first)
		r.must(err)
		r.must(r.node.purge("s"))
		later := r.publish("s", 1, 10)

		got, err := c.read(everything)
		r.must(err)
		if len(got) != 1 || got[0].id != later[0] {
			t.Errorf("the consumer got %v, want only message %d", got, later[0])
		}
		if lines := r.node.log.saying("could not read messages"); len(lines) > 0 {
			t.Errorf("the log says %v", lines)
		}
	})
}
