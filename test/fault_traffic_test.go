package test

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os/exec"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/rabbitmq/amqp091-go"
)

// startThrough is start with a shell script in between, which prepares the
// process and must end with `exec "$@"`. adjust may be nil.
func (b *broker) startThrough(script string, adjust func(*exec.Cmd)) {
	b.t.Helper()
	direct := b.command()
	cmd := exec.Command("/bin/sh", slices.Concat([]string{"-c", script, "sh"}, direct.Args)...)
	cmd.Env = direct.Env
	if adjust != nil {
		adjust(cmd)
	}
	b.launch(cmd)
}

const damageLine = `"msg":"damage found"`

func (b *broker) expectNoDamageLogged() {
	b.t.Helper()
	if matchesAll(b.text(), []string{damageLine}) {
		b.t.Fatal("the broker reports damage")
	}
}

// audited is a stream with a record of all that clients were told about it.
// Its messages have bodies that follow from their numbers.
type audited struct {
	*stream
	bodyBytes int
	// owed holds the numbers of the messages that the stream has to keep.
	owed map[int]bool
	// numberAt and offsetOf pair every offset that was seen with its message.
	numberAt, offsetOf map[int]int
}

// auditedSet is streams that share one publisher.
type auditedSet []*audited

func (b *broker) newAudited(t *testing.T, count, bodyBytes int, args table) auditedSet {
	t.Helper()
	set := make(auditedSet, count)
	for i := range set {
		set[i] = &audited{
			stream:    &stream{t: t, broker: b, name: fmt.Sprint("audited-", streamCount.Add(1))},
			bodyBytes: bodyBytes, owed: map[int]bool{}, numberAt: map[int]int{}, offsetOf: map[int]int{},
		}
		must(t, set[0].client().declare(set[i].name, args))
	}
	return set
}

// sharePublisher spares each stream a connection of its own.
func (set auditedSet) sharePublisher() *client {
	publisher := set[0].client()
	for _, a := range set {
		a.publisher, a.publishesTo = publisher, a.broker.process
	}
	return publisher
}

func (a *audited) body(number int) []byte {
	var seed [32]byte
	copy(seed[:], fmt.Sprint(number, a.name))
	body := make([]byte, a.bodyBytes)
	_, _ = rand.NewChaCha8(seed).Read(body) // never fails
	return body
}

// publishOwed publishes messages that the stream has to keep.
func (a *audited) publishOwed(count int) {
	a.t.Helper()
	messages := make([]message, count)
	for i := range messages {
		number := a.published + 1 + i
		messages[i].Body, a.owed[number] = a.body(number), true
	}
	a.send(messages...)
}

// witness checks a delivery against its number and against all earlier ones.
func (a *audited) witness(d delivery) {
	a.t.Helper()
	if !bytes.Equal(d.Body, a.body(d.number)) {
		a.t.Fatalf("%s: message %d has the wrong body", a.name, d.number)
	}
	if other, seen := a.numberAt[d.offset]; seen && other != d.number {
		a.t.Fatalf("%s: offset %d named message %d, and now names message %d", a.name, d.offset, other, d.number)
	}
	if other, seen := a.offsetOf[d.number]; seen && other != d.offset {
		a.t.Fatalf("%s: message %d moved from offset %d to %d", a.name, d.number, other, d.offset)
	}
	a.numberAt[d.offset], a.offsetOf[d.number] = d.number, d.offset
}

// readToEnd returns the numbers that a consumer gets, up to the last one
// published. They must be in order, and once each.
func (a *audited) readToEnd(c *consumer) (numbers []int) {
	a.t.Helper()
	for last := (delivery{}); last.number != a.published; {
		d := c.next()
		if d.number <= last.number || d.offset <= last.offset {
			a.t.Fatalf("%s: message %d at offset %d follows message %d at offset %d", a.name, d.number, d.offset, last.number, last.offset)
		}
		a.witness(d)
		numbers, last = append(numbers, d.number), d
	}
	return numbers
}

