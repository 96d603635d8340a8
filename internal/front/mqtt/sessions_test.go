package mqtt

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"runnel/internal/broker"
	"runnel/internal/broker/errs"
	"runnel/internal/broker/mqttstore"
	"runnel/internal/broker/schema"
	"runnel/internal/config"
	"runnel/internal/mqtt/packet"
	"runnel/test/support/memfs"
)

func smallSegments(c *config.Config) { c.Storage.SegmentSize = 4 << 10 }

func (r *rig) absent(id, filter string) {
	r.t.Helper()
	c := r.connect(persistent(id))
	c.subscribe(filter, 1)
	r.leave(c)
}

func TestAbsentSessionsThatMatchLittleHoldLittle(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.absent("plain", "rare/#")
	r.absent("member", "$share/g/rare/1")
	holder, busy, source := r.connect(persistent("holder")), r.connect(packet.Connect{}), r.connect(packet.Connect{})
	holder.subscribe("rare/+", 1)
	busy.subscribe("often", 1)
	source.publish(atLeastOnce("rare/0", "unacknowledged"))
	held := holder.peek()
	r.leave(holder)
	const rounds, each = 60, 20
	for i := range rounds {
		source.publish(append(slices.Repeat([]packet.Publish{atLeastOnce("often", strings.Repeat("x", 1000))}, each), atLeastOnce(fmt.Sprint("rare/", i%2), fmt.Sprint(i, ".")))...)
		for range each {
			busy.receive("x")
		}
		// Copies are carried again, in their order.
		if i%(rounds/2) == rounds/2-1 {
			r.eventually("the log to shrink", func() bool { return r.totals().MessageBytes < 100<<10 })
		}
	}
	r.cutPower()

	plain, member := r.connect(persistent("plain")), r.connect(persistent("member"))
	holder = r.connect(persistent("holder"))
	plain.receive("unacknowledged")
	if again := holder.receive("unacknowledged"); again.ID != held.ID || !again.Dup {
		t.Errorf("got %+v after %+v", again, held)
	}
	for i := range rounds {
		plain.receive(fmt.Sprint(i, "."))
		holder.receive(fmt.Sprint(i, "."))
		if i%2 == 1 {
			member.receive(fmt.Sprint(i, "."))
		}
	}
	for _, c := range []*client{plain, holder, member} {
		c.ping()
	}
}

func TestAScatteredBacklogComesWholeAndInOrder(t *testing.T) {
	t.Parallel()
	r := newRig(t, func(c *config.Config) { c.Limits.Memory = 128 << 10 }) // so that ranges are merged
	r.absent("a", "t/0")
	r.absent("b", "t/+")
	var all []packet.Publish
	for i := range 3000 {
		all = append(all, atLeastOnce(fmt.Sprint("t/", i*i%7%3), fmt.Sprint(i, ".")))
	}
	r.connect(packet.Connect{}).publish(all...)
	wanted := slices.DeleteFunc(all, func(m packet.Publish) bool { return string(m.Topic) != "t/0" })
	for range 2 {
		if got := r.vhost().MQTT().Sessions()[0]; got.Backlog != int64(len(wanted)) || got.BacklogBytes == 0 {
			t.Errorf("got %+v, want a backlog of %d", got, len(wanted))
		}
		r.cutPower()
	}
	a := r.connect(persistent("a"))
	for _, m := range wanted {
		a.receive(string(m.Payload))
	}
	a.ping()
}

func TestPUBCOMPNeverComesBeforePUBREC(t *testing.T) {
	t.Parallel()
	c := newRig(t).connect(persistent("a"))
	hasty := (&packet.Publish{Topic: []byte("t"), QoS: 2, ID: 1}).Append(nil, packet.V5)
	c.send((&packet.Ack{Type: packet.TypePubrel, ID: 1}).Append(hasty, packet.V5))
	c.expect(packet.TypePubrec)
	c.expect(packet.TypePubcomp)
}

