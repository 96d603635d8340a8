package queue

import (
	"runnel/internal/ranges"
	"runnel/internal/storage/diskguard"
	"runnel/internal/storage/keylog"
	"runnel/internal/storage/seglog"
	"runnel/offsets"
)

// Opener recovers the files of one kind of queue, if there are any. For a new queue it writes nothing.
type Opener func(env *Env, onDamage func(seglog.Damage)) (Parts, error)

// Parts is an open queue, as its kind has built it.
type Parts struct {
	Store     Store
	Repairer  Repairer
	Forwarder Forwarder
	// The messages are in Logs, which has one, or else in Levels.
	Logs   []*seglog.Log
	Levels Levels
	// AppendsLast has a [Batcher] write to all other queues first.
	AppendsLast bool
	// Internal says that it is the broker's own, and takes a producer's headers only from an uplink.
	Internal bool

	// The rest is nil in a kind that has no such thing.
	AckLog       *seglog.Log
	BookmarkFile *offsets.File
	Backlog      Backlog
	Reaper       Reaper
	Bookmarks    Bookmarks
	Retainer     Retainer
	Keeper       Keeper
}

// Store keeps a queue's messages. Like the other parts, it is safe for concurrent use.
type Store interface {
	// Start begins retention and expiry, once the clock runs.
	Start()
	// Append writes a batch, and tells it how each message fared. An [errs.Invalid] is
	// for messages that it has refused, and that have no confirms to say so.
	Append(b *Batch) error
	Consume(options *ConsumeOptions) (Consumer, error)
	Browse(page *Page, from Selection) error
	// Count is how many messages a new consumer could get.
	Count() int64
	// Describe fills in what only this kind knows.
	Describe(info *Info)
	Purge() (int64, error)
	// Tick does what was put off with [Env.TickSoon].
	Tick()
	// Free drops all that nobody will read again, for a disk that is full.
	Free()
	Close() error
}

// Backlog is the part of a queue from which consuming removes messages.
type Backlog interface {
	// Get is [Queue.Get].
	Get(options *ConsumeOptions) Consumer
	// Refuses reports whether it is too full to take all of so many messages.
	Refuses(count, bodyBytes int) bool
	// Drained reports whether consumers have finished all that it was given.
	Drained() bool
	// Reconfigure puts the present settings into effect. It may read the whole backlog.
	Reconfigure()
	// Redispatch follows a change of [Env.Paused].
	Redispatch()
}

// Reaper is the part that expires single messages, and sends dead letters.
type Reaper interface {
	// ExpireOverdue ends the messages whose time is up, without waiting for the background.
	ExpireOverdue()
	Unsent() UnsentDeadLetters
	// SaveUnsent makes it durable which messages are dead letters.
	SaveUnsent() error
	// KeepOnlyUnsent drops all but the dead letters of a deleted queue, and Abandon gives up on those too.
	KeepOnlyUnsent()
	Abandon()
	// Stop ends the work in the background. Other queues are still open.
	Stop()
}

// UnsentDeadLetters describes the messages that have died in a queue, and are not yet in their next.
type UnsentDeadLetters struct {
	Count int64
	// Obstacle is why some are held, or "" if all are on their way.
	Obstacle string
}

// Bookmarks is the part that remembers where named readers stand.
type Bookmarks interface {
	// Locate returns the offset at which a position lies now.
	Locate(p Position) (int64, error)
	// ListBookmarks leaves out their consumers.
	ListBookmarks() []BookmarkInfo
	// SetBookmark and DeleteBookmark are durable, and refuse a bookmark that is in use.
	SetBookmark(name string, offset int64) error
	DeleteBookmark(name string) error
	// ForwardRanges is [Forwarder].Forward for an uplink that chooses what to read.
	ForwardRanges(options *ConsumeOptions) (RangeConsumer, error)
}

// Retainer is the part that drops whole segments, read or not.
type Retainer interface {
	// ApplyRetention puts the present settings into effect.
	ApplyRetention()
	// Expire applies the age limit, and lets go of what the awaited readers have passed.
	Expire()
	// RollIfFarPastLimit is for a disk that runs low.
	RollIfFarPastLimit()
	// Oldest describes the segment that DropOldest would drop, which returns what that freed.
	Oldest() Victim
	DropOldest() diskguard.Amount
}

// Keeper is the part that can keep the last message of each routing key.
type Keeper interface {
	// Keys is nil unless it does.
	Keys() *keylog.Store
	// Copies is the log of those messages, or nil if it has never had one.
	Copies() *seglog.Log
	// BeginKeeping reads the keys of all messages, and refuses if there are too many. It comes
	// before the settings change, and [Retainer].ApplyRetention follows even if they do not.
	BeginKeeping() error
	// Hold keeps retention from dropping anything until release is called. A full disk overrules it.
	Hold() (release func())
	// Held reports whether somebody holds it, or a follower may be about to mend it.
	Held() bool
}

// Repairer is the part that takes back from a follower what damage has cost.
type Repairer interface {
	// Missing returns the offsets of a log that are lost, skipped or not used yet. It
	// leaves out all that was finished or dropped on purpose.
	Missing(level int) (ranges.Set, error)
	// NoteSkipped is for offsets that a log has passed without an append.
	NoteSkipped(level int, offsets *ranges.Set)
	// Learns reports whether a loan has news besides messages.
	Learns(loan *Loan) bool
	// Restore is [Queue.Restore]. wanted is [Queue.Lacks] for that loan.
	Restore(loan *Loan, wanted func(level int) (ranges.Set, error)) (int64, error)
}

// UplinkTagPrefix and an uplink's name make its consumer tag, and so its bookmark.
// With LiveTagSuffix after that, it is the second bookmark of one that sends new messages first.
const UplinkTagPrefix, LiveTagSuffix = "forward:", "/live"

// Forwarder is the part that uplinks read from.
type Forwarder interface {
	Forward(options *ConsumeOptions) (UplinkConsumer, error)
	// Feed is Forward for a broker that pulls the queue.
	Feed(options *ConsumeOptions) (FeedConsumer, error)
	// HasUnsent reports whether the uplink with this tag may yet send some of a log's offsets.
	HasUnsent(tag string, level int, offsets ranges.Range) bool
}

// UplinkConsumer is a consumer whose messages are numbered for another broker.
// unconfirmed holds the IDs that were read, and neither confirmed nor put back.
type UplinkConsumer interface {
	Consumer
	// MayRead is false while reading must wait for confirms.
	MayRead(unconfirmed *ranges.Set) bool
	// Number reports whether the message just read may carry a sequence number.
	Number(id int64, unconfirmed *ranges.Set) bool
	Confirm(ids ranges.Range)
	PutBack(unconfirmed *ranges.Set)
	// Lag and End are safe for concurrent use.
	Lag() Lag
	End()
}

// RangeConsumer is an UplinkConsumer that reads one range of a stream at a time.
type RangeConsumer interface {
	UplinkConsumer
	// Confine has it read only these offsets, which begin at Position or later and may be none.
	// Its bookmark passes what lies between. It ends the life of the last delivery.
	Confine(offsets ranges.Range)
	// Position is the lowest offset that it has neither read nor passed, and AtEnd says that its range ends there.
	Position() int64
	AtEnd() bool
	// Unconfirmed is the lowest offset that it has read and that is not confirmed, or else Position.
	Unconfirmed() int64
}

// Lag says how far an uplink is behind.
type Lag struct {
	// Backlog is the part of Messages that was set aside, for new ones to go first.
	Messages, Backlog int64
	// Bookmark is zero for a classic queue.
	Bookmark int64
}
