package mqttstore

import (
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"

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

// session is what a client ID has, connected or not.
type session struct {
	clientID, user string
	// client is nil while it is absent. It changes under Store.mu and mu.
	client  atomic.Pointer[Client]
	backlog backlog
	// fan belongs to the holder of dispatcher.appendMu.
	fan fanState

	mu sync.Mutex
	// leftAt is when its last connection ended, on the run clock, or 0. It and expiry change under Store.mu too.
	expiry, leftAt int64
	// visits counts its connections since the start.
	visits        uint32
	subscriptions map[string]*subscription
	plain         subscriptionSet
	// others are the shared subscriptions and those to streams. retaining holds those that await retained messages.
	others, retaining []*subscription
	lastSlot          uint32
	inFlight          inFlight
	// receipts has the QoS 2 messages from the client that it has not released.
	receipts map[uint16]receipt
	// charged is what it counts for in Shares.state.
	charged int64

	// stored says that it is in the journal, and the rest is for that.
	stored bool
	// unconfirmed says that its existence or a subscription may not be durable.
	unconfirmed bool
	// changes and finished are not written yet.
	changes  changes
	finished []finishedRun
	// key is memory for that of its records.
	key [serialBytes]byte
	// savedAt is journal.failures as of its last write. If that has risen, it is written whole.
	savedAt int64
	commit  *seglog.Commit
}

// saveWhole is a savedAt that is never current.
const saveWhole = -1

func newSession(clientID, user string) *session {
	return &session{clientID: clientID, user: user, backlog: backlog{serial: newSerial()}}
}

func newSerial() uint64 { return rand.Uint64() | 1 }

func (s *session) baseCost() int64 {
	if s.stored {
		return sessionBytes + int64(len(s.clientID))
	}
	return int64(max(len(s.clientID)-sessionBytes, 0)) // its connection has paid for the rest
}

func (s *session) take(shares *Shares, bytes int64, action string) error {
	err := shares.takeState(bytes, action)
	if err == nil {
		s.charged += bytes
	}
	return err
}

// charge is take for what cannot be refused, and for giving back.
func (s *session) charge(shares *Shares, bytes int64) {
	shares.state.add(bytes)
	s.charged += bytes
}

func without[T comparable](list []T, unwanted T) []T {
	if at := slices.Index(list, unwanted); at >= 0 {
		return slices.Delete(list, at, at+1)
	}
	return list
}

// expiryMillis returns how long an absent session lasts, if not for ever.
func (e *Env) expiryMillis(expiry int64) (millis int64, ends bool) {
	if expiry == ByConfig {
		millis = e.Config.MQTT.SessionExpiry.Milliseconds()
		return millis, millis > 0
	}
	return expiry * 1000, expiry != Never
}

// timeLeft needs Store.mu or session.mu.
func (e *Env) timeLeft(s *session) (millis int64, ends bool) {
	millis, ends = e.expiryMillis(s.expiry)
	if !ends || s.leftAt == 0 {
		return millis, false
	}
	return e.left(s.leftAt, millis), true
}

// register makes a session known. The caller holds mu, or is alone.
func (s *Store) register(added *session) {
	s.sessions[added.clientID] = added
	s.env.Shares.backlogs.Add(1)
}

// watchExpiry is for a session that is absent. The caller holds mu, or is alone.
func (s *Store) watchExpiry(absent *session) {
	if _, ends := s.env.expiryMillis(absent.expiry); ends {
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
	for i := range old.inFlight.list {
		// A QoS 2 message may have arrived, so no other member gets it.
		old.settle(&old.inFlight.list[i])
	}
	for _, sub := range old.subscriptions {
		e.bookmarks = old.appendBookmark(e.bookmarks, sub)
		s.messages.unsubscribe(sub)
	}
	if old.stored {
		old.changes = old.changes[:0].with(opEnd)
	}
	e.commit, e.err = s.write(old)
	old.stored, old.subscriptions, old.others, old.retaining, old.inFlight, old.receipts = false, nil, nil, nil, inFlight{}, nil
	old.charge(s.env.Shares, -old.charged)
	s.env.Shares.backlogs.Add(-1)
	s.messages.queue.Env.TickSoon()
	return e
}

// addOffsetsTo adds those of the messages that the session keeps in the log. The caller holds mu.
func (s *session) addOffsetsTo(offsets *ranges.Set) {
	s.backlog.mu.Lock()
	s.backlog.addOffsetsTo(offsets)
	s.backlog.mu.Unlock()
	for _, d := range s.inFlight.list {
		if d.inLog() {
			offsets.Add(only(queue.OffsetOf(d.message)))
		}
	}
}
