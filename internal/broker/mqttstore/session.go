package mqttstore

import (
	"math"
	"slices"
	"sync"
	"sync/atomic"

	"runnel/internal/broker/mqttstore/backlog"
	"runnel/internal/broker/mqttstore/host"
	"runnel/internal/broker/mqttstore/inflight"
	"runnel/internal/broker/mqttstore/journal"
	"runnel/internal/broker/mqttstore/terms"
	"runnel/internal/broker/queue"
	"runnel/internal/ranges"
	"runnel/internal/storage/seglog"
)

// The values of a session's expiry that are not seconds.
const (
	// Never is as version 5 says it.
	Never = math.MaxUint32
	// ByConfig is for a persistent session of an earlier version, which mqtt.session_expiry ends.
	ByConfig = Never + 1
)

// What things take of the memory.
const (
	sessionBytes      = 1 << 10
	subscriptionBytes = 512
	// The levels of a filter are nodes of a tree, where the first few are mostly shared.
	levelBytes, sharedLevels = 320, 3
	receiptBytes             = 48
)

// session is what a client ID has, connected or not.
type session struct {
	clientID, user string
	// client is nil while it is absent. It changes under Store.mu and mu.
	client  atomic.Pointer[Client]
	backlog backlog.Backlog
	// fan belongs to the holder of dispatcher.appendMu.
	fan fanState

	mu sync.Mutex
	// leftAt is when its last connection ended, on the run clock, or 0. It and expiry change under Store.mu too.
	expiry, leftAt int64
	// visits counts its connections since the start.
	visits        uint32
	subscriptions map[string]*subscription
	plain         terms.Set
	// others are the shared subscriptions and those to streams. retaining holds those that await retained messages.
	others, retaining []*subscription
	lastSlot          uint32
	inFlight          inflight.Set[subscription]
	// receipts has the QoS 2 messages from the client that it has not released.
	receipts map[uint16]receipt
	// charged is what it counts for in Shares.State.
	charged int64

	// stored says that it is in the journal, and the rest is for that.
	stored bool
	// unconfirmed says that its existence or a subscription may not be durable.
	unconfirmed bool
	// changes and finished are not written yet.
	changes  journal.Changes
	finished []finishedRun
	// key is memory for that of its records.
	key [backlog.SerialBytes]byte
	// savedAt is journal.Failures as of its last write. If that has risen, it is written whole.
	savedAt int64
	commit  *seglog.Commit
}

// saveWhole is a savedAt that is never current.
const saveWhole = -1

func newSession(clientID, user string) *session {
	return &session{clientID: clientID, user: user, backlog: backlog.Backlog{Serial: backlog.NewSerial()}}
}

func (s *session) baseCost() int64 {
	if s.stored {
		return sessionBytes + int64(len(s.clientID))
	}
	return int64(max(len(s.clientID)-sessionBytes, 0)) // its connection has paid for the rest
}

func (s *session) take(shares *host.Shares, bytes int64, action string) error {
	err := shares.TakeState(bytes, action)
	if err == nil {
		s.charged += bytes
	}
	return err
}

// charge is take for what cannot be refused, and for giving back.
func (s *session) charge(shares *host.Shares, bytes int64) {
	shares.State.Add(bytes)
	s.charged += bytes
}

func only(id int64) ranges.Range { return ranges.Range{From: id, To: id + 1} }

func without[T comparable](list []T, unwanted T) []T {
	if at := slices.Index(list, unwanted); at >= 0 {
		return slices.Delete(list, at, at+1)
	}
	return list
}

// expiryMillis returns how long an absent session lasts, if not for ever.
func (s *Store) expiryMillis(expiry int64) (millis int64, ends bool) {
	if expiry == ByConfig {
		millis = s.env.Config.MQTT.SessionExpiry.Milliseconds()
		return millis, millis > 0
	}
	return expiry * 1000, expiry != Never
}

// lifeMillis is the same as one number.
func (s *Store) lifeMillis(expiry int64) int64 {
	if millis, ends := s.expiryMillis(expiry); ends {
		return millis
	}
	return math.MaxInt64
}

// timeLeft needs Store.mu or session.mu.
func (s *Store) timeLeft(of *session) (millis int64, ends bool) {
	millis, ends = s.expiryMillis(of.expiry)
	if !ends || of.leftAt == 0 {
		return millis, false
	}
	return s.env.Left(of.leftAt, millis), true
}

// register makes a session known. The caller holds mu, or is alone.
func (s *Store) register(added *session) {
	s.sessions[added.clientID] = added
	s.env.Shares.Backlogs.Add(1)
}

// watchExpiry is for a session that is absent. The caller holds mu, or is alone.
func (s *Store) watchExpiry(absent *session) {
	if _, ends := s.expiryMillis(absent.expiry); ends {
		s.expiring[absent] = struct{}{}
	}
}

// ending is what is left to do for a session that has ended.
type ending struct {
	bookmarks []bookmark
	commit    *seglog.Commit
	err       error
}

// end removes a session that has no client. The caller holds mu, and lets go of it before it deletes the bookmarks.
func (s *Store) end(old *session) (e ending) {
	old.mu.Lock()
	defer old.mu.Unlock()
	delete(s.sessions, old.clientID)
	delete(s.expiring, old)
	for i := range old.inFlight.List {
		// A QoS 2 message may have arrived, so no other member gets it.
		old.settle(&old.inFlight.List[i])
	}
	for _, sub := range old.subscriptions {
		e.bookmarks = old.appendBookmark(e.bookmarks, sub)
		s.messages.unsubscribe(sub)
	}
	if old.stored {
		old.changes = old.changes[:0].With(journal.OpEnd)
	}
	e.commit, e.err = s.write(old)
	old.stored, old.subscriptions, old.others, old.retaining, old.inFlight, old.receipts = false, nil, nil, nil, inflight.Set[subscription]{}, nil
	old.charge(s.env.Shares, -old.charged)
	s.env.Shares.Backlogs.Add(-1)
	s.messages.queue.Env.TickSoon()
	return e
}

// addOffsetsTo adds those of the messages that the session keeps in the log. The caller holds mu.
func (s *session) addOffsetsTo(offsets *ranges.Set) {
	s.backlog.Lock()
	s.backlog.AddOffsetsTo(offsets)
	s.backlog.Unlock()
	for _, d := range s.inFlight.List {
		if d.InLog() {
			offsets.Add(only(queue.OffsetOf(d.Message)))
		}
	}
}

// claims sets g, and reports whether the entry at an ID of the session's backlog is its own.
func (s *session) claims(g *terms.Grant, e *seglog.Entry, id int64) bool {
	if !backlog.MayBeFor(e, id, s.backlog.Serial) {
		return false
	}
	s.plain.Match(g, e.Key, e.Offset, backlog.IsSentBy(e, s.backlog.Serial))
	return g.Stored || g.Matched && backlog.IsCarried(e)
}
