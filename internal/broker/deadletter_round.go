package broker

import (
	"errors"
	"fmt"
	"slices"

	"runnel/amqp"
	"runnel/internal/ranges"
	"runnel/internal/storage/seglog"
)

const (
	// One round of dead-lettering shares a sync, and holds its messages in memory.
	maxRoundMessages = 1024
	maxRoundBytes    = 1 << 20
)

// deadRound is one outbox of dead letters, all for one reason.
type deadRound struct {
	queue  *classic
	reader *cursor
	// group is where runs come from, or nil if they are untried.
	group  *heldGroup
	reason deathReason
	runs   []ranges.Range

	router  router
	outbox  *Outbox
	room    deadLetterRoom
	targets map[*Queue]*deadTarget
	woken   wakeSignal
	// sent and sentBytes count messages once, and diskBytes once for each target.
	sent, sentBytes int
	diskBytes       int64

	// taken is all that the round has dealt with. What is not in held is finished.
	taken, looped, unroutable ranges.Set
	held                      []*heldLetters
	loopTarget                string
	// stoppedBy is why the group must go on waiting, and pause why the whole queue must.
	stoppedBy, pause string
}

// deadTarget is a queue's part in a round.
type deadTarget struct {
	confirms *Confirms
	// sent holds, for each tag in order, the message that it stands for.
	sent      []ranges.Range
	bodyBytes int
	answered  uint64
	// had holds the unfinished messages that it has stored.
	had ranges.Set
	// refusal is why it takes no more, or "".
	refusal string
}

type heldLetters struct {
	obstacle
	why string
	ids ranges.Set
}

// wakeSignal is a Waker that one goroutine waits on.
type wakeSignal chan struct{}

func (s wakeSignal) Wake() {
	select {
	case s <- struct{}{}:
	default:
	}
}

func (r *deadRound) target(q *Queue) *deadTarget {
	if r.targets[q] == nil {
		r.targets[q] = new(deadTarget)
	}
	return r.targets[q]
}

// write sends what it can of the runs. Rounds take turns, so that they share
// one round's memory and do not each count on the same room.
func (r *deadRound) write() {
	b := r.queue.broker
	b.deadLetterMu.Lock()
	defer b.deadLetterMu.Unlock()
	r.outbox, r.room, r.woken = b.NewOutbox(), b.disk.roomForDeadLetters(), make(wakeSignal, 1)
	r.outbox.republishing = true
	r.gather()
	r.reader.release()
	_ = r.outbox.Flush() // every message has confirms, which tell of failures
	if r.diskBytes > r.room.spare {
		r.pause = lowOnDisk
	}
}

func (r *deadRound) gather() {
	for _, ids := range r.runs {
		for id, passed := ids.From, 0; id < ids.To; passed++ {
			next, more := r.take(id, ids.To)
			if !more || r.sent >= maxRoundMessages || r.sentBytes >= maxRoundBytes || passed >= maxScanned {
				return
			}
			id = next
		}
	}
}

// take deals with one message, or passes over what is gone. It returns the next
// ID, and whether the round goes on.
func (r *deadRound) take(id, limit int64) (next int64, more bool) {
	entry, next, err := r.reader.fetch(id)
	ids := ranges.Range{From: id, To: min(next, limit)}
	if entry == nil && err == nil {
		r.taken.Add(ids)
		return ids.To, true
	}
	if err == nil {
		more, err = r.send(entry, ids)
	}
	switch {
	case errors.Is(err, seglog.ErrRecordGone):
		return id, true
	case err != nil:
		r.queue.reportFailure("read messages", err)
		r.pause = "they cannot be read: " + cause(err).Error()
	}
	return ids.To, more
}

// send adds a message to the outbox, or holds it. It reports whether the round goes on.
func (r *deadRound) send(entry *seglog.Entry, ids ranges.Range) (more bool, err error) {
	message, passed := r.queue.deadLetterOf(entry, r.reason)
	queues, routed := r.route(&message, passed, ids)
	if !routed && r.queue.holdsUnroutable() {
		return r.wait(ids, obstacle{}, fmt.Sprintf("exchange %s does not exist, or routes them nowhere", quoted(r.queue.settings.deadExchange.name))), nil
	}
	message.hideFromClients(passed)
	diskBytes := int64(len(queues)) * int64(entry.BodyBytes+len(message.Header))
	if in, why := r.findObstacle(queues, entry.BodyBytes, diskBytes); why != "" {
		return r.wait(ids, in, why), nil
	}
	if len(queues) > 0 {
		if message.Body, err = readBody(r.reader.reader, entry, entry.BodyBytes); err != nil {
			return false, err
		}
	}
	for i, q := range queues {
		target := r.target(q)
		if target.confirms == nil {
			target.confirms = NewConfirms(r.woken)
			target.confirms.alwaysSynced = true
		}
		r.outbox.Add(&message, queues[i:i+1], target.confirms)
		target.sent, target.bodyBytes = append(target.sent, ids), target.bodyBytes+entry.BodyBytes
	}
	if !routed {
		r.unroutable.Add(ids)
	}
	r.taken.Add(ids)
	r.sent, r.sentBytes, r.diskBytes = r.sent+1, r.sentBytes+len(message.Body)+len(message.Header), r.diskBytes+diskBytes
	return true, nil
}

