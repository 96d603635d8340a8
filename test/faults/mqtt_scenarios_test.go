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

	"runnel/internal/broker/mqttstore"
	"runnel/internal/config"
	"runnel/internal/mqtt/packet"
	"runnel/test/support/memfs"
)

func mqttScenario(t *testing.T, scenario func(r *mqttRig)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) { scenario(runningMQTTRig(t, newMQTTMachine())) })
}

// failIn has one kind of operation fail in a queue's folder, until the result is called.
func (r *mqttRig) failIn(name string, kind memfs.Kind, err error) (mend func()) {
	folder := r.folderOf(name)
	r.disk.SetHook(func(op memfs.Op) error {
		if op.Kind == kind && path.Dir(op.Path) == folder {
			return err
		}
		return nil
	})
	return func() { r.disk.SetHook(nil) }
}

// failSyncs has them all fail, since those of small writes go to the commit log.
func (r *mqttRig) failSyncs() (mend func()) {
	r.disk.SetHook(func(op memfs.Op) error {
		if op.Kind == memfs.OpSync {
			return syscall.EIO
		}
		return nil
	})
	return func() { r.disk.SetHook(nil) }
}

func (r *mqttRig) cutPower() {
	r.settle()
	r.crash(powerCut, 1)
	r.boot()
}

// absent leaves a session behind.
func (r *mqttRig) absent(id, filter, prefix string) {
	r.subscriber(id, filter, prefix)
	r.settle()
	r.drop(id)
	r.settle()
}

// publish returns once the broker has done what it can.
func (r *mqttRig) publish(messages ...mqttMessage) {
	r.connect("sensor")
	r.settle()
	r.send("sensor", messages...)
	r.settle()
}

func exactlyOnce(bytes int) mqttMessage { return mqttMessage{topic: "s/often", qos: 2, bytes: bytes} }

func TestAQoS2MessageThatAQueueRefusesComesOnceToAll(t *testing.T) {
	for _, cause := range []crash{"", kill} {
		t.Run(fmt.Sprint("and then ", cause), func(t *testing.T) {
			mqttScenario(t, func(r *mqttRig) {
				r.bind(queueSpec{name: boundQueue, kind: "classic", maxBytes: 1000, overflow: "reject-publish"})
				r.absent("screen", "s/#", "s/")
				r.publish(exactlyOnce(600))
				// The second would fit. A kill leaves the broker no time to learn how either has fared.
				var left *machine
				var known *mqttModel
				var written atomic.Bool
				messages := r.folderOf(mqttstore.MessagesName)
				r.disk.SetHook(func(op memfs.Op) error {
					if op.Kind == memfs.OpWrite && path.Dir(op.Path) == messages && !written.Swap(true) {
						r.change(func(m *mqttModel) { left, known = r.after(kill, nil), m.clone() })
					}
					return nil
				})
				r.send("sensor", exactlyOnce(600), exactlyOnce(10))
				r.settle()
				if cause == kill {
					r.stop()
					r.machine, r.model = left, known
					r.boot()
				}
				r.reconnect()
				r.must(r.node.purge(boundQueue))
				r.model.audiences[boundQueue].from++
				r.must(r.verify())
			})
		})
	}
}

func TestANewMessageMayHaveTheIDOfOneThatWasRefused(t *testing.T) {
	mqttScenario(t, func(r *mqttRig) {
		r.bind(queueSpec{name: boundQueue, kind: "classic", maxBytes: 1000, overflow: "reject-publish"})
		r.absent("screen", "s/#", "s/")
		r.publish(mqttMessage{topic: "s/often", qos: 2, bytes: 2000, optional: true})
		r.model.client("sensor").pending = nil // as a program that is run again has forgotten it
		r.publish(exactlyOnce(10))
		r.must(r.verify())
	})
}

func TestAWillOutlastsAFailureOfTheDisk(t *testing.T) {
	for name, comesBack := range map[string]bool{"its client stays away": false, "its client comes back": true} {
		t.Run(name, func(t *testing.T) {
			mqttScenario(t, func(r *mqttRig) {
				r.absent("screen", "s/#", "s/")
				r.device("device", 2, 0)
				r.settle()
				mend := r.failSyncs()
				r.drop("device")
				r.settle()
				mend()
				if comesBack {
					r.device("device", 1, 0)
					r.settle()
				}
				r.must(r.verify())
			})
		})
	}
}

