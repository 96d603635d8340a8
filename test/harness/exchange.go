package harness

// ExchangeFlags are the flags of a declare. The zero value is a durable exchange.
type ExchangeFlags struct{ Transient, AutoDelete, Internal bool }

func (c *Client) DeclareExchange(name, kind string, flags ExchangeFlags, args Table) error {
	return c.ExchangeDeclare(name, kind, !flags.Transient, flags.AutoDelete, flags.Internal, false, args)
}

// Exchange is a declared exchange, and the channel that publishes to it.
type Exchange struct {
	*Client
	Name string
}

func (c *Client) NewExchange(kind string) *Exchange {
	c.T.Helper()
	return c.NewFlaggedExchange(kind, ExchangeFlags{}, nil)
}

func (c *Client) NewFlaggedExchange(kind string, flags ExchangeFlags, args Table) *Exchange {
	c.T.Helper()
	name := c.ExchangeName()
	must(c.T, c.DeclareExchange(name, kind, flags, args))
	return &Exchange{c, name}
}

// ExchangeName returns a name for an exchange that the test is going to declare.
func (c *Client) ExchangeName() string {
	name := UniqueName("exchange")
	c.tidyPeer(func(c *Client) { _ = c.ExchangeDelete(name, false, false) })
	return name
}

// On returns the same exchange as another channel sees it.
func (e *Exchange) On(c *Client) *Exchange { return &Exchange{c, e.Name} }

// Bind binds a queue, and returns it.
func (e *Exchange) Bind(q *Queue, key string, args Table) *Queue {
	e.T.Helper()
	must(e.T, e.QueueBind(q.Name, key, e.Name, false, args))
	return q
}

func (e *Exchange) Unbind(q *Queue, key string, args Table) {
	e.T.Helper()
	must(e.T, e.QueueUnbind(q.Name, key, e.Name, args))
}

// BoundQueue declares a queue with a binding for each key.
func (e *Exchange) BoundQueue(keys ...string) *Queue {
	e.T.Helper()
	q := e.NewQueue(nil)
	for _, key := range keys {
		e.Bind(q, key, nil)
	}
	return q
}

// Feed binds another exchange, and returns it.
func (e *Exchange) Feed(destination *Exchange, key string) *Exchange {
	e.T.Helper()
	must(e.T, e.ExchangeBind(destination.Name, key, e.Name, false, nil))
	return destination
}

// Put publishes persistent messages and waits until all are acked.
func (e *Exchange) Put(key, bodies string) {
	e.T.Helper()
	e.Route(e.Name, key, PersistentEach(bodies)...)
}

func (e *Exchange) ExpectRoutable(key string, want bool) {
	e.T.Helper()
	if got := !e.IsReturned(e.Name, key, Persistent("probe")); got != want {
		e.T.Fatalf("routable with key %q: got %v, want %v", key, got, want)
	}
}

func (e *Exchange) DeclarePassively(c *Client) error {
	return c.ExchangeDeclarePassive(e.Name, "direct", false, false, false, false, nil)
}

func (e *Exchange) ExpectExists() {
	e.T.Helper()
	must(e.T, e.DeclarePassively(e.Client))
}

func (e *Exchange) AwaitDeleted() {
	e.T.Helper()
	e.awaitNotFound("the exchange to go", e.DeclarePassively)
}

func (e *Exchange) Remove() {
	e.T.Helper()
	must(e.T, e.ExchangeDelete(e.Name, false, false))
}
