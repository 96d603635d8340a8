package mqtttest

import (
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
)

// ExactlyOnce is a publisher and a subscriber of numbered QoS 2 messages. They
// keep their state as the standard says, and fail the test on a gap or a repeat.
type ExactlyOnce struct {
	// Sent counts the messages so far, which are numbered from 1.
	Sent int

	t      testing.TB
	random *rand.Rand

	publisher *Raw
	open      []*exchange // oldest first
	completed int

	subscriber *Raw
	held       map[uint16]bool // received, and waiting for PUBREL
	received   int
}

type exchange struct {
	Message
	released bool
}

const (
	ExactlyOnceTopic = "exactly/once"
	// So few packet IDs are soon used again, which shows if the broker remembers one too long.
	exactlyOnceWindow = 12
)

func NewExactlyOnce(t testing.TB, o Options, seed uint64) *ExactlyOnce {
	t.Helper()
	o.Persistent("publisher").ConnectRaw(t).Disconnect()
	o.Persistent("subscriber").ConnectRaw(t).Subscribe(ExactlyOnceTopic, 2).Disconnect()
	return &ExactlyOnce{t: t, random: rand.New(rand.NewPCG(seed, 0)), held: map[uint16]bool{}}
}

// Run connects, and returns with exchanges at every stage under way.
func (e *ExactlyOnce) Run(o Options) {
	e.t.Helper()
	e.connect(o)
	for range 20 + e.random.IntN(100) {
		switch choice := e.random.IntN(5); {
		case choice == 0 && len(e.open) < exactlyOnceWindow:
			e.publish()
		case choice <= 2 && len(e.open) > 0:
			e.stepPublisher()
		case e.isDeliveryDue():
			e.stepSubscriber()
		case len(e.open) < exactlyOnceWindow:
			e.publish()
		}
	}
}

// Cut closes both sockets, whatever is unread in them.
func (e *ExactlyOnce) Cut() {
	e.publisher.Socket.Close()
	e.subscriber.Socket.Close()
}

// Finish connects, and completes every exchange.
func (e *ExactlyOnce) Finish(o Options) {
	e.t.Helper()
	e.connect(o)
	e.publish() // any repeat comes before this one
	for len(e.open) > 0 {
		e.stepPublisher()
	}
	for e.isDeliveryDue() {
		e.stepSubscriber()
	}
}

func (e *ExactlyOnce) connect(o Options) {
	e.t.Helper()
	e.publisher, e.subscriber = o.Persistent("publisher").ConnectRaw(e.t), o.Persistent("subscriber").ConnectRaw(e.t)
	if !e.publisher.Connack.Present || !e.subscriber.Connack.Present {
		e.t.Fatal("a session is gone")
	}
	for _, x := range e.open {
		if x.released {
			e.publisher.Ack(PUBREL, x.ID)
			continue
		}
		x.Duplicate = true
		e.publisher.Publish(x.Message)
	}
}

func (e *ExactlyOnce) find(id uint16) int {
	return slices.IndexFunc(e.open, func(x *exchange) bool { return x.ID == id })
}

func (e *ExactlyOnce) publish() {
	e.t.Helper()
	e.Sent++
	m := Message{Topic: ExactlyOnceTopic, Payload: strconv.Itoa(e.Sent), QoS: 2, ID: 1}
	for e.find(m.ID) >= 0 {
		m.ID++
	}
	e.open = append(e.open, &exchange{Message: m})
	e.publisher.Publish(m)
}

func (e *ExactlyOnce) stepPublisher() {
	e.t.Helper()
	p := e.publisher.Expect(PUBREC, PUBCOMP)
	i := e.find(p.ID)
	if i < 0 || e.open[i].released != (p.Kind == PUBCOMP) {
		e.t.Fatalf("the publisher got %v out of turn", p)
	}
	if p.Kind == PUBREC {
		p.Expect(e.t, 0)
		e.open[i].released = true
		e.publisher.Ack(PUBREL, p.ID)
		return
	}
	e.open = slices.Delete(e.open, i, i+1)
	e.completed++
}

func (e *ExactlyOnce) isDeliveryDue() bool { return len(e.held) > 0 || e.received < e.completed }

func (e *ExactlyOnce) stepSubscriber() {
	e.t.Helper()
	p := e.subscriber.Expect(PUBLISH, PUBREL)
	if p.Kind == PUBREL {
		delete(e.held, p.ID)
		e.subscriber.Ack(PUBCOMP, p.ID)
		return
	}
	if !e.held[p.ID] {
		e.received++
		if p.Payload != strconv.Itoa(e.received) || p.QoS != 2 {
			e.t.Fatalf("the subscriber got %v, want message %d", p, e.received)
		}
	}
	e.held[p.ID] = true
	e.subscriber.Ack(PUBREC, p.ID)
}