func TestTheJournalStaysShort(t *testing.T) {
	t.Parallel()
	r := newRig(t, smallSegments)
	r.absent("kept", "t")
	c := r.connect(persistent("busy"))
	for range 1000 {
		c.subscribe(strings.Repeat("f", 200), 1)
	}
	c.publish(atLeastOnce("t", "hello"))
	r.eventually("a checkpoint", func() bool { return r.totals().SessionBytes < 16<<10 })
	r.cutPower()
	r.connect(persistent("kept")).receive("hello")
}

func TestASessionOutlivesAFailedSyncOfTheJournal(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	c := r.connect(persistent("a"))
	r.fs.SetHook(func(op memfs.Op) error {
		if op.Kind == memfs.OpSync {
			return syscall.EIO
		}
		return nil
	})
	c.send((&packet.Subscribe{ID: 1, Subscriptions: []packet.Subscription{{Filter: "lost", QoS: 1}}}).Append(nil, packet.V5))
	c.expect(packet.TypeDisconnect)
	r.fs.SetHook(func(memfs.Op) error { return nil })
	r.absent("a", "t")
	r.cutPower()
	r.connect(packet.Connect{}).publish(atLeastOnce("t", "hello"))
	r.connect(persistent("a")).receive("hello")
}

func TestWillsAndExpiryFollowTheRunClockThroughAPowerCut(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.absent("watcher", "will")
	will := atLeastOnce("will", "gone")
	will.Properties = none.WithNumber(packet.WillDelay, 100)
	r.connect(packet.Connect{ClientID: "device", Will: &will, Properties: none.WithNumber(packet.SessionExpiry, 200)})
	r.clock.Advance(time.Hour)
	r.cutPower()
	watcher := r.connect(persistent("watcher"))
	r.clock.StepWall(24 * time.Hour)
	r.clock.Advance(99 * time.Second)
	watcher.ping()
	r.clock.Advance(2 * time.Second)
	watcher.receive("gone")
	if got := r.totals().Sessions; got != 2 {
		t.Errorf("there are %d sessions", got)
	}
	r.clock.Advance(100 * time.Second)
	r.eventually("the session to expire", func() bool { return r.totals().Sessions == 1 })
}

func TestABlockedPublisherCanFreeTheDisk(t *testing.T) {
	t.Parallel()
	r := newRig(t, func(c *config.Config) { c.Storage.Budget = 1 << 20 })
	r.absent("worker", "jobs")
	source, jobs := r.connect(packet.Connect{}), 0
	for ; r.broker.Alarm() == nil; jobs++ {
		source.publish(atLeastOnce("jobs", strings.Repeat("x", 10000)))
	}
	connect := persistent("worker")
	connect.Properties = connect.Properties.WithNumber(packet.ReceiveMaximum, 1)
	worker := r.connect(connect)
	hello := packet.Publish{Topic: []byte("status"), QoS: 1, ID: 9}
	worker.send(hello.Append(nil, packet.V5))
	for answered := false; jobs > 0 || !answered; {
		p, err := worker.next()
		must(t, err)
		var m packet.Publish
		if p.Type == packet.TypePuback {
			answered = true
			continue
		}
		must(t, m.Decode(p, packet.V5))
		worker.ack(packet.TypePuback, m.ID)
		jobs--
	}
}

func TestExpiredMessagesOfAnAbsentSessionMakeRoomOnAFullDisk(t *testing.T) {
	t.Parallel()
	r := newRig(t, func(c *config.Config) { c.Storage.Budget = 1 << 20 })
	r.absent("a", "t")
	source, m := r.connect(packet.Connect{}), atLeastOnce("t", strings.Repeat("x", 10000))
	source.publish(atLeastOnce("t", "lasting"))
	m.Properties = none.WithNumber(packet.MessageExpiry, 60)
	for r.broker.Alarm() == nil {
		source.publish(m)
	}
	r.clock.Advance(time.Hour)
	source.publish(atLeastOnce("t", "new"))
	a := r.connect(persistent("a"))
	a.receive("lasting")
	a.receive("new")
}

