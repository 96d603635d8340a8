package broker

import (
	"errors"
	"io"
	"time"

	"runnel/amqp"
	"runnel/internal/filter"
	"runnel/internal/ranges"
	"runnel/segstore"
)

// streamConsumer reads a stream from its own position.
type streamConsumer struct {
	member
	queue     *stream
	filter    *filter.Filter // nil passes everything
	cancelled bool

	reader *segstore.Reader
	// matched is the filter's verdict on the reader's last entry.
	matched bool
	// requeued holds the offsets to deliver again, which rereader fetches.
	requeued ranges.Set
	rereader cursor

	// tracking is nil unless the consumer has a bookmark.
	tracking *tracking
}

func (s *stream) consume(options *ConsumeOptions) (Consumer, error) {
	offsetArg := lookup(options.Arguments, argOffset)
	start, err := parsePosition(offsetArg)
	if err != nil {
		return nil, err
	}
	flagArg := lookup(options.Arguments, argTracking)
	flagged, err := filter.Flag(flagArg.name, flagArg.value)
	if err != nil {
		return nil, refusal("%s", err)
	}
	c := &streamConsumer{queue: s, rereader: cursor{lanes: []*segstore.Log{s.log}}}
	c.setUp(options)
	if c.filter, err = filter.Parse(options.Arguments, s.broker.config.Limits.MaxFilterTerms); err != nil {
		return nil, refusal("%s", err)
	}
	offset, err := s.resolve(start)
	if err != nil {
		return nil, err
	}
	c.offset.Store(offset)
	if err := s.admit(&c.member, options.Exclusive); err != nil {
		return nil, err
	}
	if options.TagChosen && (flagged || !offsetArg.given() && !isLibraryTag(c.tag)) {
		if c.tracking, offset, err = s.tracker.join(c.tag, flagged, offset); err != nil {
			s.dismiss(&c.member)
			s.broker.consumers.Add(-1)
			return nil, err
		}
		c.offset.Store(offset)
		c.tracked.Store(true)
	}
	c.reader = s.log.NewReader(offset, selectionFor(c.filter))
	return c, nil
}

func selectionFor(wanted *filter.Filter) *segstore.Selection {
	values, unfiltered, ok := wanted.Needs()
	if !ok {
		return nil
	}
	return &segstore.Selection{Labels: values, Unlabelled: unfiltered}
}

func (c *streamConsumer) Next() *Delivery {
	if c.requeued.Len() > 0 {
		return c.nextRequeued()
	}
	for range maxScanned {
		entry, err := c.reader.Next()
		if entry == nil {
			c.wait(err)
			return nil
		}
		if c.filter != nil {
			if !entry.Repeat {
				c.matched = c.filter.Match(amqp.Properties(entry.Header).Headers())
			}
			if !c.matched {
				continue
			}
		}
		if !c.offer(c.reader, entry, false) {
			return nil
		}
		if c.tracking != nil {
			c.tracking.unsettled.Add(ranges.Range{From: entry.Offset, To: entry.Offset + 1})
		}
		return &c.delivery
	}
	c.waker.Wake()
	return nil
}

// nextRequeued returns the lowest requeued message that the stream still has.
func (c *streamConsumer) nextRequeued() *Delivery {
	c.reader.Release()
	first := c.requeued.Runs()[0]
	entry, next, err := c.rereader.fetch(first.From)
	if entry != nil && !c.offer(c.rereader.reader, entry, true) {
		return nil
	}
	passed := ranges.Range{From: first.From, To: min(next, first.To)}
	if c.requeued.Remove(passed); entry != nil {
		return &c.delivery
	}
	if c.tracking != nil {
		c.tracking.unsettled.Remove(passed)
	}
	c.wait(err)
	return nil
}

// offer fills in the delivery, and reports whether it can be made now.
func (c *streamConsumer) offer(reader *segstore.Reader, entry *segstore.Entry, redelivered bool) bool {
	c.delivery.ShowOffset = true
	err := c.prepare(reader, entry, entry.Offset, redelivered)
	if err != nil {
		c.wait(err)
	}
	return err == nil
}

