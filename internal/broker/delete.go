package broker

import (
	"runnel/internal/access"
	"runnel/internal/vfs"
)

// conditions are what a queue must be like to be deleted.
type conditions struct {
	unused, empty bool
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
	return q.delete(conditions{ifUnused, ifEmpty})
}

// deleteIfUnused is for a queue that deletes itself. It reports whether it did.
func (q *Queue) deleteIfUnused() bool {
	_, err := q.delete(conditions{unused: true})
	return err == nil
}

// delete removes the queue, if it is still there.
func (q *Queue) delete(only conditions) (int64, error) {
	messages, removed, err := q.undefine(only)
	if !removed {
		return 0, err
	}
	if q.fault == nil {
		q.contents.stop()
		q.contents.drain()
	}
	_ = q.close() // its files are about to go
	if err := vfs.RemoveTree(q.fs(), q.dir()); err != nil {
		q.logger().Warn("could not remove a deleted queue's folder; the next start will", "error", err)
	}
	if q.broker.Alarm() != nil {
		q.broker.disk.check()
	}
	return messages, nil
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
	if messages, _ = q.Counts(); only.empty && messages > 0 {
		return 0, false, refusal("%s not empty", q)
	}
	if !q.setDeleting(true, only.unused) {
		return 0, false, refusal("%s in use", q)
	}
	if q.stored() {
		if err := b.definitions.Delete(q.keyWith(queuePrefix)); err != nil {
			q.setDeleting(false, false)
			return 0, false, b.storageError("delete a queue", err)
		}
	}
	if only.empty {
		q.deletedEmpty = true
	}
	v.mu.Lock()
	delete(v.queues, q.name)
	v.mu.Unlock()
	v.dropBindings(q.bindings)
	if q.owner != nil {
		delete(q.owner.owned, q)
	}
	b.queueCount--
	q.endConsumers()
	return messages, true, nil
}

// setDeleting closes the queue to new consumers, or opens it again. With ifUnused
// set it does so only if there is none, and reports that.
func (q *Queue) setDeleting(deleting, ifUnused bool) bool {
	q.membersMu.Lock()
	defer q.membersMu.Unlock()
	if ifUnused && len(q.members) > 0 {
		return false
	}
	q.deleting = deleting
	return true
}

// Delete is for an operator, who may remove even an exclusive queue.
func (q *Queue) Delete(ifUnused, ifEmpty bool) error {
	_, err := q.delete(conditions{ifUnused, ifEmpty})
	return err
}
