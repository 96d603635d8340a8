package broker

import (
	"cmp"
	"slices"

	"runnel/amqp"
	"runnel/internal/broker/access"
)

// Session is one client's use of a virtual host. It is for one goroutine at a time.
type Session struct {
	vhost  *VHost
	router router
	// guard is nil, and user empty, in a session that may do everything.
	guard  *access.Guard
	user   string
	client Client
	// uplink is set if the client is one.
	uplink *uplinkPeer
	// owned holds its exclusive queues. Broker.definitionsMu guards it.
	owned map[*Queue]struct{}
}

// Client is the connection behind a session.
type Client interface {
	// AccessChanged says that Session.Revoked or Session.CheckRead may have a new
	// answer. It is called from any goroutine, with no lock of the broker's held.
	AccessChanged(*Session)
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
// client may be nil for a session that consumes nothing for long.
func (b *Broker) Connect(user, vhost string, client Client) (*Session, error) {
	v, exists := b.VHost(vhost)
	if !exists {
		return nil, amqp.Errorf(amqp.NotAllowed, "vhost %q not found", vhost)
	}
	s := &Session{vhost: v, guard: b.access.Guard(user, vhost), user: user, client: client}
	b.sessionsMu.Lock()
	defer b.sessionsMu.Unlock()
	// Under the lock, a change either shows here or finds the session.
	if s.Revoked() != nil {
		return nil, amqp.Errorf(amqp.NotAllowed, "access to vhost %s refused for user %s, who has no permission there", quoted(vhost), quoted(user))
	}
	if client != nil {
		b.sessions[s] = struct{}{}
	}
	return s, nil
}

// Close deletes the session's exclusive queues.
func (s *Session) Close() {
	b := s.vhost.broker
	b.sessionsMu.Lock()
	delete(b.sessions, s)
	b.sessionsMu.Unlock()
	b.definitionsMu.Lock()
	owned := s.owned
	s.owned = nil
	b.definitionsMu.Unlock()
	for q := range owned {
		_, _ = q.delete(conditions{}) // an exclusive queue is not stored, so nothing can fail
	}
}

// Revoked returns why the session must end, or nil. Any goroutine may call it.
func (s *Session) Revoked() *amqp.Error {
	v := s.vhost
	if v.deleted.Load() {
		return amqp.Errorf(amqp.ConnectionForced, "vhost %s was deleted", quoted(v.name))
	}
	if _, allowed := v.broker.access.Permission(s.user, v.name); allowed || s.guard == nil {
		return nil
	}
	if _, exists := v.broker.access.User(s.user); !exists {
		return amqp.Errorf(amqp.ConnectionForced, "user %s was deleted", quoted(s.user))
	}
	return amqp.Errorf(amqp.ConnectionForced, "the permission of user %s in vhost %s was removed", quoted(s.user), quoted(v.name))
}

// CheckRead returns why a consumer of a queue must stop, or nil. Any goroutine may call it.
func (s *Session) CheckRead(queue string) *amqp.Error {
	if s.guard == nil || s.vhost.broker.access.Guard(s.user, s.vhost.name).Allows(access.Read, queue) {
		return nil
	}
	return amqp.Errorf(amqp.ConnectionForced, "user %s may no longer read %s", quoted(s.user), s.vhost.describe("queue", queue))
}

func (b *Broker) sessionsWhere(chosen func(*Session) bool) []*Session {
	b.sessionsMu.Lock()
	defer b.sessionsMu.Unlock()
	var sessions []*Session
	for s := range b.sessions {
		if chosen(s) {
			sessions = append(sessions, s)
		}
	}
	return sessions
}

// reviewSessions tells a user's connections of a change. The caller holds no lock.
func (b *Broker) reviewSessions(user string) {
	for _, s := range b.sessionsWhere(func(s *Session) bool { return s.user == user }) {
		s.client.AccessChanged(s)
	}
}

func (s *Session) permitQueue(right access.Right, name string) error {
	if s.guard.Allows(right, name) {
		return nil
	}
	return s.refuse(right, "queue", name)
}

func (s *Session) permitExchange(right access.Right, name string) error {
	if s.guard.Allows(right, access.ExchangeName(name)) {
		return nil
	}
	return s.refuse(right, "exchange", access.ExchangeName(name))
}

// impersonates reports whether Publish takes any user_id.
func (s *Session) impersonates() bool {
	user, _ := s.vhost.broker.access.User(s.user)
	return s.user == "" || user.Role() == access.RoleAdministrator || slices.Contains(user.Tags, access.TagImpersonator)
}

func (s *Session) refuse(right access.Right, kind, name string) error {
	return amqp.Errorf(amqp.AccessRefused, "%s access to %s refused for user %s", right, s.vhost.describe(kind, name), quoted(s.user))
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
	q, err := s.Queue(name)
	if err == nil && q.IsStream() {
		err = s.permitQueue(access.Configure, name)
	}
	if err != nil {
		return 0, err
	}
	return q.Purge()
}

func (s *Session) checkUsable(q *Queue, name string) error {
	if q == nil {
		return s.vhost.notFound("queue", name)
	}
	return cmp.Or(q.checkOpen(), s.checkAccess(q))
}

func (s *Session) checkAccess(q *Queue) error {
	if q.owner != nil && q.owner != s {
		return q.locked()
	}
	return nil
}

func (q *Queue) locked() error {
	return amqp.Errorf(amqp.ResourceLocked, "cannot obtain exclusive access to locked %s: it belongs to another connection, or exclusive differs from its first declare", q)
}
