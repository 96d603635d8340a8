package faults

import (
	"fmt"
	"path"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"runnel/internal/broker"
	"runnel/internal/config"
	"runnel/test/support/memfs"
)

// awaitReopening gives the broker the ticks in which it sees new room, and uses it.
func (n *node) awaitReopening() error {
	for range 3 {
		if len(n.broker.Unopened()) > 0 {
			n.tick()
			synctest.Wait()
		}
	}
	if left := n.broker.Unopened(); len(left) > 0 {
		return fmt.Errorf("%s has not come back: %w", left[0], left[0].Fault())
	}
	return nil
}

// waitingRig has twenty streams, of which some wait on a full disk for their replay.
func waitingRig(t *testing.T) (r *rig, queues []string, held map[string][]int) {
	r = runningRig(t, newMachine(config.SyncAlways))
	queues, held = r.declareMany(20), map[string][]int{}
	for _, name := range queues {
		r.must(r.node.bind(link{source: "amq.fanout", destination: name}))
	}
	r.publishToEach(queues, held)
	r.cutAllUnsynced()
	r.disk.SetCapacity(0)
	r.boot()
	time.Sleep(5 * time.Minute)
	if len(r.node.broker.Unopened()) == 0 {
		t.Fatal("every queue was replayed")
	}
	return r, queues, held
}

func TestQueuesThatWaitedForRoomComeBackByThemselves(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, queues, held := waitingRig(t)
		r.disk.SetCapacity(1 << 30)
		r.must(r.node.awaitReopening())
		r.wantAllHeld(held)

		r.publishToEach(queues, held)
		r.publishToEach(queues, held)
		before := r.disk.Counts()
		r.publishToEach(queues, held)
		if syncs := r.disk.Counts().Syncs - before.Syncs; syncs > 4 {
			t.Errorf("the commit log is not in use again: %d syncs", syncs)
		}
		vhost, _ := r.node.broker.VHost("/")
		routed, err := vhost.NewSession().Publish(broker.NewPublication("amq.fanout", "", nil, []byte("to all")))
		if !routed || err != nil {
			t.Errorf("the bindings do not lead to the reopened queues: %v", err)
		}
		for _, name := range queues {
			r.must(r.node.purge(name))
			held[name] = nil
		}
		r.publishToEach(queues, held)
		r.crash(powerCut)
		r.wantSound()
		r.boot()
		r.wantAllHeld(held)
	})
}

func TestAQueueThatWaitsForRoomCanBeDeleted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, _, held := waitingRig(t)
		q := r.node.broker.Unopened()[0]
		if r.node.deleteIfEmpty(q.Name()) == nil {
			t.Fatal("it counts as empty")
		}
		r.must(r.node.delete(q.Name()))
		delete(held, q.Name())
		r.disk.SetCapacity(1 << 30)
		r.must(r.node.awaitReopening())
		if _, err := r.disk.List(q.Env.Dir()); err == nil {
			t.Error("the replay has made its folder again")
		}
		r.wantAllHeld(held)
	})
}

// largeWaitingRig has a stream that fills the disk, and whose last messages are only in the commit log.
func largeWaitingRig(t *testing.T) (r *rig, large string, held map[string][]int) {
	r = runningRig(t, newMachine(config.SyncAlways))
	queues := r.declareMany(2)
	large, held = queues[0], map[string][]int{}
	held[large] = r.publish(large, 10, 100<<10)
	for range 4 {
		messages := slices.Concat(r.compose(large, 1, 40<<10), r.compose(queues[1], 1, 100))
		r.offer(messages)
		for _, m := range messages {
			held[m.queue] = append(held[m.queue], m.id)
		}
	}
	return r, large, held
}

// cutUntilWaiting cuts the power so that the queue cannot be replayed, and boots on a full disk.
func (r *rig) cutUntilWaiting(name string) {
	var cuts []*machine
	for seed := range uint64(20) {
		cuts = append(cuts, r.after(powerCut, seeded(seed)))
	}
	for _, cut := range cuts {
		r.abandon()
		r.machine = cut
		r.disk.SetCapacity(0)
		r.boot()
		if r.waitsForRoom(name) {
			return
		}
	}
	r.t.Fatal("the queue was replayed after every cut")
}

// waitsForRoom reports whether a queue's part of the commit log could not be replayed yet.
func (r *rig) waitsForRoom(name string) bool {
	return slices.ContainsFunc(r.node.broker.Unopened(), func(q *broker.Queue) bool { return q.Name() == name })
}

func TestAQueueThatWaitsForRoomCanBePurged(t *testing.T) {
	for _, how := range endings {
		runInBubble(t, how.name, func(t *testing.T) {
			r, large, held := largeWaitingRig(t)
			seen := r.read(subscription{queue: large})
			r.cutUntilWaiting(large)
			r.must(r.node.purge(large))
			if bytes := r.queueBytes(); bytes > 100<<10 {
				t.Errorf("the queues still take %d bytes", bytes)
			}
			r.disk.SetCapacity(1 << 30)
			how.end(r)
			r.wantSound()
			r.boot()
			held[large] = r.publish(large, 1, 100)
			r.wantAllHeld(held)
			if next := r.read(subscription{queue: large}); next[0].offset <= seen[len(seen)-1].offset {
				t.Errorf("offset %d is used again", next[0].offset)
			}
		})
	}
}

func TestAQueueWhoseSegmentCouldNotBeOpenedComesBack(t *testing.T) {
	for _, cause := range []error{syscall.EIO, syscall.EMFILE, syscall.EACCES} {
		runInBubble(t, cause.Error(), func(t *testing.T) {
			r, _, held := largeWaitingRig(t)
			victim := r.segments()[0]
			r.cutAllUnsynced()
			var mended atomic.Bool
			r.disk.SetHook(func(op memfs.Op) error {
				if op.Kind == memfs.OpOpen && path.Dir(op.Path) == path.Dir(victim) && !mended.Load() {
					return cause
				}
				return nil
			})
			r.boot()
			time.Sleep(time.Hour)
			if len(r.node.broker.Unopened()) != 1 {
				t.Fatalf("%v could not be opened", r.node.broker.Unopened())
			}
			mended.Store(true)
			time.Sleep(time.Minute)
			r.wantAllHeld(held)
		})
	}
}

// Were the clock to start behind them, the next start would have to jump, and age all newer messages.
func TestTheClockStartsFromTheStampsOfAQueueThatWaits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, large, held := largeWaitingRig(t)
		r.clock.Advance(30 * 24 * time.Hour)
		r.publishToEach([]string{large, "s1"}, held)
		r.must(r.node.delete("s1"))
		r.cutUntilWaiting(large)
		_, now := r.node.broker.Unopened()[0].Env.Clock.Now()
		if age := time.Duration(now) * time.Millisecond; age < 30*24*time.Hour {
			t.Errorf("the clock has gone back to %v", age)
		}
	})
}

func TestDeletingANewQueueSyncsNoneOfItsFiles(t *testing.T) {
	r := runningRig(t, newMachine(config.SyncAlways))
	queues := r.declareMany(2)
	r.publishToEach(queues, map[string][]int{})
	r.disk.SetHook(func(op memfs.Op) error {
		if (op.Kind == memfs.OpSync || op.Kind == memfs.OpSyncDir) && strings.Contains(op.Path, "/queues") {
			t.Errorf("%s of %s", op.Kind, op.Path)
		}
		return nil
	})
	r.must(r.node.delete(queues[0]))
	r.disk.SetHook(nil)
}
