// Package retained keeps the retained messages of an MQTT store, as the current values of a stream.
package retained

import (
	"cmp"

	"runnel/internal/broker/errs"
	"runnel/internal/broker/mqttstore/host"
	"runnel/internal/broker/queue"
	"runnel/internal/mqtt/topic"
	"runnel/internal/ranges"
	"runnel/internal/storage/keylog"
	"runnel/internal/storage/seglog"
)

// Store is the stream of retained messages.
type Store struct {
	// Queue is set before anything is read.
	Queue   *queue.Queue
	turns   queue.Turns
	sweeper sweeper
}

// Init comes first.
func (r *Store) Init(env *host.Env) {
	r.sweeper.env, r.sweeper.retained, r.sweeper.wake = env, r, make(host.Signal, 1)
}

// Watch returns what must take the place of the stream's own part, so that every expiry is noticed.
func (r *Store) Watch(part queue.Store) queue.Store { return sweptPart{part, &r.sweeper} }

// Sweep clears the topics whose messages expire, until quit is closed.
func (r *Store) Sweep(quit <-chan struct{}) { r.sweeper.run(quit) }

func (r *Store) Keys() *keylog.Store { return r.Queue.Parts.Keeper.Keys() }

// sync comes before reading, which sees only what is synced. A QoS 0 message may not be.
func (r *Store) sync() {
	if log := r.Queue.Parts.Logs[0]; log.LastCommit() != nil {
		_ = log.Sync() // a failure is for the publishers to hear of
	}
}

// Find returns the offsets among which a new subscription's messages lie.
func (r *Store) Find(pattern topic.Pattern) (offsets ranges.Range, err error) {
	log, keys := r.Queue.Parts.Logs[0], r.Keys()
	end := log.Stats().Next
	if keys == nil {
		return offsets, seglog.ErrClosed
	}
	r.sync()
	if topic.HasWildcard(string(pattern)) {
		return ranges.Range{From: 1, To: end}, nil
	}
	err = keys.Get([]byte(pattern), func(_ *seglog.Reader, e *seglog.Entry) error {
		offsets = ranges.Range{From: e.Offset, To: e.Offset + 1}
		return nil
	})
	return offsets, err
}

// Delete removes a topic's message, durably.
func (r *Store) Delete(name string) error {
	env, key := r.sweeper.env, []byte(topic.Swap(name))
	if stored, err := r.Queue.Current(key); stored == nil {
		return cmp.Or(err, errs.NotFound.Errorf("no %s", errs.Describe("retained message for topic", name, env.VHost)))
	}
	batcher, confirms := queue.NewBatcher(env.Shared, &r.turns, true), queue.NewConfirms(nil)
	batcher.Add(clearing(key), []*queue.Queue{r.Queue}, confirms, false)
	_ = batcher.Flush() // the confirms tell of a failure
	if !confirms.AllStored() {
		return errs.Internal.Errorf("could not delete the retained message; see the broker's log")
	}
	return nil
}
