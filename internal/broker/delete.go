package broker

import (
	"errors"
	"syscall"
	"time"

	"runnel/internal/broker/access"
	"runnel/internal/broker/args"
	"runnel/internal/broker/queue"
	"runnel/internal/broker/settings"
	"runnel/internal/storage/definitions"
)

// DeleteQueue removes a queue with all it holds, and returns how many messages it
// had. As in RabbitMQ, deleting a queue that is not there succeeds.
func (s *Session) DeleteQueue(name string, ifUnused, ifEmpty bool) (int64, error) {
	if err := s.permitQueue(access.Configure, name); err != nil {
		return 0, err
	}
	q := s.vhost.findQueue(name)
	if q == nil {
		return 0, nil
	}
	if err := s.checkAccess(q); err != nil {
		return 0, err
	}
	return q.delete(queue.Conditions{Unused: ifUnused, Empty: ifEmpty})
}

// Delete is for an operator, who may remove even an exclusive queue.
func (q *Queue) Delete(ifUnused, ifEmpty bool) error {
	_, err := q.delete(queue.Conditions{Unused: ifUnused, Empty: ifEmpty})
	return err
}

func (q *Queue) deleteIfAutoDelete() {
	// Consumers that a shutdown cuts off have not given up their queue.
	if q.def.AutoDelete && !q.vhost.broker.stopping.Load() {
		_, _ = q.delete(queue.Conditions{Unused: true}) // a failure of the disk is logged
	}
}

func (q *Queue) deleteIfExpired() {
	millis, expired := q.Settings().ExpiresMillis, queue.Conditions{Unused: true, Expired: true}
	if millis == args.Unset || !q.Meets(expired) || !q.Exists() {
		return
	}
	if _, err := q.delete(expired); err == nil {
		q.Env.Logger().Debug("deleted an unused queue", settings.ArgExpires, time.Duration(millis)*time.Millisecond)
	}
}

// delete removes the queue, if it is still there. One that has dead letters to
// send is gone for clients, and lives on in VHost.deletedQueues until it has.
func (q *Queue) delete(only queue.Conditions) (int64, error) {
	if q.Fault() != nil {
		reopener := &q.vhost.broker.chores.reopener
		reopener.mu.Lock()
		defer reopener.mu.Unlock()
		if q.successor != nil {
			return q.successor.delete(only)
		}
	}
	if q.Parts.Reaper != nil {
		q.Parts.Reaper.ExpireOverdue()
	}
	messages, removed, err := q.undefineIf(only)
	switch {
	case !removed:
	case q.def.Deleted:
		q.Parts.Reaper.KeepOnlyUnsent()
		if unsent := q.Unsent(); unsent.Obstacle != "" {
			q.Env.Logger().Info("a deleted queue keeps its dead letters until they can be sent", "held", unsent.Count, "reason", unsent.Obstacle)
		}
	default:
		q.RemoveFiles()
	}
	return messages, err
}

func (q *Queue) undefineIf(only queue.Conditions) (messages int64, removed bool, err error) {
	c := &q.vhost.broker.catalog
	c.mu.Lock()
	defer c.mu.Unlock()
	if !q.Exists() {
		return 0, false, nil
	}
	messages, err = q.DeleteIf(only, q.undefine)
	return messages, err == nil, err
}

// undefine takes the queue out of the catalogue. The caller holds catalog.mu.
func (q *Queue) undefine(unsent queue.UnsentDeadLetters) error {
	v, b := q.vhost, q.vhost.broker
	livesOn := unsent.Count > 0 && !v.deleted.Load()
	if err := q.deleteDefinition(livesOn); err != nil {
		return b.shared.StorageError("delete a queue", err)
	}
	v.mu.Lock()
	delete(v.queues, q.def.Name)
	if livesOn {
		q.def.Deleted, v.deletedQueues[q.def.ID] = true, q
	} else {
		b.catalog.queues--
		b.vhosts.bytes -= q.cost()
	}
	v.mu.Unlock()
	v.dropBindings(q.bindings)
	if q.owner != nil {
		delete(q.owner.owned, q)
	}
	return nil
}

// deleteDefinition frees the queue's name. With keepFiles set, it moves the definition to a key of its own.
func (q *Queue) deleteDefinition(keepFiles bool) error {
	b := q.vhost.broker
	switch {
	case !q.def.Stored():
		return nil
	case !keepFiles:
		return b.catalog.store.Delete(q.def.Key())
	}
	err := q.moveDefinition()
	if errors.Is(err, syscall.ENOSPC) {
		// What is ready is about to go anyway, and may be what fills the disk.
		_, _ = q.Parts.Store.Purge() // the next try tells
		err = q.moveDefinition()
	}
	return err
}

func (q *Queue) moveDefinition() error {
	b := q.vhost.broker
	if err := q.Parts.Reaper.SaveUnsent(); err != nil {
		return err
	}
	if err := b.catalog.repair(); err != nil {
		return err
	}
	return b.catalog.store.PutAll([]definitions.Change{{Key: q.def.Key(), Deleted: true}, {Key: q.def.DeletedKey(), Value: q.def.Encode()}})
}

// removeDeleted ends a queue that lived on for its dead letters, if it is still there.
func (q *Queue) removeDeleted() error {
	v, b := q.vhost, q.vhost.broker
	b.catalog.mu.Lock()
	present := v.deletedQueues[q.def.ID] == q
	var err error
	if present && q.def.Stored() {
		err = b.catalog.store.Delete(q.def.DeletedKey())
	}
	if present && err == nil {
		v.mu.Lock()
		delete(v.deletedQueues, q.def.ID)
		v.mu.Unlock()
		b.catalog.queues--
		b.vhosts.bytes -= q.cost()
	}
	b.catalog.mu.Unlock()
	if err != nil {
		return b.shared.StorageError("delete a queue", err)
	}
	if present {
		q.RemoveFiles()
	}
	return nil
}
