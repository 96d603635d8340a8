package broker

import (
	"bytes"
	"cmp"
	"math"
	"slices"

	"runnel/amqp"
	"runnel/internal/broker/errs"
	"runnel/internal/broker/message"
	"runnel/internal/broker/mqttstore"
	"runnel/internal/broker/queue"
	"runnel/internal/broker/uplink"
)

// Publication is a message on its way in.
type Publication struct {
	// The front end sets the Exchange, Key, Header and Body of Message, and Prepare the rest.
	message.Message
	// Mandatory asks for the message back if it matches no queue.
	Mandatory bool
	// Repeat says that it differs only in its body from the one before, so the next may too.
	Repeat bool
	// Queues is where Prepare has routed it. It is borrowed until the next Prepare or Flush.
	Queues []*queue.Queue
}

// NewPublication is for a front end that does not have the names as bytes. The properties may be nil.
func NewPublication(exchange, routingKey string, properties amqp.Properties, body []byte) *Publication {
	p := new(Publication)
	p.Exchange, p.Key, p.Header, p.Body = []byte(exchange), []byte(routingKey), properties, body
	if len(properties) == 0 {
		p.Header = message.NoProperties()
	}
	return p
}

// Returned reports whether the front end must give a prepared message back to its client, before it adds it.
func (p *Publication) Returned() bool { return p.Mandatory && len(p.Queues) == 0 && !p.Looped }

// Clone returns a copy of a prepared message that borrows nothing, to be added later.
func (p *Publication) Clone() Publication {
	c := *p
	c.Exchange, c.Key, c.Header, c.Body = slices.Clone(p.Exchange), slices.Clone(p.Key), slices.Clone(p.Header), slices.Clone(p.Body)
	c.Queues = slices.Clone(p.Queues)
	return c
}

// Publisher is the one way in for messages: Prepare and Add each, and Flush once for
// each read. Their bytes are borrowed until then. It is for one goroutine at a time.
//
// What to do during a [Broker.Alarm] is for the front end to say: a connection waits,
// and a request fails.
type Publisher struct {
	session *Session
	// user is whom a message may claim to be from, or "" for anyone.
	user      string
	deliverer message.Deliverer
	router    router
	batcher   queue.Batcher

	// last is the latest message as it was routed, but for its body, header its properties as
	// they came, and queues its route. A message like it needs no parsing or routing.
	last   message.Message
	header []byte
	known  bool
	queues []*queue.Queue
	// exchange is the last that a message named. It spares the next a look-up.
	exchange *exchange
	// sides is scratch for the messages of an uplink.
	sides []*uplink.Queue
}

// NewPublisher returns one within the session's permissions. With impersonates set,
// a message may name any user as its sender, or as the one that delivered it.
func (s *Session) NewPublisher(impersonates bool) *Publisher {
	p := &Publisher{session: s, batcher: queue.NewBatcher(s.vhost.broker.shared, &s.vhost.broker.sessions.turns, false)}
	if !impersonates {
		p.user = s.user
	}
	p.deliverer = message.NewDeliverer(cmp.Or(s.deliversAs, s.user), impersonates && s.deliversAs == "")
	return p
}

// CheckSizes refuses a message that is too large. Prepare does so too, but a front end
// should ask as soon as it knows them.
func (b *Broker) CheckSizes(bodyBytes uint64, propertiesBytes int) error {
	if bodyBytes <= uint64(b.shared.Config.Limits.MaxMessageSize) && propertiesBytes <= message.MaxPropertiesBytes {
		return nil
	}
	return b.refuseSizes(bodyBytes, propertiesBytes)
}

// refuseSizes is apart so that CheckSizes is inlined.
func (b *Broker) refuseSizes(bodyBytes uint64, propertiesBytes int) error {
	if limit := b.shared.Config.Limits.MaxMessageSize; bodyBytes > uint64(limit) {
		return errs.Invalid.Errorf("message size %d is larger than the limit of %d (limits.max_message_size)", bodyBytes, limit)
	}
	return errs.Invalid.Errorf("the message's properties take %d bytes; the limit is %d", propertiesBytes, message.MaxPropertiesBytes)
}

// Prepare makes every check on a message, routes it, and takes out the headers that
// must not be passed on. It stores nothing.
func (p *Publisher) Prepare(pub *Publication) error {
	m, last := &pub.Message, &p.last
	if len(m.Key) > math.MaxUint8 {
		return errs.Invalid.Errorf("the routing key has %d bytes; the limit is 255", len(m.Key))
	}
	if err := p.session.vhost.broker.CheckSizes(uint64(len(m.Body)), len(m.Header)); err != nil {
		return err
	}
	pub.Repeat = p.known && bytes.Equal(m.Key, last.Key) && bytes.Equal(m.Header, p.header) && bytes.Equal(m.Exchange, last.Exchange)
	if !pub.Repeat {
		last.Exchange, last.Key, last.Header, p.header = m.Exchange, m.Key, m.Header, m.Header
		err := p.checkAndRoute(last)
		p.known = err == nil
		if err != nil {
			return err
		}
	}
	m.Header, m.Traits, m.Cache, pub.Queues = last.Header, last.Traits, last.Cache, p.queues
	if m.HasPath && p.session.uplink == nil {
		m.DropPath()
	}
	if m.HasBCC {
		m.HideBCC()
	}
	return nil
}

