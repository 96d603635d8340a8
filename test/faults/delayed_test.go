package faults

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"runnel/internal/broker"
	"runnel/internal/config"
	"runnel/internal/order"
	"runnel/test/support/memfs"
)

func delayed(word string, by time.Duration) note {
	return note{word, arguments("x-delay", int(by.Milliseconds()))}
}

// delayingRig has the exchange "later", which leads to the queue "due".
func delayingRig(t *testing.T, m *machine, queueArguments ...any) *rig {
	r := runningRig(t, m)
	r.declareWith("due", queueArguments...)
	r.declareFeeding("later", "x-delayed-message", arguments("x-delayed-type", "direct"), "due")
	return r
}

// elapse is pass, with time for the timer of a delayed exchange.
func (r *rig) elapse(d time.Duration) {
	r.pass(d)
	r.node.tick()
}

func (r *rig) later() broker.ExchangeInfo {
	vhost, _ := r.node.broker.VHost("/")
	info, _ := vhost.Exchange("later")
	return info
}

func TestDelayedMessagesLeaveInTheOrderOfTheirTimes(t *testing.T) {
	for _, how := range endings {
		runInBubble(t, how.name, func(t *testing.T) {
			r := delayingRig(t, newMachine(config.SyncAlways))
			r.post("later", delayed("d", 4*time.Hour), delayed("c", 3*time.Hour), delayed("a", time.Hour), delayed("now", 0), delayed("b", 2*time.Hour))
			r.elapse(time.Hour - time.Second)
			r.wantWords("due", "now")
			r.elapse(2 * time.Second)
			r.wantWords("due", "a")
			r.elapse(time.Second) // for the sync of the acknowledgements
			how.end(r)
			r.clock.Advance(150 * time.Minute)
			r.boot()
			r.wantWords("due", "b c")
			if held := r.later().Delayed; held != 1 {
				t.Errorf("the exchange says that it holds %d", held)
			}
			r.elapse(time.Hour)
			r.wantWords("due", "d")
		})
	}
}

func TestAWrongClockMovesNoDelayedMessage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := delayingRig(t, newMachine(config.SyncAlways))
		r.post("later", delayed("a", time.Hour), delayed("b", 3*time.Hour), delayed("c", 5*time.Hour))
		r.clock.StepWall(year)
		r.elapse(time.Minute)
		r.wantWords("due", "")
		r.clock.StepWall(-2 * year)
		r.elapse(time.Hour)
		r.wantWords("due", "a")

		r.clock.StepWall(year)
		r.restart()
		r.post("later", delayed("d", time.Hour))
		r.stop()
		r.bootIn1970(30 * time.Hour)
		r.elapse(59 * time.Minute)
		r.wantWords("due", "")
		r.elapse(2 * time.Hour)
		r.wantWords("due", "d b")
	})
}

func TestTimeSwitchedOffCountsForDelaysOnceTheDateIsKnown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := delayingRig(t, newMachine(config.SyncAlways))
		r.post("later", delayed("b", 3*time.Hour), delayed("a", time.Hour))
		r.stop()
		correct := r.bootIn1970(2 * time.Hour)
		r.post("later", delayed("new", 30*time.Minute))
		r.elapse(time.Minute)
		r.wantWords("due", "")
		correct()
		r.elapse(time.Minute)
		r.wantWords("due", "a")
		r.elapse(time.Hour)
		r.wantWords("due", "new b")
	})
}

func TestMoreDelayedMessagesThanAreKeptInOrderLeaveInOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const count = 9000
		m := newMachine(config.SyncAlways)
		m.config.Limits.Memory = 64 * count
		r, rng := delayingRig(t, m), seeded(1)
		var notes []note
		var want []string
		for i := range count {
			minutes := 1 + rng.IntN(50)
			want = append(want, fmt.Sprintf("%02d-%04d", minutes, i))
			notes = append(notes, delayed(want[i], time.Duration(minutes)*time.Minute))
		}
		order.Sort(want, strings.Compare)
		r.post("later", notes...)
		if confirms := r.mail("later", delayed("surplus", time.Minute)); confirms.AllStored() || !strings.Contains(fmt.Sprint(confirms.Refusal()), "limits.memory") {
			t.Errorf("one beyond the limit is refused with %v", confirms.Refusal())
		}
		r.elapse(20*time.Minute + time.Second)
		r.restart()
		r.elapse(time.Hour)
		r.wantWords("due", strings.Join(want, " "))
		r.post("later", notes...)
	})
}

