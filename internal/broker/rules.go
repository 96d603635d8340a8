package broker

import (
	"cmp"
	"strings"

	"runnel/amqp"
	"runnel/internal/broker/access"
	"runnel/internal/broker/args"
	"runnel/internal/broker/dedup"
	"runnel/internal/broker/errs"
	"runnel/internal/config"
)

// rules judges new definitions, for a lone declare and for an import alike. Its
// user holds catalog.mu.
type rules struct {
	broker *Broker
	// importing chooses the words for a limit.
	importing bool

	// The rest is what an import has accepted and not yet made, which counts as if it had.
	newVHosts          map[string]*VHost
	newUsers           map[string]struct{}
	newTopics          map[userIn]int
	newExchanges       map[nameIn]*exchange
	newQueues          map[nameIn]*Queue
	newBindings        map[binding]*VHost
	newBytes           int64
	newPermissionBytes int64
}

type (
	userIn struct{ user, vhost string }
	nameIn struct{ name, vhost string }
)

// rules returns those for a lone change.
func (b *Broker) rules() *rules { return &rules{broker: b} }

// checkLimit refuses one more of something, of which there are count.
func (r *rules) checkLimit(action, things string, count, limit int) error {
	switch {
	case count < limit:
		return nil
	case r.importing:
		return errs.Invalid.Errorf("the broker would have more than %d %s (limits.max_%[2]s)", limit, things)
	}
	return errs.Invalid.Errorf("cannot %s: the broker has %d %s (limits.max_%[3]s)", action, limit, things)
}

func (r *rules) limits() *config.Limits { return &r.broker.shared.Config.Limits }

func (r *rules) vhost(name string) (*VHost, error) {
	existing, _ := r.broker.VHost(name)
	v := cmp.Or(existing, r.newVHosts[name])
	if v == nil {
		return nil, noVHost(name)
	}
	return v, v.checkPresent()
}

// admitVHost reports whether a virtual host exists and, if not, why it may not.
func (r *rules) admitVHost(info VHostInfo) (exists bool, err error) {
	if err := info.Validate(); err != nil {
		return false, err
	}
	if v, _ := r.vhost(info.Name); v != nil {
		return true, nil
	}
	return false, r.checkLimit("add vhost "+errs.Quote(info.Name), "vhosts", len(r.broker.vhosts.byName)+len(r.newVHosts), r.limits().MaxVHosts)
}

func (r *rules) hasUser(name string) bool {
	_, isNew := r.newUsers[name]
	_, exists := r.broker.access.User(name)
	return exists || isNew
}

// admitUser is like admitVHost.
func (r *rules) admitUser(user access.User) (exists bool, err error) {
	if err := user.Validate(); err != nil {
		return false, err
	}
	if r.hasUser(user.Name) {
		return true, nil
	}
	return false, r.checkLimit("add user "+errs.Quote(user.Name), "users", r.broker.access.UserCount()+len(r.newUsers), r.limits().MaxUsers)
}

// checkUserIn says whether the user or the virtual host of a permission is missing.
func (r *rules) checkUserIn(user, vhost string) error {
	if !r.hasUser(user) {
		return noUser(user)
	}
	_, err := r.vhost(vhost)
	return err
}

// admitTopicPermission is like admitVHost, for one that is valid.
func (r *rules) admitTopicPermission(p access.TopicPermission) (exists bool, err error) {
	current := r.broker.access.TopicPermissionsOf(p.User, p.VHost)
	growth := p.Cost()
	if i := indexOfExchange(current, p.Exchange); i >= 0 {
		exists, growth = true, growth-current[i].Cost()
	}
	if !exists && len(current)+r.newTopics[userIn{p.User, p.VHost}] >= access.MaxTopicPermissions {
		return false, errs.Invalid.Errorf("a user can have at most %d topic permissions in a vhost", access.MaxTopicPermissions)
	}
	return exists, r.admitPermissionBytes(growth)
}

func (r *rules) exchange(v *VHost, name string) *exchange {
	return cmp.Or(v.exchanges[name], r.newExchanges[nameIn{name, v.name}])
}

