package broker

import (
	"errors"
	"io"
	"sync/atomic"
	"time"

	"runnel/amqp"
	"runnel/internal/filter"
	"runnel/internal/ranges"
	"runnel/segstore"
)

const (
	// maxScanned is how many unwanted messages Next passes before it lets the
	// connection's other consumers have a turn.
	maxScanned = 4096
	// retryDelay is the wait after a read fails for want of descriptors or memory.
	retryDelay = 500 * time.Millisecond
)

// streamConsumer reads a stream from its own position.
type streamConsumer struct {
	queue         *Queue
	tag           string
	noAck         bool
	fileBodyBytes int
	waker         Waker
	filter        *filter.Filter // nil passes everything
	ended         atomic.Bool
	cancelled     bool

	reader *segstore.Reader
	// matched is the filter's verdict on the reader's last entry.
	matched bool
	// requeued holds the offsets to deliver again, which rereader fetches.
	requeued ranges.Set
	rereader *segstore.Reader
	delivery Delivery

	// tracking is nil unless the consumer has a bookmark.
	tracking *tracking
}

// Consume starts a consumer, which the caller must close.
func (q *Queue) Consume(options *ConsumeOptions) (Consumer, error) {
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
	c := &streamConsumer{queue: q, tag: options.Tag, noAck: options.NoAck, fileBodyBytes: options.FileBodyBytes, waker: options.Waker}
	if c.filter, err = filter.Parse(options.Arguments, q.broker.config.Limits.MaxFilterTerms); err != nil {
		return nil, refusal("%s", err)
	}
	offset, err := q.resolve(start)
	if err != nil {
		return nil, err
	}
	if err := q.admit(c, options.Exclusive); err != nil {
		return nil, err
	}
	if options.TagChosen && (flagged || !offsetArg.given() && !isLibraryTag(c.tag)) {
		if c.tracking, offset, err = q.tracker.join(c.tag, flagged, offset); err != nil {
			q.dismiss(c)
			q.broker.consumers.Add(-1)
			return nil, err
		}
	}
	c.reader = q.log.NewReader(offset, c.selection())
	return c, nil
}

func (c *streamConsumer) selection() *segstore.Selection {
	if c.filter == nil {
		return nil
	}
	values, unfiltered, ok := c.filter.Needs()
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
		if !c.prepare(c.reader, entry, false) {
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
	offset, _ := c.requeued.Min()
	if c.rereader == nil || c.rereader.Offset() != offset {
		c.closeRereader()
		c.rereader = c.queue.log.NewReader(offset, nil)
	}
	entry, err := c.rereader.Next()
	if entry != nil && entry.Offset == offset {
		if !c.prepare(c.rereader, entry, true) {
			return nil
		}
		c.requeued.Remove(ranges.Range{From: offset, To: offset + 1})
		return &c.delivery
	}
	// Whatever the reader went past is gone, by retention or damage.
	gone := ranges.Range{From: offset, To: min(c.rereader.Offset(), c.requeued.Runs()[0].To)}
	if entry != nil {
		gone.To = min(gone.To, entry.Offset)
	}
	c.requeued.Remove(gone)
	if c.tracking != nil {
		c.tracking.unsettled.Remove(gone)
	}
	if errors.Is(err, io.EOF) {
		err = nil
	}
	c.wait(err)
	return nil
}

// prepare fills in the delivery, and reports whether it can be made now.
func (c *streamConsumer) prepare(reader *segstore.Reader, entry *segstore.Entry, redelivered bool) bool {
	d := &c.delivery
	d.Entry, d.Redelivered = entry, redelivered
	if d.FromFile = entry.BodyBytes >= c.fileBodyBytes || len(entry.Body) < entry.BodyBytes; d.FromFile {
		var err error
		if d.File, err = reader.OpenBody(); err != nil {
			c.wait(err)
			return false
		}
	}
	return true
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
	if c.requeued.Len() == 0 {
		c.closeRereader()
	} else if c.rereader != nil {
		c.rereader.Release()
	}
	c.delivery = Delivery{}
	if skipped := c.reader.Skipped(); skipped > 0 {
		c.queue.noteSkipped(c.tag, skipped)
	}
}

func (c *streamConsumer) closeRereader() {
	if c.rereader != nil {
		c.rereader.Close()
		c.rereader = nil
	}
}

func (c *streamConsumer) Written() {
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
	if t := c.tracking; t != nil {
		position, ok := t.unsettled.Min()
		if !ok {
			position = c.reader.Offset()
		}
		c.queue.tracker.move(t, position)
	}
}

func (c *streamConsumer) Ended() bool { return c.ended.Load() }

func (c *streamConsumer) Cancel() {
	if c.cancelled {
		return
	}
	c.cancelled = true
	c.requeued = ranges.Set{}
	c.closeRereader()
	c.reader.Close()
	c.queue.dismiss(c)
}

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
func (q *Queue) noteSkipped(tag string, count int64) {
	total := q.skipped.Add(count)
	q.logger().Warn("retention or a purge overtook a consumer, which goes on from the oldest message",
		"consumer", tag, "skipped", count, "skipped_in_stream", total)
}
