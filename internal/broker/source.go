package broker

import (
	"fmt"
	"slices"
	"sync"

	"runnel/amqp"
	"runnel/internal/config"
	"runnel/internal/ranges"
)

// UplinkTagPrefix and an uplink's name make its consumer tag, and so its bookmark.
const UplinkTagPrefix = "forward:"

// sourceFileBodyBytes is the size from which a body is copied straight from its file.
const sourceFileBodyBytes = 256 << 10

// sources are the open ones, by consumer tag.
type sources struct {
	// mu is held through an open, and through an operator's move of an uplink's
	// bookmark. It comes before all other locks.
	mu   sync.Mutex
	open map[string]*Source
	// transientEra names the messages of the queues that end with the broker.
	transientEra string
}

// Source is an uplink's place in a queue. It is for one goroutine at a time,
// but for Lag and Ended.
type Source struct {
	queue     *Queue
	tag       string
	consumer  Consumer
	kind      sourceKind
	producers producerIDs
	// lastProducers has that of the message last read from each log.
	lastProducers []string
	// withheld is a new producer's first message, which waits until all before it are
	// confirmed: the far side keeps order after a refusal only within one producer.
	withheld *Outgoing
	// unconfirmed holds the IDs that were read, and neither confirmed nor put back.
	unconfirmed ranges.Set
	// passing is the latest run of messages that began their paths elsewhere.
	passing ranges.Range
	closed  chan struct{}
}

// sourceKind is what differs between forwarding a stream and a classic queue.
type sourceKind interface {
	// mayRead is false while reading must wait for confirms.
	mayRead(unconfirmed *ranges.Set) bool
	// number reports whether the message just read may carry a sequence number.
	number(id int64, unconfirmed *ranges.Set) bool
	confirmed(ids ranges.Range)
	putBack(unconfirmed *ranges.Set)
	lag() Lag
}

// Lag says how far an uplink is behind.
type Lag struct {
	Messages int64
	// Bookmark is zero for a classic queue.
	Bookmark int64
}

// Outgoing is a message that an uplink is to send. It owns its bytes.
type Outgoing struct {
	// ID names the message to Confirm.
	ID                   int64
	Exchange, RoutingKey string
	Properties           amqp.Properties
	Body                 []byte
	// Producer and Offset identify the message for ever, on any broker.
	Producer string
	Offset   int64
	// InSequence says that every earlier message of this producer has gone before
	// it, so that the far side may take a lower offset for a repeat.
	InSequence bool
	// FromStream says that it was stored durably, whatever its delivery mode.
	FromStream bool
	// Path is its [PathHeader], with this queue at the end.
	Path string
}

// OpenSource starts to read the queue of an uplink. The waker is told when Read
// may have more, or the source has ended. The caller must close it.
func (b *Broker) OpenSource(uplink config.Forward, waker Waker) (*Source, error) {
	q, err := b.sourceQueue(uplink)
	if err != nil {
		return nil, err
	}
	options := &ConsumeOptions{
		Tag: UplinkTagPrefix + uplink.Name, TagChosen: true, FileBodyBytes: sourceFileBodyBytes, Waker: waker, uplink: true,
	}
	if q.settings.queueType == typeStream {
		options.Arguments = slices.Clone(uplink.Filter).With(argTracking, amqp.Bool(true))
	}
	b.sources.mu.Lock()
	defer b.sources.mu.Unlock()
	s := &Source{queue: q, tag: options.Tag, closed: make(chan struct{})}
	if s.producers, err = q.producerIDs(uplink.Name); err != nil {
		return nil, err
	}
	q.ensureOrigin()
	s.lastProducers = make([]string, len(s.producers))
	if s.consumer, err = q.Consume(options); err != nil {
		return nil, err
	}
	switch contents := q.contents.(type) {
	case *stream:
		s.kind = &streamSource{stream: contents, consumer: s.consumer, tag: options.Tag}
	case *classic:
		s.kind = &classicSource{consumer: s.consumer.(*classicConsumer)}
	}
	if b.sources.open == nil {
		b.sources.open = make(map[string]*Source)
	}
	b.sources.open[s.tag] = s
	return s, nil
}

func (b *Broker) sourceQueue(uplink config.Forward) (*Queue, error) {
	vhost, ok := b.VHost(uplink.VHost)
	if !ok {
		return nil, fmt.Errorf("there is no vhost %s yet", quoted(uplink.VHost))
	}
	switch q := vhost.findQueue(uplink.Queue); {
	case q == nil:
		return nil, fmt.Errorf("there is no %s yet", vhost.describe("queue", uplink.Queue))
	case q.fault != nil:
		return nil, fmt.Errorf("%s could not be opened: %w", q, q.fault)
	case q.owner != nil:
		return nil, fmt.Errorf("%s is exclusive to one connection", q)
	case uplink.Filter != nil && q.settings.queueType != typeStream:
		return nil, fmt.Errorf("%s is not a stream, so it cannot be filtered; remove the filter, or declare a stream", q)
	default:
		return q, nil
	}
}

