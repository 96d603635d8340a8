package mqttstore

import (
	"cmp"
	"strings"
	"time"

	"runnel/internal/broker/errs"
	"runnel/internal/broker/mqttstore/host"
	"runnel/internal/broker/mqttstore/terms"
	"runnel/internal/broker/queue"
	"runnel/internal/mqtt/convert"
	"runnel/internal/mqtt/packet"
	"runnel/internal/mqtt/topic"
	"runnel/internal/order"
	"runnel/internal/storage/seglog"
)

// SessionInfo describes a session at one moment.
type SessionInfo struct {
	VHost, ClientID, User string
	// Connection is the name of its client's, or "" while that is absent, which it has been for AbsentFor.
	Connection string
	AbsentFor  time.Duration
	// Persistent says that it outlives its connection: by Expiry if Expires is set, and else for ever.
	Persistent, Expires bool
	Expiry              time.Duration
	// Subscriptions are ordered by filter.
	Subscriptions []SubscriptionInfo
	// Backlog counts the messages that wait to be sent, some of which may have expired.
	// BacklogBytes is their share of the log, by its average message.
	Backlog, BacklogBytes int64
	InFlight              int
	// Dropped counts what a full disk has taken since the start, and the QoS 0 messages for which this connection was too slow.
	Dropped int64
}

// SubscriptionInfo describes a subscription.
type SubscriptionInfo struct {
	Filter string
	QoS    byte
	// SharedBacklog is that of a shared subscription, which all its members show.
	SharedBacklog int64
}

// Sessions describes them all, by client ID. It reads no file.
func (s *Store) Sessions() []SessionInfo {
	stats, sessions := s.messages.log.Stats(), s.allSessions()
	infos := make([]SessionInfo, len(sessions))
	for i, each := range sessions {
		infos[i] = s.describe(each)
		infos[i].BacklogBytes = int64(float64(infos[i].Backlog) * float64(stats.DiskBytes) / float64(max(stats.Records, 1)))
	}
	order.Sort(infos, func(a, b SessionInfo) int { return strings.Compare(a.ClientID, b.ClientID) })
	return infos
}

func (s *Store) describe(of *session) SessionInfo {
	of.mu.Lock()
	defer of.mu.Unlock()
	info := SessionInfo{VHost: s.env.VHost, ClientID: of.clientID, User: of.user, Persistent: of.expiry != 0, InFlight: len(of.inFlight.List)}
	if millis, ends := s.expiryMillis(of.expiry); ends {
		info.Expires, info.Expiry = true, time.Duration(millis)*time.Millisecond
	}
	if c := of.client.Load(); c != nil {
		info.Connection, info.Dropped = c.options.Name, c.dropped.Load()
	} else if of.leftAt != 0 {
		info.AbsentFor = time.Duration(s.env.Now()-of.leftAt) * time.Millisecond
	}
	for _, sub := range of.subscriptions {
		described := SubscriptionInfo{Filter: sub.Filter, QoS: sub.QoS}
		if sub.Kind == terms.Shared {
			described.SharedBacklog, _ = sub.member.group.backlog.Describe()
		}
		info.Subscriptions = append(info.Subscriptions, described)
	}
	order.Sort(info.Subscriptions, func(a, b SubscriptionInfo) int { return strings.Compare(a.Filter, b.Filter) })
	count, dropped := of.backlog.Describe()
	info.Backlog, info.Dropped = count, info.Dropped+dropped
	return info
}

var errDeleted = packet.AdministrativeAction.Errorf("an operator has deleted the session")

// DeleteSession ends a session durably, with its connection. A will that waits is sent.
func (s *Store) DeleteSession(clientID string) error {
	commit, err := s.deleteSession(clientID, errDeleted, func(*session) bool { return true })
	if errs.Is(err, errs.NotFound) {
		return err
	}
	if err := cmp.Or(err, s.await(commit)); err != nil {
		return s.env.StorageError("delete an MQTT session", err)
	}
	return nil
}

// DeleteSessionsOf is DeleteSession for all that a user has. They end even if that cannot be stored yet.
func (s *Store) DeleteSessionsOf(user string) error {
	var commits []*seglog.Commit
	var failure error
	why := packet.NotAuthorized.Errorf("user %s was deleted", errs.Quote(user))
	isTheirs := func(each *session) bool { return each.user == user }
	for _, each := range s.allSessions() {
		if !isTheirs(each) {
			continue
		}
		if commit, err := s.deleteSession(each.clientID, why, isTheirs); !errs.Is(err, errs.NotFound) {
			commits, failure = append(commits, commit), cmp.Or(failure, err)
		}
	}
	for _, commit := range commits {
		failure = cmp.Or(failure, s.await(commit))
	}
	return failure
}

