package link

import (
	"math/rand/v2"
	"testing"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"runnel/internal/broker"
	"runnel/internal/broker/message"
	"runnel/internal/broker/mqttstore"
	"runnel/internal/config"
	"runnel/test/support/memfs"
	mq "runnel/test/support/mqtttest"
	"runnel/test/support/testenv"
)

// subscribe starts links, and waits until the first has its subscription.
func (b *mqttBox) subscribe(entries ...config.Forward) {
	b.t.Helper()
	b.forward(entries...)
	b.awaitState(Running, "")
}

func TestAnMQTTPullGetsWhatCameWhileItWasAway(t *testing.T) {
	inEachVersion(t, func(t *testing.T, site, far *mqttBox, version string) {
		guest := mq.Options{Addr: far.direct, Version: mq.V5, User: "guest", Password: "guest"}.Connect(t)
		guest.Retain("cmd/v1.2", "1")
		far.published++
		entry := subscribeAt(far.relay.Addr(), version, "cmd/#")
		entry.RoutingKeyPrefix = "down."
		site.subscribe(entry)
		site.expectBodies("q", 1)
		first := site.read("q")[0]
		if first.RoutingKey != "down.cmd.v1/2" || first.Headers[message.DeliveredByHeader] != "forward:down" || first.Headers["x-mqtt-retain"] != true {
			t.Errorf("got %+v", first)
		}
		eventually(t, "the acknowledgement", func() bool { return far.owed() == 0 })

		// A new connection does not bring the retained message again.
		far.relay.Cut()
		far.emit("cmd.a", 2)
		far.emit("other", 1)
		site.expectBodies("q", 1, 2, 3)
		eventually(t, "the acknowledgements", func() bool { return far.owed() == 0 })

		guest.Retain("cmd/v1.2", "")
		eventually(t, "the end of the retained message", func() bool { return site.count("q") == 4 && far.owed() == 0 })
		site.stopMQTT()
		site.stop()
		far.emit("cmd.a", 1)
		site.start()
		site.forward(entry)
		site.expectBodies("q", 1, 2, 3, 0, 5)
		far.session() // there is still only one
	})
}

func TestAnMQTTPullLosesNothingToPowerCutsAtEitherEnd(t *testing.T) {
	inEachVersion(t, func(t *testing.T, site, far *mqttBox, version string) {
		random := rand.New(rand.NewPCG(5, 6))
		entry := subscribeAt(far.relay.Addr(), version, "#")
		site.subscribe(entry)
		for _, victim := range []*mqttBox{site, far, site, site} {
			before := site.count("q")
			site.syncSlowly()
			site.forward()
			far.emit("s", 1500)
			site.forward(entry)
			eventually(t, "messages to be on their way", func() bool { return site.count("q") > before })
			victim.loseItsPower(far.relay, random)
		}
		site.forward(entry)
		eventually(t, "the session's backlog to drain", func() bool { return far.owed() == 0 })
		site.expectAllInOrder(far.published)
	})
}

func TestAnMQTTPullAcknowledgesNothingThatIsNotSynced(t *testing.T) {
	t.Parallel()
	far := newMQTTBox(t, asStream)
	site := newMQTTBox(t, nil)
	site.uplinks.timing.heartbeat = 5 * time.Millisecond
	site.subscribe(subscribeAt(far.relay.Addr(), "", "#"))
	syncing, release := make(signal, 1), make(chan struct{})
	site.options.FS.(*memfs.FS).SetHook(func(op memfs.Op) error {
		if op.Kind == memfs.OpSync {
			syncing.Wake()
			<-release
		}
		return nil
	})
	far.emit("s", 3)
	testenv.Receive(t, "a sync", syncing)
	received := site.status().ReceivedBytes
	site.await("some round trips", func(s Status) bool { return s.ReceivedBytes > received+200 })
	owed := far.owed()
	close(release)
	if owed != 3 {
		t.Errorf("the session has %d of 3 messages left", owed)
	}
	site.expectBodies("q", 1, 2, 3)
}

func TestAnMQTTPullWaitsThroughADiskAlarm(t *testing.T) {
	t.Parallel()
	far := newMQTTBox(t, asStream)
	site := newMQTTBox(t, asStream, func(o *broker.Options) { o.Config.Storage.Budget = 1 << 20 })
	site.subscribe(subscribeAt(far.relay.Addr(), "", "#"))
	site.declare("filler", asStream)
	site.send("", "filler", amqp091.Publishing{Body: make([]byte, 2<<20)})
	eventually(t, "the alarm", func() bool { return site.broker.Alarm() != nil })
	far.emit("s", 2000)
	site.awaitState(Blocked, "storage.budget")
	if owed := far.owed(); owed != 2000 {
		t.Errorf("the session has %d messages left", owed)
	}
	_, err := site.queue("filler").Purge()
	must(t, err)
	site.expectBodies("q", span(1, 2000)...)
}

