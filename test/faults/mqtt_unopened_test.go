package faults

import (
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"runnel/internal/broker"
	"runnel/internal/broker/access"
	"runnel/internal/broker/mqttstore"
	"runnel/internal/mqtt/convert"
	"runnel/test/support/memfs"
)

// bootWithout starts the broker again while one of its streams cannot be read, until the result is called.
func (r *mqttRig) bootWithout(stream string) (mend func()) {
	folder := r.folderOf(stream)
	r.stop()
	r.disk.SetHook(func(op memfs.Op) error {
		if op.Path == folder || strings.HasPrefix(op.Path, folder+"/") {
			return syscall.EACCES
		}
		return nil
	})
	r.boot()
	if r.store() != nil {
		r.t.Fatalf("the sessions were loaded without %s", stream)
	}
	return func() {
		r.disk.SetHook(nil)
		for range 40 {
			r.wait(time.Second)
		}
		if r.store() == nil {
			r.t.Fatal("the sessions have not come back")
		}
	}
}

// publishOverAMQP returns once a confirm would have come. Only a message that gets one is owed to anybody.
func (r *mqttRig) publishOverAMQP(message mqttMessage) error {
	number := r.model.add(message)
	m := r.model.packetOf(number)
	key := strings.ReplaceAll(message.topic, "/", ".")
	_, err := r.node.session.Publish(broker.NewPublication(mqttstore.Exchange, key, new(convert.ToAMQP).Append(nil, m), m.Payload))
	r.model.messages[number].optional = err != nil || message.qos == 0
	return err
}

func TestMessagesForSessionsThatCannotBeOpenedAreRefused(t *testing.T) {
	for _, stream := range mqttstore.Names {
		t.Run(stream, func(t *testing.T) {
			mqttScenario(t, func(r *mqttRig) {
				r.absent("screen", "s/#", "s/")
				r.publish(mqttMessage{topic: "s/often", qos: 1}, retainedReading(0, 10, false))
				mend := r.bootWithout(stream)
				if r.publishOverAMQP(mqttMessage{topic: "s/often", qos: 1}) == nil {
					r.t.Error("a message that no session will get was confirmed")
				}
				if r.publishOverAMQP(retainedReading(0, 10, false)) == nil {
					r.t.Error("a message to retain was confirmed")
				}
				r.must(r.publishOverAMQP(mqttMessage{topic: "s/often"})) // an absent session gets no QoS 0 anyway
				mend()
				r.must(r.publishOverAMQP(mqttMessage{topic: "s/often", qos: 1}))
				r.must(r.publishOverAMQP(retainedReading(0, 10, false)))
				r.must(r.verify())
			})
		})
	}
}

func TestNoPowerCutLeavesTheSessionsOfADeletedUser(t *testing.T) {
	mqttScenario(t, func(r *mqttRig) {
		r.absent("screen", "s/#", "s/")
		r.subscriber("member", "$share/g/s/#", "s/")
		r.publish(exactlyOnce(10))
		var cuts []*machine
		var seed atomic.Uint64
		r.disk.SetHook(func(op memfs.Op) error {
			if op.Kind.Changes() {
				r.change(func(*mqttModel) { cuts = append(cuts, r.after(powerCut, seeded(seed.Add(1)))) })
			}
			return nil
		})
		r.must(r.node.broker.DeleteUser(access.Guest))
		r.disk.SetHook(nil)
		r.change(func(*mqttModel) { cuts = append(cuts, r.after(powerCut, seeded(0))) })
		r.stop()
		gone := 0
		for i, left := range cuts {
			r.machine = left
			r.boot()
			if _, exists := r.node.broker.Access().User(access.Guest); !exists {
				gone++
				if sessions := r.store().Sessions(); len(sessions) > 0 {
					r.t.Errorf("cut %d of %d has left %+v", i, len(cuts), sessions)
				}
			}
			r.stop()
		}
		if gone == 0 {
			r.t.Error("the user has outlived every cut")
		}
	})
}

func TestSessionsThatCouldNotBeOpenedStillGoWithTheirUser(t *testing.T) {
	mqttScenario(t, func(r *mqttRig) {
		r.absent("screen", "s/#", "s/")
		mend := r.bootWithout(mqttstore.SessionsName)
		r.must(r.node.broker.DeleteUser(access.Guest))
		mend()
		r.cutPower()
		if sessions := r.store().Sessions(); len(sessions) > 0 {
			r.t.Errorf("there are still %+v", sessions)
		}
	})
}
