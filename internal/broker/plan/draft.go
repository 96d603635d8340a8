package plan

import (
	"cmp"
	"slices"
	"strings"

	"runnel/internal/broker/access"
	"runnel/internal/broker/errs"
	"runnel/internal/broker/policy"
	"runnel/internal/broker/schema"
	"runnel/internal/broker/settings"
	"runnel/internal/storage/definitions"
)

// Draft is many declares, which it checks against the broker and each other, so that one
// write can make them. It removes nothing but policies and, after AtStart, the default
// user. Each definition must come after those that it names.
type Draft struct {
	Rules
	store *definitions.Store
	// These hold what is listed, new or not.
	VHosts      map[string]schema.VHost
	users       map[string]access.User
	permissions map[userIn]access.Permission
	topics      map[userIn][]access.TopicPermission
	// These hold what is new, in order.
	Exchanges []*schema.Exchange
	Queues    []*schema.Queue
	Bindings  []schema.Bound
	// Policies has the changes of those and of parameters, and listed the keys of all that were given.
	Policies *policy.Edit
	listed   map[string]bool
	// These hold the new arguments of what exists and is to change in place, as settings without policies.
	AlignedQueues    map[*schema.Queue]*settings.Queue
	AlignedExchanges map[*schema.Exchange]*settings.Exchange
	// atStart and first are set by AtStart.
	atStart, first bool
}

// NewDraft starts from a broker's rules, its stored definitions and its policies.
func NewDraft(rules *Rules, store *definitions.Store, policies *policy.Set) *Draft {
	return &Draft{
		Rules: Rules{
			catalog: rules.catalog, access: rules.access, limits: rules.limits, importing: true,
			newVHosts: make(map[string]bool), newUsers: make(map[string]struct{}), newTopics: make(map[userIn]int),
			newBuiltIns: make(map[nameIn]Exchange), newExchanges: make(map[nameIn]Exchange),
			newQueues: make(map[nameIn]Queue), newBindings: make(map[schema.Bound]bool),
		},
		store: store, VHosts: make(map[string]schema.VHost), users: make(map[string]access.User),
		permissions: make(map[userIn]access.Permission), topics: make(map[userIn][]access.TopicPermission),
		Policies: policies.Edit(), listed: make(map[string]bool),
		AlignedQueues: make(map[*schema.Queue]*settings.Queue), AlignedExchanges: make(map[*schema.Exchange]*settings.Exchange),
	}
}

// AtStart marks the import as that of the file which a broker starts with. Its
// users and permissions then apply even if they cannot be stored. first says that
// the broker has stored no user, permission or queue yet; if the file then has
// users, guest goes unless the file names it, as in RabbitMQ.
func (d *Draft) AtStart() (first bool) {
	d.atStart, d.first = true, true
	for key := range d.store.All() {
		if access.Owns(key) || schema.IsQueueKey(key) {
			d.first = false
			break
		}
	}
	return d.first
}

// IsAtStart reports whether AtStart was called.
func (d *Draft) IsAtStart() bool { return d.atStart }

// ListsPermission reports whether it sets what a user may do in a virtual host.
func (d *Draft) ListsPermission(user, vhost string) bool {
	_, listed := d.permissions[userIn{user, vhost}]
	return listed
}

// DropsGuest reports whether the import deletes the user guest.
func (d *Draft) DropsGuest() bool {
	_, listed := d.users[access.Guest]
	for key := range d.permissions {
		listed = listed || key.user == access.Guest
	}
	for key := range d.topics {
		listed = listed || key.user == access.Guest
	}
	return d.first && len(d.users) > 0 && !listed
}

// VHost adds a virtual host, or replaces what is defined about it.
func (d *Draft) VHost(info schema.VHost) (Effect, error) {
	exists, err := d.AdmitVHost(info)
	if err != nil {
		return 0, err
	}
	if earlier, listed := d.VHosts[info.Name]; listed {
		return listedAgain(earlier.Equal(info))
	}
	d.VHosts[info.Name] = info
	if !exists {
		d.newVHosts[info.Name] = true
		for _, x := range schema.BuiltInExchanges(info.Name) {
			d.newBuiltIns[nameIn{x.Name, x.VHost}] = Exchange{x, x.OwnSettings()}
		}
		return Created, nil
	}
	current, _ := d.catalog.VHost(info.Name)
	return effectOf(true, current.Equal(info)), nil
}

// User adds a user, or replaces its password, tags and limits.
func (d *Draft) User(user access.User) (Effect, error) {
	exists, err := d.AdmitUser(user)
	if err != nil {
		return 0, err
	}
	if earlier, listed := d.users[user.Name]; listed {
		return listedAgain(earlier.Equal(user))
	}
	d.users[user.Name] = user
	if !exists {
		d.newUsers[user.Name] = struct{}{}
	}
	current, _ := d.access.User(user.Name)
	return effectOf(exists, current.Equal(user)), nil
}

