package plan

import (
	"cmp"

	"runnel/internal/broker/access"
	"runnel/internal/broker/args"
	"runnel/internal/broker/dedup"
	"runnel/internal/broker/errs"
	"runnel/internal/broker/policy"
	"runnel/internal/broker/schema"
	"runnel/internal/broker/settings"
	"runnel/internal/config"
	"runnel/internal/units"
)

// Rules judge new definitions, for a lone declare and for an import alike.
type Rules struct {
	catalog Catalog
	access  *access.Directory
	limits  *config.Limits
	// importing chooses the words for a limit.
	importing bool

	// The rest is what an import has accepted and not yet made, which counts as if it had.
	newVHosts          map[string]bool
	newUsers           map[string]struct{}
	newTopics          map[userIn]int
	newBuiltIns        map[nameIn]Exchange
	newExchanges       map[nameIn]Exchange
	newQueues          map[nameIn]Queue
	newBindings        map[schema.Bound]bool
	newBytes           int64
	newPermissionBytes int64
}

// NewRules returns those for a lone change.
func NewRules(catalog Catalog, users *access.Directory, limits *config.Limits) *Rules {
	return &Rules{catalog: catalog, access: users, limits: limits}
}

type (
	userIn struct{ user, vhost string }
	nameIn struct{ name, vhost string }
)

// checkLimit refuses one more of something, of which there are count.
func (r *Rules) checkLimit(action, things string, count, limit int) error {
	switch {
	case count < limit:
		return nil
	case r.importing:
		return errs.Invalid.Errorf("the broker would have more than %d %s (limits.max_%[2]s)", limit, things)
	}
	return errs.Invalid.Errorf("cannot %s: the broker has %d %s (limits.max_%[3]s)", action, limit, things)
}

// AdmitVHost reports whether a virtual host exists and, if not, why it may not.
func (r *Rules) AdmitVHost(info schema.VHost) (exists bool, err error) {
	if err := info.Validate(); err != nil {
		return false, err
	}
	if r.checkVHost(info.Name) == nil {
		return true, nil
	}
	return false, r.checkLimit("add vhost "+errs.Quote(info.Name), "vhosts", r.catalog.Usage().VHosts+len(r.newVHosts), r.limits.MaxVHosts)
}

func (r *Rules) hasUser(name string) bool {
	_, isNew := r.newUsers[name]
	_, exists := r.access.User(name)
	return exists || isNew
}

// AdmitUser is like AdmitVHost.
func (r *Rules) AdmitUser(user access.User) (exists bool, err error) {
	if err := user.Validate(); err != nil {
		return false, err
	}
	if r.hasUser(user.Name) {
		return true, nil
	}
	return false, r.checkLimit("add user "+errs.Quote(user.Name), "users", r.access.UserCount()+len(r.newUsers), r.limits.MaxUsers)
}

// CheckUserIn says whether the user or the virtual host of a permission is missing.
func (r *Rules) CheckUserIn(user, vhost string) error {
	if !r.hasUser(user) {
		return NoUser(user)
	}
	return r.checkVHost(vhost)
}

// AdmitTopicPermission is like AdmitVHost, for one that is valid.
func (r *Rules) AdmitTopicPermission(p access.TopicPermission) (exists bool, err error) {
	current := r.access.TopicPermissionsOf(p.User, p.VHost)
	growth := p.Cost()
	if i := access.IndexOfExchange(current, p.Exchange); i >= 0 {
		exists, growth = true, growth-current[i].Cost()
	}
	if !exists && len(current)+r.newTopics[userIn{p.User, p.VHost}] >= access.MaxTopicPermissions {
		return false, errs.Invalid.Errorf("a user can have at most %d topic permissions in a vhost", access.MaxTopicPermissions)
	}
	return exists, r.AdmitPermissionBytes(growth)
}

func (r *Rules) checkVHost(name string) error {
	if _, exists := r.catalog.VHost(name); !exists && !r.newVHosts[name] {
		return schema.NoVHost(name)
	}
	return nil
}

func (r *Rules) exchange(vhost, name string) Exchange {
	return cmp.Or(r.catalog.Exchange(vhost, name), r.newBuiltIns[nameIn{name, vhost}], r.newExchanges[nameIn{name, vhost}])
}

func (r *Rules) queue(vhost, name string) Queue {
	return cmp.Or(r.catalog.Queue(vhost, name), r.newQueues[nameIn{name, vhost}])
}

// AdmitExchange says why there is no room for a new one.
func (r *Rules) AdmitExchange(x *schema.Exchange) error {
	action := "declare exchange " + errs.Quote(x.Name)
	if err := r.checkLimit(action, "exchanges", r.catalog.Usage().Exchanges+len(r.newExchanges), r.limits.MaxExchanges); err != nil {
		return err
	}
	if err := x.Dedup.CheckSize(r.limits.CacheBytes()); err != nil {
		return err
	}
	return r.admitBytes(action, x.Cost(dedup.New(x.Dedup, r.limits.CacheBytes()).Bytes()))
}

