package stream

import (
	"errors"
	"io"
	"math"
	"strings"
	"sync/atomic"
	"time"

	"runnel/internal/broker/errs"
	"runnel/internal/broker/queue"
	"runnel/internal/broker/settings"
	"runnel/internal/ranges"
	"runnel/internal/storage/seglog"
)

// consumer reads a stream from its own position.
type consumer struct {
	queue.ConsumerBase
	store     *store
	selection queue.Selection
	// filtered says that the selection does not pass everything.
	filtered  bool
	cancelled bool
	// handlesAsItReads is as in ConsumeOptions.
	handlesAsItReads bool

	reader reader
	// matched is the filter's verdict on the reader's last entry.
	matched bool
	// requeued holds the offsets to deliver again, which rereader fetches.
	requeued ranges.Set
	rereader rereader

	// tracking is nil unless the consumer has a bookmark.
	tracking *tracking
	// waiting says that it has stood by since it began, so its reader is not yet in place.
	waiting bool

	showLag, showTime bool
	// lag is how many messages came after lagOffset, as counted in this run of Next calls.
	lag, lagOffset int64
	// end is the offset before which it stops, and finished says that it has.
	end      int64
	finished atomic.Bool
	// deadline is set while it waits for the time at which it stops.
	deadline *deadline
	// floor is an offset that it has been told to pass to.
	floor int64

	// Other goroutines read these. offset is the next to be read, as of the last Pause.
	offset  atomic.Int64
	standby atomic.Bool
}

func (s *store) Consume(options *queue.ConsumeOptions) (queue.Consumer, error) {
	c, err := s.newConsumer(options)
	if err != nil {
		return nil, err
	}
	return c, nil
}

func (s *store) newConsumer(options *queue.ConsumeOptions) (*consumer, error) {
	if options.SingleActive && !options.Tracked {
		return nil, errs.Invalid.Errorf("%s needs a tracked consumer: choose a consumer tag, and set %s", settings.ArgSingleActive, queue.ArgTracking)
	}
	if !options.Uplink && strings.HasPrefix(options.Tag, queue.UplinkTagPrefix) {
		return nil, errs.Forbidden.Errorf("consumer tag %s starts with '%s', which is reserved for uplinks", errs.Quote(options.Tag), queue.UplinkTagPrefix)
	}
	offset, err := s.startOf(options.Start)
	if err != nil {
		return nil, err
	}
	c := &consumer{
		store: s, selection: options.Selection, filtered: options.Filter != nil || options.Keys != nil, handlesAsItReads: options.HandlesAsItReads,
		rereader: rereader{cursor: queue.Cursor{Logs: []*seglog.Log{s.log}}}, showLag: options.ShowLag, showTime: options.ShowTime, end: math.MaxInt64,
	}
	c.Init(s.env, options)
	c.offset.Store(offset)
	current := options.Start.Kind == queue.AtCurrent
	if current && options.Tracked && !options.KeepsOwnPlace {
		_, resumes := s.tracker.file.Get(options.Tag)
		current = !resumes
	}
	if c.reader, err = s.openReader(offset, &c.selection, current); err != nil {
		return nil, err
	}
	switch {
	case options.StopAtEnd && current:
		c.end = c.reader.keyed.SnapshotEnd()
	case options.StopAtEnd:
		c.end = s.log.Stats().Next
	}
	if options.Until.Kind != queue.Unspecified {
		if err := c.stopAt(options.Until); err != nil {
			c.reader.Close()
			return nil, err
		}
	}
	if options.Tracked {
		c.tracking = &tracking{consumer: c, pinned: options.Pinned}
	}
	if err := c.Join(options.Exclusive, c.describe); err != nil {
		c.reader.Close()
		return nil, err
	}
	if options.Tracked {
		first := firstStart{offset: offset, oldest: options.Start.IsFirst(), ownPlace: options.KeepsOwnPlace}
		offset, c.waiting, err = s.tracker.join(c.tracking, first, options.SingleActive || s.env.Settings().SingleActive)
		if err != nil {
			c.reader.Close()
			c.Leave()
			c.Release()
			return nil, err
		}
		if c.waiting || offset != first.offset {
			c.moveTo(offset)
		}
	} else {
		s.untracked.add(c)
	}
	return c, nil
}

