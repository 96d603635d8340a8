//go:build soak

package soak

import (
	"errors"
	"fmt"
	"time"

	"runnel/internal/mqtt/packet"
)

// churnSession leaves subscriptions and a backlog to a session that ends with its
// connection, expires, or is taken over by a clean start.
func churnSession(e endpoint, round int64) error {
	id := fmt.Sprint("visitor-", round)
	own := "visitors/" + id
	work := func(c *mqttClient) error {
		return errors.Join(
			c.subscribe(own+"/#", 2), c.subscribe("$share/"+id+"/telemetry/+", 1), c.subscribe("orders/#", byte(round/3%3)),
			c.subscribe("+/"+id, 0), c.unsubscribe("+/"+id),
			c.publish(packet.Publish{Topic: []byte(own), Payload: body(round, feedBytes), QoS: 2}),
		)
	}
	switch round % 3 {
	case 0:
		s := newSession(id, packet.V31)
		s.Will = &packet.Publish{Topic: []byte(own), QoS: 1}
		return e.visitMQTT(s, work)
	case 1:
		return e.visitMQTT(newSession(id, packet.V5).persistent(2*time.Second), work)
	}
	old, err := e.connectMQTT(newSession(id, packet.V311).persistent(0))
	if err != nil {
		return err
	}
	e.tally.add("MQTT takeovers", 1)
	return errors.Join(work(old), e.visitMQTT(newSession(id, packet.V311), work), old.awaitHangUp())
}

// churnSubscription is for a connection that lasts.
func churnSubscription(c *mqttClient, round int64) error {
	filter := fmt.Sprintf([]string{"rooms/%d/+/#", "$share/group-%d/telemetry/#", "$stream/sensors/sensors/%d"}[round%3], round)
	return errors.Join(c.subscribe(filter, 1), c.unsubscribe(filter))
}

// churnRetained sets and clears topics, and its large message turns the segments over about once a
// minute. Clearings are few: each leaves a copy until 256 KiB have gathered, which with the
// soak's tiny segments would be a saw tooth of files that is longer than a window.
func churnRetained(c *mqttClient, round int64) error {
	const roundsPerTopic, largeBytes = 16, 6 * kib
	retained := func(topic string, size int) packet.Publish {
		return packet.Publish{Topic: []byte(topic), Payload: body(round, size), QoS: 1, Retain: true}
	}
	current := round / roundsPerTopic
	topic := fmt.Sprint("state/", current+1)
	messages := []packet.Publish{retained(topic, largeBytes), retained(topic, 1)}
	if round%roundsPerTopic == 0 {
		c.tally.add("retained topics set and cleared", 1)
		messages = append(messages, retained(fmt.Sprint("state/", current), 0))
	}
	return c.publish(messages...)
}

// quietSensor speaks only before the soak, so that retention must keep its message for ever.
const quietSensor = "sensors/quiet"

func publishSensors(c *mqttClient, round int64) error {
	const sensors, perRound, payloadBytes = 50, 5, 400
	var messages []packet.Publish
	for number := round * perRound; number < (round+1)*perRound; number++ {
		messages = append(messages, packet.Publish{Topic: fmt.Append(nil, "sensors/", number%sensors), Payload: body(number, payloadBytes), QoS: 1})
	}
	return c.publish(messages...)
}

// readCurrent waits for the quiet sensor's value, as a retained message or in a replay.
func readCurrent(e endpoint, round int64) error {
	s := newSession(fmt.Sprint("dashboard-", round), packet.V5)
	if round%2 == 0 {
		s.persistent(time.Second)
	}
	found := false
	s.handle = func(m packet.Publish) error {
		found = found || string(m.Topic) == quietSensor
		return nil
	}
	e.tally.add("MQTT reads of current values", 1)
	return e.visitMQTT(s, func(c *mqttClient) error {
		if err := c.subscribe([]string{"$stream/sensors@current/#", "$stream/sensors@first", "+/quiet"}[round%3], 1); err != nil {
			return err
		}
		return c.receiveUntil(func() bool { return found })
	})
}
