package faults

import (
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"runnel/internal/broker"
	"runnel/internal/broker/errs"
	"runnel/internal/config"
)

var storms = flag.Int("storms", 100, "the number of random workloads in which faults come together")

const (
	stormDiskBytes = 4 << 20
	stormSteps     = 80
	// stormCalm is how long all has to drain once the faults are gone.
	stormCalm = 5 * time.Minute
)

// Clients publish to the sources, which come and go. All that dies there reaches
// a sink. A worker may send a message round through the two waits, by rejecting
// it or by publishing it again.
var (
	workSink   = queueSpec{name: "work", kind: classicKind, deadKey: "first wait"}
	gateSink   = queueSpec{name: "gate", kind: classicKind, maxLength: 4, overflow: "reject-publish"}
	copySink   = queueSpec{name: "copy", kind: classicKind}
	firstWait  = queueSpec{name: "first wait", kind: quorumKind, ttl: 2 * time.Second, deadKey: "second wait"}
	secondWait = queueSpec{name: "second wait", kind: classicKind, ttl: time.Second, deadKey: workSink.name}

	stormSinks   = []queueSpec{workSink, gateSink, copySink}
	stormSources = []queueSpec{
		{name: "delay", kind: classicKind, ttl: 3 * time.Second, expires: 8 * time.Second, deadKey: workSink.name},
		{name: "long delay", kind: quorumKind, ttl: 20 * time.Second, deadKey: workSink.name},
		{name: "to the gate", kind: classicKind, ttl: time.Second, expires: 4 * time.Second, maxLength: 3, deadKey: gateSink.name},
		{name: "fan", kind: classicKind, ttl: 2 * time.Second, maxPriority: 2, deadExchange: "amq.fanout", deadKey: "both"},
	}
)

func sinksOf(source queueSpec) []string {
	if source.deadExchange != "" {
		return []string{gateSink.name, copySink.name}
	}
	return []string{source.deadKey}
}

// debt is a message that a sink is owed.
type debt struct {
	sink string
	id   int
}

// terms say how many times a debt may be paid.
type terms struct {
	sentAt time.Time
	paid   int
	// A purge or a delete may excuse it, and a crash or a failed write may double it.
	excused, mayDouble bool
}

// storm runs a broker with its own tickers and reapers, in a synctest bubble.
type storm struct {
	*rig
	rng      *rand.Rand
	follower *follower
	started  time.Time
	debts    map[debt]*terms
	history  []string
	// filled says that another program has taken all free space, and
	// wasFilled that it has since the broker started.
	filled, wasFilled bool
}

func TestStormsLoseNothingAndPass(t *testing.T) {
	for seed := *firstSeed; seed < *firstSeed+uint64(*storms); seed++ {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			synctest.Test(t, func(t *testing.T) { newStorm(t, seed).run() })
		})
	}
}

func newStorm(t *testing.T, seed uint64) *storm {
	m := newMachine(config.SyncAlways)
	m.disk.SetCapacity(stormDiskBytes)
	if seed%3 == 0 {
		m.config.Storage.Budget = stormDiskBytes / 4
	}
	s := &storm{rig: newRig(t, m), rng: seeded(seed), debts: map[debt]*terms{}}
	t.Cleanup(func() {
		s.follower.answer(errs.ErrNotLeading)
		if t.Failed() {
			t.Log("after: " + strings.Join(s.history, ", "))
		}
	})
	s.start()
	for _, spec := range append(slices.Clone(stormSinks), firstWait, secondWait) {
		s.must(s.node.declare(spec))
	}
	s.must(s.node.bind(link{source: "amq.fanout", destination: gateSink.name}))
	s.must(s.node.bind(link{source: "amq.fanout", destination: copySink.name}))
	return s
}

func (s *storm) start() {
	s.follower, s.started, s.wasFilled = new(follower), time.Now(), s.filled
	var err error
	s.node, err = openNode(broker.Options{Config: s.config, FS: s.disk, Clock: runningClock{s.clock, s.started}, Replicator: s.follower})
	s.must(err)
	if waiting := s.node.broker.Unopened(); len(waiting) > 0 && !s.filled {
		s.t.Fatalf("%s cannot be opened, with %+v: %v", waiting[0], s.node.broker.Disk(), waiting[0].Fault())
	}
}

