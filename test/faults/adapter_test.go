package faults

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math"
	"sync/atomic"
	"time"

	"runnel/amqp"
	"runnel/internal/broker"
	"runnel/internal/broker/queue"
	"runnel/internal/broker/schema"
	"runnel/internal/config"
	"runnel/internal/ranges"
	"runnel/internal/storage/clock"
	"runnel/internal/storage/datadir"
	"runnel/internal/storage/vfs"
)

var errNewerFormat = datadir.ErrNewerFormat

// node is a running broker, as its clients and its operator see it.
type node struct {
	broker  *broker.Broker
	session *broker.Session
	log     *logbook
	// takers are the open consumers of classic queues.
	takers []*taker
}

func startNode(fsys vfs.FS, source clock.Source, settings config.Config) (*node, error) {
	return openNode(broker.Options{Config: settings, FS: fsys, Clock: source})
}

func openNode(options broker.Options) (*node, error) {
	log := newLogbook()
	options.Logger = slog.New(log)
	b, err := broker.Open(options)
	if err != nil {
		return nil, err
	}
	vhost, _ := b.VHost("/")
	return &node{broker: b, session: vhost.NewSession(), log: log}, nil
}

func (n *node) stop() error {
	n.broker.BeginShutdown()
	for len(n.takers) > 0 {
		n.takers[0].drop()
	}
	return n.broker.Close()
}

// tick lets each of the broker's tickers fire once. The time of a bubble moves on
// from there only when all that they have set off is done.
func (n *node) tick() { time.Sleep(queue.TickInterval + time.Nanosecond) }

// alarm returns why publishers are blocked, or "", and what tells them to go on.
func (n *node) alarm() (reason string, cleared <-chan struct{}) {
	if alarm := n.broker.Alarm(); alarm != nil {
		return alarm.Reason, alarm.Cleared
	}
	return "", nil
}

// queueSpec is a queue's name and arguments. A zero is left out.
type queueSpec struct {
	name                              string
	segmentBytes, maxLength, maxBytes int64
	maxAge                            time.Duration
	retainFor                         string
	// extraBodyBytes is no argument: workloads add it to each message.
	extraBodyBytes int

	// kind is the x-queue-type, if it is not "stream".
	kind                            string
	transient, autoDelete           bool
	ttl, expires                    time.Duration
	deliveryLimit, maxPriority      int64
	overflow, deadExchange, deadKey string
}

func (n *node) declare(spec queueSpec) error {
	arguments := amqp.Table(nil).With("x-queue-type", amqp.String(cmp.Or(spec.kind, "stream")))
	limit := func(name string, value int64) {
		if value > 0 {
			arguments = arguments.With(name, amqp.Int64(value))
		}
	}
	limit("x-stream-max-segment-size-bytes", spec.segmentBytes)
	limit("x-max-length", spec.maxLength)
	limit("x-max-length-bytes", spec.maxBytes)
	limit("x-message-ttl", spec.ttl.Milliseconds())
	limit("x-expires", spec.expires.Milliseconds())
	limit("x-delivery-limit", spec.deliveryLimit)
	limit("x-max-priority", spec.maxPriority)
	if spec.maxAge > 0 {
		arguments = arguments.With("x-max-age", amqp.String(fmt.Sprintf("%ds", spec.maxAge/time.Second)))
	}
	if spec.retainFor != "" {
		arguments = arguments.With("x-stream-retain-for", amqp.String(spec.retainFor))
	}
	if spec.overflow != "" {
		arguments = arguments.With("x-overflow", amqp.String(spec.overflow))
	}
	if spec.deadKey != "" {
		arguments = arguments.With("x-dead-letter-exchange", amqp.String(spec.deadExchange)).
			With("x-dead-letter-routing-key", amqp.String(spec.deadKey))
	}
	_, err := n.session.DeclareQueue(&schema.QueueSpec{Name: spec.name, Durable: !spec.transient, AutoDelete: spec.autoDelete, Arguments: arguments})
	return err
}

func (n *node) delete(name string) error {
	_, err := n.session.DeleteQueue(name, false, false)
	return err
}

func (n *node) purge(name string) error {
	_, err := n.session.Purge(name)
	return err
}

// count returns how many messages a queue says it has, if clients can use it.
func (n *node) count(name string) (messages int, exists bool) {
	q, err := n.session.Queue(name)
	if err != nil {
		return 0, false
	}
	count, _ := q.Counts()
	return int(count), true
}

// wakeFlag is a queue.Waker.
type wakeFlag struct{ atomic.Bool }

func (f *wakeFlag) Wake() { f.Store(true) }

