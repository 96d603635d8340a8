package faults

import (
	"fmt"
	"slices"
	"time"
)

// fate is what has been promised about a message.
type fate int

const (
	// pending has been sent. It may be there or not, until the next timed sync.
	pending fate = iota
	// written survives kill -9, and is durable after the next timed sync.
	written
	durable
	// doubtful was not durable when the disk failed or lost power.
	doubtful
	// gone must never be delivered.
	gone
)

func (f fate) String() string {
	return [...]string{"pending", "written", "durable", "doubtful", "gone"}[f]
}

// promise is a message that was sent to a queue.
type promise struct {
	message
	fate   fate
	sentAt time.Time
	// droppable excuses its absence: a client has asked for it to go.
	droppable bool
	// purged says that a purge began after it was sent, and wasDurable what it was before it went.
	purged, wasDurable bool
}

func (p *promise) everDurable() bool { return p.wasDurable || p.fate == durable }

// model is what the clients of a broker have been promised.
type model struct {
	// syncsFirst says that confirms and deliveries wait for the sync.
	syncsFirst bool
	// diskFailed says that some file operation has failed, so there may be real damage.
	diskFailed bool
	// startFailed says that one has failed during a start.
	startFailed bool
	queues      map[string]*queueModel
	lastID      int
	// classic is set if the workload is one of classic queues and exchanges.
	classic *classicModel
}

// queueModel is one life of a queue, from its declare to its delete.
type queueModel struct {
	spec queueSpec
	// certain is false while it is being declared or deleted.
	certain  bool
	promises []*promise // by rising ID
	stream   *streamModel
}

// survey holds the messages of each queue that a broker has.
type survey map[string][]delivery

func (m *model) expect(spec queueSpec) {
	if m.queues[spec.name] == nil {
		m.queues[spec.name] = &queueModel{spec: spec, stream: newStreamModel()}
	}
}

func (q *queueModel) find(id int) *promise {
	if i, found := slices.BinarySearchFunc(q.promises, id, func(p *promise, id int) int { return p.id - id }); found {
		return q.promises[i]
	}
	return nil
}

// answer records a confirm or a nack.
func (m *model) answer(sent message, confirmed bool) {
	switch p := m.queues[sent.queue].find(sent.id); {
	case m.syncsFirst && confirmed:
		p.fate = durable
	case m.syncsFirst:
		p.fate = gone
	case confirmed && p.fate == pending:
		p.fate = written
	}
}

// settleUnsynced gives a fate to every message that waits for a sync.
func (m *model) settleUnsynced(to fate) {
	if m.classic != nil {
		m.classic.settleUnsynced(to)
	}
	for _, q := range m.queues {
		for _, p := range q.promises {
			if p.fate == pending || p.fate == written {
				p.fate = to
			}
		}
	}
}

// saw checks and records what a consumer got.
func (m *model) saw(name string, deliveries []delivery) error {
	q := m.queues[name]
	if err := q.checkDelivered(deliveries); err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	for _, d := range deliveries {
		switch p := q.find(d.id); {
		case m.diskFailed:
			// After kill -9 and a failed sync, recovery cannot tell which of the last
			// messages were confirmed. It shows them all, and only their offsets are safe.
		case m.syncsFirst:
			p.fate = durable
		case p.fate != durable:
			p.fate = written
		}
	}
	q.stream.saw(deliveries)
	return nil
}

// crashed gives up what was not promised to survive.
func (m *model) crashed(cause crash) {
	if cause == powerCut {
		m.settleUnsynced(doubtful)
	}
	for _, q := range m.queues {
		q.stream.crashed(cause)
	}
	if m.classic != nil {
		m.classic.crashed()
	}
}

// undecided reports whether a declare or a delete was never answered.
func (m *model) undecided() bool {
	for _, q := range m.queues {
		if !q.certain {
			return true
		}
	}
	return m.classic != nil && len(m.classic.layouts) > 1
}

// adopt makes what a recovery found the truth from now on.
func (m *model) adopt(found survey) error {
	for name, q := range m.queues {
		deliveries, exists := found[name]
		if q.certain = true; !exists {
			delete(m.queues, name)
			continue
		}
		ids := idsOf(deliveries)
		for _, p := range q.promises {
			// A recovery that could not write may come to another result next time.
			if p.droppable = !slices.Contains(ids, p.id); p.droppable && !m.diskFailed {
				p.fate, p.wasDurable = gone, p.everDurable()
			}
		}
		if err := m.saw(name, deliveries); err != nil {
			return err
		}
	}
	return nil
}

// check returns the first promise that a recovered broker breaks.
func (m *model) check(found survey, cause crash, now time.Time) error {
	for name := range found {
		if m.queues[name] == nil {
			return fmt.Errorf("%s: a deleted queue is back", name)
		}
	}
	for name, q := range m.queues {
		deliveries, exists := found[name]
		var err error
		switch {
		case exists:
			if err = q.checkDelivered(deliveries); err == nil {
				err = q.checkComplete(deliveries, cause, now, m.diskFailed && !m.syncsFirst)
			}
		case q.certain:
			return fmt.Errorf("%s: a declared queue is missing", name)
		}
		if err != nil {
			return fmt.Errorf("%s: %w; it holds {ID offset} %v", name, err, deliveries)
		}
	}
	return nil
}

func (q *queueModel) checkDelivered(deliveries []delivery) error {
	for i, d := range deliveries {
		switch p := q.find(d.id); {
		case p == nil:
			return fmt.Errorf("message %d was never sent to this queue", d.id)
		case p.fate == gone:
			return fmt.Errorf("message %d was nacked, purged or found missing, and is back", d.id)
		case i > 0 && d.id <= deliveries[i-1].id:
			return fmt.Errorf("message %d comes after %d", d.id, deliveries[i-1].id)
		}
	}
	return q.stream.checkOffsets(deliveries)
}

// checkComplete looks for lost messages. If confirmsMayLie, so may the amount
// that retention believed it was keeping.
func (q *queueModel) checkComplete(deliveries []delivery, cause crash, now time.Time, confirmsMayLie bool) error {
	ids := idsOf(deliveries)
	full := q.reachesLimit(deliveries) || confirmsMayLie && q.spec.maxLength+q.spec.maxBytes > 0
	for _, p := range q.promises {
		promised := p.fate == durable || p.fate == written && cause == kill
		if _, present := slices.BinarySearch(ids, p.id); present || !promised || p.droppable {
			continue
		}
		atFront := len(ids) == 0 || p.id < ids[0]
		expired := q.spec.maxAge > 0 && now.Sub(p.sentAt) >= q.spec.maxAge
		if !atFront || !full && !expired || q.retains(p) {
			return fmt.Errorf("%s message %d is lost", p.fate, p.id)
		}
	}
	return nil
}

// retains reports whether the reader that retention waits for has yet to settle a message.
func (q *queueModel) retains(p *promise) bool {
	reader := q.stream.bookmarks[q.spec.retainFor]
	return q.spec.retainFor != "" && (reader == nil || p.id >= reader.owedFrom)
}

// maxOverheadBytes bounds what a message takes on disk besides its body, if it
// has a segment to itself.
const maxOverheadBytes = 200

// reachesLimit reports whether the queue holds as much as a size limit has to keep.
func (q *queueModel) reachesLimit(deliveries []delivery) bool {
	var bytes int64
	for _, d := range deliveries {
		bytes += int64(q.find(d.id).bodyBytes + maxOverheadBytes)
	}
	return q.spec.maxLength > 0 && int64(len(deliveries)) >= q.spec.maxLength || q.spec.maxBytes > 0 && bytes >= q.spec.maxBytes
}