func (c *consumer) moveTo(offset int64) {
	c.reader.Close()
	c.reader = c.store.newReader(offset, &c.selection)
}

func (c *consumer) describe(info *queue.ConsumerInfo) (unsent int64, standby bool) {
	info.Stream, info.Tracked, info.Offset = true, c.tracking != nil, c.offset.Load()
	standby = c.standby.Load()
	if standby {
		bookmark, _ := c.store.tracker.file.Get(c.Tag)
		info.Offset = bookmark.Offset
	}
	unsent = c.store.log.CountFrom(info.Offset)
	info.Lag = unsent + info.Unacked
	return unsent, standby
}

func (c *consumer) Next() *queue.Delivery {
	if c.store.env.Paused() {
		return nil
	}
	if c.waiting {
		if c.standby.Load() {
			return nil
		}
		// Its turn has come, so it starts at the bookmark.
		c.waiting = false
		c.moveTo(c.tracking.position)
	}
	if c.requeued.Len() > 0 {
		return c.nextRequeued()
	}
	for range queue.MaxScanned {
		// Choosing here spares a plain stream one call for each message.
		var entry *seglog.Entry
		var err error
		if c.reader.keyed == nil {
			entry, err = c.reader.plain.Next()
		} else {
			entry, err = c.reader.keyed.Next()
		}
		if entry != nil && entry.Offset >= c.end || entry == nil && c.reader.Offset() >= c.end {
			if c.finishAt(entry) {
				break
			}
		}
		if entry == nil {
			c.wait(err)
			return nil
		}
		if c.filtered {
			if !entry.Repeat {
				c.matched = c.selection.Passes(entry)
			}
			if !c.matched {
				continue
			}
		}
		if err := c.fill(c.reader.Source(), entry, false); err != nil {
			c.wait(err)
			return nil
		}
		if c.tracking != nil {
			c.tracking.unsettled.Add(ranges.Range{From: entry.Offset, To: entry.Offset + 1})
		}
		return &c.Delivery
	}
	c.Waker.Wake()
	return nil
}

// finishAt is for a consumer that has reached its end, with an entry or with nil. One that
// may have left out some current values goes on, until it has had what replaced them.
func (c *consumer) finishAt(entry *seglog.Entry) (finished bool) {
	if c.deadline != nil && c.beforeDeadline(entry) {
		return false
	}
	if keyed := c.reader.keyed; keyed != nil && !c.finished.Load() {
		c.end = max(c.end, keyed.CompleteAt())
	}
	finished = entry != nil && entry.Offset >= c.end || entry == nil && c.reader.Offset() >= c.end
	c.finished.Store(finished)
	return finished
}

// position is the lowest offset that it has neither been sent nor passed over.
func (c *consumer) position() int64 { return max(min(c.reader.Offset(), c.end), c.floor) }

func (c *consumer) Ended() bool { return c.finished.Load() || c.ConsumerBase.Ended() }

// lagAfter counts down through a run of messages, and asks the log only when that breaks.
func (c *consumer) lagAfter(offset int64) int64 {
	if keyed := c.reader.keyed; keyed != nil && offset == keyed.Offset()-1 {
		return keyed.Lag()
	}
	c.lag--
	if c.lag <= 0 || offset != c.lagOffset+1 {
		c.lag = c.store.log.CountFrom(offset + 1)
	}
	c.lagOffset = offset
	return c.lag
}

