package link

import (
	"context"
	"log/slog"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"runnel/internal/broker"
	"runnel/internal/config"
	server "runnel/internal/front/amqp091"
	"runnel/internal/front/wire"
	"runnel/test/support/memfs"
	"runnel/test/support/testenv"
)

const patience = testenv.Patience

// eager retries at once, and gives up on nothing unless a test shortens that wait.
var eager = timing{
	heartbeat: time.Minute, silence: time.Hour, connect: time.Hour, answer: time.Hour,
	firstRetry: 5 * time.Millisecond, lastRetry: 20 * time.Millisecond, stopGrace: 200 * time.Millisecond, poll: 10 * time.Millisecond,
}

var asStream = amqp091.Table{"x-queue-type": "stream"}

var must, eventually = testenv.Must, testenv.Eventually

// box is a broker on a file system in memory, with a client and a set of uplinks.
type box struct {
	*amqp091.Channel
	t       *testing.T
	options broker.Options
	broker  *broker.Broker
	addr    string
	conn    *amqp091.Connection
	uplinks *Set
	stop    func()
	// published numbers the messages, from 1, in their message-id.
	published int
}

func newBox(t *testing.T, changes ...func(*broker.Options)) *box {
	t.Helper()
	b := &box{t: t, options: broker.Options{Config: config.Default(), Logger: slog.New(slog.NewTextHandler(t.Output(), nil)), FS: memfs.New()}}
	b.options.Config.DataDir = "/data"
	for _, change := range changes {
		change(&b.options)
	}
	b.start()
	return b
}

func (b *box) start() {
	t := b.t
	t.Helper()
	opened, err := broker.Open(b.options)
	must(t, err)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	serving := server.New(opened, server.Options{Config: b.options.Config, Logger: slog.New(slog.DiscardHandler)})
	go func() { _ = wire.Accept(listener, b.options.Logger, serving.Take) }() // it ends only when closed
	uplinks := NewSet(opened, b.options.Logger)
	uplinks.timing = eager
	b.broker, b.addr, b.uplinks = opened, listener.Addr().String(), uplinks
	b.stop = sync.OnceFunc(func() {
		uplinks.Close()
		listener.Close()
		serving.Shutdown()
		must(t, opened.Close())
	})
	t.Cleanup(b.stop)
	b.conn, err = amqp091.DialConfig("amqp://"+b.addr, amqp091.Config{Heartbeat: time.Minute})
	must(t, err)
	b.Channel = b.newChannel()
	must(t, b.Confirm(false))
}

func (b *box) newChannel() *amqp091.Channel {
	b.t.Helper()
	channel, err := b.conn.Channel()
	must(b.t, err)
	return channel
}

// newBoxWith returns a box that has the durable queue "q".
func newBoxWith(t *testing.T, arguments amqp091.Table, changes ...func(*broker.Options)) *box {
	t.Helper()
	b := newBox(t, changes...)
	b.declare("q", arguments)
	return b
}

func (b *box) declare(name string, arguments amqp091.Table) {
	b.t.Helper()
	_, err := b.QueueDeclare(name, true, false, false, false, arguments)
	must(b.t, err)
}

func (b *box) queue(name string) *broker.Queue {
	b.t.Helper()
	vhost, _ := b.broker.VHost("/")
	session := vhost.NewSession()
	defer session.Close()
	q, err := session.Queue(name)
	must(b.t, err)
	return q
}

// send numbers and publishes messages, and waits for their confirms.
func (b *box) send(exchange, key string, messages ...amqp091.Publishing) {
	b.t.Helper()
	var confirms []*amqp091.DeferredConfirmation
	for _, m := range messages {
		b.published++
		m.MessageId = strconv.Itoa(b.published)
		confirm, err := b.PublishWithDeferredConfirm(exchange, key, false, false, m)
		must(b.t, err)
		confirms = append(confirms, confirm)
	}
	ctx, cancel := context.WithTimeout(b.t.Context(), patience)
	defer cancel()
	for _, confirm := range confirms {
		if acked, err := confirm.WaitContext(ctx); !acked {
			b.t.Fatalf("a publish was not confirmed (%v)", err)
		}
	}
}

// publish puts empty messages in "q".
func (b *box) publish(count int) {
	b.t.Helper()
	b.send("", "q", make([]amqp091.Publishing, count)...)
}

// read returns all that a queue holds, and leaves it there.
func (b *box) read(queue string) (deliveries []amqp091.Delivery) {
	b.t.Helper()
	count, _ := b.queue(queue).Counts()
	channel := b.newChannel()
	defer channel.Close()
	incoming, err := channel.Consume(queue, "", false, false, false, false, nil)
	must(b.t, err)
	for range count {
		select {
		case d := <-incoming:
			deliveries = append(deliveries, d)
		case <-time.After(patience):
			b.t.Fatalf("got %d of %d messages", len(deliveries), count)
		}
	}
	return deliveries
}

// expect checks the numbers of all the messages in "q".
func (b *box) expect(want ...[]int) {
	b.t.Helper()
	var got []int
	for _, d := range b.read("q") {
		number, _ := strconv.Atoi(d.MessageId)
		got = append(got, number)
	}
	if !slices.Equal(got, slices.Concat(want...)) {
		b.t.Fatalf("the queue holds\n%v, want\n%v", got, slices.Concat(want...))
	}
}

func span(first, last int) (numbers []int) {
	for n := first; n <= last; n++ {
		numbers = append(numbers, n)
	}
	return numbers
}

// uplinkTo returns an uplink from "q".
func uplinkTo(addr string) config.Forward {
	entry := config.DefaultForward()
	entry.Name, entry.Queue, entry.URLs = "up", "q", []config.Secret{config.Secret("amqp://guest:guest@" + addr)}
	return entry
}

func (b *box) forward(entries ...config.Forward) { b.uplinks.Apply(entries) }

func (b *box) status() Status { return b.uplinks.Statuses()[0] }

// await returns the first uplink's status once it is as wanted.
func (b *box) await(what string, wanted func(Status) bool) (status Status) {
	b.t.Helper()
	defer func() {
		if b.t.Failed() {
			b.t.Logf("the last status was %+v", status)
		}
	}()
	eventually(b.t, what, func() bool {
		status = b.status()
		return wanted(status)
	})
	return status
}

func (b *box) awaitState(state State, reason string) Status {
	b.t.Helper()
	return b.await(string(state)+" with "+reason, func(s Status) bool { return s.State == state && strings.Contains(s.LastError, reason) })
}

// awaitSent waits until the uplink has forwarded so many messages, and has no more.
func (b *box) awaitSent(count int64) Status {
	b.t.Helper()
	return b.await("the backlog to drain", func(s Status) bool { return s.State == Running && s.Lag == 0 && s.Forwarded == count })
}

// forEachKind runs a test with "q" as a stream, and as a classic queue.
func forEachKind(t *testing.T, test func(t *testing.T, edge *box)) {
	t.Parallel()
	for name, arguments := range map[string]amqp091.Table{"stream": asStream, "classic": nil} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, newBoxWith(t, arguments))
		})
	}
}
