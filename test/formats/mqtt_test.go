package formats

import (
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"runnel/internal/broker"
	"runnel/internal/broker/access"
	"runnel/internal/broker/mqttstore"
	"runnel/internal/broker/mqttstore/live"
	"runnel/internal/broker/mqttstore/wills"
	"runnel/internal/mqtt/convert"
	"runnel/internal/mqtt/packet"
	"runnel/internal/storage/seglog"
)

// mqttPeer is a connection that never ends by itself.
type mqttPeer struct{ woken *atomic.Bool }

func (p mqttPeer) Wake()     { p.woken.Store(true) }
func (mqttPeer) Evict(error) {}

func (mqttPeer) Await(commit *seglog.Commit) error {
	if commit == nil {
		return nil
	}
	return commit.Wait()
}

// device is an MQTT client whose session never expires.
type device struct {
	*mqttstore.Client
	box  *box
	peer mqttPeer
}

func (b *box) mqttVHost() *broker.VHost {
	v, _ := b.VHost(site)
	return v
}

func (b *box) device(id string, will *packet.Publish) device {
	store, err := b.mqttVHost().OpenMQTT()
	b.must(err)
	options := mqttstore.Options{ClientID: id, User: mqttUser, Version: packet.V5, Expiry: mqttstore.Never}
	peer := mqttPeer{new(atomic.Bool)}
	c, err := store.Connect(&options, will, peer, nil)
	b.must(err)
	return device{c, b, peer}
}

const mqttUser = "device"

func (d device) leave(will wills.Fate) {
	d.Close(mqttstore.Departure{Will: will, Expiry: mqttstore.KeepExpiry})
}

func (d device) subscribe(filters ...string) {
	for _, filter := range filters {
		refusals, err := d.Subscribe(&packet.Subscribe{Subscriptions: []packet.Subscription{{Filter: filter, QoS: 2}}})
		d.box.must(err)
		d.box.must(refusals[0])
	}
}

func (d device) ack(t packet.Type, id uint16) {
	_, err := d.Acknowledge(nil, []packet.Ack{{Type: t, ID: id}})
	d.box.must(err)
	d.box.must(d.Commit())
}

// pull describes what it is sent: each packet's ID, and a message's payload with "+" if it is sent again.
func (d device) pull() string {
	var out live.Output
	defer out.Release()
	for again := true; again; again = d.peer.woken.Swap(false) {
		d.box.must(d.Pull(&out, 1<<20))
	}
	var got []string
	for rest := out.Room(0).B; len(rest) > 0; {
		p, size, err := packet.Parse(rest, packet.MaxBytes)
		d.box.must(err)
		var m packet.Publish
		var ack packet.Ack
		if p.Type == packet.TypePublish {
			d.box.must(m.Decode(p, packet.V5))
			got = append(got, fmt.Sprintf("%d:%s%s", m.ID, m.Payload, map[bool]string{true: "+"}[m.Dup]))
		} else {
			d.box.must(ack.Decode(p, packet.V5))
			got = append(got, fmt.Sprintf("%d:%s", ack.ID, p.Type))
		}
		rest = rest[size:]
	}
	return strings.Join(got, " ")
}

func (b *box) publishMQTT(key, payload string, qos byte, retain bool) {
	properties := new(convert.ToAMQP).Append(nil, &packet.Publish{QoS: qos, Retain: retain})
	_, err := b.session.Publish(broker.NewPublication(mqttstore.Exchange, key, properties, []byte(payload)))
	b.must(err)
}

// carryForMQTT leaves a session with messages that have been carried forward.
func (b *box) carryForMQTT() {
	collector := b.device("collector", nil)
	collector.subscribe("rare")
	collector.leave(wills.Discard)
	for _, payload := range []string{"a", "b", "c"} {
		for _, q := range b.StoredQueues() {
			if q.Name() == mqttstore.MessagesName {
				q.Parts.Logs[0].Roll()
			}
		}
		b.publishMQTT("rare", payload, 1, false)
	}
	b.tick()
	b.tick()
}

var mqttHoldings = []holding{
	{
		name: "MQTT sessions", since: 2,
		thirdRun: func(b *box) {
			_, err := b.PutUser(access.User{Name: mqttUser})
			b.must(err)
			_, err = b.PutPermission(access.Permission{User: mqttUser, VHost: site, Write: ".*", Read: ".*"})
			b.must(err)
			b.carryForMQTT()
			b.declareStream("replayed")
			b.publish("replayed", named(0, "read unanswered")...)
			reader := b.device("reader", &packet.Publish{Topic: []byte("mqtt/will"), Payload: []byte("discarded")})
			reader.subscribe("$stream/replayed@first")
			want(b, "the replay", reader.pull(), "1:read\n 2:unanswered\n")
			reader.ack(packet.TypePuback, 1)
			reader.leave(wills.Discard)

			member := b.device("member", nil)
			member.subscribe("$share/h/own")
			b.publishMQTT("own", "shared", 2, false)
			want(b, "the member's", member.pull(), "1:shared")
			member.leave(wills.Discard)

			b.device("ended", nil).Close(mqttstore.Departure{})
			b.publishMQTT("mqtt.state", "retained", 1, true)
			screen := b.device("screen", nil)
			screen.subscribe("mqtt/+", "$share/g/jobs", "ended")
			_, err = screen.Unsubscribe([]string{"ended"})
			b.must(err)
			b.publishMQTT("jobs", "finished", 1, false)
			b.publishMQTT("mqtt.a", "released", 2, false)
			b.publishMQTT("mqtt.a", "unanswered", 2, false)
			want(b, "the deliveries", screen.pull(), "1:retained 2:finished 3:released 4:unanswered")
			screen.ack(packet.TypePuback, 2)
			screen.ack(packet.TypePubrec, 3)
			screen.leave(wills.Discard)

			delayed := packet.Properties(nil).WithNumber(packet.WillDelay, 86400)
			sensor := b.device("sensor", &packet.Publish{Topic: []byte("mqtt/will"), Payload: []byte("will"), QoS: 1, Properties: delayed})
			for id := range uint16(2) {
				_, _, err := sensor.Receive(1+id, false, 10)
				b.must(err)
				sensor.Stored(1+id, true)
			}
			sensor.Release(1)
			sensor.leave(wills.Send)
			b.publishMQTT("jobs", "job", 1, false)
			b.publishMQTT("mqtt.a", "waiting", 1, false)
		},
		check: func(b *box) {
			b.pass(25 * time.Hour)
			b.tick()
			b.tick()
			screen, sensor := b.device("screen", nil), b.device("sensor", nil)
			defer screen.leave(wills.Discard)
			defer sensor.leave(wills.Discard)
			want(b, "the sessions", len(b.mqttVHost().MQTT().Sessions()), 5)
			for id, deliveries := range map[string]string{"collector": "1:a 2:b 3:c", "reader": "2:unanswered\n+", "member": "1:shared+"} {
				other := b.device(id, nil)
				want(b, "the deliveries of "+id, other.pull(), deliveries)
				other.leave(wills.Discard)
			}
			want(b, "the deliveries", screen.pull(), "1:retained+ 3:PUBREL 4:unanswered+ 5:job 6:waiting 7:will")
			for id, held := range map[uint16]bool{1: false, 2: true} {
				_, repeat, err := sensor.Receive(id, false, 10)
				b.must(err)
				want(b, fmt.Sprint("packet ", id, " is a repeat"), repeat, held)
			}
		},
	},
}
