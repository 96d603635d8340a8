package access

// maxWritable bounds the exchanges that a guard remembers.
const maxWritable = 64

// Guard applies a user's current permission in one virtual host. It is for one
// goroutine at a time. A nil Guard allows everything.
type Guard struct {
	directory     *Directory
	scope         scope
	clientID      string
	administrator bool
	// version is the directory's when patterns and topics were read.
	version   uint64
	patterns  [3]pattern
	topics    topicGrants
	permitted bool
	// writable spares publishes the regular expression, and latest, one of its keys, the map.
	latest   *string
	writable map[string]*string
}

// Guard returns a guard, which allows nothing while the user has no permission.
func (d *Directory) Guard(user, vhost string) *Guard {
	return d.ClientGuard(user, vhost, "")
}

// ClientGuard is Guard for a protocol whose clients have an ID, which {client_id} then stands for.
func (d *Directory) ClientGuard(user, vhost, clientID string) *Guard {
	return &Guard{directory: d, scope: scope{user, vhost}, clientID: clientID}
}

// AdministratorGuard returns a guard that allows everything but what the user's topic permissions forbid.
func (d *Directory) AdministratorGuard(user, vhost string) *Guard {
	return &Guard{directory: d, scope: scope{user, vhost}, administrator: true}
}

// Allows reports whether the user has a right to a queue or an exchange.
func (g *Guard) Allows(right Right, name string) bool {
	if g == nil {
		return true
	}
	g.refresh()
	return g.patterns[right].allows(name)
}

// AllowsPublish is Allows for writing to an exchange. For one that it has lately
// allowed, it takes no lock and allocates nothing.
func (g *Guard) AllowsPublish(exchange []byte) bool {
	if g == nil {
		return true
	}
	g.refresh()
	if g.patterns[Write].all || g.latest != nil && *g.latest == string(exchange) {
		return true
	}
	g.latest = g.writable[string(exchange)]
	if g.latest != nil {
		return true
	}
	name := string(exchange)
	if !g.patterns[Write].allows(ExchangeName(name)) {
		return false
	}
	if g.writable == nil || len(g.writable) >= maxWritable {
		g.writable = make(map[string]*string)
	}
	g.writable[name], g.latest = &name, &name
	return true
}

// LimitsTopics reports whether the user had any topic permission at the last check.
// After AllowsPublish, it spares all other users the call to AllowsTopic.
func (g *Guard) LimitsTopics() bool { return g != nil && g.topics != nil }

// AllowsTopic reports whether the user may publish (Write) or bind (Read) with a
// routing key. It only narrows what Allows says of the exchange.
func (g *Guard) AllowsTopic(right Right, exchange string, key []byte) bool {
	if g == nil {
		return true
	}
	g.refresh()
	if granted, limited := g.topics[exchange]; limited {
		return granted.compiled()[right].allowsKey(key)
	}
	// The topic permissions may have gone with the user since Allows was asked.
	return g.permitted
}

// Version is never 0, and changes whenever the guard's answers may.
func (g *Guard) Version() uint64 { return g.directory.version.Load() }

// ExchangeName returns what permissions call an exchange.
func ExchangeName(name string) string {
	if name == "" {
		return "amq.default"
	}
	return name
}

func (g *Guard) refresh() {
	if version := g.directory.version.Load(); version != g.version {
		g.reload(version)
	}
}

func (g *Guard) reload(version uint64) {
	g.version, g.patterns, g.writable, g.latest = version, [3]pattern{}, nil, nil
	granted, topics := g.directory.grantsOf(g.scope)
	g.permitted, g.topics = granted != nil || g.administrator, topics.forClient(g.clientID)
	if g.administrator {
		g.patterns = [3]pattern{{all: true}, {all: true}, {all: true}}
	} else if granted != nil {
		g.patterns = granted.compiled()
	}
}