// audit publishes one more message, reads the whole stream, and returns the
// numbers in it. None that is owed may be missing.
func (a *audited) audit() []int {
	a.t.Helper()
	a.publishOwed(1)
	reader := a.client().newChannel()
	defer reader.Close()
	kept := a.readToEnd(reader.consume(a.stream, "", from("first")))
	for number := range a.owed {
		if _, found := slices.BinarySearch(kept, number); !found {
			a.t.Fatalf("%s: message %d is lost; %d of %d are left", a.name, number, len(kept), a.published)
		}
	}
	return kept
}

func (set auditedSet) audit() {
	set[0].t.Helper()
	set.sharePublisher()
	for _, a := range set {
		a.audit()
	}
}

// flood publishes to streams in turn, with confirms, as fast as it may.
type flood struct {
	*client
	set           auditedSet
	blocking      chan amqp091.Blocking
	acked, nacked atomic.Int64

	running sync.WaitGroup
	// These belong to the goroutines until they have ended.
	sent      int
	ackedTags []int
}

// startFlood keeps up to window messages unconfirmed. Nothing else may publish
// to the streams until it has ended.
func (set auditedSet) startFlood(window int) *flood {
	t := set[0].t
	t.Helper()
	f := &flood{client: set[0].broker.connect(t), set: set}
	// The library waits for room in these, so they must never fill.
	f.blocking = f.conn.NotifyBlocked(make(chan amqp091.Blocking, 4096))
	answers := f.NotifyPublish(make(chan amqp091.Confirmation, window))
	must(t, f.Confirm(false))

	unconfirmed, closed := make(chan struct{}, window), make(chan struct{})
	f.running.Go(func() {
		defer close(closed)
		for answer := range answers {
			if answer.Ack {
				f.ackedTags = append(f.ackedTags, int(answer.DeliveryTag))
				f.acked.Add(1)
			} else {
				f.nacked.Add(1)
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
			if f.Publish("", a.name, false, false, numbered(message{Body: a.body(number)}, number)) != nil {
				return
			}
		}
	})
	return f
}

func (f *flood) messageOf(tag int) (a *audited, number int) {
	a = f.set[(tag-1)%len(f.set)]
	return a, a.published + (tag-1)/len(f.set) + 1
}

// awaitAcks waits for this many more messages to be confirmed.
func (f *flood) awaitAcks(count int) {
	f.t.Helper()
	want := f.acked.Load() + int64(count)
	eventually(f.t, fmt.Sprint(count, " more confirms"), func() bool { return f.acked.Load() >= want })
}

func (f *flood) awaitBlocked(reason string) {
	f.t.Helper()
	if got := receive(f.t, "connection.blocked", f.blocking); !got.Active || !matchesAll(got.Reason, []string{reason}) {
		f.t.Fatalf("got %+v, want to be blocked for a reason that matches %q", got, reason)
	}
}

func (f *flood) awaitUnblocked() {
	f.t.Helper()
	if got := receive(f.t, "connection.unblocked", f.blocking); got.Active {
		f.t.Fatalf("got %+v, want to be unblocked", got)
	}
}

func (f *flood) expectNoNacks() {
	f.t.Helper()
	if nacked := f.nacked.Load(); nacked > 0 {
		f.t.Fatalf("%d messages were nacked", nacked)
	}
}

// end drops the connection, and from then on the confirmed messages are owed.
// Stop the broker before publishing more, since it may not have read everything.
func (f *flood) end() {
	f.socket.Close()
	f.running.Wait()
	for _, tag := range f.ackedTags {
		a, number := f.messageOf(tag)
		a.owed[number] = true
	}
	for tag := 1; tag <= f.sent; tag++ {
		a, _ := f.messageOf(tag)
		a.published++
	}
	f.broker.crashed = true // numbers that never arrived no longer match offsets
}
