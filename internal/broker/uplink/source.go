package uplink

import (
	"fmt"
	"slices"

	"runnel/amqp"
	"runnel/internal/broker/message"
	"runnel/internal/broker/queue"
	"runnel/internal/config"
	"runnel/internal/ranges"
	"runnel/internal/storage/seglog"
)

// sourceFileBodyBytes is the size from which a body is copied straight from its file.
const sourceFileBodyBytes = 256 << 10

// Source is an uplink's place in a queue. It is for one goroutine at a time,
// but for Lag and Ended.
type Source struct {
	sources  *Sources
	queue    *Queue
	tag      string
	consumer consumer
	// liveFirst is the consumer, if that reads in two places. It then knows the producers.
	liveFirst *liveFirst
	producers producerIDs
	// lastProducers has that of the message last read from each log, or from each of those places.
	lastProducers []string
	withheld      *withheld
	claim         claim
	// unconfirmed holds the IDs that were read, and neither confirmed nor put back.
	unconfirmed ranges.Set
	paths       message.PathExtender
	closed      chan struct{}
}

// consumer is what a source uses of a [queue.UplinkConsumer].
type consumer interface {
	Allow(credit int64)
	MayRead(unconfirmed *ranges.Set) bool
	Next() *queue.Delivery
	Number(id int64, unconfirmed *ranges.Set) bool
	Pause()
	Confirm(ids ranges.Range)
	PutBack(unconfirmed *ranges.Set)
	Save()
	Lag() queue.Lag
	End()
	Ended() bool
	Close(clean bool)
}

// withheld is a message that was read and has to wait.
type withheld struct {
	Outgoing
	// file has a large body, which waits for room in memory.
	file seglog.Body
	// newProducer says that it waits until all before it are confirmed: the far side
	// keeps order after a refusal only within one producer.
	newProducer bool
}

// Outgoing is a message that an uplink is to send. It owns its bytes.
type Outgoing struct {
	// ID names the message to Confirm.
	ID                   int64
	Exchange, RoutingKey string
	Properties           amqp.Properties
	Body                 []byte
	// Time is when it arrived in the queue, in Unix milliseconds.
	Time int64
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
	record, err := s.epochs(q, uplink.Name)
	if err != nil {
		return nil, err
	}
	s.ensureOrigin(q)
	source := &Source{sources: s, queue: q, tag: options.Tag, closed: make(chan struct{}), claim: claim{waker: waker}}
	if err := source.startReading(&uplink, record, options); err != nil {
		return nil, err
	}
	s.open[source.tag] = source
	return source, nil
}

func (s *Source) startReading(uplink *config.Forward, record epochRecord, options *queue.ConsumeOptions) (err error) {
	q := s.queue
	if q.IsStream() {
		if bookmark, _ := q.Parts.BookmarkFile.Get(s.tag); uplink.LiveFirst || bookmark.Offset < record.asideTo() {
			s.liveFirst, err = s.sources.openLiveFirst(q, uplink, record, *options)
			s.consumer, s.lastProducers = s.liveFirst, make([]string, 2)
			return err
		}
		if err := q.deleteLiveBookmark(uplink.Name); err != nil {
			return err
		}
	}
	s.producers = q.producerIDs(uplink.Name, record.Epochs)
	s.lastProducers = make([]string, len(s.producers))
	s.consumer, err = q.Parts.Forwarder.Forward(options)
	return err
}