func TestASharedSubscriptionOutlivesAFailedSync(t *testing.T) {
	mqttScenario(t, func(r *mqttRig) {
		r.connect("member")
		r.settle()
		mend := r.failSyncs()
		member := r.model.client("member")
		member.link.input <- (&packet.Subscribe{ID: 1, Subscriptions: []packet.Subscription{{Filter: "$share/g/s/#", QoS: 2}}}).Append(nil, packet.V5)
		r.settle()
		mend()
		r.absent("member", "$share/g/s/#", "s/")
		r.publish(exactlyOnce(10))
		r.cutPower()
		r.publish(exactlyOnce(10))
		r.cutPower()
		r.must(r.verify())
	})
}

func TestWhatAMemberHasFinishedOutlivesAFailedSync(t *testing.T) {
	mqttScenario(t, func(r *mqttRig) {
		r.absent("other", "$share/g/s/#", "s/")
		r.subscriber("member", "$share/g/s/#", "s/")
		r.settle()
		r.doze("member")
		r.publish(exactlyOnce(10))
		mend := r.failSyncs()
		r.model.client("member").dozing = false
		r.settle()
		mend()
		r.reconnect("other")
		r.absent("late", "x", "x") // which syncs the journal
		r.cutPower()
		r.must(r.verify())
	})
}

func TestAQoS2DeliveryGoesToNoOtherMemberAfterAPowerCut(t *testing.T) {
	const filter = "$share/g/s/#"
	for name, leave := range map[string]func(*mqttClient){
		"the member has unsubscribed": func(c *mqttClient) {
			c.link.input <- (&packet.Unsubscribe{ID: 1, Filters: []string{filter}}).Append(nil, packet.V5)
		},
		"its session was not to last": nil,
	} {
		t.Run(name, func(t *testing.T) {
			mqttScenario(t, func(r *mqttRig) {
				r.absent("other", filter, "s/")
				c := r.model.client("member")
				c.passing = leave == nil
				r.subscriber(c.id, filter, "s/")
				r.settle()
				r.doze(c.id)
				r.publish(exactlyOnce(10))
				r.change(func(m *mqttModel) { m.read(c, c.link.output) }) // and its PUBREC is lost
				if leave != nil {
					leave(c)
				} else {
					c.known, c.held = false, map[uint16]bool{}
				}
				r.cutPower()
				r.must(r.verify())
			})
		})
	}
}

func TestAnAbsentMembersDeliveriesPinNoDisk(t *testing.T) {
	for name, leave := range map[string]func(*mqttRig){"it is gone": func(r *mqttRig) { r.drop("member") }, "the power is cut": (*mqttRig).cutPower} {
		t.Run(name, func(t *testing.T) {
			mqttScenario(t, func(r *mqttRig) {
				r.subscriber("screen", "s/#", "s/")
				r.subscriber("member", "$share/g/s/rare", "s/rare")
				r.settle()
				r.doze("member")
				r.publish(readings(4, 1000)...)
				leave(r)
				r.reconnect("member")
				for range 30 {
					r.publish(readings(4, 1000)...)
					r.wait(time.Second)
				}
				if totals, _ := r.totals(); totals.MessageBytes > 10*mqttSegmentBytes {
					r.t.Errorf("31 small messages hold %d bytes", totals.MessageBytes)
				}
				r.cutPower()
				r.must(r.verify())
			})
		})
	}
}

func TestDeliveredMessagesGoThoughNoCheckpointCanBeWritten(t *testing.T) {
	mqttScenario(t, func(r *mqttRig) {
		r.holdLittle()
		r.failIn(mqttstore.SessionsName, memfs.OpWrite, syscall.ENOSPC)
		r.wait(time.Second)
		for _, id := range []string{"rare", "member"} {
			_ = r.store().DeleteSession(id) // it cannot be written down
		}
		r.wait(time.Second)
		if totals, _ := r.totals(); totals.MessageBytes > 2*mqttSegmentBytes {
			r.t.Errorf("no message is wanted, and they hold %d bytes", totals.MessageBytes)
		}
	})
}

func TestAReplayGoesOnInAStreamThatIsMadeAgain(t *testing.T) {
	mqttScenario(t, func(r *mqttRig) {
		spec := queueSpec{name: boundStream}
		r.bind(spec)
		r.subscriber("replayer", "$stream/"+boundStream, "s/")
		r.publish(readings(5, 10)...)
		r.drop("replayer")
		r.cutPower()
		r.must(r.node.delete(boundStream))
		r.bind(spec)
		r.publish(readings(9, 10)...)
		r.must(r.verify())
	})
}

