package queue

import (
	"math"

	"runnel/amqp"
	"runnel/internal/broker/args"
	"runnel/internal/broker/errs"
	"runnel/internal/broker/filter"
	"runnel/internal/broker/message"
	"runnel/internal/broker/settings"
	"runnel/internal/storage/seglog"
	"runnel/internal/units"
)

// The names of a consumer's arguments. See also package filter.
const (
	ArgOffset    = "x-stream-offset"
	ArgTracking  = "x-stream-automatic-offset-tracking"
	ArgLag       = "x-stream-lag"
	ArgStopAtEnd = "x-stream-stop-at-end"
	ArgUntil     = "x-stream-until"
	ArgTime      = "x-stream-time"
	ArgPriority  = "x-priority"
)

// ConsumeOptions describe a new consumer.
type ConsumeOptions struct {
	Tag              string
	NoAck, Exclusive bool
	// FileBodyBytes is the size from which a body is wanted as a file.
	FileBodyBytes int
	// FileBodyBytesAt, if not nil, takes its place. The caller may change the value between calls of Next.
	FileBodyBytesAt *int
	// Waker is told when Next may have more, or the consumer has ended.
	Waker Waker
	// Peer is nil for a consumer inside the broker.
	Peer Peer
	// Arguments are only shown to operators. They are copied.
	Arguments amqp.Table
	// Uplink lets it have a reserved tag, and says that its leaving is no reason to auto-delete the queue.
	Uplink bool

	// TimeoutMillis is its own x-consumer-timeout, if HasTimeout is set. The front end enforces it.
	TimeoutMillis int64
	HasTimeout    bool
	// EvenIfPaused is for an operator's get.
	EvenIfPaused bool

	// Priority puts it before other consumers of a classic queue.
	Priority int64

	// The rest is for streams.
	Selection
	// Tracked says that it keeps its place in the bookmark named Tag, which then outranks Start.
	// Pinned says that the client asked for that in so many words, so the bookmark is never evicted.
	Tracked, Pinned bool
	// SingleActive makes it stand by while its tag has another consumer.
	SingleActive                 bool
	ShowLag, ShowTime, StopAtEnd bool
	// Until, unless it is Unspecified, ends the consumer before that place.
	Until Position
	// HandlesAsItReads says that the client has handled all that it has read from
	// its socket. Only then can a clean close stand in for acknowledgements.
	HandlesAsItReads bool
	// KeepsOwnPlace says that Start outranks the bookmark, which only shows how far it has got.
	KeepsOwnPlace bool
}

// Selection is the messages that a reader wants.
type Selection struct {
	Start Position
	// Filter is nil to pass everything.
	Filter *filter.Filter
	// Keys is nil to pass every routing key.
	Keys KeyMatcher
}

// Passes reports whether a message is wanted, wherever it lies.
func (s *Selection) Passes(entry *seglog.Entry) bool {
	return (s.Keys == nil || s.Keys.Match(entry.Key)) && (s.Filter == nil || s.Filter.Match(message.Headers(entry.Header)))
}

// ParseConsumeOptions sets the options that a client gives as arguments. It passes
// over those that mean nothing to this kind of queue, and leaves Tracked to the caller.
func (q *Queue) ParseConsumeOptions(arguments amqp.Table, options *ConsumeOptions) (err error) {
	options.Arguments = arguments
	timeout := args.Parser{Table: arguments, Lenient: true}
	options.TimeoutMillis = timeout.Number(settings.ArgConsumerTimeout, 0, message.MaxTTLMillis)
	options.HasTimeout = options.TimeoutMillis != args.Unset
	if timeout.Err != nil {
		return timeout.Err
	}
	if !q.IsStream() {
		p := args.Parser{Table: arguments}
		if _, given := p.Next(ArgPriority); given {
			options.Priority = p.Number(ArgPriority, math.MinInt32, math.MaxInt32)
		}
		p.Forbid(ArgOffset, "left out unless the queue is a stream")
		p.Forbid(ArgUntil, "left out unless the queue is a stream")
		return p.Err
	}
	if options.Selection, err = q.ParseSelection(arguments); err != nil {
		return err
	}
	until := args.Lookup(arguments, ArgUntil)
	if options.Until, err = ParsePosition(ArgUntil, until.Value); err != nil {
		return err
	}
	if until.Given() && (options.Until.Kind == AtCurrent || options.Start.Kind == AtCurrent) {
		return errs.Invalid.Errorf(`%s does not go with "current"; %s ends a consumer after the current values`, ArgUntil, ArgStopAtEnd)
	}
	for _, flag := range [...]struct {
		name string
		set  *bool
	}{{ArgTracking, &options.Pinned}, {settings.ArgSingleActive, &options.SingleActive}, {ArgLag, &options.ShowLag}, {ArgTime, &options.ShowTime}, {ArgStopAtEnd, &options.StopAtEnd}} {
		if *flag.set, err = filter.Flag(flag.name, args.Lookup(arguments, flag.name).Value); err != nil {
			return errs.Invalid.Errorf("%s", err)
		}
	}
	return nil
}

