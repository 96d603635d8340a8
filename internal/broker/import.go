package broker

import (
	"cmp"
	"slices"
	"strings"

	"runnel/amqp"
	"runnel/internal/broker/access"
)

// Effect is what an import does about one definition.
type Effect int

const (
	Created Effect = iota
	Updated
	Unchanged
)

// Import checks many definitions against the broker and each other, and then
// makes them all with one write. Until Commit it changes nothing, and it
// removes nothing but, after AtStart, the default user. Each definition must come after those that it names.
type Import struct {
	broker      *Broker
	vhosts      map[string]*importedVHost
	users       map[string]access.User
	permissions map[[2]string]access.Permission
	// topics holds the listed topic permissions by user and virtual host, and newTopics counts the new among them.
	topics    map[[2]string][]access.TopicPermission
	newTopics map[[2]string]int
	newVHosts int
	newUsers  int
	// atStart and first are set by AtStart.
	atStart, first bool
	// These hold only what is new.
	exchanges []*exchange
	queues    []*Queue
	bindings  map[binding]*VHost
}

// importedVHost is a virtual host, perhaps a new one, with what is to be added to it.
type importedVHost struct {
	*VHost
	isNew bool
	// listed is what the import says of it, if anything.
	listed       *VHostInfo
	newExchanges map[string]*exchange
	newQueues    map[string]*Queue
}

// BeginImport holds off all other changes to definitions until End.
func (b *Broker) BeginImport() *Import {
	b.vhostChangeMu.Lock()
	b.definitionsMu.Lock()
	return &Import{
		broker: b, vhosts: make(map[string]*importedVHost), users: make(map[string]access.User),
		permissions: make(map[[2]string]access.Permission), bindings: make(map[binding]*VHost),
		topics: make(map[[2]string][]access.TopicPermission), newTopics: make(map[[2]string]int),
	}
}

// AtStart marks the import as that of the file which a broker starts with. Its
// users and permissions then apply even if they cannot be stored. first says that
// the broker has stored no user, permission or queue yet; if the file then has
// users, guest goes unless the file names it, as in RabbitMQ.
func (im *Import) AtStart() (first bool) {
	im.atStart, im.first = true, true
	for key := range im.broker.definitions.All() {
		if access.Owns(key) || strings.HasPrefix(key, queuePrefix) {
			im.first = false
			break
		}
	}
	return im.first
}

// DropsGuest reports whether Commit will delete the user guest.
func (im *Import) DropsGuest() bool {
	if _, listed := im.users[access.Guest]; listed || !im.first || len(im.users) == 0 {
		return false
	}
	for name := range im.vhosts {
		key := [2]string{access.Guest, name}
		if _, listed := im.permissions[key]; listed || im.topics[key] != nil {
			return false
		}
	}
	return true
}

// End ends the import, committed or not.
func (im *Import) End() {
	im.broker.definitionsMu.Unlock()
	im.broker.vhostChangeMu.Unlock()
}

var errListedTwice = refusal("it is listed twice, with different settings")

func effectOf(exists, same bool) Effect {
	switch {
	case !exists:
		return Created
	case same:
		return Unchanged
	}
	return Updated
}

func (im *Import) track(v *VHost, isNew bool) *importedVHost {
	tracked := &importedVHost{VHost: v, isNew: isNew, newExchanges: make(map[string]*exchange), newQueues: make(map[string]*Queue)}
	im.vhosts[v.name] = tracked
	return tracked
}

func (im *Import) vhost(name string) (*importedVHost, error) {
	if v := im.vhosts[name]; v != nil {
		return v, nil
	}
	if v, exists := im.broker.VHost(name); exists {
		return im.track(v, false), nil
	}
	return nil, noVHost(name)
}

func sameVHost(a, b VHostInfo) bool {
	return a.Description == b.Description && slices.Equal(a.Tags, b.Tags)
}

