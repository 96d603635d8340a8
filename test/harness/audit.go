package harness

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/rabbitmq/amqp091-go"

	"runnel/test/support/testenv"
)

const DamageLine = `"msg":"damage found"`

func (b *Broker) ExpectNoDamageLogged() {
	b.T.Helper()
	if MatchesAll(b.Text(), []string{DamageLine}) {
		b.T.Fatal("the broker reports damage")
	}
}

// Audited is a stream with a record of all that clients were told about it.
// Its messages have bodies that follow from their numbers.
type Audited struct {
	*Stream
	BodyBytes int
	// Owed holds the numbers of the messages that the stream has to keep.
	Owed map[int]bool
	// numberAt and offsetOf pair every offset that was seen with its message.
	numberAt, OffsetOf map[int]int
}

// AuditedSet is streams that share one publisher.
type AuditedSet []*Audited

func (b *Broker) NewAudited(t *testing.T, count, bodyBytes int, args Table) AuditedSet {
	t.Helper()
	set := make(AuditedSet, count)
	for i := range set {
		set[i] = &Audited{
			Stream:    &Stream{T: t, Broker: b, Name: fmt.Sprint("audited-", StreamCount.Add(1))},
			BodyBytes: bodyBytes, Owed: map[int]bool{}, numberAt: map[int]int{}, OffsetOf: map[int]int{},
		}
		must(t, set[0].Client().DeclareStream(set[i].Name, args))
	}
	return set
}

// SharePublisher spares each stream a connection of its own.
func (set AuditedSet) SharePublisher() *Client {
	publisher := set[0].Client()
	for _, a := range set {
		a.Publisher, a.publishesTo = publisher, a.Broker.Process
	}
	return publisher
}

func (a *Audited) Body(number int) []byte {
	var seed [32]byte
	copy(seed[:], fmt.Sprint(number, a.Name))
	body := make([]byte, a.BodyBytes)
	_, _ = rand.NewChaCha8(seed).Read(body) // never fails
	return body
}

// PublishOwed publishes messages that the stream has to keep.
func (a *Audited) PublishOwed(count int) {
	a.T.Helper()
	messages := make([]Message, count)
	for i := range messages {
		number := a.Published + 1 + i
		messages[i].Body, a.Owed[number] = a.Body(number), true
	}
	a.Send(messages...)
}

// Witness checks a delivery against its number and against all earlier ones.
func (a *Audited) Witness(d Delivery) {
	a.T.Helper()
	if !bytes.Equal(d.Body, a.Body(d.Number)) {
		a.T.Fatalf("%s: message %d has the wrong body", a.Name, d.Number)
	}
	if other, seen := a.numberAt[d.Offset]; seen && other != d.Number {
		a.T.Fatalf("%s: offset %d named message %d, and now names message %d", a.Name, d.Offset, other, d.Number)
	}
	if other, seen := a.OffsetOf[d.Number]; seen && other != d.Offset {
		a.T.Fatalf("%s: message %d moved from offset %d to %d", a.Name, d.Number, other, d.Offset)
	}
	a.numberAt[d.Offset], a.OffsetOf[d.Number] = d.Number, d.Offset
}

// ReadToEnd returns the numbers that a consumer gets, up to the last one
// published. They must be in order, and once each.
func (a *Audited) ReadToEnd(c *Consumer) (numbers []int) {
	a.T.Helper()
	for last := (Delivery{}); last.Number != a.Published; {
		d := c.Next()
		if d.Number <= last.Number || d.Offset <= last.Offset {
			a.T.Fatalf("%s: message %d at offset %d follows message %d at offset %d", a.Name, d.Number, d.Offset, last.Number, last.Offset)
		}
		a.Witness(d)
		numbers, last = append(numbers, d.Number), d
	}
	return numbers
}

