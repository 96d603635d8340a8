package broker

import (
	"errors"
	"io"
	"math"
	"strings"
	"sync/atomic"
	"time"

	"runnel/amqp"
	"runnel/internal/broker/filter"
	"runnel/internal/ranges"
	"runnel/internal/storage/seglog"
)

const (
	argLag       = "x-stream-lag"
	argStopAtEnd = "x-stream-stop-at-end"
	// LagHeader is the header that says how many messages come after a delivery.
	LagHeader = argLag
)

// streamConsumer reads a stream from its own position.
type streamConsumer struct {
	member
	queue     *stream
	filter    *filter.Filter // nil passes everything
	cancelled bool
	// handlesAsItReads is as in ConsumeOptions.
	handlesAsItReads bool

	reader *seglog.Reader
	// matched is the filter's verdict on the reader's last entry.
	matched bool
	// requeued holds the offsets to deliver again, which rereader fetches.
	requeued ranges.Set
	rereader cursor

	// tracking is nil unless the consumer has a bookmark.
	tracking *tracking
	// waiting says that it has stood by since it began, so its reader is not yet in place.
	waiting bool

	showLag bool
	// lag is how many messages came after lagOffset, as counted in this run of Next calls.
	lag, lagOffset int64
	// end is the offset before which it stops, and finished says that it has.
	end      int64
	finished atomic.Bool
}

// streamFlags are the yes-or-no arguments of a consumer.
type streamFlags struct {
	tracking, singleActive, showLag, stopAtEnd bool
}

func parseStreamFlags(arguments amqp.Table) (flags streamFlags, err error) {
	for _, flag := range [...]struct {
		name string
		set  *bool
	}{{argTracking, &flags.tracking}, {argSingleActive, &flags.singleActive}, {argLag, &flags.showLag}, {argStopAtEnd, &flags.stopAtEnd}} {
		if *flag.set, err = filter.Flag(flag.name, lookup(arguments, flag.name).value); err != nil {
			return flags, refusal("%s", err)
		}
	}
	return flags, nil
}

func (s *stream) consume(options *ConsumeOptions) (Consumer, error) {
	offsetArg := lookup(options.Arguments, argOffset)
	start, err := parsePosition(offsetArg)
	if err != nil {
		return nil, err
	}
	flags, err := parseStreamFlags(options.Arguments)
	if err != nil {
		return nil, err
	}
	tracked := options.TagChosen && (flags.tracking || !offsetArg.given() && !isLibraryTag(options.Tag))
	if flags.singleActive && !tracked {
		return nil, refusal("%s needs a tracked consumer: choose a consumer tag, and set %s", argSingleActive, argTracking)
	}
	if !options.uplink && strings.HasPrefix(options.Tag, UplinkTagPrefix) {
		return nil, amqp.Errorf(amqp.AccessRefused, "consumer tag %s starts with '%s', which is reserved for uplinks", quoted(options.Tag), UplinkTagPrefix)
	}
	c := &streamConsumer{queue: s, rereader: cursor{lanes: []*seglog.Log{s.log}}, showLag: flags.showLag, end: math.MaxInt64}
	c.setUp(options)
	c.handlesAsItReads = options.HandlesAsItReads
	if c.filter, err = filter.Parse(options.Arguments, s.broker.config.Limits.MaxFilterTerms); err != nil {
		return nil, refusal("%s", err)
	}
	offset, err := s.resolve(start)
	if err != nil {
		return nil, err
	}
	if flags.stopAtEnd {
		c.end = s.log.Stats().Next
	}
	c.offset.Store(offset)
	c.tracked.Store(tracked)
	if err := s.admit(&c.member, options.Exclusive); err != nil {
		return nil, err
	}
	if tracked {
		c.tracking = &tracking{member: &c.member, flagged: flags.tracking}
		first := firstStart{offset: offset, oldest: start.kind == atFirst}
		offset, c.waiting, err = s.tracker.join(c.tracking, first, flags.singleActive || s.settings.singleActive)
		if err != nil {
			s.dismiss(&c.member)
			s.broker.consumers.Add(-1)
			return nil, err
		}
	}
	c.reader = s.log.NewReader(offset, selectionFor(c.filter))
	return c, nil
}

func selectionFor(wanted *filter.Filter) *seglog.Selection {
	values, unfiltered, ok := wanted.Needs()
	if !ok {
		return nil
	}
	return &seglog.Selection{Labels: values, Unlabelled: unfiltered}
}

