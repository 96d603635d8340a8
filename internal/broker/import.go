package broker

import (
	"cmp"
	"slices"
	"strings"

	"runnel/internal/broker/access"
	"runnel/internal/broker/errs"
	"runnel/internal/broker/policy"
	"runnel/internal/broker/settings"
)

// Effect is what an import does about one definition.
type Effect int

const (
	Created Effect = iota
	Updated
	Unchanged
)

func effectOf(exists, same bool) Effect {
	switch {
	case !exists:
		return Created
	case same:
		return Unchanged
	}
	return Updated
}

// Import is many declares, which it checks against the broker and each other, and then
// makes with one write. Until Commit it changes nothing, and it removes nothing but policies
// and, after AtStart, the default user. Each definition must come after those that it names.
type Import struct {
	rules
	// These hold what is listed, new or not.
	vhosts      map[string]VHostInfo
	users       map[string]access.User
	permissions map[userIn]access.Permission
	topics      map[userIn][]access.TopicPermission
	// These hold what is new, in order.
	exchanges []*exchange
	queues    []*Queue
	// policies has the changes of those and of parameters, and listed the keys of all that were given.
	policies *policy.Edit
	listed   map[string]bool
	// These hold the new arguments of what exists and is to change in place, as settings without policies.
	alignedQueues    map[*Queue]*settings.Queue
	alignedExchanges map[*exchange]*settings.Exchange
	// atStart and first are set by AtStart.
	atStart, first bool
}

// BeginImport holds off all other changes to definitions until End.
func (b *Broker) BeginImport() *Import {
	b.vhosts.changeMu.Lock()
	b.catalog.mu.Lock()
	return &Import{
		rules: rules{
			broker: b, importing: true,
			newVHosts: make(map[string]*VHost), newUsers: make(map[string]struct{}), newTopics: make(map[userIn]int),
			newExchanges: make(map[nameIn]*exchange), newQueues: make(map[nameIn]*Queue), newBindings: make(map[binding]*VHost),
		},
		vhosts: make(map[string]VHostInfo), users: make(map[string]access.User),
		permissions: make(map[userIn]access.Permission), topics: make(map[userIn][]access.TopicPermission),
		policies: b.Policies().Edit(), listed: make(map[string]bool),
		alignedQueues: make(map[*Queue]*settings.Queue), alignedExchanges: make(map[*exchange]*settings.Exchange),
	}
}

// AtStart marks the import as that of the file which a broker starts with. Its
// users and permissions then apply even if they cannot be stored. first says that
// the broker has stored no user, permission or queue yet; if the file then has
// users, guest goes unless the file names it, as in RabbitMQ.
func (im *Import) AtStart() (first bool) {
	im.atStart, im.first = true, true
	for key := range im.broker.catalog.store.All() {
		if access.Owns(key) || strings.HasPrefix(key, queuePrefix) {
			im.first = false
			break
		}
	}
	return im.first
}

// End ends the import, committed or not.
func (im *Import) End() {
	im.broker.catalog.mu.Unlock()
	im.broker.vhosts.changeMu.Unlock()
}

// DropsGuest reports whether Commit will delete the user guest.
func (im *Import) DropsGuest() bool {
	_, listed := im.users[access.Guest]
	for key := range im.permissions {
		listed = listed || key.user == access.Guest
	}
	for key := range im.topics {
		listed = listed || key.user == access.Guest
	}
	return im.first && len(im.users) > 0 && !listed
}

// VHost adds a virtual host, or replaces what is defined about it.
func (im *Import) VHost(info VHostInfo) (Effect, error) {
	exists, err := im.admitVHost(info)
	if err != nil {
		return 0, err
	}
	if earlier, listed := im.vhosts[info.Name]; listed {
		return listedAgain(earlier.equal(info))
	}
	im.vhosts[info.Name] = info
	if !exists {
		im.newVHosts[info.Name] = newVHost(im.broker, info.Name)
		return Created, nil
	}
	return effectOf(true, im.broker.vhosts.byName[info.Name].Info().equal(info)), nil
}

// User adds a user, or replaces its password, tags and limits.
func (im *Import) User(user access.User) (Effect, error) {
	exists, err := im.admitUser(user)
	if err != nil {
		return 0, err
	}
	if earlier, listed := im.users[user.Name]; listed {
		return listedAgain(earlier.Equal(user))
	}
	im.users[user.Name] = user
	if !exists {
		im.newUsers[user.Name] = struct{}{}
	}
	current, _ := im.broker.access.User(user.Name)
	return effectOf(exists, current.Equal(user)), nil
}