// Read returns the next messages: at most count, and no more once they hold so
// many bytes. After an error, call Rewind before reading on.
func (s *Source) Read(count int, bytes int64) (messages []Outgoing, err error) {
	if m := s.withheld; m != nil {
		if s.unconfirmed.Len() > 1 {
			return nil, nil
		}
		messages, s.withheld = append(messages, *m), nil
		bytes -= int64(len(m.Properties) + len(m.Body))
	}
	s.consumer.Allow(int64(count - len(messages)))
	for len(messages) < count && bytes > 0 && s.kind.mayRead(&s.unconfirmed) {
		d := s.consumer.Next()
		if d == nil {
			break
		}
		inSequence := s.kind.number(d.ID, &s.unconfirmed)
		s.unconfirmed.Add(ranges.Range{From: d.ID, To: d.ID + 1})
		var body []byte
		if body, err = copyBody(d); err != nil {
			err = fmt.Errorf("cannot read the message at offset %d of %s: %w", d.Offset, s.queue, err)
			break
		}
		m := Outgoing{
			ID: d.ID, Exchange: string(d.Exchange), RoutingKey: string(d.Key), Properties: slices.Clone(d.Header), Body: body,
			Producer: s.producers.of(d.ID), Offset: d.Offset, InSequence: inSequence,
			FromStream: s.queue.settings.queueType == typeStream, Path: s.extendPath(d),
		}
		if s.changesProducer(&m) && s.unconfirmed.Len() > 1 {
			s.withheld = new(m)
			break
		}
		messages = append(messages, m)
		bytes -= int64(len(d.Header) + len(body))
	}
	s.consumer.Pause()
	// A classic queue wakes only a consumer with credit, which a caller that got messages does not need.
	if len(messages) > 0 || s.withheld != nil {
		s.consumer.Allow(0)
	} else {
		s.consumer.Allow(int64(count))
	}
	s.consumer.Save() // the bookmark passes what the filter left out
	return messages, err
}

// Name is the value of the uplink's [UplinkProperty].
func (s *Source) Name() string { return s.queue.loops.origin.Load().Current }

func (s *Source) extendPath(d *Delivery) string {
	here := hop{name: []byte(s.queue.loops.origin.Load().nameOf(d.ID)), id: d.ID, inStream: s.queue.IsStream()}
	path := pathOf(amqp.Properties(d.Header).Headers())
	if s.passing.To != d.ID {
		s.passing = ranges.Range{From: d.ID, To: d.ID}
	}
	if len(path) > 0 {
		s.passing.To++
	} else {
		here.skipped = s.passing.Len()
	}
	return string(here.appendTo(slices.Clip(path)))
}

// changesProducer notes a message that was read, and reports whether the last from its log had another producer.
func (s *Source) changesProducer(m *Outgoing) bool {
	last := &s.lastProducers[m.ID>>offsetBits]
	changes := *last != "" && *last != m.Producer
	*last = m.Producer
	return changes
}

func copyBody(d *Delivery) ([]byte, error) {
	if !d.FromFile {
		return slices.Clone(d.Body), nil
	}
	defer d.File.Close()
	return d.File.Load(int(d.File.Size))
}

// Confirm says that the far side has a message. Save makes that last.
func (s *Source) Confirm(id int64) {
	ids := ranges.Range{From: id, To: id + 1}
	s.unconfirmed.Remove(ids)
	s.kind.confirmed(ids)
	s.consumer.Settle(ids, Acked)
}

// Save moves the bookmark, or writes the acknowledgements.
func (s *Source) Save() {
	s.consumer.Save()
	s.queue.ensureOrigin()
}

// Rewind puts back all that was read and not confirmed, to be read again in order.
func (s *Source) Rewind() {
	s.kind.putBack(&s.unconfirmed)
	s.unconfirmed, s.withheld = ranges.Set{}, nil
}

// Lag returns what is still to be confirmed.
func (s *Source) Lag() Lag { return s.kind.lag() }

// Ended reports whether the queue was deleted or the bookmark is to be set.
// The source must then be closed soon, and may be opened again.
func (s *Source) Ended() bool { return s.consumer.Ended() }

// Close leaves what is not confirmed in the queue.
func (s *Source) Close() {
	s.Rewind()
	s.consumer.Close(false)
	close(s.closed)
	sources := &s.queue.broker.sources
	sources.mu.Lock()
	defer sources.mu.Unlock()
	delete(sources.open, s.tag)
}