// VHost adds a virtual host, or replaces its description and tags.
func (im *Import) VHost(info VHostInfo) (Effect, error) {
	b := im.broker
	if err := info.Validate(); err != nil {
		return 0, err
	}
	v, _ := im.vhost(info.Name)
	switch limit := b.config.Limits.MaxVHosts; {
	case v == nil && len(b.vhostsByName)+im.newVHosts >= limit:
		return 0, refusal("the broker would have more than %d vhosts (limits.max_vhosts)", limit)
	case v == nil:
		im.track(newVHost(b, info.Name), true).listed = &info
		im.newVHosts++
		return Created, nil
	case v.listed == nil:
		v.listed = &info
		return effectOf(true, sameVHost(v.Info(), info)), nil
	case !sameVHost(*v.listed, info):
		return 0, errListedTwice
	}
	return Unchanged, nil
}

func sameUser(a, b access.User) bool { return a.Password == b.Password && slices.Equal(a.Tags, b.Tags) }

// User adds a user, or replaces its password and tags.
func (im *Import) User(user access.User) (Effect, error) {
	b := im.broker
	if err := user.Validate(); err != nil {
		return 0, err
	}
	if earlier, listed := im.users[user.Name]; listed {
		if !sameUser(earlier, user) {
			return 0, errListedTwice
		}
		return Unchanged, nil
	}
	current, exists := b.access.User(user.Name)
	if !exists {
		if limit := b.config.Limits.MaxUsers; b.access.UserCount()+im.newUsers >= limit {
			return 0, refusal("the broker would have more than %d users (limits.max_users)", limit)
		}
		im.newUsers++
	}
	im.users[user.Name] = user
	return effectOf(exists, sameUser(current, user)), nil
}

func (im *Import) checkUserAndVHost(user, vhost string) error {
	_, listed := im.users[user]
	if _, exists := im.broker.access.User(user); !exists && !listed {
		return noUser(user)
	}
	_, err := im.vhost(vhost)
	return err
}

// Permission adds or replaces a permission.
func (im *Import) Permission(p access.Permission) (Effect, error) {
	if err := cmp.Or(im.checkUserAndVHost(p.User, p.VHost), p.Validate()); err != nil {
		return 0, err
	}
	key := [2]string{p.User, p.VHost}
	if earlier, listed := im.permissions[key]; listed {
		if earlier != p {
			return 0, errListedTwice
		}
		return Unchanged, nil
	}
	im.permissions[key] = p
	current, exists := im.broker.access.Permission(p.User, p.VHost)
	return effectOf(exists, current == p), nil
}

// TopicPermission adds or replaces a topic permission.
func (im *Import) TopicPermission(p access.TopicPermission) (Effect, error) {
	if err := cmp.Or(im.checkUserAndVHost(p.User, p.VHost), p.Validate()); err != nil {
		return 0, err
	}
	key := [2]string{p.User, p.VHost}
	if i := indexOfExchange(im.topics[key], p.Exchange); i >= 0 {
		if im.topics[key][i] != p {
			return 0, errListedTwice
		}
		return Unchanged, nil
	}
	current := im.broker.access.TopicPermissionsOf(p.User, p.VHost)
	exists := indexOfExchange(current, p.Exchange) >= 0
	if !exists {
		if len(current)+im.newTopics[key] >= access.MaxTopicPermissions {
			return 0, errTooManyTopicPermissions
		}
		im.newTopics[key]++
	}
	im.topics[key] = append(im.topics[key], p)
	return effectOf(exists, slices.Contains(current, p)), nil
}

const skippedReserved Skipped = "names that start with " + reservedPrefix + " are the broker's own"

// Exchange adds an exchange.
func (im *Import) Exchange(vhost string, declare *amqp.ExchangeDeclare) (Effect, error) {
	b := im.broker
	v, err := im.vhost(vhost)
	if err != nil {
		return 0, err
	}
	d := declared{vhostName: vhost, name: declare.Exchange, durable: declare.Durable, autoDelete: declare.AutoDelete, arguments: declare.Arguments}
	if strings.HasPrefix(declare.Type, "x-") {
		return 0, Skipped("the type " + quoted(declare.Type) + " comes from a plugin; there are direct, fanout, topic and headers")
	}
	x, err := newExchange(d, declare.Type, declare.Internal)
	if err != nil {
		return 0, err
	}
	if current := v.exchangeNamed(x.name); current != nil {
		return differs(current.difference(x), current.weakness(x), v.newExchanges[x.name] != nil)
	}
	if strings.HasPrefix(x.name, reservedPrefix) {
		return 0, skippedReserved
	}
	if limit := b.config.Limits.MaxExchanges; b.exchangeCount+len(im.exchanges) >= limit {
		return 0, refusal("the broker would have more than %d exchanges (limits.max_exchanges)", limit)
	}
	v.newExchanges[x.name], im.exchanges = x, append(im.exchanges, x)
	return Created, nil
}

