package broker

import (
	"errors"
	"syscall"

	"runnel/internal/broker/access"
	"runnel/internal/storage/definitions"
	"runnel/internal/storage/vfs"
)

// conditions are what a queue must be like to be deleted.
type conditions struct {
	unused, empty bool
	// expired asks that x-expires has run out.
	expired bool
}

// Delete removes a queue with all it holds, and returns how many messages it
// had. As in RabbitMQ, deleting a queue that is not there succeeds.
func (s *Session) Delete(name string, ifUnused, ifEmpty bool) (int64, error) {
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
	return q.delete(conditions{unused: ifUnused, empty: ifEmpty})
}

// deleteIfUnused is for an auto-delete queue.
func (q *Queue) deleteIfUnused() {
	_, _ = q.delete(conditions{unused: true}) // a failure of the disk is logged
}

// delete removes the queue, if it is still there. One that has dead letters to
// send is gone for clients, and lives on in VHost.deletedQueues until it has.
func (q *Queue) delete(only conditions) (int64, error) {
	if q.fault == nil {
		q.contents.expireOverdue()
	}
	messages, removed, err := q.undefine(only)
	switch {
	case !removed:
	case q.deleted:
		q.broker.unwatch(q)
		q.contents.keepOnlyUnsent()
		if unsent := q.contents.unsent(); unsent.Obstacle != "" {
			q.logger().Info("a deleted queue keeps its dead letters until they can be sent", "held", unsent.Count, "reason", unsent.Obstacle)
		}
	default:
		q.removeFiles()
	}
	return messages, err
}

func (q *Queue) undefine(only conditions) (messages int64, removed bool, err error) {
	v, b := q.vhost, q.broker
	b.definitionsMu.Lock()
	defer b.definitionsMu.Unlock()
	if v.queues[q.name] != q {
		return 0, false, nil
	}
	if only.empty {
		q.storeMu.Lock()
		defer q.storeMu.Unlock()
	}
	messages, _ = q.Counts()
	var unsent UnsentDeadLetters
	if q.fault == nil && !v.deleted.Load() {
		unsent = q.contents.unsent()
	}
	switch {
	case only.empty && messages > 0:
		return 0, false, refusal("%s not empty", q)
	case only.empty && unsent.Obstacle != "":
		return 0, false, refusal("%s not empty: it holds %d dead letters, since %s", q, unsent.Count, unsent.Obstacle)
	case !q.beginDelete(only):
		return 0, false, refusal("%s in use", q)
	}
	if err := q.deleteDefinition(unsent.Count > 0); err != nil {
		q.membersMu.Lock()
		q.deleting = false
		q.membersMu.Unlock()
		return 0, false, b.storageError("delete a queue", err)
	}
	if only.empty {
		q.deletedEmpty = true
	}
	v.mu.Lock()
	delete(v.queues, q.name)
	if unsent.Count > 0 {
		q.deleted, v.deletedQueues[q.id] = true, q
	} else {
		b.queueCount--
	}
	v.mu.Unlock()
	v.dropBindings(q.bindings)
	if q.owner != nil {
		delete(q.owner.owned, q)
	}
	q.endConsumers()
	return messages, true, nil
}

// beginDelete closes the queue to new consumers, if it meets the conditions, and reports that.
func (q *Queue) beginDelete(only conditions) bool {
	q.membersMu.Lock()
	defer q.membersMu.Unlock()
	q.deleting = q.meets(only)
	return q.deleting
}

// meets judges the queue's use. The caller holds membersMu.
func (q *Queue) meets(only conditions) bool {
	_, now := q.broker.clock.Now()
	return (!only.unused || len(q.members) == 0) && (!only.expired || now-q.usedAt >= q.settings.expiresMillis)
}

// deleteDefinition frees the queue's name. With keepFiles set, it moves the definition to a key of its own.
func (q *Queue) deleteDefinition(keepFiles bool) error {
	b := q.broker
	switch {
	case !q.stored():
		return nil
	case !keepFiles:
		return b.definitions.Delete(q.keyWith(queuePrefix))
	}
	err := q.moveDefinition()
	if errors.Is(err, syscall.ENOSPC) {
		// What is ready is about to go anyway, and may be what fills the disk.
		_, _ = q.contents.purge() // the next try tells
		err = q.moveDefinition()
	}
	return err
}

func (q *Queue) moveDefinition() error {
	b := q.broker
	if err := q.contents.saveUnsent(); err != nil {
		return err
	}
	if err := b.repair(); err != nil {
		return err
	}
	return b.definitions.PutAll([]definitions.Change{{Key: q.keyWith(queuePrefix), Deleted: true}, {Key: q.deletedKey(), Value: q.encode()}})
}

// removeDeleted ends a queue that lived on for its dead letters, if it is still there.
func (q *Queue) removeDeleted() error {
	v, b := q.vhost, q.broker
	b.definitionsMu.Lock()
	present := v.deletedQueues[q.id] == q
	var err error
	if present && q.stored() {
		err = b.definitions.Delete(q.deletedKey())
	}
	if present && err == nil {
		v.mu.Lock()
		delete(v.deletedQueues, q.id)
		v.mu.Unlock()
		b.queueCount--
	}
	b.definitionsMu.Unlock()
	if err != nil {
		return b.storageError("delete a queue", err)
	}
	if present {
		q.removeFiles()
	}
	return nil
}

func (q *Queue) removeFiles() {
	if q.fault == nil {
		q.contents.abandon()
	}
	_ = q.close() // its files are about to go
	if err := vfs.RemoveTree(q.fs(), q.dir()); err != nil {
		q.logger().Warn("could not remove a deleted queue's folder; the next start will", "error", err)
	}
	if q.broker.Alarm() != nil {
		q.broker.disk.check()
	}
}

// Delete is for an operator, who may remove even an exclusive queue.
func (q *Queue) Delete(ifUnused, ifEmpty bool) error {
	_, err := q.delete(conditions{unused: ifUnused, empty: ifEmpty})
	return err
}
