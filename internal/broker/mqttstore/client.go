package mqttstore

import (
	"cmp"
	"slices"
	"sync/atomic"

	"runnel/internal/broker/errs"
	"runnel/internal/broker/mqttstore/backlog"
	"runnel/internal/broker/mqttstore/host"
	"runnel/internal/broker/mqttstore/inflight"
	"runnel/internal/broker/mqttstore/journal"
	"runnel/internal/broker/mqttstore/live"
	"runnel/internal/broker/mqttstore/terms"
	"runnel/internal/broker/mqttstore/wills"
	"runnel/internal/mqtt/packet"
	"runnel/internal/storage/seglog"
	"runnel/internal/throttle"
)

// MaxInFlight bounds the deliveries that a client has not acknowledged.
const MaxInFlight = 1024

// fewInFlight is that bound while memory is short. They stay when the client leaves, and fit in what its session has paid.
const fewInFlight = 20

// Peer is the connection behind a client. Any goroutine may call it.
type Peer interface {
	// Wake says that [Client.Pull] may have more. It must return at once, and take no lock.
	Wake()
	// Evict has the connection end soon, with [Client.Close]. It must return at once.
	Evict(why error)
	// Await returns a commit's result, or why the connection cannot wait for it. The commit may be nil.
	Await(*seglog.Commit) error
}

// Options are what a client has asked for in CONNECT.
type Options struct {
	ClientID, User string
	// Name is the connection's, for operators.
	Name       string
	Version    packet.Version
	CleanStart bool
	// Expiry is in seconds, or [Never] or [ByConfig].
	Expiry int64
	// These are the client's limits. Zero is none, or no aliases.
	ReceiveMaximum, MaxPacketBytes, TopicAliases int
	// Arrival rises with each CONNECT. Of two that race for a session, the later gets it.
	Arrival uint64
}

// Client is a session while it is connected. Pull is for one goroutine at a time, and the other methods for another.
type Client struct {
	// Resumed says that the session was there already.
	Resumed bool

	store   *Store
	session *session
	peer    Peer
	options Options
	// gone is closed once the session is free for another.
	gone chan struct{}
	// live is offered messages by the holder of dispatcher.appendMu.
	live live.Receiver
	// room is how many more deliveries it can take.
	room    atomic.Int32
	dropped atomic.Int64
	slowLog throttle.Throttle

	// session.mu guards the rest.
	closed bool
	visit  uint32
	reader live.Reading
	cursor backlog.Cursor
	// turn is which of its sources goes first.
	turn    int
	aliases map[string]uint16
	// doubtful holds the receipts of earlier connections whose messages may not be stored, by their numbers.
	doubtful []uint16
}

var errTakenOver = packet.SessionTakenOver.Errorf("another connection has taken over the client ID")

// Connect attaches a client to its session, after any other has left. will may be nil, and
// cancel ends the wait. It returns once CONNACK may be sent. The caller must close the client.
func (s *Store) Connect(options *Options, will *packet.Publish, peer Peer, cancel <-chan struct{}) (*Client, error) {
	c := &Client{store: s, peer: peer, options: *options, gone: make(chan struct{}), cursor: backlog.Cursor{Log: s.messages.log}}
	o := &c.options
	o.ReceiveMaximum, o.MaxPacketBytes = min(cmp.Or(o.ReceiveMaximum, MaxInFlight), MaxInFlight), cmp.Or(o.MaxPacketBytes, packet.MaxBytes)
	if o.Expiry != 0 && s.env.Shares.State.Free() < MaxInFlight*inflight.DeliveryBytes {
		o.ReceiveMaximum = min(o.ReceiveMaximum, fewInFlight)
	}
	o.TopicAliases = min(o.TopicAliases, maxAliases)
	c.reader.Guard, c.live.Reader.Guard = s.env.Access.ClientGuard(o.User, s.env.VHost, o.ClientID), s.env.Access.ClientGuard(o.User, s.env.VHost, o.ClientID)
	c.live.Version, c.live.MaxPacketBytes = o.Version, o.MaxPacketBytes
	replaced, err := c.takeOver(cancel)
	s.deleteBookmarks(replaced.bookmarks)
	if err != nil {
		return nil, err
	}
	s.wills.Returned(o.ClientID, c.Resumed)
	if err := c.begin(will, &replaced); err != nil {
		c.Close(Departure{Expiry: KeepExpiry})
		return nil, err
	}
	c.resumeReplays()
	return c, nil
}

func (c *Client) takeOver(cancel <-chan struct{}) (replaced ending, err error) {
	for {
		holder, replaced, err := c.attach()
		if holder == nil {
			return replaced, err
		}
		holder.peer.Evict(errTakenOver)
		select {
		case <-holder.gone:
		case <-cancel:
			return replaced, packet.ServerBusy.Errorf("the client ID's other connection has not ended yet")
		}
	}
}

