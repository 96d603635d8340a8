package stream

import (
	"container/heap"

	"runnel/internal/broker/queue"
	"runnel/internal/ranges"
	"runnel/offsets"
)

// A script that prints a stream and never acknowledges should resume where it
// stopped. But its close looks just like that of a program which failed on its
// first message. So what a close settles is provisional: the bookmark keeps its
// offset and notes how far the tag has been sent, and the tag's first
// acknowledgement brings those messages back.

// settleAtClose provisionally settles what a script was sent, or logs why it does not.
func (c *consumer) settleAtClose(clean bool) {
	s, t := c.store, c.tracking
	first, waiting := t.unsettled.Min()
	if !waiting || c.NoAck || s.tracker.everAnswered(t) {
		return
	}
	var obstacle string
	switch {
	case !s.env.Config.Streams.CommitOnClose:
		obstacle = "streams.commit_on_close is off"
	case !c.handlesAsItReads:
		obstacle = "its library may not have handled what it was sent; acknowledge, or use no_ack"
	case !t.pinned:
		obstacle = "it did not set " + queue.ArgTracking
	case c.cancelled:
		obstacle = "it cancelled before it closed"
	case !clean:
		obstacle = "it did not close with code 200"
	case t.written < s.log.Stats().Next:
		obstacle = "it had not been sent the whole stream"
	}
	logger := s.env.Logger().With("consumer", c.Tag)
	if obstacle != "" {
		logger.Warn("a tracked consumer left without ever acknowledging, so its bookmark stays", "bookmark", first, "reason", obstacle)
		return
	}
	s.tracker.settleProvisionally(t, t.written)
	runs := t.unsettled.Runs()
	logger.Info("a tracked consumer closed without ever acknowledging; its deliveries count as settled until its tag first does",
		"first_offset", first, "last_offset", runs[len(runs)-1].To-1)
}

func (t *tracker) everAnswered(share *tracking) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return share.tag.bookmark.Acknowledged
}

// settleProvisionally lets the tag resume at end, or where its slowest other consumer is.
func (t *tracker) settleProvisionally(leaving *tracking, end int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	live := leaving.tag
	if live.bookmark.Acknowledged {
		return
	}
	for _, other := range live.active {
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

// rewind has each consumer deliver what lies between the bookmark and its start. The caller holds tracker.mu.
func (live *liveTag) rewind() {
	for _, reader := range live.active {
		rewound := ranges.Range{From: live.bookmark.Offset, To: reader.start}
		if rewound.Len() > 0 && !reader.consumer.NoAck {
			reader.rewound = rewound
			reader.hasRewound.Store(true)
			reader.consumer.Waker.Wake()
		}
	}
	heap.Init(&live.active)
}

// firstUnsettled is the position, or what is rewound before it. The caller holds tracker.mu.
func (t *tracking) firstUnsettled() int64 {
	if t.rewound.Len() > 0 {
		return t.rewound.From
	}
	return t.position
}

// collectRewound has the consumer deliver what a rewind left for it.
func (c *consumer) collectRewound() {
	t := c.tracking
	if t == nil || !t.hasRewound.Load() || c.cancelled {
		return
	}
	tracker := c.store.tracker
	tracker.mu.Lock()
	rewound := t.rewound
	t.position, t.rewound = rewound.From, ranges.Range{}
	t.hasRewound.Store(false)
	tracker.mu.Unlock()
	t.unsettled.Add(rewound)
	c.requeued.Add(rewound)
	c.Waker.Wake()
	c.store.env.Logger().Info("a tag has acknowledged for the first time, so what it had closed on comes again",
		"consumer", c.Tag, "first_offset", rewound.From, "last_offset", rewound.To-1)
}