func TestDropOldestCountsWhatSessionsLose(t *testing.T) {
	t.Parallel()
	r := newRig(t, func(c *config.Config) { c.Storage.Budget, c.Storage.WhenFull = 1<<20, config.WhenFullDropOldest })
	r.absent("a", "t")
	source := r.connect(packet.Connect{})
	const count = 300
	for i := range count {
		source.publish(atLeastOnce("t", fmt.Sprint(i, ".", strings.Repeat("x", 10000))))
	}
	r.eventually("room", func() bool { return r.broker.Alarm() == nil })
	a := r.connect(persistent("a"))
	first := a.peek()
	dropped := r.counters().DroppedForRoom
	if !strings.HasPrefix(string(first.Payload), fmt.Sprint(dropped, ".")) {
		t.Fatalf("got %.10q after %d drops", first.Payload, dropped)
	}
	for i := dropped + 1; i < count; i++ {
		a.receive(fmt.Sprint(i, "."))
	}
	if dropped == 0 {
		t.Error("nothing was dropped")
	}
}

func TestASlowSubscriberLosesOnlyQoS0(t *testing.T) {
	t.Parallel()
	r := newRig(t, func(c *config.Config) { c.Limits.Memory, c.Limits.MaxMessageSize = 32<<20, 1<<20 })
	slow, source := r.connect(packet.Connect{}), r.connect(packet.Connect{})
	slow.subscribe("t", 1)
	sent := int64(0)
	for ; r.counters().DroppedSlow == 0; sent += 2 {
		source.publish(packet.Publish{Topic: []byte("t"), Payload: make([]byte, 100<<10)}, packet.Publish{Topic: []byte("t"), Payload: make([]byte, 10<<10)})
	}
	source.publish(atLeastOnce("t", "kept"))
	quick := r.connect(packet.Connect{})
	quick.subscribe("other", 0)
	source.publish(slices.Repeat([]packet.Publish{{Topic: []byte("other"), Payload: make([]byte, 1000)}}, 200)...)
	for range 200 {
		quick.receive("\x00")
	}
	for range sent - r.counters().DroppedSlow {
		slow.receive("\x00")
	}
	slow.receive("kept")
}

func TestQoS0KeepsItsPlaceAmongStoredMessagesAndTouchesNoDisk(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	screen, source := r.connect(packet.Connect{}), r.connect(packet.Connect{})
	screen.subscribe("t", 1)
	var mixed []packet.Publish
	for i := range 300 {
		mixed = append(mixed, packet.Publish{Topic: []byte("t"), Payload: fmt.Append(nil, i, "."), QoS: byte(i * i % 5 % 2)})
	}
	source.publish(packet.Publish{Topic: []byte("t")})
	screen.receive("")
	if got := r.totals(); got.MessageBytes+got.SessionBytes+got.RetainedBytes > 0 {
		t.Errorf("got %+v", got)
	}
	source.publish(mixed...)
	for _, m := range mixed {
		screen.receive(string(m.Payload))
	}
}

func TestOperatorsSeeAndDeleteSessionsAndRetainedMessages(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	c := r.connect(persistent("a"))
	c.subscribe("t", 1)
	c.publish(packet.Publish{Topic: []byte("v/1.0"), Payload: []byte("x"), Retain: true}, packet.Publish{Topic: []byte("$w"), Payload: []byte("y"), Retain: true, QoS: 1})
	topics := func(filter string) (all []string) {
		must(t, r.vhost().MQTT().EachRetained(filter, 0, func(m mqttstore.RetainedInfo) bool {
			all = append(all, m.Topic)
			return true
		}))
		return all
	}
	if all, some := topics(""), topics("#"); !slices.Equal(all, []string{"v/1.0", "$w"}) || !slices.Equal(some, all[:1]) {
		t.Errorf("got %q and %q", all, some)
	}
	store := r.vhost().MQTT()
	must(t, store.DeleteRetained("v/1.0"))
	must(t, store.DeleteSession("a"))
	c.expect(packet.TypeDisconnect)
	if !errs.Is(store.DeleteSession("a"), errs.NotFound) || !errs.Is(store.DeleteRetained("v/1.0"), errs.NotFound) || r.counters().StateBytes != 0 {
		t.Errorf("something is left: %+v", r.counters())
	}
	r.cutPower()
	if got := r.totals(); got.Sessions != 0 || got.Retained != 1 {
		t.Errorf("got %+v", got)
	}
}

