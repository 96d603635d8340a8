package test

// exchangeFlags are the flags of a declare. The zero value is a durable exchange.
type exchangeFlags struct{ transient, autoDelete, internal bool }

func (c *client) declareExchange(name, kind string, flags exchangeFlags, args table) error {
	return c.ExchangeDeclare(name, kind, !flags.transient, flags.autoDelete, flags.internal, false, args)
}

// exchange is a declared exchange, and the channel that publishes to it.
type exchange struct {
	*client
	name string
}

func (c *client) newExchange(kind string) *exchange {
	c.t.Helper()
	return c.newFlaggedExchange(kind, exchangeFlags{}, nil)
}

func (c *client) newFlaggedExchange(kind string, flags exchangeFlags, args table) *exchange {
	c.t.Helper()
	name := c.exchangeName()
	must(c.t, c.declareExchange(name, kind, flags, args))
	return &exchange{c, name}
}

// exchangeName returns a name for an exchange that the test is going to declare.
func (c *client) exchangeName() string {
	name := uniqueName("exchange")
	c.tidyPeer(func(c *client) { _ = c.ExchangeDelete(name, false, false) })
	return name
}

// on returns the same exchange as another channel sees it.
func (e *exchange) on(c *client) *exchange { return &exchange{c, e.name} }

// bind binds a queue, and returns it.
func (e *exchange) bind(q *queue, key string, args table) *queue {
	e.t.Helper()
	must(e.t, e.QueueBind(q.name, key, e.name, false, args))
	return q
}

func (e *exchange) unbind(q *queue, key string, args table) {
	e.t.Helper()
	must(e.t, e.QueueUnbind(q.name, key, e.name, args))
}

// boundQueue declares a queue with a binding for each key.
func (e *exchange) boundQueue(keys ...string) *queue {
	e.t.Helper()
	q := e.newQueue(nil)
	for _, key := range keys {
		e.bind(q, key, nil)
	}
	return q
}

// feed binds another exchange, and returns it.
func (e *exchange) feed(destination *exchange, key string) *exchange {
	e.t.Helper()
	must(e.t, e.ExchangeBind(destination.name, key, e.name, false, nil))
	return destination
}

// put publishes persistent messages and waits until all are acked.
func (e *exchange) put(key, bodies string) {
	e.t.Helper()
	e.route(e.name, key, persistentEach(bodies)...)
}

func (e *exchange) expectRoutable(key string, want bool) {
	e.t.Helper()
	if got := !e.isReturned(e.name, key, persistent("probe")); got != want {
		e.t.Fatalf("routable with key %q: got %v, want %v", key, got, want)
	}
}

func (e *exchange) declarePassively(c *client) error {
	return c.ExchangeDeclarePassive(e.name, "direct", false, false, false, false, nil)
}

func (e *exchange) expectExists() {
	e.t.Helper()
	must(e.t, e.declarePassively(e.client))
}

func (e *exchange) awaitDeleted() {
	e.t.Helper()
	e.awaitNotFound("the exchange to go", e.declarePassively)
}

func (e *exchange) remove() {
	e.t.Helper()
	must(e.t, e.ExchangeDelete(e.name, false, false))
}