// publish sends messages as one read of a socket, and returns which were confirmed.
func (n *node) publish(messages []message) (confirmed []bool, err error) {
	confirms := queue.NewConfirms(new(wakeFlag))
	if err := n.send(messages, confirms); err != nil {
		return nil, err
	}
	confirms.Wait()
	confirms.Answer(func(tag uint64, _, stored bool) {
		for uint64(len(confirmed)) < tag {
			confirmed = append(confirmed, stored)
		}
	})
	if len(confirmed) != len(messages) {
		return nil, fmt.Errorf("%d messages got %d answers", len(messages), len(confirmed))
	}
	return confirmed, nil
}

func (n *node) publishUnconfirmed(messages []message) error { return n.send(messages, nil) }

func (n *node) send(messages []message, confirms *queue.Confirms) error {
	publisher := n.session.NewPublisher(false)
	for _, m := range messages {
		pub := m.publication()
		if err := publisher.Prepare(pub); err != nil {
			return errors.Join(err, publisher.Flush())
		}
		publisher.Add(pub, confirms)
	}
	return publisher.Flush()
}

func (m message) publication() *broker.Publication {
	return broker.NewPublication("", m.queue, m.properties(), m.body())
}

// subscription describes a consumer. With a tag it is tracked, and start then
// counts only if it has no bookmark; giving one sets the flag that pins the bookmark.
type subscription struct {
	queue, tag, start, filter string
}

type consumer struct {
	queue  string
	source queue.Consumer
	woken  wakeFlag
}

// fileBodyBytes is low, so that both ways of fetching a body are used.
const fileBodyBytes = 4 << 10

func (n *node) subscribe(s subscription) (*consumer, error) {
	q, err := n.session.Queue(s.queue)
	if err != nil {
		return nil, err
	}
	var arguments amqp.Table
	if s.start != "" {
		arguments = arguments.With("x-stream-offset", amqp.String(s.start)).
			With("x-stream-automatic-offset-tracking", amqp.Bool(s.tag != ""))
	}
	if s.filter != "" {
		arguments = arguments.With("x-stream-filter", amqp.String(s.filter))
	}
	c := &consumer{queue: s.queue}
	options := &queue.ConsumeOptions{Tag: s.tag, Tracked: s.tag != "", FileBodyBytes: fileBodyBytes, Waker: &c.woken}
	if err := q.ParseConsumeOptions(arguments, options); err != nil {
		return nil, err
	}
	c.source, err = q.Consume(options)
	return c, err
}

const (
	everything = math.MaxInt
	// maxIdleTurns tells a consumer that spins from one that passes over something.
	maxIdleTurns = 10_000
)

// read takes up to limit of the messages that are ready. One that is not exactly
// as it was published is an error.
func (c *consumer) read(limit int) ([]delivery, error) {
	defer c.source.Written()
	defer c.source.Pause()
	var got []delivery
	for idleTurns := 0; len(got) < limit; {
		c.woken.Store(false)
		d := c.source.Next()
		switch {
		case d != nil:
			id, err := c.identify(d)
			if err != nil {
				return got, fmt.Errorf("%s: offset %d: %w", c.queue, d.Offset, err)
			}
			got = append(got, delivery{id: id, offset: d.Offset})
		case !c.woken.Load():
			return got, nil
		case idleTurns == maxIdleTurns:
			return got, fmt.Errorf("%s: the consumer is woken for ever and gets nothing", c.queue)
		default:
			idleTurns++
		}
	}
	return got, nil
}

func bodyOf(d *queue.Delivery) ([]byte, error) {
	if !d.FromFile {
		return d.Body, nil
	}
	defer d.File.Close()
	body := make([]byte, d.File.Size)
	_, err := io.ReadFull(io.NewSectionReader(d.File.File, d.File.Position, d.File.Size), body)
	return body, err
}

func (c *consumer) identify(d *queue.Delivery) (int, error) {
	body, err := bodyOf(d)
	if err != nil {
		return 0, err
	}
	m, intact := recognize(body)
	if m.queue = c.queue; !intact || len(d.Exchange) > 0 || string(d.Key) != c.queue || !bytes.Equal(d.Header, m.properties()) {
		return 0, errors.New("a damaged message was delivered")
	}
	return m.id, nil
}

func (c *consumer) ack(deliveries []delivery) {
	for _, d := range deliveries {
		c.source.Settle(ranges.Range{From: d.offset, To: d.offset + 1}, queue.Acked)
	}
	c.source.Save()
}

// drop ends the consumer as a lost connection does.
func (c *consumer) drop() { c.source.Close(false) }

// findings are what runnel check says of a folder.
type findings struct {
	problems, notes []string
}

func checkFolder(fsys vfs.FS, source clock.Source, dir string) (findings, error) {
	report, err := broker.Check(broker.CheckOptions{Dir: dir, FS: fsys, Clock: source})
	found := findings{problems: report.Problems}
	for _, stream := range report.Queues {
		found.problems = append(found.problems, stream.Problems...)
		found.notes = append(found.notes, stream.Notes...)
	}
	return found, err
}