func (s *storm) run() {
	steps := []struct {
		weight int
		name   string
		run    func(source queueSpec)
	}{
		{20, "publish to", func(source queueSpec) { s.send(source, 1+s.rng.IntN(8), 2<<10) }},
		{4, "flood", s.flood},
		{18, "work", func(queueSpec) { s.work(stormSinks[s.rng.IntN(len(stormSinks))], 1+s.rng.IntN(12), true) }},
		{16, "wait", func(queueSpec) { time.Sleep(time.Duration(s.rng.IntN(3000)) * time.Millisecond) }},
		{5, "wait long", func(queueSpec) { time.Sleep(12 * time.Second) }},
		{3, "purge", s.purge},
		{5, "delete", s.delete},
		{2, "delete if empty", func(source queueSpec) { _ = s.node.deleteIfEmpty(source.name) }}, // it may be refused
		{3, "follower stalls", func(queueSpec) { s.follower.leave() }},
		{2, "follower is dropped", func(queueSpec) { s.follower.leave(); s.node.broker.HoldPublishers("too few copies") }},
		{5, "follower returns", func(queueSpec) { s.bringFollowerBack() }},
		{1, "disk is filled", func(queueSpec) { s.fillDisk(); s.filled, s.wasFilled = true, true }},
		{4, "disk is emptied", func(queueSpec) { s.emptyDisk() }},
		{1, "restart", func(queueSpec) { s.restart() }},
		{1, "kill", func(queueSpec) { s.crash(kill) }},
		{1, "power cut", func(queueSpec) { s.crash(powerCut) }},
	}
	var lots []int
	for i, step := range steps {
		lots = append(lots, slices.Repeat([]int{i}, step.weight)...)
	}
	for range stormSteps {
		step, source := steps[lots[s.rng.IntN(len(lots))]], stormSources[s.rng.IntN(len(stormSources))]
		s.history = append(s.history, fmt.Sprintf("%s (%s)", step.name, source.name))
		step.run(source)
		synctest.Wait()
	}
	s.calmDown()
}

func (s *storm) blocked() bool {
	reason, _ := s.node.alarm()
	return reason != "" || s.follower.isAway()
}

// send declares the queue first, as users of delay queues do, so that it outlasts its messages.
func (s *storm) send(source queueSpec, count, maxBytes int) (sent bool) {
	if s.blocked() || s.filled {
		return false
	}
	s.must(s.node.declare(source))
	messages := s.compose(source.name, count, minBodyBytes+s.rng.IntN(maxBytes))
	for i := range messages {
		messages[i].priority = uint8(s.rng.IntN(3))
	}
	confirmed := s.offer(messages)
	for _, m := range messages {
		for _, sink := range sinksOf(source) {
			s.debts[debt{sink, m.id}] = &terms{sentAt: time.Now(), excused: !slices.Contains(confirmed, m.id)}
		}
	}
	return true
}

// flood fills the disk with messages that can be freed only by way of their dead letters.
func (s *storm) flood(source queueSpec) {
	for s.send(source, 2, 40<<10) {
	}
}

// work receives some messages. With retries set, it sends some of them round again.
func (s *storm) work(sink queueSpec, limit int, retries bool) {
	if s.waitsForRoom(sink.name) {
		return
	}
	t := s.take(sink.name, limit)
	defer t.drop()
	for _, r := range t.got {
		owed := s.debts[debt{sink.name, r.id}]
		if owed == nil {
			s.t.Fatalf("%s has message %d, which was never meant for it", sink.name, r.id)
		}
		switch choice := s.rng.IntN(4); {
		case retries && sink == workSink && choice == 0:
			t.settle(rejected, r)
		case retries && sink == workSink && choice == 1 && !s.blocked() && !s.filled:
			_, err := s.node.republish(firstWait.name, r)
			s.must(err)
			t.settle(acked, r)
		default:
			t.settle(acked, r)
			owed.paid++
			if owed.paid > 1 && !owed.mayDouble {
				s.t.Fatalf("%s got message %d twice, without a crash", sink.name, r.id)
			}
		}
	}
}