// AdmitQueue is like AdmitExchange.
func (r *Rules) AdmitQueue(q *schema.Queue, resolved *settings.Queue) error {
	action := "declare queue " + errs.Quote(q.Name)
	if err := r.checkLimit(action, "queues", r.catalog.Usage().Queues+len(r.newQueues), r.limits.MaxQueues); err != nil {
		return err
	}
	if err := resolved.Dedup.CheckSize(r.limits.CacheBytes()); err != nil {
		return err
	}
	return r.admitBytes(action, q.Cost(resolved.MaxPriority, dedup.New(resolved.Dedup, r.limits.CacheBytes()).Bytes()))
}

// FindBinding finds the ends of a binding. If one is missing, the error is [errs.NotFound].
func (r *Rules) FindBinding(vhost string, named *schema.Binding) (schema.Bound, error) {
	if err := args.CheckSize(named.Arguments); err != nil {
		return schema.Bound{}, err
	}
	b := schema.Bound{
		Source: r.exchange(vhost, named.Source).Exchange, ToExchange: named.ToExchange,
		RoutingKey: named.RoutingKey, Arguments: string(args.Sorted(named.Arguments)),
	}
	what := "queue"
	if named.ToExchange {
		what = "exchange"
		if x := r.exchange(vhost, named.Destination); x.Exchange != nil {
			b.Destination = &x.Declared
		}
	} else if q := r.queue(vhost, named.Destination); q.Queue != nil {
		b.Destination = &q.Declared
	}
	switch {
	case b.Source == nil:
		return b, errs.NotFound.Errorf("no %s", errs.Describe("exchange", named.Source, vhost))
	case b.Destination == nil:
		return b, errs.NotFound.Errorf("no %s", errs.Describe(what, named.Destination, vhost))
	}
	return b, nil
}

// AdmitBinding is like AdmitVHost.
func (r *Rules) AdmitBinding(b schema.Bound) (exists bool, err error) {
	if r.newBindings[b] {
		return true, nil
	}
	if exists, err := r.catalog.CheckBinding(b); exists || err != nil {
		return exists, err
	}
	if err := r.checkLimit("bind", "bindings", r.catalog.Usage().Bindings+len(r.newBindings), r.limits.MaxBindings); err != nil {
		return false, err
	}
	return false, r.admitBytes("bind", b.Cost())
}

// PutPolicy adds a policy to an edit, if it changes anything and may exist.
func (r *Rules) PutPolicy(edit *policy.Edit, p *policy.Policy) (Effect, error) {
	current := edit.Policy(p.Operator, p.VHost, p.Name)
	if err := r.checkVHost(p.VHost); err != nil || current != nil && current.Equal(p) {
		return Unchanged, err
	}
	if err := r.admitBytes("set "+p.String(), p.Cost()-current.Cost()); err != nil {
		return Unchanged, err
	}
	edit.Put(p)
	return effectOf(current != nil, false), nil
}

// PutParameter is like PutPolicy.
func (r *Rules) PutParameter(edit *policy.Edit, p policy.Parameter) (Effect, error) {
	var missing error
	if !p.Global() {
		missing = r.checkVHost(p.VHost)
	}
	current, exists := edit.Parameter(p.VHost, p.Component, p.Name)
	if err := cmp.Or(missing, p.Validate()); err != nil || exists && current.Equal(p) {
		return Unchanged, err
	}
	if err := r.admitBytes("set "+p.String(), p.Cost()-current.Cost()); err != nil {
		return Unchanged, err
	}
	edit.PutParameter(p)
	return effectOf(exists, false), nil
}

// admitBytes counts a new definition of that cost, or refuses it.
func (r *Rules) admitBytes(action string, cost int64) error {
	budget := schema.Budget(r.limits)
	if cost > 0 && r.catalog.Usage().Bytes+r.newBytes+cost > budget {
		return errs.Invalid.Errorf("cannot %s: it needs %s, and queues, exchanges, bindings and policies may take %s of the broker's memory in all (limits.memory)",
			action, units.FormatBytes(cost), units.FormatBytes(budget))
	}
	r.newBytes += cost
	return nil
}

// AdmitPermissionBytes counts what a new or changed permission adds, or refuses it.
func (r *Rules) AdmitPermissionBytes(growth int64) error {
	budget := r.limits.PermissionBytes()
	if growth > 0 && r.access.Bytes()+r.newPermissionBytes+growth > budget {
		return errs.Invalid.Errorf("cannot set the permission: it needs %s, and permissions may take %s of the broker's memory in all (limits.memory)",
			units.FormatBytes(growth), units.FormatBytes(budget))
	}
	r.newPermissionBytes += growth
	return nil
}

// NoUser is the error for one that is not there.
func NoUser(name string) error { return errs.NotFound.Errorf("no user %s", errs.Quote(name)) }
