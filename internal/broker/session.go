package broker

import (
	"maps"
	"slices"
	"sync"

	"runnel/internal/broker/access"
	"runnel/internal/broker/errs"
	"runnel/internal/broker/queue"
	"runnel/internal/broker/uplink"
)

// Session is one client's use of a virtual host. It is for one goroutine at a time.
type Session struct {
	vhost *VHost
	// guard is nil, and user empty, in a session that may do everything.
	guard  *access.Guard
	user   string
	client Client
	// clientID is "" unless its protocol has such.
	clientID string
	// channels counts those that are open. sessionSet.mu guards it.
	channels int
	// uplink is set if the client is one.
	uplink *uplink.Peer
	// deliversAs, unless it is empty, takes the user's place in [message.DeliveredByHeader].
	deliversAs string
	// owned holds its exclusive queues. catalog.mu guards it.
	owned map[*Queue]struct{}
}

// Client is the connection behind a session.
type Client interface {
	// AccessChanged says that Session.Revoked or Session.CheckRead may have a new
	// answer. It is called from any goroutine, with no lock of the broker's held.
	AccessChanged(*Session)
}

// sessionSet holds the sessions that have a client.
type sessionSet struct {
	mu     sync.Mutex
	all    map[*Session]struct{}
	byUser map[string]usage
	// turns are shared by their publishers.
	turns queue.Turns
}

// review tells some of them that their access may have changed. The caller holds no lock.
func (set *sessionSet) review(chosen func(*Session) bool) {
	set.mu.Lock()
	sessions := slices.Collect(maps.Keys(set.all))
	set.mu.Unlock()
	for _, s := range sessions {
		if chosen(s) {
			s.client.AccessChanged(s)
		}
	}
}

// NewSession starts a session that may do everything. The caller must close it.
func (v *VHost) NewSession() *Session {
	return &Session{vhost: v}
}

// NewAdministratorSession starts a brief session that only the user's topic
// permissions limit. The caller must close it.
func (v *VHost) NewAdministratorSession(user string) *Session {
	return &Session{vhost: v, guard: v.broker.access.AdministratorGuard(user, v.name), user: user}
}

// Connect starts a session within a user's permissions. The caller must close it.
// client may be nil for a session that consumes nothing for long, which no limit
// counts. A limit on connections refuses the others as [errs.Exhausted].
func (b *Broker) Connect(user, vhost string, client Client) (*Session, error) {
	return b.ConnectClient(user, vhost, "", client)
}

// ConnectClient is Connect for a protocol whose clients have an ID, which topic permissions may name.
func (b *Broker) ConnectClient(user, vhost, clientID string, client Client) (*Session, error) {
	v, exists := b.VHost(vhost)
	if !exists {
		return nil, errs.NoEntry.Errorf("vhost %q not found", vhost)
	}
	s := &Session{vhost: v, guard: b.access.ClientGuard(user, vhost, clientID), user: user, client: client, clientID: clientID}
	b.sessions.mu.Lock()
	defer b.sessions.mu.Unlock()
	// Under the lock, a change either shows here or finds the session.
	if s.Revoked() != nil {
		return nil, errs.NoEntry.Errorf("access to vhost %s refused for user %s, who has no permission there", errs.Quote(vhost), errs.Quote(user))
	}
	if client != nil {
		if err := b.sessions.join(s); err != nil {
			return nil, err
		}
	}
	return s, nil
}

// VHost returns the session's virtual host.
func (s *Session) VHost() *VHost { return s.vhost }

// Close deletes the session's exclusive queues.
func (s *Session) Close() {
	b := s.vhost.broker
	b.sessions.leave(s)
	b.catalog.mu.Lock()
	owned := s.owned
	s.owned = nil
	b.catalog.mu.Unlock()
	for q := range owned {
		_, _ = q.delete(queue.Conditions{}) // an exclusive queue is not stored, so nothing can fail
	}
}

// Revoked returns why the session must end, or nil. Any goroutine may call it.
func (s *Session) Revoked() error {
	v := s.vhost
	if v.deleted.Load() {
		return errs.Unavailable.Errorf("vhost %s was deleted", errs.Quote(v.name))
	}
	if _, allowed := v.broker.access.Permission(s.user, v.name); allowed || s.guard == nil {
		return nil
	}
	if _, exists := v.broker.access.User(s.user); !exists {
		return errs.Unavailable.Errorf("user %s was deleted", errs.Quote(s.user))
	}
	return errs.Unavailable.Errorf("the permission of user %s in vhost %s was removed", errs.Quote(s.user), errs.Quote(v.name))
}

// CheckRead returns why a consumer of a queue must stop, or nil. Any goroutine may call it.
func (s *Session) CheckRead(queue string) error {
	if s.guard == nil || s.vhost.broker.access.Guard(s.user, s.vhost.name).Allows(access.Read, queue) {
		return nil
	}
	return errs.Unavailable.Errorf("user %s may no longer read %s", errs.Quote(s.user), s.vhost.describe("queue", queue))
}

// Queue returns a queue that the session may read from.
func (s *Session) Queue(name string) (*Queue, error) {
	if err := s.permitQueue(access.Read, name); err != nil {
		return nil, err
	}
	q := s.vhost.findQueue(name)
	if err := s.checkUsable(q, name); err != nil {
		return nil, err
	}
	return q, nil
}

// Purge empties a queue. Readers can do that to a classic queue anyway, but not to
// a stream, so there it takes the same right as deleting.
func (s *Session) Purge(name string) (int64, error) {
	if err := s.permitQueue(access.Read, name); err != nil {
		return 0, err
	}
	q := s.vhost.findQueue(name)
	if q == nil {
		return 0, s.vhost.notFound("queue", name)
	}
	err := s.checkAccess(q)
	if err == nil && q.IsStream() {
		err = s.permitQueue(access.Configure, name)
	}
	if err != nil {
		return 0, err
	}
	return q.Purge()
}