// UseDefaultBookmark is for the parsed options of a client that has chosen no tag. It treats
// them as if the tag were the bookmark that the stream's settings name, if they do.
func (q *Queue) UseDefaultBookmark(options *ConsumeOptions) {
	if name := q.Settings().Bookmark; name != "" && q.IsStream() && (options.Pinned || options.Start.Kind == Unspecified) {
		options.Tag, options.Tracked, options.Pinned = name, true, true
	}
}

// ParseSelection reads x-stream-offset and the filters from a reader's arguments.
func (q *Queue) ParseSelection(arguments amqp.Table) (s Selection, err error) {
	if s.Start, err = ParsePosition(ArgOffset, args.Lookup(arguments, ArgOffset).Value); err != nil {
		return s, err
	}
	if s.Filter, err = filter.Parse(arguments, q.Env.Config.Limits.MaxFilterTerms); err != nil {
		return s, errs.Invalid.Errorf("%s", err)
	}
	keys, err := filter.ParseKeys(args.Lookup(arguments, filter.KeysArgument).Value, q.Env.Config.Limits.MaxFilterTerms)
	if err != nil {
		return s, errs.Invalid.Errorf("%s", err)
	}
	if keys != nil {
		s.Keys = keys
	}
	return s, nil
}

// Position is where a reader asks to start.
type Position struct {
	Kind  PositionKind
	Value int64
}

// PositionKind says what a position's Value is.
type PositionKind int

const (
	// Unspecified reads as AtFirst.
	Unspecified PositionKind = iota
	AtFirst
	AtLast
	AtNext
	AtOffset    // Value
	BeforeEnd   // Value messages
	AtTimestamp // Value, in seconds
	AtAge       // Value, as a time.Duration
	AtCurrent   // the newest message of each key, from the offset Value on
)

// IsFirst reports whether it is the oldest message.
func (p Position) IsFirst() bool { return p.Kind == Unspecified || p.Kind == AtFirst }

// maxTimestamp is the year 5138 in seconds, but 1973 in milliseconds.
const maxTimestamp = 100_000_000_000

// ParsePosition reads any value of x-stream-offset. The name is for its errors.
func ParsePosition(name string, value amqp.Value) (Position, error) {
	arg := args.Arg{Name: name, Value: value}
	if !arg.Given() {
		return Position{}, nil
	}
	if seconds, ok := value.Timestamp(); ok {
		if seconds >= maxTimestamp {
			return Position{}, arg.Refuse("a timestamp in seconds, and this one looks like milliseconds")
		}
		return Position{AtTimestamp, max(seconds, -maxTimestamp)}, nil
	}
	if n, ok := arg.Number(); ok {
		if n < 0 {
			return Position{BeforeEnd, -max(n, -1<<62)}, nil
		}
		return Position{AtOffset, n}, nil
	}
	text, _ := arg.Text()
	switch text {
	case "first":
		return Position{Kind: AtFirst}, nil
	case "last":
		return Position{Kind: AtLast}, nil
	case "next":
		return Position{Kind: AtNext}, nil
	case "current":
		return Position{Kind: AtCurrent}, nil
	}
	if age, err := units.ParseAge(text); err == nil {
		return Position{AtAge, int64(age)}, nil
	}
	return Position{}, arg.Refuse(`"first", "last", "next", "current", a whole number, a timestamp, or an age such as "1h"`)
}