// Audit publishes one more message, reads the whole stream, and returns the
// numbers in it. None that is owed may be missing.
func (a *Audited) Audit() []int {
	a.T.Helper()
	a.PublishOwed(1)
	reader := a.Client().NewChannel()
	defer reader.Close()
	kept := a.ReadToEnd(reader.ConsumeStream(a.Stream, "", From("first")))
	for number := range a.Owed {
		if _, found := slices.BinarySearch(kept, number); !found {
			a.T.Fatalf("%s: message %d is lost; %d of %d are left", a.Name, number, len(kept), a.Published)
		}
	}
	return kept
}

func (set AuditedSet) Audit() {
	set[0].T.Helper()
	set.SharePublisher()
	for _, a := range set {
		a.Audit()
	}
}

// Flood publishes to streams in turn, with confirms, as fast as it may.
type Flood struct {
	*Client
	set           AuditedSet
	blocking      chan amqp091.Blocking
	Acked, Nacked atomic.Int64

	running sync.WaitGroup
	// These belong to the goroutines until they have ended.
	sent      int
	ackedTags []int
}

// StartFlood keeps up to window messages unconfirmed. Nothing else may publish
// to the streams until it has ended.
func (set AuditedSet) StartFlood(window int) *Flood {
	t := set[0].T
	t.Helper()
	f := &Flood{Client: set[0].Broker.Connect(t), set: set}
	// The library waits for room in these, so they must never fill.
	f.blocking = f.Conn.NotifyBlocked(make(chan amqp091.Blocking, 4096))
	answers := f.NotifyPublish(make(chan amqp091.Confirmation, window))
	must(t, f.Confirm(false))

	unconfirmed, closed := make(chan struct{}, window), make(chan struct{})
	f.running.Go(func() {
		defer close(closed)
		for answer := range answers {
			if answer.Ack {
				f.ackedTags = append(f.ackedTags, int(answer.DeliveryTag))
				f.Acked.Add(1)
			} else {
				f.Nacked.Add(1)
			}
			<-unconfirmed
		}
	})
	f.running.Go(func() {
		for {
			select {
			case unconfirmed <- struct{}{}:
			case <-closed:
				return
			}
			f.sent++
			a, number := f.messageOf(f.sent)
			if f.Publish("", a.Name, false, false, Numbered(Message{Body: a.Body(number)}, number)) != nil {
				return
			}
		}
	})
	return f
}

func (f *Flood) messageOf(tag int) (a *Audited, number int) {
	a = f.set[(tag-1)%len(f.set)]
	return a, a.Published + (tag-1)/len(f.set) + 1
}

// AwaitAcks waits for this many more messages to be confirmed.
func (f *Flood) AwaitAcks(count int) {
	f.T.Helper()
	want := f.Acked.Load() + int64(count)
	eventually(f.T, fmt.Sprint(count, " more confirms"), func() bool { return f.Acked.Load() >= want })
}

func (f *Flood) AwaitBlocked(reason string) {
	f.T.Helper()
	if got := testenv.Receive(f.T, "connection.blocked", f.blocking); !got.Active || !MatchesAll(got.Reason, []string{reason}) {
		f.T.Fatalf("got %+v, want to be blocked for a reason that matches %q", got, reason)
	}
}

func (f *Flood) AwaitUnblocked() {
	f.T.Helper()
	if got := testenv.Receive(f.T, "connection.unblocked", f.blocking); got.Active {
		f.T.Fatalf("got %+v, want to be unblocked", got)
	}
}

func (f *Flood) ExpectNoNacks() {
	f.T.Helper()
	if nacked := f.Nacked.Load(); nacked > 0 {
		f.T.Fatalf("%d messages were nacked", nacked)
	}
}

// End drops the connection, and from then on the confirmed messages are owed.
// Stop the broker before publishing more, since it may not have read everything.
func (f *Flood) End() {
	f.Socket.Close()
	f.running.Wait()
	for _, tag := range f.ackedTags {
		a, number := f.messageOf(tag)
		a.Owed[number] = true
	}
	for tag := 1; tag <= f.sent; tag++ {
		a, _ := f.messageOf(tag)
		a.Published++
	}
	f.Broker.Crashed = true // numbers that never arrived no longer match offsets
}
