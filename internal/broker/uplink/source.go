package uplink

import (
	"fmt"
	"slices"

	"runnel/amqp"
	"runnel/internal/broker/message"
	"runnel/internal/broker/queue"
	"runnel/internal/config"
	"runnel/internal/ranges"
)

// sourceFileBodyBytes is the size from which a body is copied straight from its file.
const sourceFileBodyBytes = 256 << 10

// Source is an uplink's place in a queue. It is for one goroutine at a time,
// but for Lag and Ended.
type Source struct {
	sources   *Sources
	queue     *Queue
	tag       string
	consumer  queue.UplinkConsumer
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
	// Path is its [message.PathHeader], with this queue at the end.
	Path string
}

// Open starts to read a queue for an uplink. The waker is told when Read may have
// more, or the source has ended. The caller must close it.
func (s *Sources) Open(q *Queue, uplink config.Forward, waker queue.Waker) (*Source, error) {
	options := &queue.ConsumeOptions{Tag: queue.UplinkTagPrefix + uplink.Name, FileBodyBytes: sourceFileBodyBytes, Waker: waker, Uplink: true}
	if q.IsStream() {
		options.Tracked = true
		if err := q.ParseConsumeOptions(slices.Clone(uplink.Filter).With(queue.ArgTracking, amqp.Bool(true)), options); err != nil {
			return nil, err
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	producers, err := s.producerIDs(q, uplink.Name)
	if err != nil {
		return nil, err
	}
	s.ensureOrigin(q)
	consumer, err := q.Parts.Forwarder.Forward(options)
	if err != nil {
		return nil, err
	}
	source := &Source{
		sources: s, queue: q, tag: options.Tag, consumer: consumer, closed: make(chan struct{}),
		producers: producers, lastProducers: make([]string, len(producers)),
	}
	s.open[source.tag] = source
	return source, nil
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
	for len(messages) < count && bytes > 0 && s.consumer.MayRead(&s.unconfirmed) {
		d := s.consumer.Next()
		if d == nil {
			break
		}
		inSequence := s.consumer.Number(d.ID, &s.unconfirmed)
		s.unconfirmed.Add(ranges.Range{From: d.ID, To: d.ID + 1})
		var body []byte
		if body, err = copyBody(d, s.queue.Env.Config.Limits.LoadedBodyBytes()); err != nil {
			err = fmt.Errorf("cannot read the message at offset %d of %s: %w", d.Offset, s.queue, err)
			break
		}
		m := Outgoing{
			ID: d.ID, Exchange: string(d.Exchange), RoutingKey: string(d.Key), Properties: slices.Clone(d.Header), Body: body,
			Producer: s.producers.of(d.ID), Offset: d.Offset, InSequence: inSequence,
			FromStream: s.queue.IsStream(), Path: s.extendPath(d),
		}
		changed := s.changesProducer(&m)
		if changed && s.unconfirmed.Len() > 1 {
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

// Name is what the uplink calls itself when it connects, and so the far side's [Peer].Name.
func (s *Source) Name() string { return s.queue.origin.Load().Current }

func (s *Source) extendPath(d *queue.Delivery) string {
	here := message.Hop{Name: []byte(s.queue.origin.Load().nameOf(d.ID)), ID: d.ID, InStream: s.queue.IsStream()}
	path := message.Path(message.Headers(d.Header))
	if s.passing.To != d.ID {
		s.passing = ranges.Range{From: d.ID, To: d.ID}
	}
	if len(path) > 0 {
		s.passing.To++
	} else {
		here.Skipped = s.passing.Len()
	}
	return string(here.AppendTo(slices.Clip(path)))
}

// changesProducer notes a message that was read, and reports whether the last from its log had another producer.
func (s *Source) changesProducer(m *Outgoing) bool {
	last := &s.lastProducers[queue.LevelOf(m.ID)]
	changes := *last != "" && *last != m.Producer
	*last = m.Producer
	return changes
}

func copyBody(d *queue.Delivery, maxBytes int64) ([]byte, error) {
	if !d.FromFile {
		return slices.Clone(d.Body), nil
	}
	defer d.File.Close()
	if d.File.Size > maxBytes {
		return nil, fmt.Errorf("it has %d bytes, and the broker's memory allows an uplink %d (limits.memory)", d.File.Size, maxBytes)
	}
	return d.File.Load(int(d.File.Size))
}

// Confirm says that the far side has a message. Save makes that last.
func (s *Source) Confirm(id int64) {
	ids := ranges.Range{From: id, To: id + 1}
	s.unconfirmed.Remove(ids)
	s.consumer.Confirm(ids)
}

// Save moves the bookmark, or writes the acknowledgements.
func (s *Source) Save() {
	s.consumer.Save()
	s.sources.ensureOrigin(s.queue)
}

// Rewind puts back all that was read and not confirmed, to be read again in order.
func (s *Source) Rewind() {
	s.consumer.PutBack(&s.unconfirmed)
	s.unconfirmed, s.withheld = ranges.Set{}, nil
}

// Lag returns what is still to be confirmed.
func (s *Source) Lag() queue.Lag { return s.consumer.Lag() }

// Ended reports whether the queue was deleted or the bookmark is to be set.
// The source must then be closed soon, and may be opened again.
func (s *Source) Ended() bool { return s.consumer.Ended() }

// Close leaves what is not confirmed in the queue.
func (s *Source) Close() {
	s.Rewind()
	s.consumer.Close(false)
	close(s.closed)
	sources := s.sources
	sources.mu.Lock()
	defer sources.mu.Unlock()
	delete(sources.open, s.tag)
}
