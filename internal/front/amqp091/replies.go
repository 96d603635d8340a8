package amqp091

import (
	"cmp"
	"crypto/rand"

	"runnel/amqp"
	"runnel/internal/broker"
)

// replyQueue is what a client consumes, and names in reply-to, for direct replies.
// Behind it is a temporary queue for each channel, whose name starts with replyPrefix.
const (
	replyQueue  = "amq.rabbitmq.reply-to"
	replyPrefix = replyQueue + "."
)

// queueToConsume finds the queue, or makes the one that a channel's direct replies go to.
func (c *consuming) queueToConsume(ch *channel, m *amqp.BasicConsume) (*broker.Queue, error) {
	switch {
	case m.Queue != replyQueue:
		return c.session.Queue(cmp.Or(m.Queue, ch.lastQueue))
	case !m.NoAck:
		return nil, amqp.Errorf(amqp.PreconditionFailed, "reply consumer cannot acknowledge; consume from %s with no-ack", m.Queue)
	case ch.awaitsReplies():
		return nil, amqp.Errorf(amqp.PreconditionFailed, "reply consumer already set on channel %d", ch.id)
	}
	return c.session.DeclareTemporary(replyPrefix + rand.Text())
}

// awaitsReplies reports whether the channel has a consumer of direct replies that nobody has cancelled.
func (ch *channel) awaitsReplies() bool {
	ch.out.mu.Lock()
	defer ch.out.mu.Unlock()
	return ch.replies != nil && !ch.replies.cancelled
}

// addressReply puts the address of the channel's reply consumer in a reply-to that asks for a direct reply.
func (ch *channel) addressReply(pub *broker.Publication) error {
	if string(amqp.Properties(pub.Header).Envelope().ReplyTo) != replyQueue {
		return nil
	}
	if !ch.awaitsReplies() {
		return amqp.Errorf(amqp.PreconditionFailed, "fast reply consumer does not exist; consume from %s on this channel first", replyQueue)
	}
	pub.SetReplyTo(ch.replyAddress)
	return nil
}