// Read returns the next messages: at most count, and no more once they hold so many
// bytes. The caller is done with the bodies of the call before. After an error, call
// Rewind before reading on.
func (s *Source) Read(count int, bytes int64) (messages []Outgoing, err error) {
	if s.liveFirst != nil {
		if err := s.liveFirst.begin(); err != nil {
			return nil, err
		}
	}
	if s.withheld != nil {
		if messages, err = s.takeWithheld(); len(messages) == 0 {
			return nil, err
		}
		bytes -= int64(len(messages[0].Properties) + len(messages[0].Body))
	}
	s.consumer.Allow(int64(count - len(messages)))
	for len(messages) < count && bytes > 0 && s.consumer.MayRead(&s.unconfirmed) {
		d := s.consumer.Next()
		if d == nil {
			break
		}
		inSequence := s.consumer.Number(d.ID, &s.unconfirmed)
		s.unconfirmed.Add(ranges.Range{From: d.ID, To: d.ID + 1})
		m := Outgoing{
			ID: d.ID, Exchange: string(d.Exchange), RoutingKey: string(d.Key), Properties: slices.Clone(d.Header),
			Time: d.Time, Offset: d.Offset, InSequence: inSequence,
			FromStream: s.queue.IsStream(), Path: s.extendPath(d),
		}
		var file seglog.Body
		if d.FromFile {
			file = d.File
		} else {
			m.Body = slices.Clone(d.Body)
		}
		changed := s.setProducer(&m)
		if d.FromFile || changed && s.unconfirmed.Len() > 1 {
			s.withheld = &withheld{m, file, changed}
			if len(messages) == 0 {
				messages, err = s.takeWithheld()
			}
			break
		}
		messages = append(messages, m)
		bytes -= int64(len(d.Header) + len(m.Body))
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
	return string(s.paths.Extend(path, here))
}

// setProducer is for a message that was read, and reports whether the last from the same place had another.
func (s *Source) setProducer(m *Outgoing) (changes bool) {
	last := &s.lastProducers[queue.LevelOf(m.ID)]
	if s.liveFirst == nil {
		m.Producer = s.producers.of(m.ID)
	} else {
		var inBacklog bool
		if m.Producer, inBacklog = s.liveFirst.producerOf(m.ID); inBacklog {
			last = &s.lastProducers[1]
		}
	}
	changes = *last != "" && *last != m.Producer
	*last = m.Producer
	return changes
}

// takeWithheld returns that message alone, or none if it must wait longer.
func (s *Source) takeWithheld() ([]Outgoing, error) {
	m := s.withheld
	if m.newProducer && s.unconfirmed.Len() > 1 {
		return nil, nil
	}
	if m.file.File != nil {
		if loaded, err := s.load(m); err != nil {
			return nil, fmt.Errorf("cannot read the message at offset %d of %s: %w", m.Offset, s.queue, err)
		} else if !loaded {
			return nil, nil
		}
	}
	s.withheld = nil
	return []Outgoing{m.Outgoing}, nil
}

// load reports false while other uplinks have the room that the body needs.
func (s *Source) load(m *withheld) (loaded bool, err error) {
	size, limit := m.file.Size, s.queue.Env.Config.Limits.LoadedBodyBytes()
	if size > limit {
		return false, fmt.Errorf("it has %d bytes, and the broker's memory allows an uplink %d (limits.memory)", size, limit)
	}
	if !s.claim.waiting {
		s.Release()
	}
	if !s.sources.room.take(&s.claim, size, limit) {
		return false, nil
	}
	defer m.file.Close()
	m.Body, err = m.file.Load(int(size))
	return err == nil, err
}

// Release says that the caller is done with the bodies that it has read, and may
// not read again soon. Other uplinks wait for their memory meanwhile.
func (s *Source) Release() { s.sources.room.release(&s.claim) }

// Withholds reports whether a message has to wait, so that an empty Read does not mean an empty queue.
func (s *Source) Withholds() bool {
	return s.withheld != nil || s.liveFirst != nil && s.liveFirst.paced
}

// WaitsForMemory reports whether other uplinks keep Read from returning a large message.
func (s *Source) WaitsForMemory() bool { return s.claim.waiting }

// Paused reports whether an operator has stopped the queue's deliveries.
func (s *Source) Paused() bool { return s.queue.Env.Paused() }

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
	if s.withheld != nil {
		s.withheld.file.Close()
	}
	s.unconfirmed, s.withheld = ranges.Set{}, nil
	s.Release()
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
