package formats

import (
	"fmt"
	"strings"
	"time"

	"runnel/internal/broker"
	"runnel/internal/broker/access"
	"runnel/internal/broker/mqttstore"
	"runnel/internal/mqtt/convert"
	"runnel/internal/mqtt/packet"
	"runnel/internal/storage/seglog"
)

// mqttPeer is a connection that never ends by itself.
type mqttPeer struct{}

func (mqttPeer) Wake()       {}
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
	box *box
}

func (b *box) mqttVHost() *broker.VHost {
	v, _ := b.VHost(site)
	return v
}

func (b *box) device(id string, will *packet.Publish) device {
	store, err := b.mqttVHost().OpenMQTT()
	b.must(err)
	options := mqttstore.Options{ClientID: id, User: mqttUser, Version: packet.V5, Expiry: mqttstore.Never}
	c, err := store.Connect(&options, will, mqttPeer{}, nil)
	b.must(err)
	return device{c, b}
}

const mqttUser = "device"

func (d device) leave(will mqttstore.WillFate) {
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
	var out mqttstore.Output
	defer out.Release()
	d.box.must(d.Pull(&out, 1<<20))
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

var mqttHoldings = []holding{
	{
		name: "MQTT sessions", since: 2,
		thirdRun: func(b *box) {
			_, err := b.PutUser(access.User{Name: mqttUser})
			b.must(err)
			_, err = b.PutPermission(access.Permission{User: mqttUser, VHost: site, Write: ".*", Read: ".*"})
			b.must(err)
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
			screen.leave(mqttstore.DiscardWill)

			delayed := packet.Properties(nil).WithNumber(packet.WillDelay, 86400)
			sensor := b.device("sensor", &packet.Publish{Topic: []byte("mqtt/will"), Payload: []byte("will"), QoS: 1, Properties: delayed})
			for id := range uint16(2) {
				_, _, err := sensor.Receive(1+id, false, 10)
				b.must(err)
				sensor.Stored(1+id, true)
			}
			sensor.Release(1)
			sensor.leave(mqttstore.SendWill)
			b.publishMQTT("jobs", "job", 1, false)
			b.publishMQTT("mqtt.a", "waiting", 1, false)
		},
		check: func(b *box) {
			b.pass(25 * time.Hour)
			b.tick()
			b.tick()
			screen, sensor := b.device("screen", nil), b.device("sensor", nil)
			defer screen.leave(mqttstore.DiscardWill)
			defer sensor.leave(mqttstore.DiscardWill)
			want(b, "the sessions", len(b.mqttVHost().MQTT().Sessions()), 2)
			want(b, "the deliveries", screen.pull(), "1:retained+ 3:PUBREL 4:unanswered+ 5:job 6:waiting 7:will")
			for id, held := range map[uint16]bool{1: false, 2: true} {
				_, repeat, err := sensor.Receive(id, false, 10)
				b.must(err)
				want(b, fmt.Sprint("packet ", id, " is a repeat"), repeat, held)
			}
		},
	},
}