func TestAFullDiskBlocksMQTTPublishersAndLosesNothingThroughPowerCuts(t *testing.T) {
	t.Parallel()
	wantPromisesKept(t, runMQTTWorkload(t, 0, func(w *mqttWorkload) {
		w.fillDisk(config.WhenFullBlock)
		if reason, _ := w.node.alarm(); reason == "" || len(w.model.client("sensor").pending) == 0 {
			w.t.Fatal("the publisher is not blocked")
		}
		w.cutOneIn(30)
		w.device("device", 2, 0)
		w.settle()
		w.cutPower()
		w.must(w.verify())
		if reason, _ := w.node.alarm(); reason != "" {
			w.t.Errorf("all is delivered, and the alarm goes on: %s", reason)
		}
	}))
}

// fillDisk publishes a small disk's worth for absent sessions.
func (w *mqttWorkload) fillDisk(whenFull string) {
	w.stop()
	w.config.Storage.WhenFull, w.config.Storage.SegmentSize = whenFull, 1<<20
	w.disk.SetCapacity(2 << 20)
	w.boot()
	w.absent("screen", "s/#", "s/")
	w.absent("member", "$share/g/s/#", "s/")
	w.publish(retainedReading(0, 10, false))
	for i := 0; i < 100 && len(w.model.client("sensor").pending) == 0; i++ {
		w.send("sensor", readings(3, 12<<10)...)
		w.settle()
	}
}

func TestDropOldestCostsSessionsOnlyTheOldestAndCountsThem(t *testing.T) {
	t.Parallel()
	runMQTTWorkload(t, 0, func(w *mqttWorkload) {
		w.fillDisk(config.WhenFullDropOldest)
		w.drain()
		var count int64
		for name, lost := range w.losses() {
			count += int64(len(lost))
			if lost[len(lost)-1]-lost[0] != len(lost)-1 || lost[0] != 2 {
				w.t.Errorf("%s lacks %v", name, lost)
			}
		}
		w.model.judgeRetained(w.retained())
		w.must(w.model.broken)
		if _, counters := w.totals(); count == 0 || counters.DroppedForRoom != count {
			w.t.Errorf("%d messages are lost, and %d are counted", count, counters.DroppedForRoom)
		}
		if !slices.ContainsFunc(w.node.log.pages.lines, func(line logLine) bool { return strings.Contains(line["msg"], "MQTT sessions have lost") }) {
			w.t.Error("the log does not tell")
		}
	})
}

func TestUnacknowledgedDeliveriesOfAbsentSessionsStayWithinTheMemory(t *testing.T) {
	mqttScenario(t, func(r *mqttRig) {
		r.stop()
		r.config.Limits.Memory, r.config.Storage.SegmentSize = 2<<20, 1<<20
		r.boot()
		const sessions = 40
		for i := range sessions {
			r.absent(fmt.Sprint(i), "s/#", "s/")
		}
		r.publish(slices.Repeat([]mqttMessage{{topic: "s/often", qos: 1}}, mqttstore.MaxInFlight)...)
		for i := range sessions {
			r.connect(fmt.Sprint(i))
			r.doze(fmt.Sprint(i))
			r.settle()
			r.drop(fmt.Sprint(i))
			r.settle()
		}
		r.cutPower()
		if _, counters := r.totals(); counters.StateBytes > counters.MaxStateBytes*5/4 {
			r.t.Errorf("a start needs %d bytes for the sessions, which may have %d", counters.StateBytes, counters.MaxStateBytes)
		}
		r.reconnect()
		if count := r.model.audiences["s/#"].counts[mqttstore.MaxInFlight]; count != sessions {
			r.t.Errorf("the last message reaches %d sessions", count)
		}
	})
}

func TestDeliveredMessagesDoNotCountAsDroppedAfterAPowerCut(t *testing.T) {
	t.Parallel()
	wantPromisesKept(t, runMQTTWorkload(t, 0, func(w *mqttWorkload) {
		w.absent("screen", "s/#", "s/")
		w.publish(slices.Repeat([]mqttMessage{{topic: "s/often", qos: 1, bytes: 1000}}, 12)...)
		w.stop()
		// A failure brings a checkpoint, which has the backlog. Its messages then go before the journal's next sync.
		w.boot()
		mend := w.failSyncs()
		w.connect("sensor")
		w.wait(time.Second)
		mend()
		w.wait(time.Second)
		w.connect("screen")
		w.settle()
		journal := w.folderOf(mqttstore.SessionsName)
		w.disk.SetHook(func(op memfs.Op) error {
			if op.Kind == memfs.OpSync && (path.Dir(op.Path) == journal || isCommitLog(op.Path)) {
				return memfs.ErrSkip
			}
			return w.beforeOp(op)
		})
		w.cutOneIn(1)
		w.wait(time.Second)
	}))
}
