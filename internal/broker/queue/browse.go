package queue

import (
	"errors"
	"math"
	"slices"
	"time"

	"runnel/amqp"
	"runnel/internal/broker/errs"
	"runnel/internal/ranges"
	"runnel/internal/storage/seglog"
)

const (
	// MaxPageMessages bounds what one Browse or Take returns.
	MaxPageMessages = 1000
	// maxPageBytes ends a page early, or less where memory is short. Its first message may be larger.
	maxPageBytes = 4 << 20
	// A page also ends once this much has been looked at, whatever matched.
	maxBrowsedMessages = 200_000
	maxBrowsedBytes    = 64 << 20
)

// StoredMessage is a copy of a message in a queue.
type StoredMessage struct {
	// Offset is a stream's offset. In another queue it only says where to browse from.
	Offset int64
	// Time is when it reached the broker, and Stamp that moment on the run clock.
	Time                 time.Time
	Stamp                int64
	Exchange, RoutingKey string
	Properties           amqp.Properties
	// Body is the first bytes of BodyBytes.
	Body        []byte
	BodyBytes   int
	Redelivered bool
}

// PageLimits bound what is copied.
type PageLimits struct {
	// Messages is from 1 to MaxPageMessages.
	Messages int
	// BodyBytes cuts each body short. Zero leaves them whole.
	BodyBytes int
}

// Page is some of a queue's messages, in order.
type Page struct {
	Messages []StoredMessage
	// Next is the offset at which to go on. Unless End is set there may
	// be more, even after a page with no messages.
	Next int64
	End  bool

	limits PageLimits
	// maxBodyBytes is the most that the memory allows of one body.
	maxBodyBytes, bytes   int
	browsed, browsedBytes int64
}

func (q *Queue) newPage(limits PageLimits) (*Page, error) {
	if limits.Messages < 1 || limits.Messages > MaxPageMessages {
		return nil, errs.Invalid.Errorf("the count is %d; it must be from 1 to %d", limits.Messages, MaxPageMessages)
	}
	if limits.BodyBytes < 0 {
		return nil, errs.Invalid.Errorf("the limit on bodies is %d; it must be 0 or more", limits.BodyBytes)
	}
	return &Page{limits: limits, maxBodyBytes: int(min(q.Env.Config.Limits.ShownBodyBytes(), math.MaxInt32))}, nil
}

// Full reports whether the page must end here.
func (p *Page) Full() bool {
	return len(p.Messages) >= p.limits.Messages || p.bytes >= min(maxPageBytes, p.maxBodyBytes/2) || p.browsed >= maxBrowsedMessages || p.browsedBytes >= maxBrowsedBytes
}

// add copies the entry that the reader has just returned, if it is still there.
func (p *Page) add(reader *seglog.Reader, entry *seglog.Entry, id int64, redelivered bool) error {
	m := storedMessage(entry, id)
	m.Redelivered = redelivered
	size := entry.BodyBytes
	if p.limits.BodyBytes > 0 {
		size = min(size, p.limits.BodyBytes)
	}
	if size > p.maxBodyBytes {
		return errs.Invalid.Errorf("a message has %d bytes, and the broker's memory allows a reply to show %d (limits.memory); set truncate, or read it over AMQP", entry.BodyBytes, p.maxBodyBytes)
	}
	var err error
	if m.Body, err = ReadBody(reader, entry, size); err == nil {
		p.Messages, p.bytes = append(p.Messages, m), p.bytes+len(m.Body)+len(m.Properties)
	} else if errors.Is(err, seglog.ErrRecordGone) {
		return nil
	}
	return err
}

// Consider adds an entry, which may be nil, if it is wanted.
func (p *Page) Consider(reader *seglog.Reader, entry *seglog.Entry, id int64, wanted *Selection) error {
	p.browsed++
	if entry == nil {
		return nil
	}
	p.browsedBytes += int64(len(entry.Header) + entry.BodyBytes)
	if !wanted.Passes(entry) {
		return nil
	}
	return p.add(reader, entry, id, false)
}

// Browse copies messages and changes nothing. A queue that is no stream shows
// the messages that wait, from the first or from a page's Next.
func (q *Queue) Browse(from Selection, limits PageLimits) (*Page, error) {
	if err := q.CheckOpen(); err != nil {
		return nil, err
	}
	page, err := q.newPage(limits)
	if err != nil {
		return nil, err
	}
	if err := q.Parts.Store.Browse(page, from); err != nil {
		return nil, q.readError(err)
	}
	return page, nil
}

// Take gets messages up to a page's limits, and settles all that it got with one outcome.
func (q *Queue) Take(limits PageLimits, outcome Outcome) ([]StoredMessage, error) {
	if err := q.CheckOpen(); err != nil {
		return nil, err
	}
	page, err := q.newPage(limits)
	if err != nil {
		return nil, err
	}
	source, err := q.Get(&ConsumeOptions{FileBodyBytes: math.MaxInt, Waker: noWaker{}, EvenIfPaused: true})
	if err != nil {
		return nil, err
	}
	defer source.Close(true)
	for err == nil && !page.Full() {
		d := source.Next()
		if d == nil {
			break
		}
		err = page.add(d.reader, d.Entry, d.ID, d.Redelivered)
		d.File.Close()
	}
	source.Pause()
	if err != nil {
		return nil, q.readError(err)
	}
	for _, m := range page.Messages {
		source.Settle(ranges.Range{From: m.Offset, To: m.Offset + 1}, outcome)
	}
	source.Save()
	return page.Messages, nil
}

func (q *Queue) readError(err error) error {
	if _, forClient := errors.AsType[*errs.Error](err); forClient {
		return err
	}
	if errors.Is(err, seglog.ErrClosed) {
		return q.Env.Gone()
	}
	q.Env.ReportFailure("read messages", err)
	return errs.Internal.Errorf("could not read queue %s: %s", errs.Quote(q.Name()), errs.Cause(err))
}

// ReadBody returns a copy of the first bytes of the body of the entry that a reader has just returned.
func ReadBody(reader *seglog.Reader, entry *seglog.Entry, size int) ([]byte, error) {
	if len(entry.Body) == entry.BodyBytes {
		return slices.Clone(entry.Body[:size]), nil
	}
	file, err := reader.OpenBody()
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return file.Load(size)
}