func TestAnMQTTPullHoldsOrDeadLettersWhatCannotBeStoredHere(t *testing.T) {
	inEachVersion(t, func(t *testing.T, site, far *mqttBox, version string) {
		entry := subscribeAt(far.relay.Addr(), version, "#")
		entry.Exchange = new("")
		site.subscribe(entry)
		for _, key := range []string{"q", "missing", "q"} {
			far.emit(key, 1)
		}
		site.awaitState(Held, `"missing", matches no queue here`)
		site.declare("dead", nil)
		entry.DeadLetter = "dead"
		site.forward(entry)
		site.expectBodies("dead", 2)
		site.expectBodies("q", 1, 3)

		// The first is too large to store, and the second to read. Neither may be dropped.
		for _, size := range []int{2000, 300_000} {
			eventually(t, "the acknowledgements", func() bool { return far.owed() == 0 })
			far.send(mqttstore.Exchange, "q", amqp091.Publishing{DeliveryMode: amqp091.Persistent, Body: make([]byte, size)})
			site.awaitState(Held, "limits.max_message_size")
			site.stopMQTT()
			site.stop()
			site.options.Config.Limits.MaxMessageSize = int64(size)
			site.start()
			before := site.count("q")
			site.forward(entry)
			eventually(t, "the large message", func() bool { return site.status().Forwarded == 1 && site.count("q") == before+1 })
		}
	}, func(o *broker.Options) { o.Config.Limits.MaxMessageSize = 1024 })
}

func TestAnMQTTPullSaysWhenItMayNotSubscribe(t *testing.T) {
	inEachVersion(t, func(_ *testing.T, site, far *mqttBox, version string) {
		far.allowTopics(`^cmd\.`)
		site.forward(subscribeAt(far.relay.Addr(), version, "#"))
		site.awaitState(Down, `refuses the subscription to "#"`)
		far.allowTopics(`.*`)
		site.awaitState(Running, "")
		far.emit("s", 1)
		site.expectBodies("q", 1)
	})
}

func TestAChangedFilterReplacesTheOldOneOnceItsBacklogHasCome(t *testing.T) {
	inEachVersion(t, func(t *testing.T, site, far *mqttBox, version string) {
		site.uplinks.timing.heartbeat = 100 * time.Millisecond
		site.subscribe(subscribeAt(far.relay.Addr(), version, "a/+"))
		site.forward()
		far.emit("a.b", 1500)
		site.subscribe(subscribeAt(far.relay.Addr(), version, "+/b"))
		eventually(t, "the old subscription to end", func() bool {
			all := far.session().Subscriptions
			return len(all) == 1 && all[0].Filter == "+/b"
		})
		far.emit("c.b", 1)
		eventually(t, "the session's backlog to drain", func() bool { return far.owed() == 0 })
		site.expectAllInOrder(1501)
	})
}

func TestACopyOfASiteDoesNotTakeItsSession(t *testing.T) {
	t.Parallel()
	far := newMQTTBox(t, asStream)
	site := newMQTTBox(t, asStream)
	entry := subscribeAt(far.relay.Addr(), "", "#")
	site.subscribe(entry)
	clone := newMQTTBox(t, asStream, func(o *broker.Options) { o.FS, o.Config.Site = site.options.FS.(*memfs.FS).Clone(), "clone" })
	clone.subscribe(entry)
	far.emit("s", 2)
	site.expectBodies("q", 1, 2)
	clone.expectBodies("q", 1, 2)
}

func TestPushingAndPullingTheSameTopicsDoesNotLoop(t *testing.T) {
	inEachVersion(t, func(t *testing.T, site, far *mqttBox, version string) {
		site.subscribe(subscribeAt(far.relay.Addr(), version, "#"), pushTo(far.relay.Addr(), version))
		settled := func(pulled int64) {
			eventually(t, "both links to rest", func() bool {
				all := site.uplinks.Statuses()
				return all[0].Forwarded >= pulled && all[1].Lag == 0 && far.owed() == 0
			})
		}
		site.emit("s", 1)
		settled(1)
		far.published = 1
		far.emit("s", 1)
		settled(2)
		site.published = 2
		site.emit("s", 1) // an echo would come before it
		settled(3)
		far.expectBodies("q", 1, 2, 3)
		if version == config.MQTT5 {
			site.expectBodies("q", 1, 2, 3)
		} else { // nothing tells its own message from another's
			site.expectBodies("q", 1, 1, 2, 3, 3)
		}
	})
}

func TestWhatIsPulledGoesOnWhereItCannotLoop(t *testing.T) {
	t.Parallel()
	far, other := newMQTTBox(t, asStream), newMQTTBox(t, asStream)
	site := newMQTTBox(t, asStream)
	renaming, elsewhere := pushTo(far.relay.Addr(), ""), pushTo(other.relay.Addr(), "")
	renaming.RoutingKeyPrefix, elsewhere.Name = "seen.", "elsewhere"
	site.subscribe(subscribeAt(far.relay.Addr(), "", "cmd/#"), renaming, elsewhere)
	far.emit("cmd.a", 1)
	far.expectBodies("q", 1, 1)
	other.expectBodies("q", 1)
}

func TestTheEchoOfAClassicQueuesMessageHoldsNothingUp(t *testing.T) {
	t.Parallel()
	far := newMQTTBox(t, asStream)
	site := newMQTTBox(t, nil)
	site.subscribe(subscribeAt(far.relay.Addr(), "", "#"), pushTo(far.relay.Addr(), ""))
	for want := range int64(2) {
		site.emit("s", 1)
		site.await("the echo to be dropped", func(s Status) bool { return s.Forwarded == want+1 })
	}
	far.expectBodies("q", 1, 2)
}

func TestTwoBoxesThatPushToEachOtherOverMQTTComeToRest(t *testing.T) {
	t.Parallel()
	a, b := newMQTTBox(t, asStream), newMQTTBox(t, asStream)
	a.forward(pushTo(b.relay.Addr(), ""))
	b.forward(pushTo(a.relay.Addr(), ""))
	for want := range int64(2) {
		a.emit("s", 1)
		a.awaitSent(2 * (want + 1))
	}
	a.expectBodies("q", 1, 1, 2, 2)
	b.expectBodies("q", 1, 2)
}
