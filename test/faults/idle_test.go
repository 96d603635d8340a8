package faults

import (
	"path"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"runnel/internal/broker"
	"runnel/internal/config"
	"runnel/test/support/memfs"
)

// busyRig has streams with every kind of limit, and a bookmark in each.
func busyRig(t *testing.T, syncMode string) *rig {
	m := newMachine(syncMode)
	m.config.Storage.Budget = 1 << 30
	r := runningRig(t, m, workloadQueues...)
	for _, spec := range workloadQueues {
		r.publish(spec.name, 20, 400)
		r.acknowledge(spec.name, "reader", 2)
	}
	return r
}

// idleFor lets both the machine's clock and the broker's timers run.
func (r *rig) idleFor(seconds int, eachSecond func()) {
	for range seconds {
		r.clock.Advance(time.Second)
		time.Sleep(time.Second)
		synctest.Wait()
		eachSecond()
	}
	synctest.Wait()
}

func (r *rig) wantNoWritesFor(seconds int, eachSecond func()) {
	r.wantNoWritesDuring(func() { r.idleFor(seconds, eachSecond) })
}

func (r *rig) wantNoWritesDuring(wait func()) {
	var first sync.Once
	r.disk.SetHook(func(op memfs.Op) error {
		if op.Kind.Changes() {
			first.Do(func() { r.t.Errorf("%s of %s", op.Kind, op.Path) })
		}
		return nil
	})
	wait()
	r.disk.SetHook(nil)
}

// Nothing but the broker's own tickers and timers runs here.
func TestIdleBrokerWritesNothingForADay(t *testing.T) {
	for _, mode := range syncModes {
		runInBubble(t, mode, func(t *testing.T) {
			r := newRig(t, newMachine(mode))
			r.config.Storage.Budget = 1 << 30
			var err error
			r.node, err = openNode(broker.Options{Config: r.config, FS: r.disk, Clock: runningClock{r.clock, time.Now()}})
			r.must(err)
			for _, spec := range workloadQueues {
				r.must(r.node.declare(spec))
				r.publish(spec.name, 20, 400)
				r.acknowledge(spec.name, "reader", 2)
				c, err := r.node.subscribe(resuming(spec.name, "reader"))
				r.must(err)
				defer c.drop()
			}
			for _, spec := range []queueSpec{durableQueue, {name: "aging", kind: classicKind, ttl: 7 * 24 * time.Hour}} {
				r.must(r.node.declare(spec))
				r.publish(spec.name, 3, 100)
				r.settle(spec.name, 1, acked)
			}
			time.Sleep(2 * r.config.Storage.CompressAfter) // which writes, once
			r.wantNoWritesDuring(func() { time.Sleep(25 * time.Hour) })
		})
	}
}

func TestIdleBrokerWritesNothing(t *testing.T) {
	for _, mode := range syncModes {
		runInBubble(t, mode, func(t *testing.T) {
			r := busyRig(t, mode)
			var consumers []*consumer
			for _, spec := range workloadQueues {
				for _, tag := range [...]string{"", "reader", "waiter"} {
					c, err := r.node.subscribe(resuming(spec.name, tag))
					r.must(err)
					defer c.drop()
					consumers = append(consumers, c)
				}
			}
			poll := func() {
				for _, c := range consumers {
					_, err := c.read(everything)
					r.must(err)
				}
			}
			// By then the stream with an age limit is empty, which must be quiet too.
			r.idleFor(70, poll)
			r.wantHeld("by age", nil)
			r.wantNoWritesFor(100, poll)
		})
	}
}

func TestIdleClassicQueuesWriteNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		aging := queueSpec{name: "aging", kind: classicKind, ttl: time.Hour}
		r := runningRig(t, newMachine(config.SyncAlways), aging, durableQueue, transientQueue, heldUpQueue, fullQueue)
		r.publish(aging.name, 3, 100)
		r.publish(transientQueue.name, 3, 100)
		expiring := r.compose(transientQueue.name, 1, 100)
		expiring[0].expiration = "3600000"
		r.offer(expiring)
		r.publish(durableQueue.name, 3, 100)
		r.settle(durableQueue.name, 2, acked)
		r.take(durableQueue.name, 1)
		filling, heldUp := r.holdUpDeadLetter()
		poll := func() { r.take(heldUpQueue.name, everything).drop() }
		r.idleFor(3, poll)
		r.wantNoWritesFor(100, poll)

		r.restart()
		r.wantNoWritesFor(100, poll)
		r.wantDrained(fullQueue.name, filling)
		r.node.tick()
		r.wantDrained(fullQueue.name, heldUp)
	})
}

func TestIdleRestartWritesOnlyTheClock(t *testing.T) {
	for _, mode := range syncModes {
		runInBubble(t, mode, func(t *testing.T) {
			r := busyRig(t, mode)
			r.stop()
			before := r.files()
			r.disk.SetHook(func(op memfs.Op) error {
				if (op.Kind == memfs.OpWrite || op.Kind == memfs.OpTruncate) && path.Base(op.Path) != "clock" {
					t.Errorf("%s of %s", op.Kind, op.Path)
				}
				return nil
			})
			r.boot()
			r.pass(time.Second)
			_, err := r.node.survey()
			r.must(err)
			r.stop()
			if changed := before.changedIn(r.files()); len(changed) > 0 {
				t.Errorf("%q changed", changed)
			}
		})
	}
}
