package broker

import (
	"runnel/internal/ranges"
	"runnel/offsets"
)

// A script that prints a stream and never acknowledges should resume where it
// stopped. But its close looks just like that of a program which failed on its
// first message. So what a close settles is provisional: the bookmark keeps its
// offset and notes how far the tag has been sent, and the tag's first
// acknowledgement brings those messages back.

// settleAtClose provisionally settles what a script was sent, or logs why it does not.
func (c *streamConsumer) settleAtClose(clean bool) {
	q, t := c.queue, c.tracking
	first, waiting := t.unsettled.Min()
	if !waiting || c.noAck || q.tracker.everAnswered(t) {
		return
	}
	var obstacle string
	switch {
	case !q.broker.config.Streams.CommitOnClose:
		obstacle = "streams.commit_on_close is off"
	case !c.handlesAsItReads:
		obstacle = "its library may not have handled what it was sent; acknowledge, or use no_ack"
	case !t.flagged:
		obstacle = "it did not set " + argTracking
	case c.cancelled:
		obstacle = "it cancelled before it closed"
	case !clean:
		obstacle = "it did not close with code 200"
	case t.written < q.log.Stats().Next:
		obstacle = "it had not been sent the whole stream"
	}
	logger := q.logger().With("consumer", c.tag)
	if obstacle != "" {
		logger.Warn("a tracked consumer left without ever acknowledging, so its bookmark stays", "bookmark", first, "reason", obstacle)
		return
	}
	q.tracker.settleProvisionally(t, t.written)
	runs := t.unsettled.Runs()
	logger.Info("a tracked consumer closed without ever acknowledging; its deliveries count as settled until its tag first does",
		"first_offset", first, "last_offset", runs[len(runs)-1].To-1)
}

func (t *tracker) everAnswered(member *tracking) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return member.tag.bookmark.Acknowledged
}

// settleProvisionally lets the tag resume at end, or where its slowest other consumer is.
func (t *tracker) settleProvisionally(leaving *tracking, end int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	live := leaving.tag
	if live.bookmark.Acknowledged {
		return
	}
	for _, other := range live.members {
		if other != leaving {
			end = min(end, other.position)
		}
	}
	moved := live.bookmark
	extendProvisional(&moved, end)
	t.store(live, moved)
}

// extendProvisional makes a bookmark resume at end or later. Past the limit, messages come twice.
func extendProvisional(bookmark *offsets.Bookmark, end int64) {
	bookmark.Provisional = min(max(bookmark.Provisional, end-bookmark.Offset), offsets.MaxProvisional)
}

// rewind owes each consumer what lies between the bookmark and its start. The caller holds tracker.mu.
func (live *liveTag) rewind() {
	for _, reader := range live.members {
		owed := ranges.Range{From: live.bookmark.Offset, To: reader.start}
		if owed.Len() > 0 && !reader.member.noAck {
			reader.owed = owed
			reader.hasOwed.Store(true)
			reader.member.waker.Wake()
		}
	}
}

// firstUnsettled is the position, or what is owed before it. The caller holds tracker.mu.
func (t *tracking) firstUnsettled() int64 {
	if t.owed.Len() > 0 {
		return t.owed.From
	}
	return t.position
}

// collectOwed has the consumer deliver what a rewind left for it.
func (c *streamConsumer) collectOwed() {
	t := c.tracking
	if t == nil || !t.hasOwed.Load() || c.cancelled {
		return
	}
	tracker := c.queue.tracker
	tracker.mu.Lock()
	owed := t.owed
	t.position, t.owed = owed.From, ranges.Range{}
	t.hasOwed.Store(false)
	tracker.mu.Unlock()
	t.unsettled.Add(owed)
	c.requeued.Add(owed)
	c.waker.Wake()
	c.queue.logger().Info("a tag has acknowledged for the first time, so what it had closed on comes again",
		"consumer", c.tag, "first_offset", owed.From, "last_offset", owed.To-1)
}
