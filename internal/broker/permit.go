package broker

import (
	"cmp"
	"slices"

	"runnel/internal/broker/access"
	"runnel/internal/broker/errs"
	"runnel/internal/broker/message"
	"runnel/internal/broker/schema"
	"runnel/internal/broker/settings"
)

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

func (s *Session) refuse(right access.Right, kind, name string) error {
	return errs.Forbidden.Errorf("%s access to %s refused for user %s", right, s.vhost.describe(kind, name), errs.Quote(s.user))
}

// impersonates reports whether Publish takes any user_id.
func (s *Session) impersonates() bool {
	user, _ := s.vhost.broker.access.User(s.user)
	return s.user == "" || user.Role() == access.RoleAdministrator || slices.Contains(user.Tags, access.TagImpersonator)
}

func (s *Session) checkUsable(q *Queue, name string) error {
	if q == nil {
		return s.vhost.notFound("queue", name)
	}
	return cmp.Or(q.CheckOpen(), s.checkAccess(q))
}

func (s *Session) checkAccess(q *Queue) error {
	if q.owner != nil && q.owner != s {
		return q.locked()
	}
	return nil
}

func (q *Queue) locked() error {
	return errs.Locked.Errorf("cannot obtain exclusive access to locked %s: it belongs to another connection, or exclusive differs from its first declare", q)
}

// permitTopic checks a routing key, which only a topic exchange limits.
func (s *Session) permitTopic(right access.Right, x *exchange, key []byte) error {
	if x.Routing != schema.TopicType || s.guard.AllowsTopic(right, x.Name, key) {
		return nil
	}
	return errs.Forbidden.Errorf("%s access to topic %s in %s refused for user %s",
		right, errs.Quote(string(key)), s.vhost.describe("exchange", x.Name), errs.Quote(s.user))
}

// permitPublish checks the exchange that a client names, and each key that the message is routed by.
// The caller holds VHost.mu for reading.
func (s *Session) permitPublish(x *exchange, m *message.Message) error {
	switch {
	case !s.guard.AllowsPublish(m.Exchange):
		return s.refuse(access.Write, "exchange", access.ExchangeName(string(m.Exchange)))
	case x == nil:
		return s.vhost.notFound("exchange", string(m.Exchange))
	case x.Internal:
		return errs.Forbidden.Errorf("cannot publish to internal %s", s.vhost.describe("exchange", x.Name))
	case !s.guard.LimitsTopics():
		return nil
	}
	if err := s.permitTopic(access.Write, x, m.Key); err != nil || !m.HasCopies {
		return err
	}
	for key := range message.CopyKeys(message.Headers(m.Header)) {
		if err := s.permitTopic(access.Write, x, key); err != nil {
			return err
		}
	}
	return nil
}

// permitDeadLetters checks a new queue, whose dead letters are read from it and published in the declarer's name.
func (s *Session) permitDeadLetters(name string, resolved *settings.Queue) error {
	to := resolved.DeadExchange
	if !to.Given {
		return nil
	}
	if err := cmp.Or(s.permitQueue(access.Read, name), s.permitExchange(access.Write, to.Text)); err != nil || !resolved.DeadKey.Given {
		return err
	}
	// One that is missing may yet be declared as a topic exchange.
	x := cmp.Or(s.vhost.findExchange(to.Text), &exchange{Exchange: schema.Exchange{Declared: schema.Declared{Name: to.Text}, Kind: schema.Kind{Routing: schema.TopicType}}})
	return s.permitTopic(access.Write, x, []byte(resolved.DeadKey.Text))
}

// permitAlternate checks a new exchange, which binds itself to its alternate in effect.
func (s *Session) permitAlternate(x *schema.Exchange) error {
	alternate := x.OwnSettings().OwnAlternate
	if !alternate.Given {
		return nil
	}
	return cmp.Or(s.permitExchange(access.Read, x.Name), s.permitExchange(access.Write, alternate.Text))
}

// permitBinding checks a bind or an unbind, whose ends may be missing. The caller holds catalog.mu.
func (s *Session) permitBinding(named *schema.Binding) error {
	v := s.vhost
	if named.TouchesDefault() {
		return schema.ErrDefaultExchange
	}
	permitDestination := s.permitQueue
	if named.ToExchange {
		permitDestination = s.permitExchange
	}
	source := v.exchanges[named.Source]
	if err := cmp.Or(permitDestination(access.Write, named.Destination), s.permitExchange(access.Read, named.Source), v.checkPresent()); err != nil || source == nil {
		return err
	}
	if err := s.permitTopic(access.Read, source, []byte(named.RoutingKey)); err != nil {
		return err
	}
	if q := v.queues[named.Destination]; q != nil && !named.ToExchange {
		if q.internal {
			return v.notFound("queue", q.def.Name)
		}
		return s.checkAccess(q)
	}
	return nil
}
