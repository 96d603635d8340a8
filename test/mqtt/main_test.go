// Package mqtt tests the broker's MQTT ports from outside, with Eclipse Paho
// and, where a library would not misbehave as needed, with raw packets. A
// comment such as [MQTT-3.1.4-3] names a statement of the version 5 standard.
//
// Tests that need a rig of another suite are there: followers and failovers in
// test/cluster, power cuts in test/disk, 64 MiB in test/memory, WebSocket in
// test/websocket, and programs in other languages in test/clients.
package mqtt

import (
	"fmt"
	"testing"

	"runnel/test/harness"
	mq "runnel/test/support/mqtttest"
	"runnel/test/support/testenv"
)

type (
	message      = mq.Message
	subscription = mq.Subscription
	table        = harness.Table
)

const listening = "RUNNEL_MQTT_ADDR=127.0.0.1:0"

var must, eventually = testenv.Must, testenv.Eventually

// TestMain runs many tests at a time, since MQTT counts its intervals in whole seconds.
func TestMain(m *testing.M) { harness.MainParallel(m, 32) }

// site is a virtual host, and the version of MQTT that a test speaks in it.
type site struct {
	*harness.Broker
	t       *testing.T
	vhost   string
	version mq.Version
}

// start gives a test a broker of its own, and version 5.
func start(t *testing.T, settings ...string) site {
	t.Helper()
	t.Parallel()
	return siteOf(harness.StartBroker(t, append(settings, listening)...))
}

func siteOf(b *harness.Broker) site { return site{b, b.T, "/", mq.V5} }

// run gives a subtest a virtual host of its own.
func (s site) run(name string, test func(t *testing.T, s site)) {
	harness.Parallel(s.t, name, func(t *testing.T) { test(t, s.newVhost(t)) })
}

func (s site) newVhost(t *testing.T) site {
	t.Helper()
	s.t, s.vhost = t, harness.UniqueName("vhost")
	s.MustCallAPI(t, "PUT", "vhosts/"+s.vhost, table{})
	s.Grant(t, "guest", s.vhost, ".*", ".*", ".*")
	return s
}

func (s site) in(v mq.Version) site {
	s.version = v
	return s
}

// inVersions runs a subtest in each of these versions, by default 3.1.1 and 5.
func (s site) inVersions(test func(t *testing.T, s site), versions ...mq.Version) {
	if versions == nil {
		versions = []mq.Version{mq.V311, mq.V5}
	}
	for _, v := range versions {
		s.in(v).run("MQTT "+v.String(), test)
	}
}

func (s site) inAllVersions(test func(t *testing.T, s site)) {
	s.inVersions(test, mq.V31, mq.V311, mq.V5)
}

// forEachRestart runs a test with a clean stop and with kill -9, in 3.1.1 and 5.
func forEachRestart(t *testing.T, test func(t *testing.T, s site, restart func())) {
	t.Parallel()
	for _, v := range []mq.Version{mq.V311, mq.V5} {
		harness.Parallel(t, "MQTT "+v.String(), func(t *testing.T) {
			harness.ForEachRestart(t, func(t *testing.T, b *harness.Broker, restart func()) {
				test(t, siteOf(b).in(v), restart)
			}, listening)
		})
	}
}

// guest has the broker's address of the moment, which a restart changes.
func (s site) guest() mq.Options { return s.as("guest", "guest") }

func (s site) as(user, password string) mq.Options {
	if s.vhost != "/" {
		user = s.vhost + ":" + user
	}
	return mq.Options{Addr: s.MQTTAddr, Version: s.version, ID: harness.UniqueName("client"), User: user, Password: password}
}

// client has a clean session.
func (s site) client() *mq.Client {
	s.t.Helper()
	return s.guest().Connect(s.t)
}

// session makes or resumes a session that never ends.
func (s site) session(id string) *mq.Client {
	s.t.Helper()
	return s.guest().Persistent(id).Connect(s.t)
}

func (s site) raw() *mq.Raw {
	s.t.Helper()
	return s.guest().ConnectRaw(s.t)
}

func (s site) rawSession(id string) *mq.Raw {
	s.t.Helper()
	return s.guest().Persistent(id).ConnectRaw(s.t)
}

// amqp returns a confirming client.
func (s site) amqp() *harness.Client {
	s.t.Helper()
	c, err := s.LogIn(s.t, "guest", "guest", s.vhost)
	must(s.t, err)
	must(s.t, c.Confirm(false))
	return c
}

// bound declares a queue or a stream that gets what is published with a key.
func (s site) bound(name, key string, args table) *harness.Queue {
	s.t.Helper()
	c := s.amqp()
	must(s.t, c.DeclareQueue(name, harness.QueueFlags{}, args))
	must(s.t, c.QueueBind(name, key, "amq.topic", false, nil))
	return &harness.Queue{Client: c, Name: name}
}

// expectDelivery checks the topic and the flags of the next message.
func expectDelivery(c *mq.Client, topic string, qos byte, retained bool) message {
	c.T.Helper()
	m := c.Next()
	if m.Topic != topic || m.QoS != qos || m.Retain != retained {
		c.T.Fatalf("got %.40q on %q with QoS %d and RETAIN %v; want %q, %d and %v", m.Payload, m.Topic, m.QoS, m.Retain, topic, qos, retained)
	}
	return m
}

// expectInAnyOrder takes one message for each payload, and then expects no more.
func expectInAnyOrder(c *mq.Client, payloads ...string) {
	c.T.Helper()
	due := map[string]int{}
	for _, payload := range payloads {
		due[payload]++
	}
	for range payloads {
		m := c.Next()
		due[m.Payload]--
		if due[m.Payload] < 0 {
			c.T.Fatalf("got %q on %q, which is not due; want %q", m.Payload, m.Topic, payloads)
		}
	}
	c.ExpectNoMore()
}

func qosName(qos byte) string { return fmt.Sprint("QoS ", qos) }
