package mqttlink

import (
	"errors"
	"fmt"
	"net"
	"sync"

	"runnel/amqp"
	"runnel/internal/mqtt/packet"
	"runnel/internal/mqtt/topic"
)

const (
	// Reading stops while maxWaitingBytes have arrived that Next has not returned. A message counts for
	// messageBytes more than its packet, and one that is larger than all that needs room of its own.
	maxWaitingBytes, messageBytes = 128 << 10, 128

	subscribeID, unsubscribeID = 1, 2
	// quietPings answers to pings in a row, with no message between them, show that the far side has nothing to send.
	// Under steady traffic, a backlog is taken to have come after busyPings.
	quietPings, busyPings = 2, 20
)

// Incoming is a message as it is to be stored. It owns its bytes.
type Incoming struct {
	RoutingKey string
	Properties amqp.Properties
	Body       []byte

	id  uint16
	qos byte
}

// Subscription is what a session is to bring.
type Subscription struct {
	Filter string
	// Made says that the session is known to have it. In version 3.1.1, asking again brings every retained message again.
	Made bool
	// Former are filters that it may still have. They end once its backlog has come, which might go with them.
	Former []string
	// MaxBytes bounds a packet.
	MaxBytes int
	// Room holds a large message until it is acknowledged. RoomFreed says that it is worth asking again.
	Room      Room
	RoomFreed <-chan struct{}
}

// Room is a claim on memory that others share. It holds one thing at a time.
type Room interface {
	Take(bytes int64) bool
	// Release gives up what it holds, or its place in the line.
	Release()
}

// TooLarge is a message that cannot be read.
type TooLarge struct{ Bytes int }

func (e *TooLarge) Error() string { return fmt.Sprintf("a message of %d bytes is too large", e.Bytes) }

// News is what has happened since the last call of Next.
type News struct {
	Messages []Incoming
	// Subscribed says that the session has the filter, and Unsubscribed that it has lost the former ones.
	Subscribed, Unsubscribed bool

	bytes     int
	holdsRoom bool
}

// Subscriber receives messages. It reads on while its caller stores some, so that many share a sync.
// Its methods are for one goroutine.
type Subscriber struct {
	conn    *Conn
	wanted  Subscription
	reading sync.WaitGroup
	// taken is what Next has last returned.
	taken News

	// These belong to the reader. pings counts the answers to all pings, and quiet those since the last message.
	decoder      decoder
	pings, quiet int

	mu      sync.Mutex
	changed sync.Cond
	news    News
	err     error
}

// Subscribe starts to read. The caller must close the subscriber, which closes the connection.
func Subscribe(c *Conn, wanted Subscription) *Subscriber {
	s := &Subscriber{conn: c, wanted: wanted, news: News{Subscribed: wanted.Made}}
	s.changed.L = &s.mu
	s.reading.Go(func() { s.fail(s.read()) })
	return s
}

func (s *Subscriber) change(do func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	do()
	s.changed.Broadcast()
}

func (s *Subscriber) fail(err error) {
	s.change(func() {
		if s.err == nil {
			s.err = err
		}
	})
}

func (s *Subscriber) read() error {
	if !s.wanted.Made {
		wanted := packet.Subscription{Filter: s.wanted.Filter, QoS: 1, RetainAsPublished: true, RetainHandling: packet.SendRetainedIfNew}
		if err := s.conn.write((&packet.Subscribe{ID: subscribeID, Subscriptions: []packet.Subscription{wanted}}).Append(nil, s.conn.Version)); err != nil {
			return err
		}
	}
	for {
		kind, size, err := s.conn.peek()
		switch {
		case err != nil:
		case kind == packet.TypePublish:
			err = s.readMessage(size)
		default:
			err = s.readAnswer()
		}
		if err != nil {
			return err
		}
	}
}

func (s *Subscriber) readMessage(size int) (err error) {
	if size > s.wanted.MaxBytes {
		return &TooLarge{size}
	}
	large := size > maxWaitingBytes
	if err := s.awaitRoom(size, large); err != nil {
		return err
	}
	var m packet.Publish
	p, err := s.conn.read(make([]byte, size))
	if err == nil {
		err = m.Decode(p, s.conn.Version)
		if err == nil && !topic.Valid(m.Topic) {
			err = fmt.Errorf("a message has the topic %.80q", m.Topic)
		}
		if err != nil {
			err = malformed(err)
		}
	}
	if err != nil {
		s.release(&News{holdsRoom: large})
		return err
	}
	s.quiet = 0
	decoded := s.decoder.decode(m)
	s.change(func() {
		s.news.Messages, s.news.bytes = append(s.news.Messages, decoded), s.news.bytes+size+messageBytes
		s.news.holdsRoom = s.news.holdsRoom || large
	})
	return nil
}