func (r *rules) queue(v *VHost, name string) *Queue {
	if q := v.queues[name]; q != nil && q.internal {
		return nil
	}
	return cmp.Or(v.queues[name], r.newQueues[nameIn{name, v.name}])
}

// admitExchange and admitQueue say why there is no room for a new one.
func (r *rules) admitExchange(x *exchange) error {
	action := "declare exchange " + errs.Quote(x.name)
	if err := r.checkLimit(action, "exchanges", r.broker.catalog.exchanges+len(r.newExchanges), r.limits().MaxExchanges); err != nil {
		return err
	}
	if err := x.dedup.CheckSize(r.limits().CacheBytes()); err != nil {
		return err
	}
	x.seen = dedup.New(x.dedup, r.limits().CacheBytes())
	return r.admitBytes(action, x.cost())
}

func (r *rules) admitQueue(q *Queue) error {
	action := "declare queue " + errs.Quote(q.name)
	if err := r.checkLimit(action, "queues", r.broker.catalog.queues+len(r.newQueues), r.limits().MaxQueues); err != nil {
		return err
	}
	if err := q.Settings().Dedup.CheckSize(r.limits().CacheBytes()); err != nil {
		return err
	}
	return r.admitBytes(action, q.cost())
}

// findBinding finds the ends of a binding. If one is missing, the error is [errs.NotFound].
func (r *rules) findBinding(v *VHost, named *Binding) (*binding, error) {
	if err := args.CheckSize(named.Arguments); err != nil {
		return nil, err
	}
	b := &binding{source: r.exchange(v, named.Source)}
	b.Key, b.Arguments = named.RoutingKey, string(args.Sorted(named.Arguments))
	what := "queue"
	if named.ToExchange {
		what, b.Destination.exchange = "exchange", r.exchange(v, named.Destination)
	} else {
		b.Destination.queue = r.queue(v, named.Destination)
	}
	switch {
	case b.source == nil:
		return nil, v.notFound("exchange", named.Source)
	case b.Destination == destination{}:
		return nil, v.notFound(what, named.Destination)
	}
	return b, nil
}

// admitBinding is like admitVHost.
func (r *rules) admitBinding(b *binding) (exists bool, err error) {
	if _, bound := b.source.outgoing[*b]; bound || r.newBindings[*b] != nil {
		return true, nil
	}
	if err := b.source.table.Check(b.Binding); err != nil {
		return false, err
	}
	if err := r.checkLimit("bind", "bindings", r.broker.catalog.bindings+len(r.newBindings), r.limits().MaxBindings); err != nil {
		return false, err
	}
	return false, r.admitBytes("bind", b.cost())
}

// difference is a field in which a declare differs from what exists. The zero value is none.
type difference struct {
	field             string
	received, current amqp.Value
}

func flagDifference(field string, received, current bool) difference {
	return difference{field, amqp.Bool(received), amqp.Bool(current)}
}

func argumentDifference(name string, received, current *declared) difference {
	return difference{name, args.Lookup(received.arguments, name).Value, args.Lookup(current.arguments, name).Value}
}

func (d *declared) difference(wanted *declared) difference {
	switch {
	case d.durable != wanted.durable:
		return flagDifference("durable", wanted.durable, d.durable)
	case d.autoDelete != wanted.autoDelete:
		return flagDifference("auto_delete", wanted.autoDelete, d.autoDelete)
	}
	return difference{}
}

// err returns nil if there is no difference.
func (d difference) err(subject string) error {
	if d.field == "" {
		return nil
	}
	return errs.Invalid.Errorf("inequivalent arg '%s' for %s: received %s but current is %s", d.field, subject, d.received, d.current)
}

const reservedPrefix = "amq."

func checkNotReserved(what, name string) error {
	if strings.HasPrefix(name, reservedPrefix) {
		return errs.Forbidden.Errorf("%s name %s starts with the reserved prefix '%s'", what, errs.Quote(name), reservedPrefix)
	}
	return nil
}