// checkAndRoute sets a message's traits, and p.queues.
func (p *Publisher) checkAndRoute(m *message.Message) error {
	if err := m.Parse(p.user); err != nil {
		return err
	}
	m.FromUplink = p.session.uplink != nil
	if m.HasOrigin {
		p.deliverer.Sign(m)
	}
	if m.Retain {
		p.session.vhost.prepareToRetain(m)
	}
	matched, err := p.match(m)
	if err != nil {
		return err
	}
	if peer := p.session.uplink; peer != nil && m.HasPath {
		if p.sides, err = peer.DropLoops(appendUplinkSides(p.sides[:0], matched), m); err != nil {
			return err
		}
		p.queues = p.queues[:0]
		for _, side := range p.sides {
			// MQTT subscribers had it when it first came, and a newer one may be retained by now.
			if !m.Looped || !mqttstore.IsName(side.Name()) {
				p.queues = append(p.queues, side.Queue)
			}
		}
	} else {
		p.queues = appendCores(p.queues[:0], matched)
	}
	// To other queues than streams, a producer's headers are like any other.
	if m.HasProducer && slices.ContainsFunc(p.queues, isClientsStream) {
		return m.CheckProducer()
	}
	return nil
}

func (p *Publisher) match(m *message.Message) ([]*Queue, error) {
	v := p.session.vhost
	v.mu.RLock()
	defer v.mu.RUnlock()
	x := p.exchange
	if x == nil || x.deleted || x.Name != string(m.Exchange) {
		x = v.exchanges[string(m.Exchange)]
		p.exchange = x
	}
	if err := p.session.permitPublish(x, m); err != nil {
		return nil, err
	}
	m.Cache = x.seen
	queues := p.router.route(v, x, m)
	if err := p.router.refusal; err != nil {
		p.router.refusal = nil
		return nil, err
	}
	return queues, nil
}

// Add takes a prepared message. If confirms is not nil, the message gets its next tag.
// A run of messages that differ only in their bodies needs one Prepare, and then
// [Broker.CheckSizes] and Add for each.
func (p *Publisher) Add(pub *Publication, confirms *queue.Confirms) {
	p.batcher.Add(&pub.Message, pub.Queues, confirms, pub.Returned())
}

// SetSender is [queue.Batcher.SetSender].
func (p *Publisher) SetSender(sender uint64) { p.batcher.SetSender(sender) }

// Pending reports whether anything was added since the last Flush.
func (p *Publisher) Pending() bool { return p.batcher.Pending() }

// Yield is for a front end that may have to wait for its client between two calls of Add.
// It is [queue.Batcher.Yield], and prepared messages stay valid.
func (p *Publisher) Yield() error { return p.batcher.Yield() }

// ExpediteIfLone is [queue.Batcher.ExpediteIfLone].
func (p *Publisher) ExpediteIfLone() bool { return p.batcher.ExpediteIfLone() }

// Flush writes the messages, with one append to each log. Those that could not be
// written are nacked; if any of them had no confirms, that is the error.
func (p *Publisher) Flush() error {
	p.last, p.header, p.known, p.exchange = message.Message{}, nil, false, nil
	p.deliverer.Rest()
	if cap(p.queues) > maxKeptRoutes {
		p.queues, p.sides = nil, nil
	}
	clear(p.queues)
	clear(p.sides)
	p.router.forget()
	return p.batcher.Flush()
}

// Publish stores one message as safely as a confirm would say, and reports whether
// it matched any queue. While publishers are blocked it fails as [errs.Exhausted].
func (s *Session) Publish(pub *Publication) (routed bool, err error) {
	p, confirms := s.NewPublisher(s.impersonates()), queue.NewConfirms(nil)
	if err := p.Prepare(pub); err != nil {
		return false, err
	}
	if err := s.vhost.broker.Healthy(); err != nil {
		return false, errs.Exhausted.Errorf("%v", err)
	}
	p.Add(pub, confirms)
	_ = p.Flush() // the confirms tell of a failure
	stored := confirms.AllStored()
	switch {
	case confirms.LeadLost():
		return true, errs.Unavailable.Errorf("%v; the message may or may not be stored", errs.ErrNotLeading)
	case confirms.Refusal() != nil:
		return true, confirms.Refusal()
	case !stored:
		return true, errs.Exhausted.Errorf("a queue was full, or could not store the message")
	}
	return len(pub.Queues) > 0, nil
}

// deadLetterPublisher is a Publisher for messages that were checked when they first
// came, and whose route was permitted when their queue was declared.
type deadLetterPublisher struct{ Publisher }

func (v *VHost) beginDeadLetters() queue.DeadLetterPublisher { return v.newDeadLetterPublisher() }

func (v *VHost) newDeadLetterPublisher() *deadLetterPublisher {
	v.broker.deadLetterMu.Lock()
	return &deadLetterPublisher{Publisher{session: v.NewSession(), batcher: queue.NewBatcher(v.broker.shared, &v.broker.sessions.turns, true)}}
}

func (p *deadLetterPublisher) Route(m *message.Message) []*queue.Queue {
	v := p.session.vhost
	v.mu.RLock()
	defer v.mu.RUnlock()
	p.queues = p.queues[:0]
	if x := v.exchanges[string(m.Exchange)]; x != nil {
		m.Retain = false // it would take the place of a newer message
		p.queues = appendCores(p.queues, p.router.route(v, x, m))
	}
	return p.queues
}

func (p *deadLetterPublisher) Add(m *message.Message, queues []*queue.Queue, confirms *queue.Confirms) {
	p.Publisher.Add(&Publication{Message: *m, Queues: queues}, confirms)
}

func (p *deadLetterPublisher) Flush() {
	defer p.session.vhost.broker.deadLetterMu.Unlock()
	_ = p.Publisher.Flush() // every message has confirms, which tell of failures
}
