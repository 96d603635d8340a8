package classic

import (
	"errors"
	"fmt"
	"slices"

	"runnel/internal/broker/args"
	"runnel/internal/broker/errs"
	"runnel/internal/broker/message"
	"runnel/internal/broker/queue"
	"runnel/internal/broker/settings"
	"runnel/internal/ranges"
	"runnel/internal/storage/seglog"
)

const (
	// One round of dead-lettering shares a sync, and holds its messages in memory.
	maxRoundMessages = 1024
	maxRoundBytes    = 1 << 20
)

// round is one write of dead letters, all for one reason.
type round struct {
	store  *store
	reader *queue.Cursor
	// group is where runs come from, or nil if they are untried.
	group  *heldGroup
	reason message.Reason
	runs   []ranges.Range

	publisher queue.DeadLetterPublisher
	// letter is the one in hand.
	letter  message.Message
	room    roundRoom
	targets map[*queue.Queue]*roundTarget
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

// roundTarget is a queue's part in a round.
type roundTarget struct {
	confirms *queue.Confirms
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

func (r *round) target(q *queue.Queue) *roundTarget {
	if r.targets[q] == nil {
		r.targets[q] = new(roundTarget)
	}
	return r.targets[q]
}

// write sends what it can of the runs.
func (r *round) write() {
	env := r.store.env
	r.publisher = env.BeginDeadLetters()
	defer r.publisher.Flush()
	r.room, r.woken = roomOn(env.Disk), make(wakeSignal, 1)
	r.gather()
	r.reader.Release()
	if r.diskBytes > r.room.spare {
		r.pause = lowOnDisk
	}
}

func (r *round) gather() {
	for _, ids := range r.runs {
		for id, passed := ids.From, 0; id < ids.To; passed++ {
			next, more := r.take(id, ids.To)
			if !more || r.sent >= maxRoundMessages || r.sentBytes >= maxRoundBytes || passed >= queue.MaxScanned {
				return
			}
			id = next
		}
	}
}

// take deals with one message, or passes over what is gone. It returns the next
// ID, and whether the round goes on.
func (r *round) take(id, limit int64) (next int64, more bool) {
	entry, next, err := r.reader.Fetch(id)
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
		r.store.env.ReportFailure("read messages", err)
		r.pause = "they cannot be read: " + errs.Cause(err).Error()
	}
	return ids.To, more
}

// send adds a message to the round, or holds it. It reports whether the round goes on.
func (r *round) send(entry *seglog.Entry, ids ranges.Range) (more bool, err error) {
	var trail message.Trail
	resolved := r.store.env.Settings()
	if !resolved.DeadExchange.Given { // it was taken away since the message died
		r.taken.Add(ids)
		r.unroutable.Add(ids)
		return true, nil
	}
	letter, death := &r.letter, r.store.deathFor(resolved, r.reason)
	if r.store.delays == nil {
		*letter, trail = death.DeadLetter(&entry.Record)
	} else {
		*letter, trail = message.Released(&entry.Record)
	}
	queues, routed := r.route(&trail, ids)
	if !routed && r.store.holdsUnroutable() {
		return r.wait(ids, obstacle{}, fmt.Sprintf("exchange %s does not exist, or routes them nowhere", errs.Quote(death.Exchange))), nil
	}
	letter.HideFromClients(trail)
	diskBytes := int64(len(queues)) * int64(entry.BodyBytes+len(letter.Header))
	if in, why := r.findObstacle(queues, entry.BodyBytes, diskBytes); why != "" {
		return r.wait(ids, in, why), nil
	}
	if len(queues) > 0 {
		if int64(entry.BodyBytes) > r.store.env.Config.Limits.LoadedBodyBytes() {
			return r.wait(ids, obstacle{target: queues[0], oversized: true}, "one is too large for the broker's memory (limits.memory)"), nil
		}
		if letter.Body, err = queue.ReadBody(r.reader.Reader(), entry, entry.BodyBytes); err != nil {
			return false, err
		}
	}
	for i, q := range queues {
		target := r.target(q)
		if target.confirms == nil {
			target.confirms = queue.NewConfirms(r.woken)
		}
		r.publisher.Add(letter, queues[i:i+1], target.confirms)
		target.sent, target.bodyBytes = append(target.sent, ids), target.bodyBytes+entry.BodyBytes
	}
	if !routed {
		r.unroutable.Add(ids)
	}
	r.taken.Add(ids)
	r.sent, r.sentBytes, r.diskBytes = r.sent+1, r.sentBytes+len(letter.Body)+len(letter.Header), r.diskBytes+diskBytes
	return true, nil
}

// route returns the queues that still need the letter, and whether it had any to begin with.
func (r *round) route(trail *message.Trail, ids ranges.Range) (queues []*queue.Queue, routed bool) {
	queues = r.publisher.Route(&r.letter)
	routed = len(queues) > 0
	return slices.DeleteFunc(queues, func(q *queue.Queue) bool {
		if q.Settings().DeadExchange.Given && trail.LoopsInto(q.Name()) {
			r.looped.Add(ids)
			r.loopTarget = q.Name()
			return true
		}
		target := r.targets[q]
		return target != nil && target.had.Has(ids.From)
	}), routed
}

// findObstacle asks before anything is written, so that a message goes to all its queues or waits for all.
func (r *round) findObstacle(queues []*queue.Queue, bodyBytes int, diskBytes int64) (in obstacle, why string) {
	for _, q := range queues {
		switch target := r.target(q); {
		case target.refusal != "":
			return obstacle{target: q}, target.refusal
		case q.Fault() != nil:
			return obstacle{target: q}, fmt.Sprintf("queue %s could not be opened", errs.Quote(q.Name()))
		case q.Parts.Backlog == nil || !q.Parts.Backlog.Refuses(len(target.sent)+1, target.bodyBytes+bodyBytes):
		case q.Settings().MaxLengthBytes != args.Unset && int64(bodyBytes) > q.Settings().MaxLengthBytes:
			return obstacle{target: q, oversized: true}, fmt.Sprintf("one is larger than queue %s allows", errs.Quote(q.Name()))
		default:
			return obstacle{target: q}, fmt.Sprintf("queue %s is full", errs.Quote(q.Name()))
		}
	}
	if len(queues) == 0 || r.diskBytes+diskBytes <= r.room.spare {
		return obstacle{}, ""
	}
	if i := slices.IndexFunc(queues, func(q *queue.Queue) bool { return q.Parts.Backlog == nil || !q.Parts.Backlog.Drained() }); i >= 0 {
		return obstacle{target: queues[i]}, lowOnDisk
	}
	if !r.room.lends(r.diskBytes, diskBytes) {
		return obstacle{target: queues[0], oversized: true}, lowOnDisk
	}
	return obstacle{}, ""
}

// wait holds a message or leaves it for later, and reports whether the round goes on.
func (r *round) wait(ids ranges.Range, in obstacle, why string) bool {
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

func (r *round) heldBy(in obstacle, why string) *ranges.Set {
	i := slices.IndexFunc(r.held, func(h *heldLetters) bool { return h.obstacle == in })
	if i < 0 {
		i, r.held = len(r.held), append(r.held, &heldLetters{obstacle: in, why: why})
	}
	return &r.held[i].ids
}

// await returns once every target has answered, or false if the queue is abandoned first.
func (r *round) await(abandoned <-chan struct{}) bool {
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
func (r *round) collect(q *queue.Queue, target *roundTarget) bool {
	if target.confirms == nil {
		return true
	}
	target.confirms.Answer(func(tag uint64, _, stored bool) {
		into := &target.had
		if !stored {
			into = r.heldBy(obstacle{target: q}, fmt.Sprintf("queue %s could not store them", errs.Quote(q.Name())))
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
func (s *store) holdsUnroutable() bool { return s.env.Settings().DeadLettersWait && !s.deleted.Load() }

func (s *store) deathFor(resolved *settings.Queue, reason message.Reason) message.Death {
	wallMillis, _ := s.env.Clock.Now()
	return message.Death{Queue: s.env.Name, Reason: reason, UnixSeconds: wallMillis / 1000, Exchange: resolved.DeadExchange.Text, Key: resolved.DeadKey}
}
