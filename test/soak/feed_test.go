//go:build soak

package soak

import (
	"bytes"
	"fmt"
	"path"
	"strconv"
	"strings"
	"sync"
	"time"

	"runnel/internal/mqtt/packet"
)

const feedBytes = 100

// feed is MQTT messages that must all reach a persistent session, and at QoS 2 only once.
// Each has a topic of its own, NAME/NUMBER, in case the broker remembers topics.
type feed struct {
	name string
	qos  byte

	mu      sync.Mutex
	issued  int64
	pending map[int64]bool
}

func newFeed(name string, qos byte) *feed {
	return &feed{name: name, qos: qos, pending: map[int64]bool{}}
}

func (f *feed) issue(count int) (messages []packet.Publish) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for range count {
		f.issued++
		f.pending[f.issued] = true
		messages = append(messages, packet.Publish{Topic: fmt.Append(nil, f.name, "/", f.issued), Payload: body(f.issued, feedBytes), QoS: f.qos})
	}
	return messages
}

func (f *feed) finish(m packet.Publish) error {
	number, err := strconv.ParseInt(path.Base(string(m.Topic)), 10, 64)
	if err != nil || path.Dir(string(m.Topic)) != f.name || m.QoS != f.qos || !bytes.Equal(m.Payload, body(number, feedBytes)) {
		return fmt.Errorf("the feed %s got %s with QoS %d and %.40q", f.name, m.Topic, m.QoS, m.Payload)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.qos == 2 && !f.pending[number] {
		return fmt.Errorf("%s came twice", m.Topic)
	}
	delete(f.pending, number)
	return nil
}

func (f *feed) missing() int64 {
	f.mu.Lock()
	defer f.mu.Unlock()
	return int64(len(f.pending))
}

// post publishes the next message over HTTP.
func (f *feed) post(b *broker, keepAlive bool) error {
	m := f.issue(1)[0]
	_, err := b.call("POST", "/api/publish/%2F/amq.topic/"+strings.ReplaceAll(string(m.Topic), "/", "."), string(m.Payload), keepAlive)
	return err
}

// leaveAsWill has the broker publish the next message, at once or after a delay.
func (f *feed) leaveAsWill(e endpoint, round int64) error {
	s := newSession(fmt.Sprint("mortal-", round), packet.V5)
	s.Will = &f.issue(1)[0]
	if round%2 == 0 {
		s.persistent(2 * time.Second)
		s.Will.Properties = s.Will.Properties.WithNumber(packet.WillDelay, 1)
	}
	c, err := e.connectMQTT(s)
	if err != nil {
		return err
	}
	e.tally.add("MQTT wills", 1)
	return c.reset()
}

// subscriber is a persistent session that subscribes once, and only resumes after that.
type subscriber struct {
	endpoint endpoint
	session  *session
}

func (f *feed) subscribe(e endpoint, id string, version packet.Version, prefix string) (subscriber, error) {
	const longerThanAnySoak = 365 * 24 * time.Hour
	s := newSession(id, version).persistent(longerThanAnySoak)
	s.handle = f.finish
	return subscriber{e, s}, e.visitMQTT(s, func(c *mqttClient) error { return c.subscribe(prefix+f.name+"/+", f.qos) })
}

func (s subscriber) visit(int64) error {
	over := time.Now().Add(stay)
	return s.endpoint.visitMQTT(s.session, func(c *mqttClient) error {
		return c.receiveUntil(func() bool { return time.Now().After(over) })
	})
}
