package broker

import (
	"errors"
	"slices"

	"runnel/amqp"
	"runnel/internal/ranges"
	"runnel/internal/segstore"
)

type deathReason int

const (
	reasonRejected deathReason = iota
	reasonExpired
	reasonMaxLength
	reasonDeliveryLimit
	reasonCount
)

func (r deathReason) String() string {
	return [...]string{"rejected", "expired", "maxlen", "delivery_limit"}[r]
}

const (
	// One round of dead-lettering shares a sync, and holds its messages in memory.
	maxRoundMessages = 1024
	maxRoundBytes    = 1 << 20
)

// firstDying returns the reason of the next messages to dead-letter. The caller holds mu.
func (c *classic) firstDying() (reason deathReason, found bool) {
	for reason := range reasonCount {
		if c.dying[reason].Len() > 0 {
			return reason, true
		}
	}
	return 0, false
}

// deadRound is one outbox of dead letters.
type deadRound struct {
	queue    *classic
	reason   deathReason
	reader   *cursor
	router   router
	outbox   *Outbox
	confirms *Confirms
	// sent holds, for each tag in order, the messages that it stands for.
	sent  []ranges.Range
	bytes int
	// The next message must wait for the next round if full, and for a later tick if heldUp.
	full, heldUp bool
}

// deadLetterSome republishes some dying messages, and reports whether to go on.
// A message is finished here only once it is safe in all its new queues, so a
// crash may double it but never loses it.
func (c *classic) deadLetterSome(reader *cursor) bool {
	c.mu.Lock()
	reason, found := c.firstDying()
	runs := c.dying[reason].Runs()
	runs = slices.Clone(runs[:min(len(runs), maxRoundMessages)])
	c.mu.Unlock()
	if !found {
		return false
	}
	round := deadRound{queue: c, reason: reason, reader: reader, outbox: c.broker.NewOutbox(), confirms: NewConfirms(nil)}
	round.outbox.republishing, round.confirms.alwaysSynced = true, true
	round.heldUp = c.broker.Alarm() != nil
	round.gather(runs)
	reader.release()
	_ = round.outbox.Flush() // every message has confirms, which tell of failures
	round.confirms.Wait()

	c.mu.Lock()
	defer c.mu.Unlock()
	answered := uint64(0)
	round.confirms.Answer(func(tag uint64, _, stored bool) {
		for ; answered < tag && stored; answered++ {
			c.dying[reason].Remove(round.sent[answered])
			c.finish(round.sent[answered])
		}
		answered, round.heldUp = tag, round.heldUp || !stored
	})
	if round.heldUp {
		c.tickSoon()
	}
	return !round.heldUp
}

func (r *deadRound) gather(runs []ranges.Range) {
	for _, ids := range runs {
		for id := ids.From; id < ids.To; {
			if r.heldUp || r.full {
				return
			}
			id = r.add(id, ids.To)
		}
	}
}

// add puts a message in the outbox, or passes over what is gone, and returns the next ID.
func (r *deadRound) add(id, limit int64) int64 {
	c := r.queue
	entry, next, err := r.reader.fetch(id)
	var message Message
	var targets []*Queue
	if entry != nil {
		if message.Body, err = readBody(r.reader.reader, entry, entry.BodyBytes); err == nil {
			targets = r.address(&message, entry)
		} else if errors.Is(err, segstore.ErrRecordGone) {
			return id
		}
	}
	c.reportFailure("read messages", err)
	// Asking first keeps a retry from doubling the message in the other targets.
	// All of the round may be for the same queue, so it may fit once that is known.
	if err != nil || slices.ContainsFunc(targets, func(q *Queue) bool {
		return q.fault != nil || q.contents.refuses(len(r.sent)+1, r.bytes+len(message.Body))
	}) {
		r.heldUp, r.full = len(r.sent) == 0, true
		return id
	}
	r.outbox.Add(&message, targets, r.confirms)
	r.sent = append(r.sent, ranges.Range{From: id, To: min(next, limit)})
	r.bytes += len(message.Body) + len(message.Header)
	r.full = len(r.sent) >= maxRoundMessages || r.bytes >= maxRoundBytes
	return min(next, limit)
}

// address makes the dead letter of an entry, and returns its queues.
func (r *deadRound) address(message *Message, entry *segstore.Entry) []*Queue {
	c, v := r.queue, r.queue.vhost
	properties, err := amqp.Properties(entry.Header).Decode()
	if err != nil {
		properties = amqp.BasicProperties{}
	}
	wallMillis, _ := c.broker.clock.Now()
	died := death{queue: c.name, reason: r.reason, seconds: wallMillis / 1000, exchange: string(entry.Topic), routingKey: string(entry.Key)}
	died.record(&properties)
	message.Topic, message.Key = []byte(c.settings.deadExchange.name), slices.Clone(entry.Key)
	if c.settings.deadKey.given {
		message.Key = []byte(c.settings.deadKey.name)
	}
	message.Header = properties.Append(nil)
	untraced := len(message.Header) > MaxPropertiesBytes
	if untraced {
		// No consumer could be sent it with its history, so it goes without.
		message.Header = slices.Clone(entry.Header)
	}
	envelope := amqp.Properties(message.Header).Envelope()
	message.Traits, _ = TraitsOf(&envelope) // it passed when it was published
	// Messages die in any order, so most would be taken for repeats.
	message.HasProducer = false
	message.HasCopies = message.HasCopies && !c.settings.deadKey.given

	v.mu.RLock()
	defer v.mu.RUnlock()
	x := v.exchanges[c.settings.deadExchange.name]
	if x == nil {
		if c.failures.allow() {
			c.logger().Warn("dropping dead letters, since their exchange does not exist", "exchange", c.settings.deadExchange.name)
		}
		return nil
	}
	targets := r.router.route(nil, v, x, message)
	if message.HasBCC {
		message.HideBCC()
	}
	return slices.DeleteFunc(targets, func(q *Queue) bool {
		// Without its history, any queue that could pass it on might close a cycle.
		return closesCycle(properties.Headers, q.name) || untraced && r.reason != reasonRejected && q.settings.deadExchange.given
	})
}