// nextRequeued returns the lowest requeued message that the stream still has.
// Those that were settled provisionally have not all passed the filter.
func (c *consumer) nextRequeued() *queue.Delivery {
	c.reader.Release()
	for passed := 0; passed < queue.MaxScanned && c.requeued.Len() > 0; passed++ {
		first := c.requeued.First()
		entry, source, next, err := c.rereader.fetch(c.store, first.From)
		if err != nil {
			c.wait(err)
			return nil
		}
		wanted := entry != nil && c.selection.Passes(entry)
		if wanted {
			if err := c.fill(source, entry, true); err != nil {
				c.wait(err)
				return nil
			}
		}
		read := ranges.Range{From: first.From, To: min(next, first.To)}
		c.requeued.Remove(read)
		if wanted {
			c.Delivery.Repeat = c.Delivery.Repeat && passed == 0
			return &c.Delivery
		}
		if c.tracking != nil {
			c.tracking.unsettled.Remove(read)
		}
	}
	c.Waker.Wake()
	return nil
}

// fill makes the delivery of an entry.
func (c *consumer) fill(reader *seglog.Reader, entry *seglog.Entry, redelivered bool) error {
	c.Delivery.ShowOffset, c.Delivery.ShowLag = true, c.showLag
	if c.showLag {
		c.Delivery.Lag = c.lagAfter(entry.Offset)
	}
	if c.showTime {
		c.Delivery.ShowTime, entry.Repeat = true, false
	}
	return c.Prepare(reader, entry, entry.Offset, redelivered)
}

// wait arranges the next call of Next after a read that gave no message.
func (c *consumer) wait(err error) {
	switch {
	case err == nil, errors.Is(err, seglog.ErrRecordGone):
		c.Waker.Wake()
	case errors.Is(err, io.EOF):
		c.reader.Notify(c.Waker)
	case errors.Is(err, seglog.ErrClosed):
		// The queue is deleted, and has said so.
	default:
		c.store.env.ReportFailure("read messages", err)
		time.AfterFunc(queue.RetryDelay, c.Waker.Wake)
	}
}

func (c *consumer) Pause() {
	c.reader.Release()
	c.rereader.Release()
	c.Delivery, c.lag = queue.Delivery{}, 0
	if skipped := c.reader.Skipped(); skipped > 0 {
		c.store.accountForDrops()
		c.store.noteSkipped(c.Tag, skipped)
	}
	c.Report()
	if !c.waiting {
		c.offset.Store(c.position())
	}
	// An operator has had the stream keep its keys since.
	if c.reader.keyed == nil && !c.cancelled && c.store.Keys() != nil {
		c.moveTo(c.reader.Offset())
		c.Waker.Wake()
	}
}

// Allow hands nothing out: no other consumer wants what this one does not take.
func (c *consumer) Allow(credit int64) {
	c.NoteCredit(credit)
	c.collectRewound()
}

func (c *consumer) Written() {
	if c.NoAck {
		c.NoteSettled(c.Unacked(), queue.Acked)
		c.Report()
	}
	t := c.tracking
	if t == nil || c.waiting {
		return
	}
	t.written = c.position()
	if c.NoAck {
		t.unsettled.Remove(ranges.Range{To: t.written})
	}
	c.Save()
}

func (c *consumer) Settle(offsets ranges.Range, outcome queue.Outcome) {
	c.NoteSettled(offsets.Len(), outcome)
	if outcome == queue.Requeued && !c.cancelled {
		c.requeued.Add(offsets)
		c.Waker.Wake()
	}
	if t := c.tracking; t != nil {
		t.answered = true
		if outcome != queue.Requeued {
			t.unsettled.Remove(offsets)
		}
	}
}

func (c *consumer) Save() {
	c.Report()
	if t := c.tracking; t != nil && !c.waiting {
		position, ok := t.unsettled.Min()
		if !ok {
			position = c.position()
		}
		c.store.tracker.move(t, position)
	}
}

func (c *consumer) Cancel() {
	if c.cancelled {
		return
	}
	c.cancelled = true
	c.deadline.stop()
	c.requeued = ranges.Set{}
	c.rereader.Close()
	c.reader.Close()
	c.store.untracked.remove(c)
	c.Leave()
}

func (c *consumer) Abandon() {}

func (c *consumer) Close(clean bool) {
	if t := c.tracking; t != nil {
		if !c.ConsumerBase.Ended() {
			c.Save()
			c.settleAtClose(clean)
		}
		c.store.tracker.leave(t, clean || c.cancelled)
	}
	c.Cancel()
	c.Release()
}