// Permission adds or replaces a permission.
func (im *Import) Permission(p access.Permission) (Effect, error) {
	if err := cmp.Or(im.checkUserIn(p.User, p.VHost), p.Validate()); err != nil {
		return 0, err
	}
	key := userIn{p.User, p.VHost}
	if earlier, listed := im.permissions[key]; listed {
		return listedAgain(earlier == p)
	}
	current, exists := im.broker.access.Permission(p.User, p.VHost)
	if err := im.admitPermissionBytes(p.Cost() - current.Cost()); err != nil {
		return 0, err
	}
	im.permissions[key] = p
	return effectOf(exists, current == p), nil
}

// TopicPermission adds or replaces a topic permission.
func (im *Import) TopicPermission(p access.TopicPermission) (Effect, error) {
	if err := cmp.Or(im.checkUserIn(p.User, p.VHost), p.Validate()); err != nil {
		return 0, err
	}
	key := userIn{p.User, p.VHost}
	if i := indexOfExchange(im.topics[key], p.Exchange); i >= 0 {
		return listedAgain(im.topics[key][i] == p)
	}
	exists, err := im.admitTopicPermission(p)
	if err != nil {
		return 0, err
	}
	im.topics[key] = append(im.topics[key], p)
	if !exists {
		im.newTopics[key]++
	}
	return effectOf(exists, slices.Contains(im.broker.access.TopicPermissionsOf(p.User, p.VHost), p)), nil
}

const skippedReserved Skipped = "names that start with " + reservedPrefix + " are the broker's own"

// Exchange adds an exchange.
func (im *Import) Exchange(vhost string, spec *ExchangeSpec) (Effect, error) {
	v, err := im.vhost(vhost)
	if err != nil {
		return 0, err
	}
	if strings.HasPrefix(spec.Type, "x-") && !isExchangeType(spec.Type) {
		return 0, Skipped("the type " + errs.Quote(spec.Type) + " comes from a plugin; there are " + ListExchangeTypes("and"))
	}
	x, err := spec.parse(vhost)
	if err != nil {
		return 0, err
	}
	key := nameIn{x.name, vhost}
	if current := im.exchange(v, x.name); current != nil {
		resolved := cmp.Or(im.alignedExchanges[current], current.settings.Load())
		return nameTaken(current.difference(resolved, x).field, current.weakness(resolved, x), im.newExchanges[key] != nil)
	}
	if strings.HasPrefix(x.name, reservedPrefix) {
		return 0, skippedReserved
	}
	if err := im.admitExchange(x); err != nil {
		return 0, err
	}
	im.newExchanges[key], im.exchanges = x, append(im.exchanges, x)
	return Created, nil
}

// Queue adds a queue that is not exclusive.
func (im *Import) Queue(vhost string, spec *QueueSpec) (Effect, error) {
	v, err := im.vhost(vhost)
	switch {
	case err != nil:
		return 0, err
	case spec.Name == "":
		return 0, errs.Invalid.Errorf("it has no name")
	case strings.HasPrefix(spec.Name, reservedPrefix):
		return 0, skippedReserved
	}
	current := im.queue(v, spec.Name)
	wanted, resolved, err := spec.withType(im.defaultQueueType(v), current).parse(vhost)
	if err != nil {
		return 0, err
	}
	key := nameIn{spec.Name, vhost}
	if current != nil {
		if current.owner != nil {
			return 0, Unsafe("a connection has an exclusive queue of that name")
		}
		has := cmp.Or(im.alignedQueues[current], current.Settings())
		weakness := cmp.Or(has.Weakness(resolved), current.weakerFlag(&wanted.declared))
		return nameTaken(current.difference(has, wanted, resolved).field, weakness, im.newQueues[key] != nil)
	}
	q := im.broker.newQueue(wanted, v)
	if err := im.admitQueue(q); err != nil {
		return 0, err
	}
	im.newQueues[key], im.queues = q, append(im.queues, q)
	return Created, nil
}

// Bind adds a binding. If an end is missing, the error is [errs.NotFound].
func (im *Import) Bind(vhost string, named *Binding) (Effect, error) {
	v, err := im.vhost(vhost)
	if err != nil {
		return 0, err
	}
	b, err := im.findBinding(v, named)
	switch {
	case err != nil:
		return 0, err
	case named.Source == "" && !named.ToExchange && named.RoutingKey == named.Destination:
		return Unchanged, nil // every queue is bound so
	case named.touchesDefault():
		return 0, errDefaultExchange
	case !named.ToExchange && b.Destination.queue.owner != nil:
		return 0, Unsafe("its queue is exclusive to a connection")
	}
	if exists, err := im.admitBinding(b); exists || err != nil {
		return Unchanged, err
	}
	im.newBindings[*b] = v
	return Created, nil
}