func (s *Subscriber) awaitRoom(size int, large bool) error {
	s.mu.Lock()
	for (s.news.bytes >= maxWaitingBytes || large && s.taken.holdsRoom) && s.err == nil {
		s.changed.Wait()
	}
	err := s.err
	s.mu.Unlock()
	for err == nil && large && !s.wanted.Room.Take(int64(size)) {
		select {
		case <-s.wanted.RoomFreed:
		case <-s.conn.closed:
			s.wanted.Room.Release()
			err = net.ErrClosed
		}
	}
	return err
}

func (s *Subscriber) release(n *News) {
	if n.holdsRoom {
		s.wanted.Room.Release()
	}
	*n = News{}
}

func (s *Subscriber) readAnswer() error {
	p, err := s.conn.nextAnswer()
	if err != nil {
		return err
	}
	switch p.Type {
	case packet.TypePingresp:
		return s.notePing()
	case packet.TypeSuback:
		return s.readSuback(p)
	case packet.TypeUnsuback:
		s.change(func() { s.news.Unsubscribed = true })
		return nil
	case packet.TypePubrel: // of a subscription that somebody else has given the session
		var ack packet.Ack
		if err := ack.Decode(p, s.conn.Version); err != nil {
			return malformed(err)
		}
		return s.conn.write((&packet.Ack{Type: packet.TypePubcomp, ID: ack.ID}).Append(nil, s.conn.Version))
	}
	return unasked(p.Type)
}

func (s *Subscriber) notePing() error {
	s.mu.Lock()
	// The far side may only be waiting for acknowledgements.
	isBehind := len(s.news.Messages)+len(s.taken.Messages) > 0
	s.mu.Unlock()
	if isBehind {
		return nil
	}
	s.pings++
	s.quiet++
	switch w := &s.wanted; {
	case !w.Made && s.quiet > quietPings:
		return errors.New("the far side does not answer SUBSCRIBE")
	case w.Made && len(w.Former) > 0 && (s.quiet >= quietPings || s.pings >= busyPings):
		request := packet.Unsubscribe{ID: unsubscribeID, Filters: w.Former}
		w.Former = nil
		return s.conn.write(request.Append(nil, s.conn.Version))
	}
	return nil
}

func (s *Subscriber) readSuback(p packet.Packet) error {
	var answer packet.Suback
	if err := answer.Decode(p, s.conn.Version); err != nil {
		return malformed(err)
	}
	if len(answer.Reasons) != 1 {
		return unasked(p.Type)
	}
	switch granted := answer.Reasons[0]; {
	case granted.Failed():
		text := fmt.Sprintf("the far side refuses the subscription to %q: %s", s.wanted.Filter, explain(granted, answer.Properties))
		if s.conn.Version != packet.V5 {
			granted = packet.NotAuthorized // it has one code for all, and this is the usual cause
		}
		return &Refusal{granted, text}
	case granted == packet.Success:
		return &Refusal{packet.QoSUnsupported, fmt.Sprintf("the far side grants %q only QoS 0, which promises nothing", s.wanted.Filter)}
	}
	s.wanted.Made = true
	s.change(func() { s.news.Subscribed = true })
	return nil
}

// Next waits for news. Once all that has arrived is returned, it fails as the connection has: perhaps
// with a [*Refusal], a [*Goodbye] or a [*TooLarge]. Acknowledge must come between two calls.
func (s *Subscriber) Next() (News, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for len(s.news.Messages) == 0 && !s.news.Subscribed && !s.news.Unsubscribed {
		if s.err != nil {
			return News{}, s.err
		}
		s.changed.Wait()
	}
	s.taken, s.news = s.news, News{}
	s.changed.Broadcast()
	return s.taken, nil
}

// Acknowledge says that so many of the last messages, from the first, are stored. With fewer than all, the subscriber must be closed.
func (s *Subscriber) Acknowledge(count int) {
	var acks []byte
	for _, m := range s.taken.Messages[:count] {
		ack := packet.Ack{Type: packet.TypePuback, ID: m.id}
		if m.qos == 2 {
			ack.Type = packet.TypePubrec
		}
		if m.qos > 0 {
			acks = ack.Append(acks, s.conn.Version)
		}
	}
	_ = s.conn.write(acks) // the reader tells of a failure, and knows more of it
	s.change(func() { s.release(&s.taken) })
}

// Stop has Next fail once it has returned what has arrived. Any goroutine may call it.
func (s *Subscriber) Stop() { s.fail(net.ErrClosed) }

// Close leaves what is not acknowledged to the session.
func (s *Subscriber) Close() {
	s.Stop()
	s.conn.Close()
	s.reading.Wait()
	s.release(&s.taken)
	s.release(&s.news)
}