// Permission adds or replaces a permission.
func (d *Draft) Permission(p access.Permission) (Effect, error) {
	if err := cmp.Or(d.CheckUserIn(p.User, p.VHost), p.Validate()); err != nil {
		return 0, err
	}
	key := userIn{p.User, p.VHost}
	if earlier, listed := d.permissions[key]; listed {
		return listedAgain(earlier == p)
	}
	current, exists := d.access.Permission(p.User, p.VHost)
	if err := d.AdmitPermissionBytes(p.Cost() - current.Cost()); err != nil {
		return 0, err
	}
	d.permissions[key] = p
	return effectOf(exists, current == p), nil
}

// TopicPermission adds or replaces a topic permission.
func (d *Draft) TopicPermission(p access.TopicPermission) (Effect, error) {
	if err := cmp.Or(d.CheckUserIn(p.User, p.VHost), p.Validate()); err != nil {
		return 0, err
	}
	key := userIn{p.User, p.VHost}
	if i := access.IndexOfExchange(d.topics[key], p.Exchange); i >= 0 {
		return listedAgain(d.topics[key][i] == p)
	}
	exists, err := d.AdmitTopicPermission(p)
	if err != nil {
		return 0, err
	}
	d.topics[key] = append(d.topics[key], p)
	if !exists {
		d.newTopics[key]++
	}
	return effectOf(exists, slices.Contains(d.access.TopicPermissionsOf(p.User, p.VHost), p)), nil
}

const skippedReserved Skipped = "names that start with " + schema.ReservedPrefix + " are the broker's own"

// Exchange adds an exchange.
func (d *Draft) Exchange(vhost string, spec *schema.ExchangeSpec) (Effect, error) {
	if err := d.checkVHost(vhost); err != nil {
		return 0, err
	}
	if strings.HasPrefix(spec.Type, "x-") && !schema.IsExchangeType(spec.Type) {
		return 0, Skipped("the type " + errs.Quote(spec.Type) + " comes from a plugin; there are " + schema.ListExchangeTypes("and"))
	}
	x, err := spec.Parse(vhost)
	if err != nil {
		return 0, err
	}
	key := nameIn{x.Name, vhost}
	if current := d.exchange(vhost, x.Name); current.Exchange != nil {
		has := cmp.Or(d.AlignedExchanges[current.Exchange], current.Settings)
		return nameTaken(current.Difference(has, x).Field, current.Weakness(has, x), current == d.newExchanges[key])
	}
	if strings.HasPrefix(x.Name, schema.ReservedPrefix) {
		return 0, skippedReserved
	}
	if err := d.AdmitExchange(x); err != nil {
		return 0, err
	}
	d.newExchanges[key], d.Exchanges = Exchange{x, x.OwnSettings()}, append(d.Exchanges, x)
	return Created, nil
}

// Queue adds a queue that is not exclusive.
func (d *Draft) Queue(vhost string, spec *schema.QueueSpec) (Effect, error) {
	switch err := d.checkVHost(vhost); {
	case err != nil:
		return 0, err
	case spec.Name == "":
		return 0, errs.Invalid.Errorf("it has no name")
	case strings.HasPrefix(spec.Name, schema.ReservedPrefix):
		return 0, skippedReserved
	}
	current := d.queue(vhost, spec.Name)
	wanted, wants, err := spec.WithType(d.defaultQueueType(vhost), current.Settings).Parse(vhost)
	if err != nil {
		return 0, err
	}
	key := nameIn{spec.Name, vhost}
	if current.Queue != nil {
		if current.Exclusive {
			return 0, Unsafe("a connection has an exclusive queue of that name")
		}
		has := cmp.Or(d.AlignedQueues[current.Queue], current.Settings)
		return nameTaken(current.Difference(has, wanted, wants).Field, current.Weakness(has, wanted, wants), current == d.newQueues[key])
	}
	if err := d.AdmitQueue(wanted, wants); err != nil {
		return 0, err
	}
	d.newQueues[key], d.Queues = Queue{Queue: wanted, Settings: wants}, append(d.Queues, wanted)
	return Created, nil
}

// Bind adds a binding. If an end is missing, the error is [errs.NotFound].
func (d *Draft) Bind(vhost string, named *schema.Binding) (Effect, error) {
	if err := d.checkVHost(vhost); err != nil {
		return 0, err
	}
	b, err := d.FindBinding(vhost, named)
	switch {
	case err != nil:
		return 0, err
	case named.Source == "" && !named.ToExchange && named.RoutingKey == named.Destination:
		return Unchanged, nil // every queue is bound so
	case named.TouchesDefault():
		return 0, schema.ErrDefaultExchange
	case !named.ToExchange && d.queue(vhost, named.Destination).Exclusive:
		return 0, Unsafe("its queue is exclusive to a connection")
	}
	if exists, err := d.AdmitBinding(b); exists || err != nil {
		return Unchanged, err
	}
	d.newBindings[b], d.Bindings = true, append(d.Bindings, b)
	return Created, nil
}
