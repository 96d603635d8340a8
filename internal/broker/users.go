package broker

import (
	"runnel/internal/broker/access"
	"runnel/internal/broker/errs"
	"runnel/internal/broker/plan"
)

// Access returns the users and permissions, to read and to log in with. Changes
// go through the broker, and are durable when they return.
func (b *Broker) Access() *access.Directory { return b.access }

// accessStore writes definitions for a holder of catalog.mu. Its errors are for clients.
type accessStore struct {
	broker *Broker
	action string
}

func (s accessStore) Put(key string, value []byte) error {
	return s.explain(s.broker.catalog.put(key, value))
}

func (s accessStore) Delete(key string) error {
	return s.explain(s.broker.catalog.store.Delete(key))
}

func (s accessStore) explain(err error) error {
	if err == nil {
		return nil
	}
	return s.broker.shared.StorageError(s.action, err)
}

// PutUser adds a user, with no permissions, or replaces one's password and tags.
// Its connections stay open.
func (b *Broker) PutUser(user access.User) (created bool, err error) {
	b.catalog.mu.Lock()
	defer b.catalog.mu.Unlock()
	exists, err := b.rules().AdmitUser(user)
	if err != nil {
		return false, err
	}
	return !exists, b.access.PutUser(accessStore{b, "store a user"}, user)
}

// DeleteUser removes a user with its permissions and MQTT sessions, and closes its connections.
// The user itself goes last, so that no power cut leaves its sessions to a namesake.
func (b *Broker) DeleteUser(name string) error {
	defer b.reviewSessions(name)
	deleteSessions := func(v *VHost) { v.deleteMQTTSessions(name) }
	if err := b.deleteFromUser(name, b.access.DeletePermissionsOf); err != nil {
		return err
	}
	b.eachVHost(deleteSessions)
	if err := b.deleteFromUser(name, b.access.DeleteUser); err != nil {
		return err
	}
	b.eachVHost(deleteSessions) // of a client that was let in just before
	return nil
}

func (b *Broker) deleteFromUser(name string, remove func(access.Store, string) error) error {
	b.catalog.mu.Lock()
	defer b.catalog.mu.Unlock()
	if _, exists := b.access.User(name); !exists {
		return plan.NoUser(name)
	}
	return remove(accessStore{b, "delete a user"}, name)
}

// PutPermission sets what a user may do in a virtual host, on open connections too.
func (b *Broker) PutPermission(p access.Permission) (created bool, err error) {
	if err := p.Validate(); err != nil {
		return false, err
	}
	defer b.reviewSessions(p.User)
	b.catalog.mu.Lock()
	defer b.catalog.mu.Unlock()
	if err := b.rules().CheckUserIn(p.User, p.VHost); err != nil {
		return false, err
	}
	current, exists := b.access.Permission(p.User, p.VHost)
	if err := b.rules().AdmitPermissionBytes(p.Cost() - current.Cost()); err != nil {
		return false, err
	}
	return !exists, b.access.PutPermission(accessStore{b, "store a permission"}, p)
}

// DeletePermission shuts a user out of a virtual host, and closes its connections to it.
func (b *Broker) DeletePermission(user, vhost string) error {
	defer b.reviewSessions(user)
	b.catalog.mu.Lock()
	defer b.catalog.mu.Unlock()
	if _, exists := b.access.Permission(user, vhost); !exists {
		return errs.NotFound.Errorf("user %s has no permission in vhost %s", errs.Quote(user), errs.Quote(vhost))
	}
	return b.access.DeletePermission(accessStore{b, "delete a permission"}, user, vhost)
}

// reviewSessions tells a user's connections of a change. The caller holds no lock.
func (b *Broker) reviewSessions(user string) {
	b.sessions.review(func(s *Session) bool { return s.user == user })
}

// PutTopicPermission limits the routing keys that a user may use on an exchange,
// on open connections too. The exchange may be declared later.
func (b *Broker) PutTopicPermission(p access.TopicPermission) (created bool, err error) {
	if err := p.Validate(); err != nil {
		return false, err
	}
	b.catalog.mu.Lock()
	defer b.catalog.mu.Unlock()
	if err := b.rules().CheckUserIn(p.User, p.VHost); err != nil {
		return false, err
	}
	exists, err := b.rules().AdmitTopicPermission(p)
	if err != nil {
		return false, err
	}
	return !exists, b.access.PutTopicPermission(accessStore{b, "store a topic permission"}, p)
}

// DeleteTopicPermission lets a user use every routing key of an exchange again.
func (b *Broker) DeleteTopicPermission(user, vhost, exchange string) error {
	b.catalog.mu.Lock()
	defer b.catalog.mu.Unlock()
	if access.IndexOfExchange(b.access.TopicPermissionsOf(user, vhost), exchange) < 0 {
		return errs.NotFound.Errorf("user %s has no topic permission for exchange %s in vhost %s", errs.Quote(user), errs.Quote(exchange), errs.Quote(vhost))
	}
	return b.access.DeleteTopicPermission(accessStore{b, "delete a topic permission"}, user, vhost, exchange)
}
