package pull

import (
	"cmp"
	"errors"
	"hash/crc32"
	"math"
	"strconv"
	"time"

	"runnel/amqp"
	"runnel/internal/broker/filter"
	"runnel/internal/broker/queue"
	"runnel/internal/link/inbox"
)

const (
	// plainPrefetch is also how many messages may come again after a cut.
	plainPrefetch = 1000
	// Consumers take the channels up to maxChannel in turn. A queue is counted on another, which a refusal may close.
	maxChannel   = 8
	countChannel = maxChannel + 1
)

var errMadeAnew = errors.New("the far stream no longer has the message that was read last, so it is read again from its oldest")

// errSameStream ends a subscription that was only to check the position, from which a feed can go on.
var errSameStream = errors.New("the far stream is the one that was read before")

// plainReader reads a queue or a stream of any broker but a runnel that has batches.
//
// Nothing names such a stream, which may have been deleted and made again. So it is
// read from the last message that was stored, which must be the same.
type plainReader struct {
	*subscription
	// asQueue says that the far side has refused to read it as a stream.
	asQueue bool
	// selection is applied here. RabbitMQ's own filter reads a list of values differently.
	selection queue.Selection
	filtered  bool

	// expected is the message that must come first, until one has come. doubting says
	// that it is overdue, and that an answer has been asked for which would follow it.
	expected *inbox.Landmark
	doubting bool

	// countDue says that messages have left a queue since it was counted, at countedAt.
	countDue  bool
	countedAt time.Time
}

func newPlainReader(s *subscription, asQueue bool) *plainReader {
	arguments := s.Entry.Filter
	r := &plainReader{subscription: s, asQueue: asQueue, filtered: len(arguments) > 0}
	// The config's check has parsed both.
	r.selection.Filter, _ = filter.Parse(arguments, math.MaxInt)
	patterns, _ := arguments.Lookup(filter.KeysArgument)
	if keys, _ := filter.ParseKeys(patterns, math.MaxInt); keys != nil {
		r.selection.Keys = keys
	}
	r.countDue = asQueue
	r.count() // later, the answer would wait behind deliveries
	return r
}

func (r *plainReader) request() (prefetch uint16, arguments amqp.Table) {
	start := amqp.String(cmp.Or(r.Entry.StartAt, "first"))
	switch last := r.position.Last; {
	case r.asQueue:
		return plainPrefetch, nil
	case last == nil:
		if offset, err := strconv.ParseInt(r.Entry.StartAt, 10, 64); err == nil {
			start = amqp.Int64(offset)
		}
	case last.Offset < 0:
		start = amqp.String("first")
	default:
		start, r.expected = amqp.Int64(last.Offset), last
	}
	return plainPrefetch, amqp.Table(nil).With(queue.ArgOffset, start)
}

// mayAskAgain is false for an entry that only a stream can satisfy.
func (r *plainReader) mayAskAgain(ended *queueError) bool {
	return ended.code == amqp.PreconditionFailed && !r.consuming && !r.asQueue && !r.filtered && r.Entry.StartAt == ""
}

func (r *plainReader) accept(a *arrival) error {
	m := inbox.Message{Exchange: a.exchange, RoutingKey: a.routingKey, Properties: a.properties, Body: a.body, OmittedBytes: a.omittedBytes, Origin: r.conn.Host}
	properties, _ := a.properties.Decode() // the inbox refuses malformed ones
	value, _ := properties.Headers.Lookup(queue.OffsetHeader)
	offset, hasOffset := value.Int()
	if r.asQueue || !hasOffset {
		if r.filtered {
			r.leave()
			return &queueError{costly: true, reason: "the far queue is not a stream, so it cannot be filtered; remove filter and keys, or pull a stream"}
		}
		r.expected, r.countDue = nil, true
		r.farLag.Store(max(r.farLag.Load()-1, 0))
		r.add(m)
		r.endDelivery(step{tag: a.tag})
		return nil
	}
	m.FromStream, m.Offset = true, offset
	sum := crc32.ChecksumIEEE(strconv.AppendInt([]byte(a.routingKey+properties.MessageID), properties.Timestamp, 10))
	landmark := &inbox.Landmark{Offset: offset, Sum: crc32.Update(sum, crc32.IEEETable, a.body)}
	expected := r.expected
	r.expected = nil
	if expected != nil {
		isSame := *landmark == *expected
		if !isSame && offset <= expected.Offset {
			return r.startOver()
		}
		if offset > expected.Offset+1 {
			r.Logger.Warn("the far stream has dropped messages that were not read here", "first_offset", expected.Offset+1, "last_offset", offset-1)
		}
		if r.conn.Batches {
			r.leave()
			return errSameStream
		}
		if isSame {
			r.endDelivery(step{tag: a.tag})
			return nil
		}
	}
	if (r.selection.Keys == nil || r.selection.Keys.Match([]byte(a.routingKey))) && (r.selection.Filter == nil || r.selection.Filter.Match(properties.Headers)) {
		r.add(m)
	}
	r.endDelivery(step{tag: a.tag, landmark: landmark})
	return nil
}

func (r *plainReader) startOver() error {
	r.position.Last, r.moved = &inbox.Landmark{Offset: -1}, true
	return errMadeAnew
}

func (r *plainReader) tick() error {
	if r.expected != nil && r.consuming && !r.doubting && time.Since(r.began) > r.Answer {
		// RabbitMQ sends nothing of a stream that is shorter than the offset asked for.
		r.doubting = true
		r.send(r.channel, &amqp.BasicQos{PrefetchCount: plainPrefetch})
	}
	r.count()
	return nil
}

// count asks for a queue's length, which is the link's lag.
func (r *plainReader) count() {
	if !r.countDue || r.conn.cannotCount || time.Since(r.countedAt) < r.Chore {
		return
	}
	if !r.conn.counts {
		r.conn.counts = true
		r.send(countChannel, &amqp.ChannelOpen{})
	}
	r.countDue, r.countedAt = false, time.Now()
	r.send(countChannel, &amqp.QueueDeclare{Queue: r.Entry.Queue, Passive: true})
}

func (r *plainReader) answered(a *arrival) error {
	switch m := a.method.(type) {
	case *amqp.BasicQosOk:
		if r.doubting && r.expected != nil {
			return r.startOver()
		}
	case *amqp.QueueDeclareOk:
		r.farLag.Store(int64(m.MessageCount))
	case *amqp.ChannelClose:
		r.conn.cannotCount = r.conn.cannotCount || a.channel == countChannel
		r.farLag.Store(0)
	}
	return nil
}
