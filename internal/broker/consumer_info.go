package broker

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"runnel/amqp"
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
	// Prefetch is zero if there is no limit.
	Prefetch            int64
	SlowSocket, Blocked bool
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

// Consumers describes the consumers of all queues, ordered by virtual host, queue and tag.
func (b *Broker) Consumers() []ConsumerInfo {
	var infos []ConsumerInfo
	for _, q := range b.sortedQueues() {
		infos = append(infos, q.Consumers()...)
	}
	return infos
}

// Consumers describes the queue's consumers, ordered by tag.
func (q *Queue) Consumers() []ConsumerInfo {
	q.membersMu.Lock()
	members, exclusive := slices.Collect(maps.Keys(q.members)), q.exclusive
	q.membersMu.Unlock()
	infos := make([]ConsumerInfo, len(members))
	for i, m := range members {
		info := &infos[i]
		*info = ConsumerInfo{
			VHost: q.vhostName, Queue: q.name, Tag: m.tag, NoAck: m.noAck, Exclusive: exclusive, Arguments: m.arguments,
			Delivered: m.delivered.Load(), Unacked: m.unacked.Load(),
		}
		if m.peer != nil {
			info.PeerInfo = m.peer.Describe()
		}
		unsent, standby := q.contents.describeMember(m, info)
		info.State = stateOf(info, unsent > 0, standby, m.outOfCredit.Load())
	}
	slices.SortFunc(infos, func(a, b ConsumerInfo) int {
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

func (s *stream) describeMember(m *member, info *ConsumerInfo) (unsent int64, standby bool) {
	info.Stream, info.Tracked, info.Offset = true, m.tracked.Load(), m.offset.Load()
	if standby = m.standby.Load(); standby {
		bookmark, _ := s.tracker.file.Get(m.tag)
		info.Offset = bookmark.Offset
	}
	unsent = s.log.CountFrom(info.Offset)
	info.Lag = unsent + info.Unacked
	return unsent, standby
}

func (c *classic) describeMember(m *member, _ *ConsumerInfo) (unsent int64, standby bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.ready.Len(), c.settings.singleActive && len(c.takers) > 0 && &c.takers[0].member != m
}