func (v *importedVHost) exchangeNamed(name string) *exchange {
	return cmp.Or(v.exchanges[name], v.newExchanges[name])
}

func (v *importedVHost) queueNamed(name string) *Queue {
	return cmp.Or(v.queues[name], v.newQueues[name])
}

// Queue adds a queue that is not exclusive.
func (im *Import) Queue(vhost string, declare *amqp.QueueDeclare) (Effect, error) {
	b := im.broker
	v, err := im.vhost(vhost)
	if err != nil {
		return 0, err
	}
	if declare.Queue == "" {
		return 0, refusal("it has no name")
	}
	if strings.HasPrefix(declare.Queue, reservedPrefix) {
		return 0, skippedReserved
	}
	settings, err := parseSettings(declare.Arguments)
	if err = cmp.Or(err, checkLasting(declare, settings.queueType)); err != nil {
		return 0, err
	}
	d := declared{vhostName: vhost, name: declare.Queue, durable: declare.Durable, autoDelete: declare.AutoDelete, arguments: declare.Arguments}
	wanted := &definition{declared: d, settings: settings}
	if current := v.queueNamed(d.name); current != nil {
		if current.owner != nil {
			return 0, Unsafe("a connection has an exclusive queue of that name")
		}
		return differs(cmp.Or(current.difference(&settings), current.flagDifference(&d)), current.weakness(wanted), v.newQueues[d.name] != nil)
	}
	if limit := b.config.Limits.MaxQueues; b.queueCount+len(im.queues) >= limit {
		return 0, refusal("the broker would have more than %d queues (limits.max_queues)", limit)
	}
	q := b.newQueue(wanted)
	q.vhost = v.VHost
	v.newQueues[d.name], im.queues = q, append(im.queues, q)
	return Created, nil
}

// Bind adds a binding. If an end is missing, the error's code is NotFound.
func (im *Import) Bind(vhost string, named *Binding) (Effect, error) {
	v, err := im.vhost(vhost)
	if err = cmp.Or(err, checkArgumentsSize(named.Arguments)); err != nil {
		return 0, err
	}
	b := binding{source: v.exchangeNamed(named.Source), routingKey: named.RoutingKey, arguments: string(sortedTable(named.Arguments))}
	kind := "queue"
	if named.ToExchange {
		kind, b.destination.exchange = "exchange", v.exchangeNamed(named.Destination)
	} else {
		b.destination.queue = v.queueNamed(named.Destination)
	}
	_, exists := im.bindings[b]
	switch {
	case b.source == nil:
		return 0, v.notFound("exchange", named.Source)
	case b.destination == destination{}:
		return 0, v.notFound(kind, named.Destination)
	case named.Source == "" && !named.ToExchange && named.RoutingKey == named.Destination:
		return Unchanged, nil // every queue is bound so
	case named.Source == "" || named.Destination == "":
		return 0, errDefaultExchange
	case !named.ToExchange && b.destination.queue.owner != nil:
		return 0, Unsafe("its queue is exclusive to a connection")
	}
	if _, bound := b.source.outgoing[b]; bound || exists {
		return Unchanged, nil
	}
	if b.source.kind == kindHeaders {
		if _, err := parseHeadersRule(&b); err != nil {
			return 0, err
		}
	}
	if limit := im.broker.config.Limits.MaxBindings; im.broker.bindingCount+len(im.bindings) >= limit {
		return 0, refusal("the broker would have more than %d bindings (limits.max_bindings)", limit)
	}
	im.bindings[b] = v.VHost
	return Created, nil
}
