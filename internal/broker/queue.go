package broker

import (
	"maps"
	"slices"

	"runnel/internal/broker/mqttstore"
	"runnel/internal/broker/queue"
	"runnel/internal/broker/queue/classic"
	"runnel/internal/broker/queue/stream"
	"runnel/internal/broker/schema"
	"runnel/internal/broker/settings"
	"runnel/internal/broker/uplink"
	"runnel/internal/storage/seglog"
)

// Queue is a queue in its place in the catalogue. It is safe for concurrent use.
type Queue struct {
	*queue.Queue
	def   *schema.Queue
	vhost *VHost
	// owner is set if the queue is exclusive.
	owner *Session
	// bindings are those that lead here. VHost.mu guards them.
	bindings bindingSet
	uplinks  uplink.Queue
	// internal says that it is a delayed exchange's, or a stream of the MQTT store. Clients and lists do not see those.
	internal bool
	// successor has taken the place of one that could not be opened. reopener.mu guards it.
	successor *Queue
}

// kinds has the package behind each value of x-queue-type.
var kinds = map[string]queue.Opener{
	settings.TypeClassic: classic.Open,
	settings.TypeQuorum:  classic.Open,
	settings.TypeStream:  stream.Open,
}

// newQueue takes a definition whose arguments are valid. The caller holds catalog.mu, or is alone.
func (b *Broker) newQueue(d *schema.Queue, v *VHost) *Queue {
	q := &Queue{def: d, vhost: v, internal: d.Delays || mqttstore.IsName(d.Name)}
	if mqttstore.IsName(d.Name) && v != nil {
		v.needMQTTStore()
	}
	env := &queue.Env{Shared: b.shared, VHost: d.VHost, Name: d.Name, HadBookmarks: d.HasBookmarks, Hooks: queue.Hooks{
		ScheduleTick:     func() { b.chores.schedule(q) },
		Changed:          func(bytes int64) { b.replicator.Changed(q, bytes) },
		LastConsumerLeft: q.deleteIfAutoDelete,
		NoteBookmarks:    q.noteBookmarks,
		BeginDeadLetters: v.beginDeadLetters,
		DeadLettersSent:  q.removeDeleted,
	}}
	if d.Delays {
		env.BeginDeadLetters = q.beginRelease
	}
	resolved, err := b.resolve(d, d.Changes)
	if err != nil {
		resolved, _ = b.resolve(d, nil) // its opener reports the fault
	}
	q.Queue = queue.New(env, resolved)
	q.Queue.SetPaused(d.Paused)
	q.uplinks.Queue = q.Queue
	return q
}

// opener returns that of a queue's kind, or one that fails if its stored changes make no sense.
func (b *Broker) opener(q *Queue) queue.Opener {
	if len(q.def.Changes) > 0 {
		if _, err := b.resolve(q.def, q.def.Changes); err != nil {
			return func(*queue.Env, func(seglog.Damage)) (queue.Parts, error) { return queue.Parts{}, err }
		}
	}
	return kinds[q.Settings().Type]
}

// open writes nothing for a new queue, whose folder is made by its first message.
func (q *Queue) open() error {
	err := q.Open(q.def.ID, q.vhost.broker.opener(q))
	if err == nil && mqttstore.IsName(q.def.Name) {
		q.vhost.mqtt.store.Adopt(q.Queue)
	}
	return err
}

func (q *Queue) start() {
	if q.Fault() != nil {
		return
	}
	if q.def.Deleted {
		q.Parts.Reaper.KeepOnlyUnsent()
	}
	q.Start()
	q.vhost.broker.chores.watch(q)
}

// register makes the queue known. The caller holds catalog.mu, or is alone.
func (q *Queue) register() {
	v := q.vhost
	v.mu.Lock()
	defer v.mu.Unlock()
	if q.def.Deleted {
		v.deletedQueues[q.def.ID] = q
	} else {
		v.queues[q.def.Name] = q
	}
	v.broker.catalog.queues++
	v.broker.vhosts.bytes += q.cost()
}

func (q *Queue) cost() int64 { return q.def.Cost(q.Settings().MaxPriority, q.CacheBytes()) }

// Exists reports whether the queue has not been deleted.
func (q *Queue) Exists() bool { return q.vhost.findAnyQueue(q.def.Name) == q }

// Info reads no file.
func (q *Queue) Info() queue.Info {
	info := q.Queue.Info()
	info.Durable, info.AutoDelete, info.Exclusive = q.def.Durable, q.def.AutoDelete, q.owner != nil
	return info
}

func appendCores(cores []*queue.Queue, queues []*Queue) []*queue.Queue {
	for _, q := range queues {
		cores = append(cores, q.Queue)
	}
	return cores
}

// allQueues returns those that have not been deleted, internal ones too.
func (b *Broker) allQueues() (queues []*Queue) {
	for _, v := range b.VHosts() {
		v.mu.RLock()
		queues = slices.AppendSeq(queues, maps.Values(v.queues))
		v.mu.RUnlock()
	}
	return queues
}

// queuesWithDeleted adds those that live on to send their dead letters.
func (b *Broker) queuesWithDeleted() (queues []*Queue) {
	for _, v := range b.VHosts() {
		v.mu.RLock()
		queues = slices.AppendSeq(slices.AppendSeq(queues, maps.Values(v.queues)), maps.Values(v.deletedQueues))
		v.mu.RUnlock()
	}
	return queues
}