func (c *streamConsumer) Next() *Delivery {
	if c.waiting && !c.takeOver() {
		return nil
	}
	if c.requeued.Len() > 0 {
		return c.nextRequeued()
	}
	for range maxScanned {
		entry, err := c.reader.Next()
		if entry != nil && entry.Offset >= c.end || entry == nil && c.reader.Offset() >= c.end {
			c.finished.Store(true)
			break
		}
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

// takeOver starts a consumer that stood by at the bookmark, if its turn has come.
func (c *streamConsumer) takeOver() bool {
	if c.standby.Load() {
		return false
	}
	c.waiting = false
	c.reader = c.queue.log.NewReader(c.tracking.position, selectionFor(c.filter))
	return true
}

// position is the lowest offset that it has neither been sent nor passed over.
func (c *streamConsumer) position() int64 { return min(c.reader.Offset(), c.end) }

func (c *streamConsumer) Ended() bool { return c.finished.Load() || c.member.Ended() }

// lagAfter counts down through a run of messages, and asks the log only when that breaks.
func (c *streamConsumer) lagAfter(offset int64) int64 {
	if c.lag--; c.lag <= 0 || offset != c.lagOffset+1 {
		c.lag = c.queue.log.CountFrom(offset + 1)
	}
	c.lagOffset = offset
	return c.lag
}

// nextRequeued returns the lowest requeued message that the stream still has.
// Those that were settled provisionally have not all passed the filter.
func (c *streamConsumer) nextRequeued() *Delivery {
	c.reader.Release()
	for passed := 0; passed < maxScanned && c.requeued.Len() > 0; passed++ {
		first := c.requeued.Runs()[0]
		entry, next, err := c.rereader.fetch(first.From)
		if err != nil {
			c.wait(err)
			return nil
		}
		wanted := entry != nil && (c.filter == nil || c.filter.Match(amqp.Properties(entry.Header).Headers()))
		if wanted && !c.offer(c.rereader.reader, entry, true) {
			return nil
		}
		read := ranges.Range{From: first.From, To: min(next, first.To)}
		c.requeued.Remove(read)
		if wanted {
			c.delivery.Repeat = c.delivery.Repeat && passed == 0
			return &c.delivery
		}
		if c.tracking != nil {
			c.tracking.unsettled.Remove(read)
		}
	}
	c.waker.Wake()
	return nil
}

// offer fills in the delivery, and reports whether it can be made now.
func (c *streamConsumer) offer(reader *seglog.Reader, entry *seglog.Entry, redelivered bool) bool {
	if c.delivery.ShowOffset, c.delivery.ShowLag = true, c.showLag; c.showLag {
		c.delivery.Lag = c.lagAfter(entry.Offset)
	}
	err := c.prepare(reader, entry, entry.Offset, redelivered)
	if err != nil {
		c.wait(err)
	}
	return err == nil
}

// wait arranges the next call of Next after a read that gave no message.
func (c *streamConsumer) wait(err error) {
	switch {
	case err == nil, errors.Is(err, seglog.ErrRecordGone):
		c.waker.Wake()
	case errors.Is(err, io.EOF):
		c.reader.Notify(c.waker)
	case errors.Is(err, seglog.ErrClosed):
		// The queue is deleted, and has said so.
	default:
		c.queue.reportFailure("read messages", err)
		time.AfterFunc(retryDelay, c.waker.Wake)
	}
}

func (c *streamConsumer) Pause() {
	c.reader.Release()
	c.rereader.release()
	c.delivery, c.lag = Delivery{}, 0
	if skipped := c.reader.Skipped(); skipped > 0 {
		c.queue.accountForDrops()
		c.queue.noteSkipped(c.tag, skipped)
	}
	c.report(c.queue.Queue)
	if !c.waiting {
		c.offset.Store(c.position())
	}
}

// Allow hands nothing out: no other consumer wants what this one does not take.
func (c *streamConsumer) Allow(credit int64) {
	c.noteCredit(credit)
	c.collectOwed()
}

func (c *streamConsumer) Written() {
	if c.noAck {
		c.noteSettled(c.unacked.Load(), Acked)
		c.report(c.queue.Queue)
	}
	t := c.tracking
	if t == nil || c.waiting {
		return
	}
	t.written = c.position()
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
	if t := c.tracking; t != nil && !c.waiting {
		position, ok := t.unsettled.Min()
		if !ok {
			position = c.position()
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
		if !c.member.Ended() {
			c.Save()
			c.settleAtClose(clean)
		}
		c.queue.tracker.leave(t, clean || c.cancelled)
	}
	c.Cancel()
	c.queue.broker.consumers.Add(-1)
}

// noteSkipped accounts for messages that were dropped before a consumer read them.
func (s *stream) noteSkipped(tag string, count int64) {
	total := s.skipped.Add(count)
	s.logger().Warn("retention or a purge overtook a consumer, which goes on from the oldest message",
		"consumer", tag, "skipped", count, "skipped_in_stream", total)
}
