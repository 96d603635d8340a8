package broker

import (
	"slices"
	"sync"
	"sync/atomic"

	"runnel/internal/broker/errs"
	"runnel/internal/broker/message"
	"runnel/internal/broker/mqttstore"
	"runnel/internal/broker/mqttstore/host"
	"runnel/internal/broker/queue"
	"runnel/internal/broker/schema"
	"runnel/internal/mqtt/topic"
)

// mqttState is a virtual host's MQTT store, which its first MQTT client makes.
type mqttState struct {
	// store is there from when the first of its streams is. catalog.mu guards it.
	store *mqttstore.Store
	// ready is that store once it is loaded.
	ready atomic.Pointer[mqttstore.Store]

	// mu is held while it is made, loaded, started or stopped. It comes before catalog.mu.
	mu               sync.Mutex
	started, stopped bool
	// deletedUsers were deleted while the store could not be loaded, so their sessions are still in it.
	deletedUsers []string
}

// mqttRoute leads from amq.topic to the store.
type mqttRoute struct {
	// store is nil while it cannot be loaded. Its messages then refuse all that they are given.
	store              *mqttstore.Store
	messages, retained *Queue
}

// followMQTT reports whether a message goes to the store. One that is to be retained goes to
// the subscriptions whether or not any matches, since one may be made before it is stored.
func (r *router) followMQTT(to *mqttRoute, m *message.Message) bool {
	switch {
	case m.Retain && topic.Valid(m.Key):
		r.queues = append(r.queues, to.messages, to.retained)
	case to.store == nil:
		// Nobody is connected, and any message that can be kept may be one that an absent session wants.
		if !m.Persistent || !topic.Valid(m.Key) {
			return false
		}
		r.queues = append(r.queues, to.messages)
	case to.store.Wants(m.Key):
		r.queues = append(r.queues, to.messages)
	default:
		return false
	}
	return true
}

// needMQTTStore needs catalog.mu, unless the caller is alone.
func (v *VHost) needMQTTStore() {
	b := v.broker
	if v.mqtt.store != nil {
		return
	}
	v.mqtt.store = mqttstore.New(&host.Env{
		Shared: b.shared, Shares: b.vhosts.mqttShares, VHost: v.name, Access: b.access, Publish: v.publishWill,
		FindQueue: func(name string) *queue.Queue {
			if q := v.findQueue(name); q != nil {
				return q.Queue
			}
			return nil
		},
	})
}

// MQTT returns the virtual host's MQTT sessions and retained messages, or nil if it has never had any.
func (v *VHost) MQTT() *mqttstore.Store { return v.mqtt.ready.Load() }

// OpenMQTT is MQTT, but makes the store if need be.
func (v *VHost) OpenMQTT() (*mqttstore.Store, error) {
	if store := v.MQTT(); store != nil {
		return store, nil
	}
	for _, name := range mqttstore.Names {
		if err := v.createInternal(name); err != nil {
			return nil, err
		}
	}
	v.loadMQTT()
	v.startMQTT()
	if store := v.MQTT(); store != nil {
		return store, nil
	}
	return nil, errs.Unavailable.Errorf("the MQTT sessions of vhost %s could not be opened; see the broker's log", errs.Quote(v.name))
}

// createInternal makes one of the store's streams, if it is not there. No limit on queues refuses it.
func (v *VHost) createInternal(name string) error {
	b := v.broker
	b.catalog.mu.Lock()
	defer b.catalog.mu.Unlock()
	if err := v.checkPresent(); err != nil || v.queues[name] != nil {
		return err
	}
	q := b.newQueue(&schema.Queue{Declared: schema.Declared{VHost: v.name, Name: name, Durable: true, Arguments: mqttstore.Arguments(name)}}, v)
	if err := q.create(true); err != nil {
		return b.shared.StorageError("prepare a vhost for MQTT", err)
	}
	q.start()
	q.register()
	return nil
}

