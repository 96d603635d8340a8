package queue

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"runnel/amqp"
	"runnel/internal/order"
)

// ReaderState says why a consumer or a bookmark is, or is not, moving.
type ReaderState string

const (
	// StateCaughtUp has nothing left to read or to acknowledge.
	StateCaughtUp ReaderState = "caught-up"
	// StateReading is being sent messages, and nothing holds it up.
	StateReading ReaderState = "reading"
	// StateUnacknowledged has been sent everything, and has not acknowledged all of it.
	StateUnacknowledged ReaderState = "unacknowledged"
	// StatePrefetchFull gets no more until it acknowledges.
	StatePrefetchFull ReaderState = "prefetch-full"
	// StateSlowSocket is not taking what is sent: the client or its network is slow.
	StateSlowSocket ReaderState = "slow-socket"
	// StateBlocked shares its connection with a blocked publisher, so its acknowledgements are not read.
	StateBlocked ReaderState = "blocked"
	// StateStandby waits for the single active consumer to leave.
	StateStandby ReaderState = "standby"
	// StatePaused gets nothing until an operator resumes its queue.
	StatePaused ReaderState = "paused"
	// StateAbsent is a bookmark that no consumer is using.
	StateAbsent ReaderState = "absent"
)

// Peer is the connection behind a consumer.
type Peer interface {
	// Describe is called from any goroutine, with none of the broker's locks held.
	Describe() PeerInfo
}

// PeerInfo is empty for a consumer inside the broker.
type PeerInfo struct {
	// Connection is the connection's name.
	Connection, User string
	Channel          int
	// Prefetch and TimeoutMillis are zero if there is no limit.
	Prefetch, TimeoutMillis int64
	SlowSocket, Blocked     bool
}

// ConsumerInfo describes a live consumer.
type ConsumerInfo struct {
	VHost, Queue, Tag string
	PeerInfo
	NoAck, Exclusive bool
	// Arguments must not be modified. Very large ones are left out.
	Arguments          amqp.Table
	State              ReaderState
	Delivered, Unacked int64

	// The rest is for streams. Tracked says that the bookmark named Tag is its own.
	Stream, Tracked bool
	// Offset is the next that it will be sent, and Lag how many messages it has
	// yet to be sent or to acknowledge, whatever its filter.
	Offset, Lag int64
}

// Consumers describes the queue's consumers, ordered by tag.
func (q *Queue) Consumers() []ConsumerInfo {
	set := &q.Env.consumers
	set.mu.Lock()
	consumers, exclusive := slices.Collect(maps.Keys(set.all)), set.exclusive
	set.mu.Unlock()
	infos := make([]ConsumerInfo, len(consumers))
	for i, c := range consumers {
		info := &infos[i]
		*info = ConsumerInfo{
			VHost: q.Env.VHost, Queue: q.Name(), Tag: c.Tag, NoAck: c.NoAck, Exclusive: exclusive, Arguments: c.arguments,
			Delivered: c.delivered.Load(), Unacked: c.unacked.Load(),
		}
		if c.peer != nil {
			info.PeerInfo = c.peer.Describe()
		}
		unsent, standby := c.describe(info)
		info.State = stateOf(info, unsent > 0, standby, c.outOfCredit.Load())
		if q.Env.Paused() && unsent > 0 && !standby {
			info.State = StatePaused
		}
	}
	order.Sort(infos, func(a, b ConsumerInfo) int {
		return cmp.Or(strings.Compare(a.Tag, b.Tag), strings.Compare(a.Connection, b.Connection), cmp.Compare(a.Channel, b.Channel))
	})
	return infos
}

func stateOf(info *ConsumerInfo, moreToSend, standby, outOfCredit bool) ReaderState {
	switch {
	case standby:
		return StateStandby
	case !moreToSend && info.Unacked == 0:
		return StateCaughtUp
	case info.SlowSocket:
		return StateSlowSocket
	case info.Blocked && !info.NoAck:
		return StateBlocked
	case !moreToSend:
		return StateUnacknowledged
	case outOfCredit:
		return StatePrefetchFull
	default:
		return StateReading
	}
}

// BookmarkInfo describes where a named reader of a stream stands.
type BookmarkInfo struct {
	VHost, Stream, Name string
	// Offset is where it resumes, and Lag how many messages the stream holds from there on.
	Offset, Lag int64
	// Missed counts the messages from Offset on that retention or a purge has taken.
	Missed int64
	// State is StateAbsent, or that of the consumer that holds it back most.
	State     ReaderState
	Consumers int
	// Retains says that retention spares what it has not read.
	Retains bool
	// Awaited says that it does not exist yet, although retention waits for it.
	Awaited bool
}

// Bookmarks describes a stream's bookmarks, ordered by name. Other queues have none.
func (q *Queue) Bookmarks() []BookmarkInfo {
	if q.Parts.Bookmarks == nil {
		return nil
	}
	infos := q.Parts.Bookmarks.ListBookmarks()
	order.Sort(infos, func(a, b BookmarkInfo) int { return strings.Compare(a.Name, b.Name) })
	if len(infos) > 0 {
		addConsumers(infos, q.Consumers())
	}
	return infos
}

func addConsumers(bookmarks []BookmarkInfo, consumers []ConsumerInfo) {
	worstLag := make([]int64, len(bookmarks))
	for i := range consumers {
		consumer := &consumers[i]
		at, found := slices.BinarySearchFunc(bookmarks, consumer.Tag, func(info BookmarkInfo, tag string) int { return strings.Compare(info.Name, tag) })
		if !found || !consumer.Tracked {
			continue
		}
		bookmark := &bookmarks[at]
		bookmark.Consumers++
		if bookmark.Consumers == 1 || bookmark.State == StateStandby || consumer.State != StateStandby && consumer.Lag > worstLag[at] {
			bookmark.State, worstLag[at] = consumer.State, consumer.Lag
		}
	}
}
