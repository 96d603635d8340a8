//go:build soak

package soak

import (
	"errors"
	"strings"
	"testing"
	"time"

	"runnel/internal/mqtt/packet"
	"runnel/test/support/testenv"
)

// devices are the edge's clients of MQTT, WebSocket and HTTP ingest.
type devices struct {
	edge                    *broker
	plain, relayed, browser endpoint

	telemetry, orders, tasks, wills, posts *feed
	subscribers                            []subscriber
	// rare is for the session that is absent until the end, and must not hold the disk meanwhile.
	rare   *feed
	absent subscriber
}

func newDevices(t *testing.T, s *site) *devices {
	webSocketURL, _ := s.edge.WebSocketURLs()
	d := &devices{
		edge:      s.edge,
		plain:     endpoint{addr: s.edge.MQTTAddr, tally: s.tally},
		relayed:   endpoint{addr: s.follower.MQTTAddr, tally: s.tally},
		browser:   endpoint{addr: strings.TrimPrefix(webSocketURL, "ws://"), webSocket: true, tally: s.tally},
		telemetry: newFeed("telemetry", 1), orders: newFeed("orders", 2), tasks: newFeed("tasks", 1),
		wills: newFeed("wills", 1), posts: newFeed("posts", 1), rare: newFeed("rare", 1),
	}
	subscribe := func(f *feed, e endpoint, id string, version packet.Version, prefix string) subscriber {
		subscribed, err := f.subscribe(e, id, version, prefix)
		testenv.Must(t, err)
		return subscribed
	}
	d.subscribers = []subscriber{
		subscribe(d.telemetry, d.relayed, "telemetry", packet.V311, ""),
		subscribe(d.orders, d.plain, "orders", packet.V5, ""),
		subscribe(d.tasks, d.plain, "worker-1", packet.V5, "$share/workers/"),
		subscribe(d.tasks, d.browser, "worker-2", packet.V311, "$share/workers/"),
		subscribe(d.wills, d.plain, "wills", packet.V311, ""),
		subscribe(d.posts, d.browser, "posts", packet.V5, ""),
	}
	d.absent = subscribe(d.rare, d.plain, "absent", packet.V311, "")

	sensors := &stream{name: "sensors", retention: table{"x-stream-keep-last": true, "x-max-length": 200, "x-stream-max-segment-size-bytes": 64 * kib}}
	testenv.Must(t, s.plain.visit(func(c *client) error {
		return errors.Join(sensors.declare(c), c.QueueBind(sensors.name, "sensors.#", "amq.topic", false, nil))
	}))
	testenv.Must(t, d.plain.visitMQTT(newSession("quiet", packet.V5), func(c *mqttClient) error {
		return c.publish(packet.Publish{Topic: []byte(quietSensor), Payload: []byte("21.5"), QoS: 1, Retain: true})
	}))
	return d
}

func (d *devices) startConsumers(l *load) {
	for _, s := range d.subscribers {
		l.every(0, "the MQTT session "+s.session.ClientID, s.visit)
	}
}

func (d *devices) missing() (count int64) {
	for _, f := range []*feed{d.telemetry, d.orders, d.tasks, d.wills, d.posts, d.rare} {
		count += f.missing()
	}
	return count
}

// startTraffic returns the connections that last for the whole run.
func (d *devices) startTraffic(t *testing.T, l *load) (lasting []*mqttClient) {
	const ms = time.Millisecond
	staying := func(interval time.Duration, name string, e endpoint, round func(*mqttClient, int64) error) {
		c, err := e.connectMQTT(newSession(name, packet.V5))
		testenv.Must(t, err)
		lasting = append(lasting, c)
		l.every(interval, name, func(number int64) error { return round(c, number) })
	}
	publishing := func(f *feed, count int) func(*mqttClient, int64) error {
		return func(c *mqttClient, _ int64) error { return c.publish(f.issue(count)...) }
	}
	either := func(round int64) endpoint { return []endpoint{d.plain, d.browser}[round/6%2] }

	staying(330*ms, "publishing telemetry", d.plain, publishing(d.telemetry, 15))
	staying(530*ms, "publishing orders", d.browser, publishing(d.orders, 10))
	staying(590*ms, "publishing tasks", d.plain, publishing(d.tasks, 10))
	staying(15000*ms, "publishing to the absent", d.plain, publishing(d.rare, 1))
	staying(470*ms, "publishing sensors", d.plain, publishSensors)
	staying(370*ms, "retained topics", d.plain, churnRetained)
	staying(290*ms, "subscriptions", d.plain, churnSubscription)
	l.every(610*ms, "sessions", func(round int64) error { return churnSession(either(round), round) })
	l.every(1300*ms, "wills", func(round int64) error { return d.wills.leaveAsWill(either(round), round) })
	l.every(1700*ms, "current values", func(round int64) error { return readCurrent(either(round), round) })
	l.every(670*ms, "HTTP ingest", func(round int64) error {
		d.plain.tally.add("messages posted over HTTP", 1)
		return d.posts.post(d.edge, round%2 == 0)
	})
	l.every(1100*ms, "AMQP over WebSocket", func(round int64) error {
		return d.browser.visit(func(c *client) error { return churnTemporaryQueue(c, -round) })
	})
	return lasting
}