// excuseReady excuses what waits in a source, but for what has outlived a time to live, if one is given.
func (s *storm) excuseReady(source queueSpec, ttl time.Duration) (exists bool) {
	if _, exists := s.node.count(source.name); !exists {
		return false
	}
	ids, err := s.node.ready(source.name)
	s.must(err)
	for _, id := range ids {
		for _, sink := range sinksOf(source) {
			// A restart may make a message younger, and a message expires only once it is first.
			owed := s.debts[debt{sink, id}]
			owed.excused = owed.excused || ttl == 0 || owed.mayDouble || source.maxPriority > 0 || time.Since(owed.sentAt) <= ttl
		}
	}
	return true
}

func (s *storm) purge(source queueSpec) {
	if s.excuseReady(source, 0) {
		s.unlessFilled(s.node.purge(source.name))
	}
}

func (s *storm) delete(source queueSpec) {
	if s.excuseReady(source, source.ttl) {
		s.unlessFilled(s.node.delete(source.name))
	}
}

// unlessFilled allows for a failure on a disk that has no room at all.
func (s *storm) unlessFilled(err error) {
	if !s.filled {
		s.must(err)
	}
}

func (s *storm) bringFollowerBack() {
	s.follower.answer(nil)
	s.node.broker.HoldPublishers("")
}

func (s *storm) emptyDisk() {
	s.disk.SetCapacity(stormDiskBytes)
	s.filled = false
	s.must(s.node.awaitReopening())
}

func (s *storm) allowDoubles() {
	for _, owed := range s.debts {
		owed.mayDouble = true
	}
}

func (s *storm) restart() {
	away := s.follower.isAway()
	s.follower.answer(errs.ErrNotLeading)
	stopping := s.node
	s.node = nil
	err := stopping.stop()
	if away || s.wasFilled || err != nil {
		s.allowDoubles()
	}
	if !errors.Is(err, syscall.ENOSPC) {
		s.must(err)
	}
	s.clock.Advance(time.Since(s.started))
	s.start()
}

func (s *storm) crash(cause crash) {
	s.allowDoubles()
	next := s.after(cause, s.rng)
	next.clock.Advance(time.Since(s.started))
	s.follower.answer(errs.ErrNotLeading)
	s.abandon()
	s.machine = next
	s.start()
}

func (s *storm) unpaid() (debts []debt) {
	for d, owed := range s.debts {
		if owed.paid == 0 && !owed.excused {
			debts = append(debts, d)
		}
	}
	return debts
}

// calmDown takes the faults away, and leaves the rest to the broker and its consumers.
func (s *storm) calmDown() {
	s.history = append(s.history, "calm")
	s.emptyDisk()
	s.bringFollowerBack()
	// Every time to live has run out by then.
	earliest := time.Now().Add(30 * time.Second)
	for deadline := time.Now().Add(stormCalm); ; time.Sleep(100 * time.Millisecond) {
		for _, sink := range stormSinks {
			s.work(sink, everything, false)
		}
		synctest.Wait()
		alarm, _ := s.node.alarm()
		unpaid, unsent := s.unpaid(), s.node.unsentDeadLetters()
		if len(unpaid) == 0 && unsent == 0 && alarm == "" && time.Now().After(earliest) {
			break
		}
		if time.Now().After(deadline) {
			s.t.Fatalf("%d messages never came, such as %v; %d dead letters are unsent; the alarm is %q", len(unpaid), unpaid[:min(len(unpaid), 3)], unsent, alarm)
		}
	}
	s.publish(copySink.name, 1, 100)
	for _, source := range stormSources {
		s.must(s.node.delete(source.name))
	}
	time.Sleep(2 * time.Second)
	s.stop()
	s.wantSound()
	folders, err := s.disk.List(dataDir + "/queues")
	s.must(err)
	if kept := len(stormSinks) + 2; len(folders) > kept {
		s.t.Errorf("%d queues have left %d folders", kept, len(folders))
	}
}