func TestTheStoresStreamsAreHiddenAndGoWithTheirVHost(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.absent("a", "t")
	session := r.vhost().NewSession()
	defer session.Close()
	for _, name := range mqttstore.Names {
		_, readErr := session.Queue(name)
		bindErr := session.Bind(&schema.Binding{Source: "amq.fanout", Destination: name})
		routed, _ := session.Publish(broker.NewPublication("", name, nil, nil))
		_, _ = session.DeleteQueue(name, false, false) // as for any queue that is not there
		if readErr == nil || bindErr == nil || routed {
			t.Errorf("%s can be reached", name)
		}
	}
	if len(r.broker.Queues())+len(r.vhost().QueueNames())+r.broker.Totals().Streams > 0 || len(r.broker.StoredQueues()) != len(mqttstore.Names) {
		t.Error("they are listed, or were deleted")
	}
	must(t, r.broker.DeleteVHost("/"))
	if len(r.broker.StoredQueues()) > 0 || r.counters().StateBytes != 0 {
		t.Errorf("something is left: %+v", r.counters())
	}
}

func TestSubscriptionsDrawOnTheMemory(t *testing.T) {
	t.Parallel()
	r := newRig(t, func(c *config.Config) { c.Limits.Memory = 1 << 20 })
	c, count := r.connect(packet.Connect{}), 0
	for c.subscribe(fmt.Sprint("t/", count), 0) == packet.Success {
		count++
	}
	if got := c.subscribe("more", 0); got != packet.QuotaExceeded || count < 100 {
		t.Errorf("got %#x after %d", got, count)
	}
	r.leave(c)
	if used := r.counters().StateBytes; used != 0 {
		t.Errorf("%d bytes are still in use", used)
	}
}

// fanOut returns a function that sends so many messages to each of ten subscribers, who acknowledge them.
func fanOut(t testing.TB, qos byte, count int) func() {
	r := newRig(t, func(c *config.Config) { c.Storage.SegmentSize = 8 << 20 })
	source, screens := r.connect(packet.Connect{}), make([]*client, 10)
	for i := range screens {
		screens[i] = r.connect(persistent(fmt.Sprint(i)))
		screens[i].subscribe("site/+/#", qos)
	}
	round := make([]packet.Publish, count)
	for i := range round {
		round[i] = packet.Publish{Topic: fmt.Append(nil, "site/line/", i), Payload: make([]byte, 50), QoS: qos, Properties: none.WithUser("n", fmt.Sprint(i))}
	}
	var acks []byte
	return func() {
		source.publish(round...)
		for _, c := range screens {
			acks = acks[:0]
			for range round {
				if m := c.peek(); qos > 0 {
					acks = (&packet.Ack{Type: packet.TypePuback, ID: m.ID}).Append(acks, packet.V5)
				}
			}
			c.send(acks)
		}
	}
}

func TestNoMessageAllocates(t *testing.T) {
	const count = 1000
	for qos := range byte(2) {
		// What is left is for each read, write and sync, the test's own included.
		if allocations := testing.AllocsPerRun(5, fanOut(t, qos, count)); allocations >= count {
			t.Errorf("%d messages of QoS %d to ten subscribers make %v allocations", count, qos, allocations)
		}
	}
}

func BenchmarkFanOut(b *testing.B) {
	for qos := range byte(2) {
		b.Run(fmt.Sprint("QoS ", qos), func(b *testing.B) {
			for round := fanOut(b, qos, 100); b.Loop(); {
				round()
			}
		})
	}
}