// loadMQTT recovers the store and routes to it. If it cannot, what the store might have kept is refused.
func (v *VHost) loadMQTT() {
	v.mqtt.mu.Lock()
	defer v.mqtt.mu.Unlock()
	messages, sessions, retained := v.findAnyQueue(mqttstore.MessagesName), v.findAnyQueue(mqttstore.SessionsName), v.findAnyQueue(mqttstore.RetainedName)
	streams := []*Queue{messages, sessions, retained}
	if v.MQTT() != nil || v.mqtt.stopped || slices.Contains(streams, nil) {
		return
	}
	route := &mqttRoute{messages: messages, retained: retained}
	if !slices.ContainsFunc(streams, (*Queue).Closed) {
		if err := v.mqtt.store.Load(messages.Queue, sessions.Queue, retained.Queue); err != nil {
			sessions.Env.ReportFailure("read the MQTT sessions", err)
		} else {
			route.store = v.mqtt.store
		}
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	v.exchanges[mqttstore.Exchange].mqtt = route
	v.mqtt.ready.Store(route.store)
}

// awaitsMQTT reports whether the virtual host has a store that could not be loaded.
func (v *VHost) awaitsMQTT() bool {
	v.mu.RLock()
	defer v.mu.RUnlock()
	x := v.exchanges[mqttstore.Exchange]
	return x != nil && x.mqtt != nil && x.mqtt.store == nil
}

// reloadMQTT tries those stores again, and reports whether none is left.
func (b *Broker) reloadMQTT() (done bool) {
	done = true
	b.eachVHost(func(v *VHost) {
		if v.awaitsMQTT() {
			v.loadMQTT()
			v.startMQTT()
			done = done && !v.awaitsMQTT()
		}
	})
	return done
}

func (v *VHost) startMQTT() {
	var deletedUsers []string
	v.mqtt.mu.Lock()
	if store := v.MQTT(); store != nil && !v.mqtt.started && !v.mqtt.stopped {
		v.mqtt.started = true
		store.Start()
		deletedUsers, v.mqtt.deletedUsers = v.mqtt.deletedUsers, nil
	}
	v.mqtt.mu.Unlock()
	for _, user := range deletedUsers {
		v.deleteMQTTSessions(user)
	}
}

func (v *VHost) stopMQTT() {
	v.mqtt.mu.Lock()
	defer v.mqtt.mu.Unlock()
	v.mqtt.stopped = true
	if store := v.MQTT(); store != nil {
		store.Stop()
	}
}

// dropMQTT is for a virtual host that is being deleted.
func (v *VHost) dropMQTT() {
	v.stopMQTT()
	v.mu.Lock()
	v.exchanges[mqttstore.Exchange].mqtt = nil
	v.mu.Unlock()
	if store := v.mqtt.ready.Swap(nil); store != nil {
		store.Release()
	}
}

// prepareToRetain makes the store for a retained message that comes before any MQTT client, as over a link.
func (v *VHost) prepareToRetain(m *message.Message) {
	cfg := v.broker.shared.Config
	serves := cfg.MQTT.Addr+cfg.MQTT.TLSAddr+cfg.WebSocket.Addr+cfg.WebSocket.TLSAddr != ""
	if serves && v.MQTT() == nil && string(m.Exchange) == mqttstore.Exchange {
		_, _ = v.OpenMQTT() // a failure is logged
	}
}

func (v *VHost) publishWill(user, clientID string, m *message.Message, confirms *queue.Confirms) error {
	session := &Session{vhost: v, guard: v.broker.access.ClientGuard(user, v.name, clientID), user: user}
	p, pub := session.NewPublisher(false), &Publication{Message: message.Message{Record: m.Record}}
	if err := p.Prepare(pub); err != nil {
		return err
	}
	pub.Number = m.Number
	p.Add(pub, confirms)
	_ = p.Flush() // the confirms tell of a failure
	return nil
}

// deleteMQTTSessions is for a user that is being deleted. A start must not do the same for
// one that it does not find, since damage may be what has taken it. The caller holds no lock.
func (v *VHost) deleteMQTTSessions(user string) {
	v.mqtt.mu.Lock()
	store := v.MQTT()
	if v.awaitsMQTT() && !slices.Contains(v.mqtt.deletedUsers, user) {
		v.mqtt.deletedUsers = append(v.mqtt.deletedUsers, user)
	}
	v.mqtt.mu.Unlock()
	if store == nil {
		return
	}
	// A full disk must not keep an operator from shutting a user out.
	if err := store.DeleteSessionsOf(user); err != nil {
		v.broker.shared.Log.Warn("could not yet store the end of a deleted user's MQTT sessions", "user", user, "vhost", v.name, "error", err)
	}
}

// MQTTTotals adds up the stores of all virtual hosts. It reads no file.
func (b *Broker) MQTTTotals() (totals mqttstore.Totals, counters mqttstore.Counters) {
	b.eachVHost(func(v *VHost) {
		if store := v.MQTT(); store != nil {
			store.AddTo(&totals)
		}
	})
	return totals, mqttstore.CountersOf(b.vhosts.mqttShares)
}

func (b *Broker) eachVHost(do func(*VHost)) {
	for _, v := range b.VHosts() {
		do(v)
	}
}

// listedQueues returns those that clients can see.
func (b *Broker) listedQueues() []*Queue {
	return slices.DeleteFunc(b.allQueues(), func(q *Queue) bool { return q.internal })
}

func isClientsStream(q *queue.Queue) bool { return q.IsStream() && !mqttstore.IsName(q.Name()) }
