package mqttlink

import (
	"fmt"
	"math"
	"sync"

	"runnel/amqp"
	"runnel/internal/mqtt/packet"
	"runnel/internal/mqtt/topic"
)

// writeBytes is about how much goes in one write. A larger body is not copied.
const writeBytes = 16 << 10

// Outgoing is a message as it is stored.
type Outgoing struct {
	// Number names it in its [Answer].
	Number     int64
	RoutingKey string
	Properties amqp.Properties
	Body       []byte
	// Path has the queues that it has passed, up to the one that it leaves now.
	Path string
}

// Outcome is what has become of a message.
type Outcome int

const (
	// Taken says that the far side has acknowledged it.
	Taken Outcome = iota
	// Unheard says so too, and that nobody there subscribes to it.
	Unheard
	// Looped says that it was not sent, since it has gone this way before.
	Looped
	// Declined is a refusal that may pass, and Rejected one for good.
	Declined
	Rejected
)

// Answer is the outcome of one message. Why words a refusal so that it can follow the message's name.
type Answer struct {
	Number  int64
	Outcome Outcome
	Why     string
}

// Publisher sends messages. Publish is for one goroutine at a time, and Listen for another.
type Publisher struct {
	conn *Conn
	// answer is called by both.
	answer  func(Answer)
	encoder encoder
	output  []byte
	lastID  uint16
	pongs   chan struct{}

	mu sync.Mutex
	// unanswered has the numbers of the messages by their packet IDs.
	unanswered map[uint16]int64
}

// NewPublisher returns one that tells answer of each message's outcome.
func NewPublisher(c *Conn, answer func(Answer)) *Publisher {
	return &Publisher{conn: c, answer: answer, pongs: make(chan struct{}, 1), unanswered: make(map[uint16]int64)}
}

// Ping asks the far side for a sign of life, which Listen passes to the result.
func (p *Publisher) Ping() <-chan struct{} {
	select {
	case <-p.pongs:
	default:
	}
	_ = p.conn.write(packet.AppendPingreq(nil)) // Listen tells of a failure
	return p.pongs
}

// Publish sends messages. The caller keeps within the connection's Window.
func (p *Publisher) Publish(messages []Outgoing) error {
	for i := range messages {
		m := &messages[i]
		if outcome, why := p.prepare(m); outcome != Taken {
			p.answer(Answer{m.Number, outcome, why})
			continue
		}
		p.output = p.encoder.publish.AppendHead(p.output, p.conn.Version, len(m.Body))
		var tail []byte
		if len(m.Body) < writeBytes {
			p.output = append(p.output, m.Body...)
		} else {
			tail = m.Body
		}
		if len(p.output)+len(tail) >= writeBytes {
			if err := p.flush(tail); err != nil {
				return err
			}
		}
	}
	return p.flush(nil)
}

func (p *Publisher) flush(tail []byte) error {
	err := p.conn.write(p.output, tail)
	p.output = p.output[:0]
	return err
}

// prepare encodes a message and gives it a packet ID, unless it is not to be sent.
func (p *Publisher) prepare(m *Outgoing) (outcome Outcome, why string) {
	c, encoded := p.conn, &p.encoder.publish
	if !p.encoder.encode(m, c.Version) {
		return Looped, ""
	}
	if !topic.Valid(encoded.Topic) {
		return Rejected, "has no MQTT topic: its key is empty, is not UTF-8, or holds + or #; set routing_key"
	}
	if size := encoded.Size(c.Version, len(m.Body)); size > c.maxPacketBytes {
		return Rejected, fmt.Sprintf("makes a packet of %d bytes, and the far side takes %d", size, c.maxPacketBytes)
	}
	encoded.Retain = encoded.Retain && c.retains
	p.mu.Lock()
	defer p.mu.Unlock()
	for inUse := true; inUse; {
		p.lastID = p.lastID%math.MaxUint16 + 1
		_, inUse = p.unanswered[p.lastID]
	}
	encoded.ID, p.unanswered[p.lastID] = p.lastID, m.Number
	return Taken, ""
}

// Listen reads the far side's answers until the connection ends, and returns why it has. That may be a [*Goodbye].
func (p *Publisher) Listen() error {
	for {
		next, err := p.conn.nextAnswer()
		switch {
		case err != nil:
			return err
		case next.Type == packet.TypePingresp:
			select {
			case p.pongs <- struct{}{}:
			default:
			}
			continue
		case next.Type != packet.TypePuback:
			return unasked(next.Type)
		}
		var ack packet.Ack
		if err := ack.Decode(next, p.conn.Version); err != nil {
			return malformed(err)
		}
		p.mu.Lock()
		number, awaited := p.unanswered[ack.ID]
		delete(p.unanswered, ack.ID)
		p.mu.Unlock()
		if awaited {
			p.answer(answerOf(number, &ack))
		}
	}
}

func answerOf(number int64, ack *packet.Ack) Answer {
	switch {
	case ack.Reason == packet.NoMatchingSubscribers:
		return Answer{Number: number, Outcome: Unheard}
	case !ack.Reason.Failed():
		return Answer{Number: number}
	case isForGood(ack.Reason):
		return Answer{number, Rejected, "was refused: " + explain(ack.Reason, ack.Properties)}
	}
	return Answer{number, Declined, "was refused for now: " + explain(ack.Reason, ack.Properties)}
}