func TestNoPowerCutLosesADelayedMessageOrSendsItEarly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		type cut struct {
			*machine
			confirmed []string
		}
		var mu sync.Mutex
		var cuts []cut
		var confirmed []string
		m, rng := newMachine(config.SyncAlways), seeded(1)
		m.config.Storage.SegmentSize = 4 << 10
		r := delayingRig(t, m)
		m.disk.SetHook(func(op memfs.Op) error {
			mu.Lock()
			defer mu.Unlock()
			if op.Kind.Changes() {
				cuts = append(cuts, cut{m.after(powerCut, rng), slices.Clone(confirmed)})
			}
			return nil
		})
		for i := range 4 {
			soon, late := fmt.Sprint("soon", i), fmt.Sprint("late", i)
			r.post("later", delayed(late, year), delayed(soon+strings.Repeat(" ", 3000), time.Duration(4-i)*time.Minute))
			mu.Lock()
			confirmed = append(confirmed, soon, late)
			mu.Unlock()
			r.elapse(45 * time.Second)
		}
		r.elapse(5 * time.Minute)
		m.disk.SetHook(nil)
		r.stop()
		for i, c := range cuts {
			if found, err := c.check(); err != nil || len(found.problems) > 0 {
				t.Fatalf("cut %d: the check says %v, %v", i, found.problems, err)
			}
			r.machine = c.machine
			r.boot()
			r.elapse(time.Hour)
			got := r.takeWords("due")
			if strings.Contains(fmt.Sprint(got), "late") {
				t.Fatalf("cut %d: %v came within an hour", i, got)
			}
			r.elapse(year)
			got = append(got, r.takeWords("due")...)
			if slices.ContainsFunc(c.confirmed, func(word string) bool { return !slices.Contains(got, word) }) {
				t.Fatalf("cut %d: of %v, only %v came", i, c.confirmed, got)
			}
			r.stop()
		}
	})
}

func TestDelayedMessagesThatFillTheDiskStillLeave(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newMachine(config.SyncAlways)
		m.disk.SetCapacity(4 << 20)
		m.config.Storage.Reserve = 512 << 10
		r, sent := delayingRig(t, m), 0
		for r.node.broker.Alarm() == nil {
			r.post("later", delayed(strings.Repeat("x", 20<<10), time.Minute))
			sent++
		}
		for got, ticks := 0, 0; got < sent || r.node.broker.Alarm() != nil; ticks++ {
			if ticks == 200 {
				t.Fatalf("%d of %d came; the exchange is %+v, and the alarm %v", got, sent, r.later(), r.node.broker.Alarm())
			}
			r.pass(time.Minute)
			got += len(r.takeWords("due"))
		}
	})
}

func TestDueMessagesWaitForAFullQueueAndForFollowers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := delayingRig(t, newMachine(config.SyncAlways), "x-max-length", 1, "x-overflow", "reject-publish")
		r.post("later", delayed("a", time.Second), delayed("b", time.Second))
		r.node.broker.HoldPublishers("a follower is away")
		r.elapse(time.Minute)
		r.wantWords("due", "")
		r.node.broker.HoldPublishers("")
		r.elapse(time.Minute)
		if info := r.later(); info.Delayed != 1 || info.DelayedHeld != "queue 'due' is full" {
			t.Errorf("the exchange is %+v", info)
		}
		r.restart()
		synctest.Wait()
		r.wantWords("due", "a")
		r.elapse(time.Minute)
		r.wantWords("due", "b")
	})
}

func TestDelayedMessagesGoWithTheirExchange(t *testing.T) {
	for _, how := range endings {
		runInBubble(t, how.name, func(t *testing.T) {
			r := delayingRig(t, newMachine(config.SyncAlways))
			r.post("later", delayed("old", time.Minute))
			r.must(r.node.deleteExchange("later"))
			r.declareFeeding("later", "x-delayed-message", arguments("x-delayed-type", "direct"), "due")
			r.post("later", delayed("new", time.Minute))
			how.end(r)
			r.boot()
			r.elapse(time.Hour)
			r.wantWords("due", "new")
			r.must(r.node.broker.DeleteVHost("/"))
			synctest.Wait()
			folders, err := r.disk.List(dataDir + "/queues")
			if totals := r.node.broker.Totals(); len(folders) > 0 || err != nil || totals.Damage+totals.Delayed > 0 {
				t.Errorf("the folders %v are left (%v), and the totals are %+v", folders, err, totals)
			}
		})
	}
}
