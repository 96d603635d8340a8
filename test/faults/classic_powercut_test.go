package faults

import (
	"path"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"runnel/internal/config"
	"runnel/test/support/memfs"
)

var (
	second     = wait(time.Second)
	halfMinute = wait(31 * time.Second)
)

// settlingTour frees segments from behind a held message, and purges around it.
func settlingTour() []operation {
	q := durableQueue
	return append(setUp(q), send(q), hold(q), send(q), send(q), finish(q, acked), second, send(q), purgeQueue(q), send(q), work(q),
		crashNow(kill), send(q), finish(q, requeued), send(q), stopCleanly, finish(q, acked), second)
}

func compactingTour() []operation {
	q := priorityQueue
	return append(setUp(q), send(q), hold(q), churn(q), send(q), second, work(q), release(q), stopCleanly)
}

// dyingTour sends messages down a chain that ends in a stream.
func dyingTour() []operation {
	q := quorumQueue
	return append(setUp(q), send(q), second, finish(q, requeued), finish(q, requeued), second, send(q), finish(q, rejected),
		crashNow(kill), second, halfMinute, second)
}

func limitsTour() (script []operation) {
	for _, q := range limitedQueues {
		script = slices.Concat(script, setUp(q), []operation{send(q), send(q), halfMinute, halfMinute, deleteQueue(q)})
	}
	return script
}

// routingTour deletes and redeclares each end of a binding.
func routingTour() []operation {
	q, fleeting := durableQueue, fleetingQueue
	fromHub, fromRelay := link{source: hub.name, destination: q.name}, link{source: relay.name, destination: fleeting.name}
	return append(setUp(q, fleeting, transientQueue), declareExchange(hub), declareExchange(relay), declareExchange(scratch),
		bind(fromHub), bind(fromRelay), bind(hubToRelay), bind(link{source: scratch.name, destination: q.name}),
		bind(link{source: hub.name, destination: transientQueue.name}), send(transientQueue), send(q),
		deleteQueue(q), declareQueue(q), bind(fromHub), deleteExchange(hub), declareExchange(hub), bind(hubToRelay),
		deleteQueue(fleeting), declareExchange(relay), crashNow(kill), bind(fromHub), unbind(fromHub), stopCleanly)
}

// classicTours have between them every operation, which a few random scripts may not.
var classicTours = []struct {
	name   string
	script func() []operation
	// removes matches a file that the tour must remove, or else it has missed its point.
	removes string
}{
	{"settling", settlingTour, "queues/*/*.seg"},
	{"compacting", compactingTour, "queues/*/acks/*.seg"},
	{"dying", dyingTour, "queues/*/*.seg"},
	{"limits", limitsTour, "queues/*/manifest"},
	{"routing", routingTour, "transient-queues/*/*.seg"},
}

func TestPowerCutsDuringEveryKindOfClassicOperation(t *testing.T) {
	for i, tour := range classicTours {
		// The modes differ only in when a publish is confirmed, so the tours take turns.
		mode := syncModes[(uint64(i)+*firstSeed+1)%2]
		t.Run(tour.name+"/"+mode, func(t *testing.T) {
			t.Parallel()
			w, removed := newClassicWorkload(mode, *firstSeed), false
			w.cutEverywhere = true
			w.interfere = func(op memfs.Op) error {
				matches, _ := path.Match(dataDir+"/"+tour.removes, op.Path)
				removed = removed || matches && op.Kind == memfs.OpRemove
				return nil
			}
			if violation := w.runInBubble(t, tour.script()); violation != nil {
				t.Fatal(violation)
			}
			if !removed {
				t.Errorf("the script removes no %s", tour.removes)
			}
			t.Logf("examined %d power cuts and %d kills", w.cuts, w.kills)
		})
	}
}

func TestPowerCutsExposeASkippedSyncOfAClassicQueue(t *testing.T) {
	q := priorityQueue
	rejecting := append(setUp(q), send(q), second, finish(q, rejected), second, second, stopCleanly)
	for _, c := range []struct {
		name, mode string
		script     []operation
		// skipped is part of the paths whose syncs do nothing.
		skipped, want string
	}{
		{"messages", config.SyncAlways, settlingTour(), "queues/1/0", "is lost"},
		{"acknowledgements", config.SyncAlways, settlingTour(), "acks/0", "is back"},
		{"a priority's messages", config.SyncAlways, rejecting, "priority-", "is lost"},
		{"dead letters", config.SyncAlways, rejecting, "queues/1/0", "is lost"},
		{"dead letters in interval mode", config.SyncInterval, rejecting, "queues/1/0", "is lost"},
		{"definitions", config.SyncAlways, routingTour(), "definitions", "the definitions are"},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			for seed := range uint64(20) {
				w := newClassicWorkload(c.mode, seed)
				// The model must notice by itself, without the broker's reports of damage.
				w.cutEverywhere, w.model.diskFailed = true, true
				w.interfere = func(op memfs.Op) error {
					if op.Kind == memfs.OpSync && strings.Contains(op.Path, c.skipped) {
						return memfs.ErrSkip
					}
					return nil
				}
				if violation := w.runInBubble(t, c.script); violation != nil && strings.Contains(violation.Error(), c.want) {
					return
				}
			}
			t.Errorf("no workload found %q", c.want)
		})
	}
}

func TestFreeingBehindAHeldMessageVouchesForNothingUnsynced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newMachine(config.SyncInterval)
		m.config.Storage.SegmentSize = classicSegmentBytes
		r := runningRig(t, m, durableQueue)
		r.publish(durableQueue.name, 8, 400)
		r.take(durableQueue.name, 1)
		r.settle(durableQueue.name, 6, acked)
		r.node.tick()
		for seed := range uint64(16) {
			newRig(t, r.after(powerCut, seeded(seed))).wantSound()
		}
	})
}