func (s *Store) deleteSession(clientID string, why error, meant func(*session) bool) (*seglog.Commit, error) {
	for found := false; ; found = true {
		var e ending
		var holder *Client
		s.mu.Lock()
		deleted := s.sessions[clientID]
		if deleted != nil && !meant(deleted) {
			deleted = nil
		}
		if deleted != nil {
			holder = deleted.client.Load()
		}
		if deleted != nil && holder == nil {
			e = s.end(deleted)
		}
		s.mu.Unlock()
		switch {
		case holder != nil:
			holder.peer.Evict(why)
			<-holder.gone
			continue
		case deleted == nil && !found:
			return nil, errs.NotFound.Errorf("no %s", errs.Describe("MQTT session", clientID, s.env.VHost))
		}
		s.wills.Ended(clientID)
		s.deleteBookmarks(e.bookmarks)
		return e.commit, e.err
	}
}

// RetainedInfo describes a retained message.
type RetainedInfo struct {
	Topic string
	QoS   byte
	// Message has its routing key, time, AMQP properties and body.
	Message *queue.StoredMessage
}

// EachRetained passes visit those that match a filter and have not expired, oldest first, until it returns false.
// An empty filter matches all, those that start with "$" too. It begins after an offset, which may be 0.
func (s *Store) EachRetained(filter string, after int64, visit func(RetainedInfo) bool) error {
	matcher := new(terms.Terms)
	if filter != "" {
		if !topic.ValidFilter(filter) {
			return errs.Invalid.Errorf("%s is no MQTT filter: + and # must each be a whole level, and # the last", errs.Quote(filter))
		}
		matcher.Pattern = topic.PatternOf(filter)
	}
	each := func(stored *queue.StoredMessage) bool {
		var m convert.Message
		m.Read(stored.Properties)
		expired := m.ExpiryMillis != convert.NoExpiry && s.env.Left(stored.Stamp, m.ExpiryMillis) <= 0
		return expired || visit(RetainedInfo{topic.Swap(stored.RoutingKey), m.QoS, stored})
	}
	if filter == "" || topic.HasWildcard(filter) {
		return s.retained.Queue.EachCurrentFrom(after+1, matcher, each)
	}
	stored, err := s.retained.Queue.Current([]byte(matcher.Pattern))
	if stored != nil && stored.Offset > after {
		each(stored)
	}
	return err
}

// DeleteRetained removes a topic's retained message, durably. Subscribers are not told.
func (s *Store) DeleteRetained(name string) error { return s.retained.Delete(name) }

// Totals describe a store, or all of a broker's.
type Totals struct {
	Sessions, Connected, Subscriptions int
	// Backlog adds up those of the sessions and shared subscriptions.
	Backlog, Retained int64
	// These are the room that the three streams take on the disk.
	MessageBytes, SessionBytes, RetainedBytes int64
}

// AddTo adds the store's to totals. It reads no file.
func (s *Store) AddTo(totals *Totals) {
	for _, each := range s.allSessions() {
		each.mu.Lock()
		totals.Subscriptions += len(each.subscriptions)
		each.mu.Unlock()
		if each.client.Load() != nil {
			totals.Connected++
		}
		count, _ := each.backlog.Describe()
		totals.Sessions, totals.Backlog = totals.Sessions+1, totals.Backlog+count
	}
	for _, g := range s.messages.allGroups() {
		count, _ := g.backlog.Describe()
		totals.Backlog += count
	}
	kept := s.retained.Queue.Info()
	totals.Retained, totals.RetainedBytes = totals.Retained+kept.Keys, totals.RetainedBytes+kept.DiskBytes
	totals.MessageBytes += s.messages.log.Stats().DiskBytes
	totals.SessionBytes += s.journal.Log.Stats().DiskBytes
}

// Counters are for all of a broker's stores, since its start.
type Counters struct {
	Delivered int64
	// These count the deliveries that were not made: QoS 0 for a client that was too slow, messages that had expired,
	// were larger than the client takes or that it may not read, and those that storage.when_full dropped.
	DroppedSlow, DroppedExpired, DroppedTooLarge, DroppedForbidden, DroppedForRoom int64
	// StateBytes is the memory that sessions, subscriptions and wills count for now, of MaxStateBytes.
	StateBytes, MaxStateBytes int64
}

// CountersOf reads them.
func CountersOf(s *host.Shares) Counters {
	return Counters{
		Delivered: s.Delivered.Load(), DroppedSlow: s.Slow.Load(), DroppedExpired: s.Expired.Load(), DroppedTooLarge: s.TooLarge.Load(),
		DroppedForbidden: s.Forbidden.Load(), DroppedForRoom: s.NoRoom.Load(), StateBytes: s.State.Used(), MaxStateBytes: s.State.Limit,
	}
}
