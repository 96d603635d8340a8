package broker

import (
	"cmp"
	"slices"

	"runnel/amqp"
	"runnel/internal/broker/access"
)

var errTooManyTopicPermissions = refusal("a user can have at most %d topic permissions in a vhost", access.MaxTopicPermissions)

func indexOfExchange(permissions []access.TopicPermission, exchange string) int {
	return slices.IndexFunc(permissions, func(p access.TopicPermission) bool { return p.Exchange == exchange })
}

// PutTopicPermission limits the routing keys that a user may use on an exchange,
// on open connections too. The exchange may be declared later.
func (b *Broker) PutTopicPermission(p access.TopicPermission) (created bool, err error) {
	if err := p.Validate(); err != nil {
		return false, err
	}
	b.definitionsMu.Lock()
	defer b.definitionsMu.Unlock()
	if err := b.checkUserAndVHost(p.User, p.VHost); err != nil {
		return false, err
	}
	current := b.access.TopicPermissionsOf(p.User, p.VHost)
	created = indexOfExchange(current, p.Exchange) < 0
	if created && len(current) >= access.MaxTopicPermissions {
		return false, errTooManyTopicPermissions
	}
	return created, b.access.PutTopicPermission(accessStore{b, "store a topic permission"}, p)
}

// DeleteTopicPermission lets a user use every routing key of an exchange again.
func (b *Broker) DeleteTopicPermission(user, vhost, exchange string) error {
	b.definitionsMu.Lock()
	defer b.definitionsMu.Unlock()
	if indexOfExchange(b.access.TopicPermissionsOf(user, vhost), exchange) < 0 {
		return amqp.Errorf(amqp.NotFound, "user %s has no topic permission for exchange %s in vhost %s", quoted(user), quoted(exchange), quoted(vhost))
	}
	return b.access.DeleteTopicPermission(accessStore{b, "delete a topic permission"}, user, vhost, exchange)
}

// permitTopic checks a routing key, which only a topic exchange limits.
func (s *Session) permitTopic(right access.Right, x *exchange, key []byte) error {
	if x.kind != kindTopic || s.guard.AllowsTopic(right, x.name, key) {
		return nil
	}
	return amqp.Errorf(amqp.AccessRefused, "%s access to topic %s in %s refused for user %s",
		right, quoted(string(key)), s.vhost.describe("exchange", x.name), quoted(s.user))
}

// permitRoutingKeys checks each key that a message is routed by.
func (s *Session) permitRoutingKeys(x *exchange, message *Message) error {
	err := s.permitTopic(access.Write, x, message.Key)
	if err != nil || !message.HasCopies {
		return err
	}
	for key := range copyKeys(amqp.Properties(message.Header).Headers()) {
		if err := s.permitTopic(access.Write, x, key); err != nil {
			return err
		}
	}
	return nil
}

// permitDeadKey keeps a user from having the broker publish with a key that it may not use itself.
func (s *Session) permitDeadKey(settings *settings) error {
	if !settings.deadKey.given {
		return nil
	}
	name := settings.deadExchange.name
	s.vhost.mu.RLock()
	defer s.vhost.mu.RUnlock()
	// One that is missing may yet be declared as a topic exchange.
	x := cmp.Or(s.vhost.exchanges[name], &exchange{declared: declared{name: name}, kind: kindTopic})
	return s.permitTopic(access.Write, x, []byte(settings.deadKey.name))
}
