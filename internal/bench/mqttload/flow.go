// Package mqttload has the clients of the MQTT workloads, which package load measures.
//
// They speak MQTT 3.1.1 in raw packets, and neither allocate nor make a system call for
// each message. Messages are JSON of 25 to 85 bytes on 1,600 topics, below a first
// level with a random name. Every subscriber gets them all, and fails the round if one
// is missing, repeated, out of its publisher's order, damaged or on the wrong topic.
package mqttload

import (
	"cmp"
	"context"
	"fmt"
	"sync"

	"runnel/internal/bench/task"
	"runnel/internal/mqtt/packet"
)

// maxAhead is how far the publishers may lead the slowest subscriber. Brokers
// drop what a subscriber is too slow for, some from 1,000 messages on.
const maxAhead = 500

// Flow is some publishers, and some subscribers that each get every message.
type Flow struct {
	// At QoS 1, subscribers have persistent sessions.
	QoS                     byte
	Publishers, Subscribers int
	// Batch is how many messages a publisher sends before it waits for their PUBACKs.
	Batch int
}

// Measure runs the tasks in parallel, which makes so many deliveries.
type Measure func(deliveries int, tasks ...func())

// run is one round of a flow. Publisher p of n sends the messages p, p+n, p+2n and so on.
type run struct {
	*task.Group
	Flow
	messages *messages
	each     int // messages from a publisher

	mu       sync.Mutex // a counter takes one waiter at a time
	admitted uint64
	received []*task.Counter // by each subscriber
}

// Run connects the clients, has them measured for about so many deliveries, and
// deletes their sessions, even after a failure.
func (f Flow) Run(g *task.Group, b Broker, deliveries int, measure Measure) {
	name := newName()
	r := &run{Group: g, Flow: f, messages: newMessages(name), each: max(deliveries/f.Subscribers/f.Publishers, 1)}
	var conns []*conn
	var persistent []string
	defer func() {
		for _, c := range conns {
			c.close()
		}
		for _, clientID := range persistent {
			if err := b.visit(context.WithoutCancel(g), clientID); err != nil {
				g.Failf("the sessions %s* are left on the broker: %w", name, err)
			}
		}
	}()
	connect := func(clean bool) *conn {
		clientID := fmt.Sprint(name, len(conns))
		if !clean {
			persistent = append(persistent, clientID)
		}
		c, err := b.connect(g, clientID, clean)
		g.Check(err)
		conns = append(conns, c)
		return c
	}

	var tasks []func()
	for range f.Subscribers {
		c, received := connect(f.QoS == 0), g.NewCounter()
		g.Check(c.subscribe(name+"/#", f.QoS))
		r.received, tasks = append(r.received, received), append(tasks, func() { r.receiveAll(c, received) })
	}
	for first := range uint32(f.Publishers) {
		c := connect(true)
		tasks = append(tasks, func() { r.publishAll(c, first) })
	}
	measure(r.each*f.Publishers*f.Subscribers, tasks...)
}

func (r *run) publishAll(c *conn, number uint32) {
	var ack packet.Ack
	for left := r.each; left > 0; left -= r.Batch {
		count := uint16(min(left, r.Batch))
		r.admit(uint64(count))
		for i := range count {
			c.out = r.messages.appendPublish(c.out, number, r.QoS, i+1)
			number += uint32(r.Publishers)
		}
		r.Check(c.flush())
		for i := range count * uint16(r.QoS) {
			p, err := c.next(packet.TypePuback)
			err = cmp.Or(err, ack.Decode(p, version))
			if err != nil {
				r.Failf("waiting for a PUBACK: %w", err)
			}
			if ack.ID != i+1 {
				r.Failf("expected the PUBACK of packet %d, got that of %d", i+1, ack.ID)
			}
		}
	}
}

// admit waits until so many more messages may be sent.
func (r *run) admit(count uint64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.admitted += count
	for _, received := range r.received {
		received.Await(max(r.admitted, maxAhead) - maxAhead)
	}
}

func (r *run) receiveAll(c *conn, received *task.Counter) {
	const reportEvery = maxAhead / 5
	due := make([]uint32, r.Publishers)
	for i := range due {
		due[i] = uint32(i)
	}
	total := uint64(r.each * r.Publishers)
	for count := uint64(1); count <= total; count++ {
		if err := r.receive(c, due); err != nil {
			r.Failf("after %d of %d deliveries: %w", count-1, total, err)
		}
		if count%reportEvery == 0 || c.isDrained() {
			received.Set(count)
		}
	}
	r.Check(c.flush())
}

// receive checks and acknowledges one delivery. due has the next number of each publisher.
func (r *run) receive(c *conn, due []uint32) error {
	p, err := c.next(packet.TypePublish)
	if err != nil {
		return err
	}
	var m packet.Publish
	if err := m.Decode(p, version); err != nil {
		return err
	}
	number, err := r.messages.check(&m)
	want := &due[number%uint32(len(due))]
	switch {
	case err != nil:
		return err
	case number != *want:
		return fmt.Errorf("expected message %d, got %d", *want, number)
	case m.QoS != r.QoS:
		return fmt.Errorf("message %d came at QoS %d", number, m.QoS)
	case m.QoS > 0:
		c.out = (&packet.Ack{Type: packet.TypePuback, ID: m.ID}).Append(c.out, version)
	}
	*want += uint32(len(due))
	return nil
}

// Subscribe connects subscribers at QoS 0, each to a topic of its own, and
// returns the function that disconnects them.
func Subscribe(g *task.Group, b Broker, count int) (disconnect func()) {
	name := newName()
	conns := make([]*conn, count)
	for i := range conns {
		c, err := b.connect(g, fmt.Sprint(name, i), true)
		g.Check(err)
		g.Check(c.subscribe(fmt.Sprintf("%s/site%d/command", name, i), 0))
		conns[i] = c
	}
	return func() {
		for _, c := range conns {
			c.close()
		}
	}
}
