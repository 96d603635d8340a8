package broker

import (
	"runnel/amqp"
	"runnel/internal/broker/access"
)

// Access returns the users and permissions, to read and to log in with. Changes
// go through the broker, and are durable when they return.
func (b *Broker) Access() *access.Directory { return b.access }

// accessStore writes definitions for a holder of definitionsMu. Its errors are for clients.
type accessStore struct {
	broker *Broker
	action string
}

func (s accessStore) Put(key string, value []byte) error {
	err := s.broker.repair()
	if err == nil {
		err = s.broker.definitions.Put(key, value)
	}
	return s.explain(err)
}

func (s accessStore) Delete(key string) error {
	return s.explain(s.broker.definitions.Delete(key))
}

func (s accessStore) explain(err error) error {
	if err == nil {
		return nil
	}
	return s.broker.storageError(s.action, err)
}

// PutUser adds a user, with no permissions, or replaces one's password and tags.
// Its connections stay open.
func (b *Broker) PutUser(user access.User) (created bool, err error) {
	if err := user.Validate(); err != nil {
		return false, err
	}
	b.definitionsMu.Lock()
	defer b.definitionsMu.Unlock()
	_, exists := b.access.User(user.Name)
	if limit := b.config.Limits.MaxUsers; !exists && b.access.UserCount() >= limit {
		return false, refusal("cannot add user %s: the broker has %d users (limits.max_users)", quoted(user.Name), limit)
	}
	return !exists, b.access.PutUser(accessStore{b, "store a user"}, user)
}

// DeleteUser removes a user with its permissions, and closes its connections.
func (b *Broker) DeleteUser(name string) error {
	defer b.reviewSessions(name)
	b.definitionsMu.Lock()
	defer b.definitionsMu.Unlock()
	if _, exists := b.access.User(name); !exists {
		return noUser(name)
	}
	return b.access.DeleteUser(accessStore{b, "delete a user"}, name)
}

// PutPermission sets what a user may do in a virtual host, on open connections too.
func (b *Broker) PutPermission(p access.Permission) (created bool, err error) {
	if err := p.Validate(); err != nil {
		return false, err
	}
	defer b.reviewSessions(p.User)
	b.definitionsMu.Lock()
	defer b.definitionsMu.Unlock()
	if err := b.checkUserAndVHost(p.User, p.VHost); err != nil {
		return false, err
	}
	_, exists := b.access.Permission(p.User, p.VHost)
	return !exists, b.access.PutPermission(accessStore{b, "store a permission"}, p)
}

// checkUserAndVHost says which is missing. The caller holds definitionsMu.
func (b *Broker) checkUserAndVHost(user, vhost string) error {
	if _, exists := b.access.User(user); !exists {
		return noUser(user)
	}
	if v, exists := b.VHost(vhost); !exists || v.deleted.Load() {
		return noVHost(vhost)
	}
	return nil
}

// DeletePermission shuts a user out of a virtual host, and closes its connections to it.
func (b *Broker) DeletePermission(user, vhost string) error {
	defer b.reviewSessions(user)
	b.definitionsMu.Lock()
	defer b.definitionsMu.Unlock()
	if _, exists := b.access.Permission(user, vhost); !exists {
		return amqp.Errorf(amqp.NotFound, "user %s has no permission in vhost %s", quoted(user), quoted(vhost))
	}
	return b.access.DeletePermission(accessStore{b, "delete a permission"}, user, vhost)
}

func noUser(name string) error { return amqp.Errorf(amqp.NotFound, "no user %s", quoted(name)) }
