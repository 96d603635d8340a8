package cluster

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

const (
	eventStream = "events" // each message is sent once, and tracked consumers read it
	onceStream  = "once"   // messages are sent until they are confirmed, and de-duplicated
	jobQueue    = "jobs"   // a classic queue with competing consumers

	maxUnconfirmed = 256
	maxDeclared    = 200 // for each node
)

var errHungUp = errors.New("the broker hung up")

// traffic is a publisher, a tracked consumer and more on each node's address.
// They stay with their node whatever happens to it and have no timeouts, so that
// a deposed leader always has somebody to make false promises to.
type traffic struct {
	t     testing.TB
	book  *ledger
	sites []*site

	// sent numbers the messages, and newestConfirmed is the highest such number confirmed.
	sent, newestConfirmed atomic.Int64

	stopProducing, stopConsuming context.CancelFunc
	producers, consumers         sync.WaitGroup
}

// site is the clients of one node.
type site struct {
	name, url       string
	newestConfirmed atomic.Int64
	// onceConfirmed is the sequence number up to which all are confirmed.
	onceConfirmed atomic.Int64
	declared      int
}

func startTraffic(nodes ...*node) *traffic {
	t := nodes[0].t
	t.Helper()
	nodes[0].dial().declareStream(eventStream).declareStream(onceStream).declare(jobQueue, nil)
	l := &traffic{t: t, book: newLedger()}
	producing, stopProducing := context.WithCancel(t.Context())
	consuming, stopConsuming := context.WithCancel(t.Context())
	l.stopProducing, l.stopConsuming = stopProducing, stopConsuming
	t.Cleanup(l.producers.Wait)
	t.Cleanup(l.consumers.Wait)
	for _, n := range nodes {
		s := &site{name: n.name, url: n.url()}
		l.sites = append(l.sites, s)
		l.producers.Go(func() { s.persist(producing, l.publish) })
		l.producers.Go(func() { s.persist(producing, l.declare) })
		l.consumers.Go(func() { s.persist(consuming, l.track) })
		l.consumers.Go(func() { s.persist(consuming, l.work) })
	}
	return l
}

// persist runs a job again and again, each time on a new connection.
func (s *site) persist(ctx context.Context, job func(context.Context, *site, *client) error) {
	for ; ctx.Err() == nil; time.Sleep(50 * time.Millisecond) {
		session, cancel := context.WithCancel(ctx)
		if c, err := connect(session, s.url); err == nil {
			_ = job(session, s, c) // faults are expected, and the ledger judges the outcome
		}
		cancel()
	}
}

type unconfirmed struct {
	*amqp.DeferredConfirmation
	queue, label     string
	number, sequence int64
}

func (l *traffic) publish(_ context.Context, s *site, c *client) error {
	pending, refused := make(chan unconfirmed, maxUnconfirmed), make(chan struct{})
	var collector sync.WaitGroup
	collector.Go(func() { l.collect(s, pending, refused) })
	defer collector.Wait()
	defer close(pending)
	sequence := s.onceConfirmed.Load()
	for {
		for range 1 + rand.IntN(3) {
			m := unconfirmed{queue: []string{eventStream, eventStream, onceStream, jobQueue}[rand.IntN(4)], number: l.sent.Add(1)}
			m.label = fmt.Sprint(s.name, ".", m.number)
			var headers amqp.Table
			if m.queue == onceStream {
				sequence++
				m.sequence, m.label, headers = sequence, fmt.Sprint(s.name, ".", sequence), fromProducer(s.name, int(sequence))
			}
			var err error
			if m.DeferredConfirmation, err = c.send(m.queue, m.label, messageSize(), headers); err != nil {
				return err
			}
			pending <- m
		}
		select {
		case <-refused:
			return errHungUp
		case <-time.After(5 * time.Millisecond):
		}
	}
}

func messageSize() int {
	if rand.IntN(2000) == 0 {
		return 100 << 10
	}
	return rand.IntN(200)
}

