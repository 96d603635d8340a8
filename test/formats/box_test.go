package formats

import (
	"bytes"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"runnel/amqp"
	"runnel/internal/broker"
	"runnel/internal/broker/queue"
	"runnel/internal/broker/schema"
	"runnel/internal/config"
	"runnel/test/support/clocktest"
	"runnel/test/support/memfs"
	"runnel/test/support/vfstest"
)

const (
	dataDir = "/data"
	// site is the virtual host of every queue.
	site = "site/ö"
)

// box is a machine, with or without a running broker.
type box struct {
	t      *testing.T
	disk   *memfs.FS
	clock  *clocktest.Source
	config config.Config
	// state is that in which the disk was left.
	state state
	// found is the disk as a later box got it.
	found *memfs.FS

	*broker.Broker
	session *broker.Session
	log     strings.Builder
}

func newBox(t *testing.T, disk *memfs.FS) *box {
	b := &box{t: t, disk: disk, clock: clocktest.New(), config: config.Default()}
	b.config.DataDir, b.config.Storage.CompressAfter = dataDir, time.Minute
	return b
}

func (b *box) must(err error) {
	b.t.Helper()
	vfstest.Must(b.t, err)
}

func (b *box) start() {
	b.t.Helper()
	var err error
	logger := slog.New(slog.NewTextHandler(&b.log, nil))
	b.Broker, err = broker.Open(broker.Options{Config: b.config, Logger: logger, FS: b.disk, Clock: b.clock})
	b.must(err)
	synctest.Wait() // for the dead letters that the start found
	if vhost, exists := b.VHost(site); exists {
		b.session = vhost.NewSession()
	}
}

// tick lets the broker's tickers fire, in the fake time of the synctest bubble that a running box needs.
func (b *box) tick() {
	time.Sleep(queue.TickInterval)
	synctest.Wait()
}

func (b *box) pass(d time.Duration) {
	b.clock.Advance(d)
	b.tick()
}

// table takes names and values in turn.
func table(pairs ...any) (t amqp.Table) {
	for pair := range slices.Chunk(pairs, 2) {
		var value amqp.Value
		switch given := pair[1].(type) {
		case string:
			value = amqp.String(given)
		case int:
			value = amqp.Int64(int64(given))
		case bool:
			value = amqp.Bool(given)
		default:
			value = given.(amqp.Value)
		}
		t = t.With(pair[0].(string), value)
	}
	return t
}

func (b *box) declare(name string, arguments ...any) *broker.Queue {
	b.t.Helper()
	q, err := b.session.DeclareQueue(&schema.QueueSpec{Name: name, Durable: true, Arguments: table(arguments...)})
	b.must(err)
	return q
}

func (b *box) declareStream(name string, arguments ...any) *broker.Queue {
	b.t.Helper()
	return b.declare(name, append(arguments, "x-queue-type", "stream")...)
}

func (b *box) declareExchange(name, kind string, arguments ...any) {
	b.t.Helper()
	b.must(b.session.DeclareExchange(&schema.ExchangeSpec{Name: name, Type: kind, Durable: true, Arguments: table(arguments...)}))
}

func (b *box) queue(name string) *broker.Queue {
	b.t.Helper()
	q, err := b.session.Queue(name)
	b.must(err)
	return q
}

func (b *box) delete(queue string) {
	b.t.Helper()
	_, err := b.session.DeleteQueue(queue, false, false)
	b.must(err)
}

// message has a body that is its name and a newline, repeated.
type message struct {
	name       string
	bodyBytes  int
	properties amqp.BasicProperties
}

func (m message) body() []byte {
	line := []byte(m.name + "\n")
	return bytes.Repeat(line, m.bodyBytes/len(line)+1)[:max(m.bodyBytes, len(line))]
}

// named makes a message for each word.
func named(bodyBytes int, names string) (messages []message) {
	for name := range strings.FieldsSeq(names) {
		messages = append(messages, message{name: name, bodyBytes: bodyBytes})
	}
	return messages
}

func (b *box) prepare(publisher *broker.Publisher, exchange, key string, m message) *broker.Publication {
	b.t.Helper()
	m.properties.DeliveryMode = 2
	pub := broker.NewPublication(exchange, key, m.properties.Append(nil), m.body())
	b.must(publisher.Prepare(pub))
	return pub
}

// publishVia sends messages as one write, and waits for their confirms.
func (b *box) publishVia(exchange, key string, messages ...message) {
	b.t.Helper()
	publisher, confirms := b.session.NewPublisher(true), queue.NewConfirms(nil)
	for _, m := range messages {
		publisher.Add(b.prepare(publisher, exchange, key, m), confirms)
	}
	b.must(publisher.Flush())
	if !confirms.AllStored() {
		b.t.Fatalf("a message for %s was nacked", key)
	}
}

func (b *box) publish(queue string, messages ...message) {
	b.t.Helper()
	b.publishVia("", queue, messages...)
}

// wantMessages checks the names and the bodies of messages.
func (b *box) wantMessages(got []queue.StoredMessage, names string) []queue.StoredMessage {
	b.t.Helper()
	var found []string
	for _, m := range got {
		name, _, _ := strings.Cut(string(m.Body), "\n")
		if !bytes.Equal(m.Body, message{name: name, bodyBytes: m.BodyBytes}.body()) {
			b.t.Errorf("the body of %.20q has changed", name)
		}
		found = append(found, name)
	}
	if !slices.Equal(found, strings.Fields(names)) {
		b.t.Fatalf("got the messages %.20q, want %q", found, names)
	}
	return got
}

var wholePage = queue.PageLimits{Messages: queue.MaxPageMessages}

// wantHeld checks what a reader with the given arguments finds in a queue.
func (b *box) wantHeld(name, names string, arguments ...any) []queue.StoredMessage {
	b.t.Helper()
	from, err := b.queue(name).ParseSelection(table(arguments...))
	b.must(err)
	page, err := b.queue(name).Browse(from, wholePage)
	b.must(err)
	return b.wantMessages(page.Messages, names)
}

// take gets the next messages of a queue, and settles them.
func (b *box) take(name, names string, outcome queue.Outcome) []queue.StoredMessage {
	b.t.Helper()
	got, err := b.queue(name).Take(queue.PageLimits{Messages: len(strings.Fields(names))}, outcome)
	b.must(err)
	return b.wantMessages(got, names)
}

func want[T comparable](b *box, what string, got, want T) {
	b.t.Helper()
	if got != want {
		b.t.Errorf("%s: got %v, want %v", what, got, want)
	}
}