// route returns the queues that still need a dead letter, and whether it had any to begin with.
func (r *deadRound) route(message *Message, passed trail, ids ranges.Range) (queues []*Queue, routed bool) {
	v := r.queue.vhost
	v.mu.RLock()
	if x := v.exchanges[r.queue.settings.deadExchange.name]; x != nil {
		queues = r.router.route(nil, v, x, message)
	}
	v.mu.RUnlock()
	routed = len(queues) > 0
	return slices.DeleteFunc(queues, func(q *Queue) bool {
		if passed.loopsInto(q) {
			r.looped.Add(ids)
			r.loopTarget = q.name
			return true
		}
		target := r.targets[q]
		return target != nil && target.had.Has(ids.From)
	}), routed
}

// findObstacle asks before anything is written, so that a message goes to all its queues or waits for all.
func (r *deadRound) findObstacle(queues []*Queue, bodyBytes int, diskBytes int64) (in obstacle, why string) {
	for _, q := range queues {
		switch target := r.target(q); {
		case target.refusal != "":
			return obstacle{target: q}, target.refusal
		case q.fault != nil:
			return obstacle{target: q}, fmt.Sprintf("queue %s could not be opened", quoted(q.name))
		case !q.contents.refuses(len(target.sent)+1, target.bodyBytes+bodyBytes):
		case q.settings.maxLengthBytes != unset && int64(bodyBytes) > q.settings.maxLengthBytes:
			return obstacle{target: q, oversized: true}, fmt.Sprintf("one is larger than queue %s allows", quoted(q.name))
		default:
			return obstacle{target: q}, fmt.Sprintf("queue %s is full", quoted(q.name))
		}
	}
	if len(queues) == 0 || r.diskBytes+diskBytes <= r.room.spare {
		return obstacle{}, ""
	}
	if i := slices.IndexFunc(queues, func(q *Queue) bool { return !q.contents.drained() }); i >= 0 {
		return obstacle{target: queues[i]}, lowOnDisk
	}
	if !r.room.lends(r.diskBytes, diskBytes) {
		return obstacle{target: queues[0], oversized: true}, lowOnDisk
	}
	return obstacle{}, ""
}

// wait holds a message or leaves it for later, and reports whether the round goes on.
func (r *deadRound) wait(ids ranges.Range, in obstacle, why string) bool {
	known := in.target == nil || r.target(in.target).refusal != ""
	switch {
	case !known && r.sent > 0:
		// The obstacle may be this round's own messages, which consumers are about to take.
		return false
	case r.group != nil && (in == r.group.obstacle || in.target != nil && !in.oversized):
		r.stoppedBy = why
		return false
	case !known && !in.oversized:
		r.target(in.target).refusal = why
	}
	r.taken.Add(ids)
	r.heldBy(in, why).Add(ids)
	return true
}

func (r *deadRound) heldBy(in obstacle, why string) *ranges.Set {
	i := slices.IndexFunc(r.held, func(h *heldLetters) bool { return h.obstacle == in })
	if i < 0 {
		i, r.held = len(r.held), append(r.held, &heldLetters{obstacle: in, why: why})
	}
	return &r.held[i].ids
}

// await returns once every target has answered, or false if the queue is abandoned first.
func (r *deadRound) await(abandoned <-chan struct{}) bool {
	for q, target := range r.targets {
		for !r.collect(q, target) {
			select {
			case <-r.woken:
			case <-abandoned:
				return false
			}
		}
	}
	return true
}

// collect notes a target's new answers, and reports whether that is all.
func (r *deadRound) collect(q *Queue, target *deadTarget) bool {
	if target.confirms == nil {
		return true
	}
	target.confirms.Answer(func(tag uint64, _, stored bool) {
		into := &target.had
		if !stored {
			into = r.heldBy(obstacle{target: q}, fmt.Sprintf("queue %s could not store them", quoted(q.name)))
		}
		for _, ids := range target.sent[target.answered:tag] {
			into.Add(ids)
		}
		target.answered = tag
	})
	return target.answered == uint64(len(target.sent))
}

// holdsUnroutable reports whether dead letters wait for a route. Those of a
// deleted queue do not, since nobody could get rid of them.
func (c *classic) holdsUnroutable() bool { return c.settings.deadLettersWait && !c.retired.Load() }

// deadLetterOf makes the dead letter of an entry, but for its body, and returns it with its trail.
func (c *classic) deadLetterOf(entry *seglog.Entry, reason deathReason) (message Message, passed trail) {
	properties, _ := amqp.Properties(entry.Header).Decode() // they were validated
	passed = trailOf(properties.Headers)
	properties.Headers = without(properties.Headers, headerTrail)
	wallMillis, _ := c.broker.clock.Now()
	died := death{
		queue: c.name, reason: reason, seconds: wallMillis / 1000,
		exchange: string(entry.Exchange), routingKey: string(entry.Key), rekeyed: passed.rekeyed,
	}
	traced := died.recordedIn(properties)
	// The time to live is taken off, or the message would expire again wherever it goes.
	properties.Expiration, traced.Expiration = "", ""
	message.Header = traced.Append(nil)
	if len(message.Header) > MaxPropertiesBytes {
		// No consumer could be sent it with its history, so it goes without.
		message.Header = properties.Append(nil)
	}
	message.Exchange, message.Key = []byte(c.settings.deadExchange.name), slices.Clone(entry.Key)
	if c.settings.deadKey.given {
		message.Key = []byte(c.settings.deadKey.name)
	}
	envelope := amqp.Properties(message.Header).Envelope()
	message.Traits, _ = TraitsOf(&envelope) // it passed when it was published
	passed.extend(c.name, reason)
	passed.rekeyed = message.HasCopies && (passed.rekeyed || c.settings.deadKey.given)
	message.HasCopies = message.HasCopies && !passed.rekeyed
	// Messages die in any order, so most would be taken for repeats.
	message.HasProducer = false
	return message, passed
}
