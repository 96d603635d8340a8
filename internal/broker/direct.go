package broker

import (
	"math"

	"runnel/amqp"
	"runnel/internal/ranges"
)

// Publication is a message from a client that has no AMQP connection.
type Publication struct {
	Exchange, RoutingKey string
	Properties           amqp.Properties
	Body                 []byte
}

// Publish stores one message as safely as a confirm would say, and reports whether
// it matched any queue. While publishers are blocked it fails with RESOURCE_ERROR.
func (s *Session) Publish(p *Publication) (routed bool, err error) {
	b := s.vhost.broker
	message, err := s.messageOf(p)
	if err != nil {
		return false, err
	}
	queues, err := s.Route(nil, message)
	if err != nil {
		return false, err
	}
	if err := CheckProducer(message, queues); err != nil {
		return false, err
	}
	if alarm := b.Alarm(); alarm != nil {
		return false, amqp.Errorf(amqp.ResourceError, "publishers are blocked: %s", alarm.Reason)
	}
	if message.Republished {
		message.DropPath()
	}
	if message.HasBCC {
		message.HideBCC()
	}
	outbox, confirms := b.NewOutbox(), NewConfirms(nil)
	outbox.Add(message, queues, confirms)
	_ = outbox.Flush() // the confirms tell of a failure
	switch stored := confirms.AllStored(); {
	case confirms.LeadLost():
		return true, amqp.Errorf(amqp.ConnectionForced, "%v; the message may or may not be stored", ErrNotLeading)
	case !stored:
		return true, amqp.Errorf(amqp.ResourceError, "a queue was full, or could not store the message")
	}
	return len(queues) > 0, nil
}

func (s *Session) messageOf(p *Publication) (*Message, error) {
	if len(p.RoutingKey) > math.MaxUint8 {
		return nil, refusal("the routing key has %d bytes; the limit is 255", len(p.RoutingKey))
	}
	if err := s.vhost.broker.CheckSizes(uint64(len(p.Body)), len(p.Properties)); err != nil {
		return nil, err
	}
	message := new(Message)
	message.Exchange, message.Key, message.Header, message.Body = []byte(p.Exchange), []byte(p.RoutingKey), p.Properties, p.Body
	if len(message.Header) == 0 {
		message.Header = new(amqp.BasicProperties).Append(nil)
	}
	properties := amqp.Properties(message.Header)
	err := properties.Validate()
	if err != nil {
		return nil, err
	}
	envelope := properties.Envelope()
	if err := CheckUserID(&envelope, s.user); err != nil && !s.impersonates() {
		return nil, err
	}
	message.Traits, err = TraitsOf(&envelope)
	return message, err
}

// Take does basic.get up to a page's limits, and settles all that it got with one outcome.
func (q *Queue) Take(limits PageLimits, outcome Outcome) ([]StoredMessage, error) {
	if err := q.checkOpen(); err != nil {
		return nil, err
	}
	page, err := newPage(limits)
	if err != nil {
		return nil, err
	}
	source, err := q.Get(&ConsumeOptions{FileBodyBytes: math.MaxInt, Waker: noWaker{}})
	if err != nil {
		return nil, err
	}
	defer source.Close(true)
	for err == nil && !page.full() {
		d := source.Next()
		if d == nil {
			break
		}
		err = page.add(d.reader, d.Entry, d.ID, d.Redelivered)
		d.File.Close()
	}
	source.Pause()
	if err != nil {
		return nil, q.readError(err)
	}
	for _, m := range page.Messages {
		source.Settle(ranges.Range{From: m.Offset, To: m.Offset + 1}, outcome)
	}
	source.Save()
	return page.Messages, nil
}
