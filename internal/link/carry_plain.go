package link

import (
	"context"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"runnel/internal/broker/uplink"
)

// The library stops reading the socket while this many returns wait.
const maxWaitingReturns = 16

// plainCarrier publishes through amqp091-go, on a channel for each transfer.
type plainCarrier struct {
	*amqpConn
	current *plainChannel
}

type plainChannel struct {
	*amqp091.Channel
	to      *answers
	returns chan amqp091.Return
	// published has the answers to come, in order. (The library's other way to report
	// confirms can show a nack as an ack, if they come out of order.)
	published chan *amqp091.DeferredConfirmation
}

func (p *plainCarrier) begin(ctx context.Context, to *answers) error {
	return p.call(ctx, func() error {
		channel, err := p.library.Channel()
		if err != nil {
			return p.explain(err)
		}
		p.current = &plainChannel{
			Channel: channel, to: to, returns: channel.NotifyReturn(make(chan amqp091.Return, maxWaitingReturns)),
			published: make(chan *amqp091.DeferredConfirmation, maxWindow),
		}
		closed := channel.NotifyClose(make(chan *amqp091.Error, 1))
		if err := channel.Confirm(false); err != nil {
			return p.explain(err)
		}
		go p.watch(p.current, closed)
		return nil
	})
}

func (p *plainCarrier) send(messages []uplink.Outgoing) error {
	const mandatory, immediate = true, false
	c, toRabbitMQ := p.current, p.library.Properties["product"] == "RabbitMQ"
	for i := range messages {
		m := &messages[i]
		message := publishing(m)
		if toRabbitMQ {
			adaptToRabbitMQ(message.Headers, m.Properties.Headers())
		}
		answer, err := c.PublishWithDeferredConfirm(m.Exchange, m.RoutingKey, mandatory, immediate, message)
		if err != nil && c.IsClosed() {
			return nil // watch tells why
		} else if err != nil {
			return p.explain(err)
		}
		c.published <- answer
	}
	return nil
}

func publishing(m *uplink.Outgoing) amqp091.Publishing {
	own, _ := m.Properties.Decode() // they were validated when they were published
	p := amqp091.Publishing{
		ContentType: own.ContentType, ContentEncoding: own.ContentEncoding, Headers: libraryTable(own.Headers),
		DeliveryMode: own.DeliveryMode, Priority: own.Priority, CorrelationId: own.CorrelationID, ReplyTo: own.ReplyTo,
		Expiration: own.Expiration, MessageId: own.MessageID, Type: own.Type, UserId: own.UserID, AppId: own.AppID, Body: m.Body,
	}
	if own.Timestamp != 0 {
		p.Timestamp = time.Unix(own.Timestamp, 0)
	}
	return p
}

// watch passes on a channel's answers, and ends with it.
func (p *plainCarrier) watch(c *plainChannel, closed <-chan *amqp091.Error) {
	var oldest *amqp091.DeferredConfirmation
	for returns := c.returns; ; {
		var answered <-chan struct{}
		published := c.published
		if oldest != nil {
			answered, published = oldest.Done(), nil
		}
		select {
		case oldest = <-published:
		case <-answered:
			c.passOn(oldest)
			oldest = nil
		case r, open := <-returns:
			if open {
				c.giveBack(&r)
			} else {
				returns = nil
			}
		case fault := <-closed:
			// Every confirm that came before the close counts.
			if oldest != nil {
				c.passOn(oldest)
			}
			for len(c.published) > 0 {
				c.passOn(<-c.published)
			}
			c.to.lost(p.explainClose(fault))
			return
		}
	}
}

// passOn is for a message that has its answer, or whose channel has closed.
func (c *plainChannel) passOn(answer *amqp091.DeferredConfirmation) {
	acked := answer.Acked()
	for len(c.returns) > 0 { // a message's return comes before its confirm
		c.giveBack(new(<-c.returns))
	}
	switch number := int64(answer.DeliveryTag); {
	case acked:
		c.to.confirm(number, number)
	case !c.IsClosed(): // or else it is the library's doing, not the far side's
		c.to.decline(number, number, nacked)
	}
}

func (c *plainChannel) giveBack(r *amqp091.Return) {
	producer, _ := r.Headers[producerIDHeader].(string)
	offset, _ := r.Headers[producerSeqHeader].(int64)
	c.to.giveBack(&returned{producer: producer, offset: offset, exchange: r.Exchange, routingKey: r.RoutingKey, reason: r.ReplyText})
}

func (p *plainCarrier) explainClose(fault *amqp091.Error) error {
	switch {
	case fault == nil:
		return p.explain(amqp091.ErrClosed)
	case p.library.IsClosed():
		return p.explain(fault)
	}
	return channelClosed(fault.Code, fault.Reason)
}

func (p *plainCarrier) end(ctx context.Context) error {
	if err := p.call(ctx, p.current.Close); err != nil {
		return p.explain(err)
	}
	return nil
}
