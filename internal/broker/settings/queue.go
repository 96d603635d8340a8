package settings

import (
	"cmp"
	"slices"
	"time"

	"runnel/amqp"
	"runnel/internal/broker/args"
	"runnel/internal/broker/dedup"
)

// The values of x-queue-type. A quorum queue is a classic one that counts deliveries and syncs every message.
const (
	TypeClassic = "classic"
	TypeQuorum  = "quorum"
	TypeStream  = "stream"
)

const defaultDeliveryLimit = 20

// The values of x-overflow.
const (
	DropHead         = "drop-head"
	RejectPublish    = "reject-publish"
	RejectPublishDLX = "reject-publish-dlx"
)

// Queue is what a queue's arguments mean. A number that was not given is [args.Unset].
// It is replaced whole, never changed.
type Queue struct {
	Type                      string
	MaxLength, MaxLengthBytes int64

	MaxAge       time.Duration
	SegmentBytes int64
	// RetainFor is sorted. It is nil if not given, and empty if it names nobody.
	RetainFor []string
	KeepLast  bool
	// Bookmark is the one that consumers use if they set no tag, or "".
	Bookmark string

	MessageTTLMillis, ExpiresMillis int64
	DeadExchange, DeadKey           args.Name
	// DeadLettersWait says that those with no route are held, not dropped.
	DeadLettersWait            bool
	Overflow                   string
	DeliveryLimit, MaxPriority int64
	SingleActive               bool
	// unlimited says that the delivery limit was given as none.
	unlimited bool
	// Delays says that it is the hidden queue of the exchange DeadExchange.
	Delays bool

	ConsumerTimeoutMillis int64
	Dedup                 dedup.Options
	// Unusable is the first fault in an argument that format 1 stored unchecked. That one has no effect.
	Unusable error

	// Retention is what a stream keeps by all its sources, the config included.
	Retention Retention
	// Arguments are those declared, with an operator's changes applied.
	Arguments amqp.Table

	sources *Sources
	// own is what Arguments alone mean, and fromPolicies what has taken their place.
	own          *Queue
	fromPolicies []Origin
}

// Retention is how much a stream keeps. Zero is no limit.
type Retention struct {
	MaxAge                    time.Duration
	MaxLength, MaxLengthBytes int64
	// RetainFor names the bookmarks whose unread messages are kept past the limits.
	// It must not be modified.
	RetainFor []string
	// KeepLast spares the newest message of each routing key.
	KeepLast bool
}

func (s *Queue) retention(sources *Sources) Retention {
	limit := func(own, byDefault int64) int64 {
		if own == args.Unset {
			return byDefault
		}
		return max(own, 1) // 0 would mean no limit
	}
	named := s.RetainFor
	if named == nil {
		named = sources.Defaults.RetainFor
	}
	retainFor := append(slices.Clone(named), sources.Awaited...)
	slices.Sort(retainFor)
	return Retention{
		MaxAge:         cmp.Or(s.MaxAge, sources.Defaults.MaxAge),
		MaxLength:      limit(s.MaxLength, sources.Defaults.MaxLength),
		MaxLengthBytes: limit(s.MaxLengthBytes, sources.Defaults.MaxLengthBytes),
		RetainFor:      slices.Compact(retainFor),
		KeepLast:       s.KeepLast,
	}
}

// IsStream reports whether reading leaves the messages in place.
func (s *Queue) IsStream() bool { return s.Type == TypeStream }

// Ages reports whether the mere passing of time may drop segments or delete the queue.
func (s *Queue) Ages() bool {
	return s.ExpiresMillis != args.Unset || s.Retention.MaxAge > 0 || len(s.Retention.RetainFor) > 0
}

// ReturnLimit returns how often a message may be requeued, or [args.Unset]. A quorum queue has RabbitMQ's
// default only with a dead-letter exchange, since its messages would otherwise be lost unasked.
func (s *Queue) ReturnLimit() int64 {
	if s.Type == TypeQuorum && s.DeadExchange.Given && s.DeliveryLimit == args.Unset && !s.unlimited {
		return defaultDeliveryLimit
	}
	return s.DeliveryLimit
}

// ForDelays returns the settings of the queue in which a delayed exchange keeps its messages.
func ForDelays(exchange string) *Queue {
	s, _ := ResolveQueue(Sources{Declared: amqp.Table(nil).With(ArgDeadExchange, amqp.String(exchange))}) // any name will do
	s.Delays = true
	return s
}
