package broker

import (
	"errors"
	"io"
	"slices"
	"time"

	"runnel/amqp"
	"runnel/internal/broker/filter"
	"runnel/internal/ranges"
	"runnel/internal/storage/seglog"
)

const (
	// MaxPageMessages bounds what one Browse or Take returns.
	MaxPageMessages = 1000
	// maxPageBytes ends a page early. Its first message may be larger.
	maxPageBytes = 4 << 20
	// A page also ends once this much has been looked at, whatever matched.
	maxBrowsedMessages = 200_000
	maxBrowsedBytes    = 64 << 20
)

// StoredMessage is a copy of a message in a queue.
type StoredMessage struct {
	// Offset is a stream's offset. In another queue it only says where to browse from.
	Offset int64
	// Time is when it reached the broker.
	Time                 time.Time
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
	// Next is the x-stream-offset at which to go on. Unless End is set there may
	// be more, even after a page with no messages.
	Next int64
	End  bool

	limits                PageLimits
	bytes                 int
	browsed, browsedBytes int64
}

func newPage(limits PageLimits) (*Page, error) {
	if limits.Messages < 1 || limits.Messages > MaxPageMessages {
		return nil, refusal("the count is %d; it must be from 1 to %d", limits.Messages, MaxPageMessages)
	}
	if limits.BodyBytes < 0 {
		return nil, refusal("the limit on bodies is %d; it must be 0 or more", limits.BodyBytes)
	}
	return &Page{limits: limits}, nil
}

func (p *Page) full() bool {
	return len(p.Messages) >= p.limits.Messages || p.bytes >= maxPageBytes || p.browsed >= maxBrowsedMessages || p.browsedBytes >= maxBrowsedBytes
}

// add copies the entry that the reader has just returned, if it is still there.
func (p *Page) add(reader *seglog.Reader, entry *seglog.Entry, id int64, redelivered bool) error {
	m := StoredMessage{
		Offset: id, Time: time.UnixMilli(entry.Time), Exchange: string(entry.Exchange), RoutingKey: string(entry.Key),
		Properties: slices.Clone(entry.Header), BodyBytes: entry.BodyBytes, Redelivered: redelivered,
	}
	size := entry.BodyBytes
	if p.limits.BodyBytes > 0 {
		size = min(size, p.limits.BodyBytes)
	}
	var err error
	if m.Body, err = readBody(reader, entry, size); err == nil {
		p.Messages, p.bytes = append(p.Messages, m), p.bytes+len(m.Body)+len(m.Properties)
	} else if errors.Is(err, seglog.ErrRecordGone) {
		return nil
	}
	return err
}

// consider adds an entry, which may be nil, if it passes the filter.
func (p *Page) consider(reader *seglog.Reader, entry *seglog.Entry, id int64, wanted *filter.Filter) error {
	if p.browsed++; entry == nil {
		return nil
	}
	p.browsedBytes += int64(len(entry.Header) + entry.BodyBytes)
	if !wanted.Match(amqp.Properties(entry.Header).Headers()) {
		return nil
	}
	return p.add(reader, entry, id, false)
}

// Browse copies messages and changes nothing. The arguments are a stream
// consumer's: x-stream-offset and the filter. A queue that is no stream shows
// the messages that wait, from "first" or from a page's Next.
func (q *Queue) Browse(arguments amqp.Table, limits PageLimits) (*Page, error) {
	if err := q.checkOpen(); err != nil {
		return nil, err
	}
	page, err := newPage(limits)
	if err != nil {
		return nil, err
	}
	start, err := parsePosition(lookup(arguments, argOffset))
	if err != nil {
		return nil, err
	}
	wanted, err := filter.Parse(arguments, q.broker.config.Limits.MaxFilterTerms)
	if err != nil {
		return nil, refusal("%s", err)
	}
	if err := q.contents.browse(page, start, wanted); err != nil {
		return nil, q.readError(err)
	}
	return page, nil
}

func (q *Queue) readError(err error) error {
	if _, forClient := errors.AsType[*amqp.Error](err); forClient {
		return err
	}
	if errors.Is(err, seglog.ErrClosed) {
		return q.gone()
	}
	q.reportFailure("read messages", err)
	return amqp.Errorf(amqp.InternalError, "could not read queue %s: %s", quoted(q.name), cause(err))
}

func (s *stream) browse(page *Page, start position, wanted *filter.Filter) error {
	offset, err := s.resolve(start)
	if err != nil {
		return err
	}
	reader := s.log.NewReader(offset, selectionFor(wanted))
	defer reader.Close()
	for err == nil && !page.full() {
		var entry *seglog.Entry
		if entry, err = reader.Next(); err == nil {
			err = page.consider(reader, entry, reader.Offset()-1, wanted)
		}
	}
	page.Next = reader.Offset()
	if page.End = errors.Is(err, io.EOF) || err == nil && page.Next >= s.log.Stats().Next; page.End {
		return nil
	}
	return err
}

func (c *classic) browse(page *Page, start position, wanted *filter.Filter) error {
	if start.kind != atFirst && start.kind != atOffset {
		return refusal(`%s is not a stream, so it can be browsed only from "first" or an offset`, c.Queue)
	}
	reader := cursor{lanes: c.lanes}
	defer reader.close()
	for page.Next = start.value; ; {
		ids := c.readyFrom(page.Next)
		if page.End = ids.Len() == 0; page.End || page.full() {
			return nil
		}
		for page.Next = ids.From; page.Next < ids.To && !page.full(); {
			entry, next, err := reader.fetch(page.Next)
			if entry != nil && c.hidesHeaders(entry) {
				shown := *entry
				shown.Header = publicHeader(entry.Header)
				entry = &shown
			}
			if err == nil {
				err = page.consider(reader.reader, entry, page.Next, wanted)
			}
			if err != nil {
				return err
			}
			page.Next = next
		}
	}
}

// readyFrom returns the first run of waiting messages from an ID on, which is empty if there is none.
func (c *classic) readyFrom(id int64) ranges.Range {
	c.mu.Lock()
	defer c.mu.Unlock()
	runs := c.ready.From(id)
	if len(runs) == 0 {
		return ranges.Range{}
	}
	return ranges.Range{From: max(runs[0].From, id), To: runs[0].To}
}

// readBody returns a copy of the first bytes of the body of the entry that a reader has just returned.
func readBody(reader *seglog.Reader, entry *seglog.Entry, size int) ([]byte, error) {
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
