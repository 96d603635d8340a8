package mqttstore

import (
	"slices"
	"sync/atomic"

	"runnel/internal/broker/mqttstore/backlog"
	"runnel/internal/broker/mqttstore/host"
	"runnel/internal/broker/mqttstore/inflight"
	"runnel/internal/broker/mqttstore/journal"
	"runnel/internal/broker/mqttstore/live"
	"runnel/internal/mqtt/topic"
	"runnel/internal/ranges"
	"runnel/internal/storage/seglog"
)

// group is a shared subscription. A message stays in its backlog until a member has finished it.
// Those from backlog.Fixed on have not been dealt to any.
type group struct {
	filter  string
	pattern topic.Pattern
	backlog backlog.Backlog
	// fan and liveTurn belong to the holder of dispatcher.appendMu.
	fan      fanState
	liveTurn int
	// members, storing and stored change under that and the backlog's lock. storing counts those whose QoS is not 0.
	members []*subscription
	storing int
	stored  bool
	// savedAt is as a session's. It changes under the backlog's lock.
	savedAt atomic.Int64

	// The backlog's lock guards these. returned holds the messages that members have given back.
	returned ranges.Set
	turn     int
	// dealings counts the times that the group was changed other than by new messages.
	dealings int64
}

// member is a session's part in a group. The lock of the group's backlog guards it.
type member struct {
	group *group
	// client is nil unless it takes messages.
	client *Client
	// claims are dealt to it, and not yet read.
	claims ranges.Set
	// reader is for other members to find out whether it may have a message. It is made when first needed.
	reader live.Reading
}

// finishedRun is messages of a group that a member has done with.
type finishedRun struct {
	group *group
	ids   ranges.Range
}

// deal gives messages to the members in turn, as far as they have room, and appends
// those that had none before. The caller holds the backlog's lock.
func (g *group) deal(woken []*Client) []*Client {
	for passed := 0; passed < len(g.members); {
		next := g.returned.First()
		if next.Len() == 0 {
			next = g.backlog.IDs.FirstFrom(g.backlog.Fixed)
		}
		if next.Len() == 0 {
			break
		}
		g.turn %= len(g.members)
		m := g.members[g.turn].member
		g.turn++
		if m.client == nil || m.claims.Len() >= int64(m.client.room.Load()) {
			passed++
			continue
		}
		if m.claims.Len() == 0 {
			woken = append(woken, m.client)
		}
		m.claims.Add(only(next.From))
		g.returned.Remove(only(next.From))
		g.backlog.Fixed, passed = max(g.backlog.Fixed, next.From+1), 0
		g.dealings++
	}
	return woken
}

func (g *group) dealAndWake() {
	var woken [8]*Client
	for _, c := range g.deal(woken[:0]) {
		c.peer.Wake()
	}
}

// attach has a member take messages, or with nil give back those that it has not read, and some more.
func (m *member) attach(c *Client, unfinished ...int64) {
	g := m.group
	g.backlog.Lock()
	defer g.backlog.Unlock()
	m.client = c
	g.returned.Merge(&m.claims)
	m.claims = ranges.Set{}
	for _, id := range unfinished {
		g.returned.Add(only(id))
	}
	g.dealings++
	g.dealAndWake()
}

// finish takes messages out of a group's backlog, of which so many were the group's. The caller holds mu.
func (s *session) finish(g *group, ids ranges.Range, own int64) {
	g.backlog.Lock()
	defer g.backlog.Unlock()
	g.backlog.Remove(ids, own)
	g.dealings++
	last := len(s.finished) - 1
	switch {
	case !g.stored:
	case last >= 0 && s.finished[last].group == g && s.finished[last].ids.To == ids.From:
		s.finished[last].ids.To = ids.To
	default:
		s.finished = append(s.finished, finishedRun{g, ids})
	}
}

// keepShared takes a member's QoS 2 deliveries out of its group, since no other member may get them.
// It does nothing unless the session's records, which then are all that names them, are durable. The caller holds its mu.
func (s *Store) keepShared(sub *subscription) {
	of := sub.session
	if done, err := journal.ResultOf(of.commit); !done || err != nil || of.savedAt != s.journal.Failures.Load() {
		return
	}
	for _, d := range of.inFlight.List {
		if d.Sub == sub && d.QoS == 2 && inGroup(&d) {
			of.finish(sub.member.group, only(d.Message), 1)
		}
	}
}

// inGroup reports whether a group still has the message in its backlog.
func inGroup(d *delivery) bool {
	if d.Origin != inflight.FromGroup || d.Sub == nil {
		return false
	}
	b := &d.Sub.member.group.backlog
	b.Lock()
	defer b.Unlock()
	return b.IDs.Has(d.Message)
}

// freeGroups keeps absent members' deliveries from making their groups too busy to be carried.
func (s *Store) freeGroups() {
	for _, g := range s.messages.allGroups() {
		g.backlog.Lock()
		members := slices.Clone(g.members)
		g.backlog.Unlock()
		for _, sub := range members {
			of := sub.session
			of.mu.Lock()
			if of.client.Load() == nil {
				s.keepShared(sub)
			}
			if len(of.finished) > 0 {
				_, _ = s.save(of) // it is logged, and the next checkpoint makes it good
			}
			of.mu.Unlock()
		}
	}
}

// passOn gives a message that one member may not read to another that may, even an absent one. It reports whether
// there is any, and whether that one has so many already that the first must wait.
func (g *group) passOn(env *host.Env, from *subscription, key []byte, id int64) (found, full bool) {
	g.backlog.Lock()
	defer g.backlog.Unlock()
	var to *member
	for i := range g.members {
		sub := g.members[(g.turn+i)%len(g.members)]
		m := sub.member
		if sub == from || to != nil && (to.client != nil || m.client == nil) {
			continue
		}
		if m.reader.Guard == nil {
			m.reader.Guard = env.Access.ClientGuard(sub.session.user, env.VHost, sub.session.clientID)
		}
		if m.reader.MayRead() && m.reader.MayReadTopic(key) {
			to = m
		}
	}
	if to == nil || to.claims.RunCount() >= MaxInFlight {
		return to != nil, to != nil
	}
	to.claims.Add(only(id))
	if to.client != nil {
		to.client.peer.Wake()
	}
	return true, false
}

// nextLive returns the member whose turn it is to get a QoS 0 message, or nil. The caller holds dispatcher.appendMu.
func (g *group) nextLive(key []byte) *subscription {
	for range g.members {
		g.liveTurn %= len(g.members)
		sub := g.members[g.liveTurn]
		g.liveTurn++
		if c := sub.session.client.Load(); c != nil && c.live.Reader.MayRead() && c.live.Reader.MayReadTopic(key) {
			return sub
		}
	}
	return nil
}

func (g *group) claims(e *seglog.Entry, id int64) bool {
	return backlog.MayBeFor(e, id, g.backlog.Serial) && g.pattern.Matches(e.Key)
}