// attach takes the session, or returns the client that has it.
func (c *Client) attach() (holder *Client, replaced ending, err error) {
	store, o := c.store, &c.options
	store.mu.Lock()
	defer store.mu.Unlock()
	s := store.sessions[o.ClientID]
	if s != nil {
		left, ends := store.timeLeft(s)
		_, hasOwner := store.env.Access.User(s.user)
		over := ends && left <= 0 || !hasOwner
		holder = s.client.Load()
		switch {
		case s.user != o.User && !over:
			return nil, replaced, packet.NotAuthorized.Errorf("the session of client %s belongs to another user", errs.Quote(o.ClientID))
		case holder != nil && holder.options.Arrival > o.Arrival:
			return nil, replaced, packet.ServerBusy.Errorf("a later connection has the client ID")
		case holder != nil:
			return holder, replaced, nil
		case over || o.CleanStart:
			replaced, s = store.end(s), nil
		}
	}
	c.Resumed = s != nil
	if s == nil {
		s = newSession(o.ClientID, o.User)
		s.stored, s.savedAt, s.unconfirmed = o.Expiry != 0, saveWhole, true
		if err := s.take(store.env.Shares, s.baseCost(), "make a session"); err != nil {
			return nil, replaced, err
		}
		store.register(s)
	}
	delete(store.expiring, s)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.expiry, s.leftAt = o.Expiry, 0
	s.visits++
	c.session, c.visit, c.doubtful = s, s.visits, s.doubtfulReceipts()
	s.charge(store.env.Shares, -s.inFlight.Resume())
	s.client.Store(c)
	return nil, replaced, nil
}

// begin records the connection, and waits for whatever a power cut must not undo.
func (c *Client) begin(will *packet.Publish, replaced *ending) error {
	store, s := c.store, c.session
	s.mu.Lock()
	// A client that comes back must get its backlog even if nothing can be written.
	needed := s.unconfirmed
	s.logPresence()
	commit, err := store.save(s)
	c.noteRoom()
	for _, sub := range s.others {
		if sub.Kind == terms.Shared {
			sub.member.attach(c)
		}
	}
	s.mu.Unlock()
	if !needed {
		journal.Hurry(commit)
		commit, err = nil, nil
	}
	if err := cmp.Or(replaced.err, err); err != nil {
		return host.StorageFault("store the session", err)
	}
	var willCommit *seglog.Commit
	if will != nil {
		if willCommit, err = store.wills.Arm(c.options.ClientID, c.options.User, will, store.lifeMillis(c.options.Expiry), c.Resumed); err != nil {
			return err
		}
	}
	return c.await(replaced.commit, commit, willCommit)
}

// await waits for commits that cover all of the session.
func (c *Client) await(commits ...*seglog.Commit) error {
	for _, commit := range commits {
		if err := c.peer.Await(commit); err != nil {
			return host.StorageFault("store the session", err)
		}
	}
	c.session.mu.Lock()
	defer c.session.mu.Unlock()
	c.session.unconfirmed = false
	return nil
}

// Serial is for [broker.Publisher.SetSender], by which NoLocal knows the session's own messages.
func (c *Client) Serial() uint64 { return c.session.backlog.Serial }

// Busy reports whether the client has deliveries to acknowledge.
func (c *Client) Busy() bool { return int(c.room.Load()) < c.options.ReceiveMaximum }

// noteRoom needs session.mu.
func (c *Client) noteRoom() { c.room.Store(int32(c.options.ReceiveMaximum - c.session.inFlight.Sent)) }

func (c *Client) noteSlow(dropped int64) {
	c.store.env.Shares.Slow.Add(dropped)
	total := c.dropped.Add(dropped)
	if c.slowLog.Allow() {
		c.store.env.Logger().Warn("dropping QoS 0 messages for a subscriber that is too slow", "client_id", errs.Quote(c.options.ClientID), "so_far", total)
	}
}

// KeepExpiry is the Expiry of a departure that does not change it.
const KeepExpiry = -1

// Departure is how a connection has ended.
type Departure struct {
	Will   wills.Fate
	Expiry int64
}

// Close detaches the client, and ends its session unless that outlives it. A Pull that is
// under way may finish first, and later ones return nothing.
func (c *Client) Close(how Departure) {
	store, s := c.store, c.session
	s.mu.Lock()
	c.closed = true
	c.cursor.Close()
	s.leaveGroups()
	consumers := s.takeConsumers(s.others...)
	s.mu.Unlock()
	c.live.Close(&store.env.Shares.Live)
	closeConsumers(consumers)

	expiry := c.options.Expiry
	if how.Expiry != KeepExpiry {
		expiry = how.Expiry
	}
	store.wills.Left(c.options.ClientID, how.Will, store.lifeMillis(expiry))
	store.deleteBookmarks(c.detach(expiry))
	close(c.gone)
}

func (c *Client) detach(expiry int64) []bookmark {
	store, s := c.store, c.session
	store.mu.Lock()
	defer store.mu.Unlock()
	s.mu.Lock()
	s.client.Store(nil)
	s.expiry, s.leftAt = expiry, store.env.Now()
	s.charge(store.env.Shares, s.inFlight.Suspend())
	_, hasOwner := store.env.Access.User(s.user) // it may have been deleted while the client connected
	lasts := expiry != 0 && hasOwner && store.loaded.Load()
	if lasts {
		s.logPresence()
		_, _ = store.save(s) // it is logged, and the next checkpoint makes it good
		s.changes = nil
	}
	s.mu.Unlock()
	if !lasts {
		return store.end(s).bookmarks
	}
	store.watchExpiry(s)
	store.timersDue.Wake()
	return nil
}

// leaveGroups gives the other members all that they may have. The caller holds mu.
func (s *session) leaveGroups() {
	unfinished := make(map[*subscription][]int64)
	s.inFlight.List = slices.DeleteFunc(s.inFlight.List, func(d delivery) bool {
		if d.Returnable() {
			unfinished[d.Sub] = append(unfinished[d.Sub], d.Message)
		}
		return d.Returnable()
	})
	for sub, ids := range unfinished {
		sub.member.attach(nil, ids...)
	}
	for _, sub := range s.others {
		if sub.Kind == terms.Shared {
			sub.member.attach(nil)
		}
	}
}