// collect notes every confirm, and closes refused at the first message that gets none.
func (l *traffic) collect(s *site, pending <-chan unconfirmed, refused chan struct{}) {
	unbroken := true
	for m := range pending {
		switch {
		case m.Wait():
			l.book.confirmed(m.queue, m.label)
			if m.queue == onceStream && unbroken {
				s.onceConfirmed.Store(m.sequence)
			}
			raise(&s.newestConfirmed, m.number)
			raise(&l.newestConfirmed, m.number)
		case unbroken:
			unbroken = false
			close(refused)
		}
	}
}

func raise(value *atomic.Int64, to int64) {
	for old := value.Load(); old < to && !value.CompareAndSwap(old, to); old = value.Load() {
	}
}

// declare makes durable queues, and deletes the oldest when there are many.
func (l *traffic) declare(ctx context.Context, s *site, c *client) error {
	name := func(number int) string { return fmt.Sprint("declared.", s.name, ".", number) }
	for {
		s.declared++
		if _, err := c.QueueDeclare(name(s.declared), true, false, false, false, nil); err != nil {
			return err
		}
		l.book.defined(name(s.declared), true)
		if old := s.declared - maxDeclared; old > 0 {
			l.book.undecided(name(old))
			if _, err := c.QueueDelete(name(old), false, false, false); err != nil {
				return err
			}
			l.book.defined(name(old), false)
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(100 * time.Millisecond):
		}
	}
}

func (l *traffic) track(_ context.Context, s *site, c *client) error {
	var previous int64
	return handle(c, eventStream, s.name, func(e entry) {
		l.book.delivered(s.name, e, previous)
		previous = e.offset
	})
}

func (l *traffic) work(_ context.Context, _ *site, c *client) error {
	return handle(c, jobQueue, "", func(e entry) { l.book.worked(e.label) })
}

func handle(c *client, queue, tag string, note func(entry)) error {
	if err := c.Qos(100, 0, false); err != nil {
		return err
	}
	deliveries, err := c.Consume(queue, tag, false, false, false, false, nil)
	if err != nil {
		return err
	}
	for delivery := range deliveries {
		note(entryOf(delivery))
		if err := delivery.Ack(false); err != nil {
			return err
		}
	}
	return errHungUp
}

// awaitConfirms waits until a message that is sent from now on is confirmed, through any node.
func (l *traffic) awaitConfirms() {
	l.t.Helper()
	from := l.sent.Load()
	eventually(l.t, "confirms", func() bool { return l.newestConfirmed.Load() > from })
}

// awaitEveryClient waits until every node's address works for publishers and consumers.
func (l *traffic) awaitEveryClient() {
	l.t.Helper()
	from, offset := l.sent.Load(), l.book.newestOffset()
	for _, s := range l.sites {
		eventually(l.t, "confirms through "+s.name, func() bool { return s.newestConfirmed.Load() > from })
		eventually(l.t, "deliveries through "+s.name, func() bool { return l.book.reached(s.name) > offset })
	}
	l.book.expectNoFaults(l.t)
}

// finish lets the consumers catch up, and checks what the clients saw against what is stored.
func (l *traffic) finish(n *node) {
	l.t.Helper()
	l.stopProducing()
	l.producers.Wait()
	c := n.dial()
	c.publish(eventStream, 10, "end")
	c.publish(jobQueue, 10, "end")
	var end int64
	for _, e := range n.read(eventStream) {
		if e.label == "end" {
			end = e.offset
		}
	}
	for _, s := range l.sites {
		eventually(l.t, "the consumer on "+s.name+" to reach the end", func() bool { return l.book.reached(s.name) >= end })
	}
	eventually(l.t, "the jobs to be done", func() bool { return n.backlog(jobQueue) == 0 })
	l.stopConsuming()
	l.consumers.Wait()
	l.book.audit(n, end)
}