// wait arranges the next call of Next after a read that gave no message.
func (c *streamConsumer) wait(err error) {
	switch {
	case err == nil:
		c.waker.Wake()
	case errors.Is(err, io.EOF):
		c.reader.Notify(c.waker)
	case errors.Is(err, segstore.ErrClosed):
		// The queue is deleted, and has said so.
	default:
		c.queue.reportFailure("read messages", err)
		time.AfterFunc(retryDelay, c.waker.Wake)
	}
}

func (c *streamConsumer) Pause() {
	c.reader.Release()
	c.rereader.release()
	c.delivery = Delivery{}
	if skipped := c.reader.Skipped(); skipped > 0 {
		c.queue.noteSkipped(c.tag, skipped)
	}
	c.report(c.queue.Queue)
	c.offset.Store(c.reader.Offset())
}

// Allow hands nothing out: no other consumer wants what this one does not take.
func (c *streamConsumer) Allow(credit int64) { c.noteCredit(credit) }

func (c *streamConsumer) Written() {
	if c.noAck {
		c.noteSettled(c.unacked.Load(), Acked)
		c.report(c.queue.Queue)
	}
	t := c.tracking
	if t == nil {
		return
	}
	t.written = c.reader.Offset()
	if c.noAck {
		t.unsettled.Remove(ranges.Range{To: t.written})
	}
	c.Save()
}

func (c *streamConsumer) Settle(offsets ranges.Range, outcome Outcome) {
	c.noteSettled(offsets.Len(), outcome)
	if outcome == Requeued && !c.cancelled {
		c.requeued.Add(offsets)
		c.waker.Wake()
	}
	if t := c.tracking; t != nil {
		t.answered = true
		if outcome != Requeued {
			t.unsettled.Remove(offsets)
		}
	}
}

func (c *streamConsumer) Save() {
	c.report(c.queue.Queue)
	if t := c.tracking; t != nil {
		position, ok := t.unsettled.Min()
		if !ok {
			position = c.reader.Offset()
		}
		c.queue.tracker.move(t, position)
	}
}

func (c *streamConsumer) Cancel() {
	if c.cancelled {
		return
	}
	c.cancelled = true
	c.requeued = ranges.Set{}
	c.rereader.close()
	c.reader.Close()
	c.queue.dismiss(&c.member)
}

func (c *streamConsumer) Abandon() {}

func (c *streamConsumer) Close(clean bool) {
	if t := c.tracking; t != nil {
		if !c.Ended() {
			c.settleAtClose(clean)
			c.Save()
		}
		c.queue.tracker.leave(t, clean || c.cancelled)
	}
	c.Cancel()
	c.queue.broker.consumers.Add(-1)
}

// settleAtClose moves the bookmark of a script that reads a whole stream and
// never acknowledges, or logs why it does not.
func (c *streamConsumer) settleAtClose(clean bool) {
	q, t := c.queue, c.tracking
	first, waiting := t.unsettled.Min()
	if !waiting || c.noAck || t.answered || q.tracker.everAnswered(t) {
		return
	}
	var obstacle string
	switch {
	case !q.broker.config.Streams.CommitOnClose:
		obstacle = "streams.commit_on_close is off"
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
	runs := t.unsettled.Runs()
	logger.Info("a tracked consumer closed without ever acknowledging; its deliveries count as settled",
		"first_offset", first, "last_offset", runs[len(runs)-1].To-1)
	t.unsettled = ranges.Set{}
}

// noteSkipped accounts for messages that were dropped before a consumer read them.
func (s *stream) noteSkipped(tag string, count int64) {
	total := s.skipped.Add(count)
	s.logger().Warn("retention or a purge overtook a consumer, which goes on from the oldest message",
		"consumer", tag, "skipped", count, "skipped_in_stream", total)
}
