package queue

import (
	"cmp"
	"slices"
	"time"

	"runnel/amqp"
	"runnel/internal/broker/args"
	"runnel/internal/storage/datadir"
)

// The values of x-queue-type. A quorum queue is a classic one that counts deliveries and syncs every message.
const (
	TypeClassic = "classic"
	TypeQuorum  = "quorum"
	TypeStream  = "stream"
)

// The values of x-overflow.
const (
	DropHead         = "drop-head"
	RejectPublish    = "reject-publish"
	RejectPublishDLX = "reject-publish-dlx"
)

// Settings are what a queue's arguments mean. A number that was not given is [args.Unset].
// They are replaced whole, never changed.
type Settings struct {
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

	// Retention is what a stream keeps by all its sources, the config included.
	Retention Retention
	// Arguments are those declared, with an operator's changes applied.
	Arguments amqp.Table

	sources *Sources
	// own is what Arguments alone mean, and fromPolicies what has taken their place.
	own          *Settings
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

func (s *Settings) retention(sources *Sources) Retention {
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
func (s *Settings) IsStream() bool { return s.Type == TypeStream }

// Ages reports whether the mere passing of time may drop segments or delete the queue.
func (s *Settings) Ages() bool {
	return s.ExpiresMillis != args.Unset || s.Retention.MaxAge > 0 || len(s.Retention.RetainFor) > 0
}

// levelFor returns the number of the log for messages of a priority.
func (s *Settings) levelFor(priority uint8) int {
	return int(s.MaxPriority - min(int64(priority), s.MaxPriority))
}

// PriorityOf returns the priority of the messages in a log.
func (s *Settings) PriorityOf(level int) int64 { return s.MaxPriority - int64(level) }

// FolderOf returns a log's folder within the queue's.
func (s *Settings) FolderOf(level int) string {
	if s.IsStream() && level == CopiesLevel {
		return datadir.KeysFolder
	}
	return datadir.PriorityFolder(s.PriorityOf(level))
}
