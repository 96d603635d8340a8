package queue

import (
	"runnel/internal/broker/args"
	"runnel/internal/broker/errs"
	"runnel/internal/storage/vfs"
)

// Conditions are what a queue must be like to be deleted.
type Conditions struct {
	Unused, Empty bool
	// Expired asks that x-expires has run out.
	Expired bool
}

// Meets reports whether the queue is as unused as the conditions ask.
func (q *Queue) Meets(only Conditions) bool {
	set := &q.Env.consumers
	set.mu.Lock()
	defer set.mu.Unlock()
	return q.meets(only)
}

// meets needs consumerSet.mu.
func (q *Queue) meets(only Conditions) bool {
	set := &q.Env.consumers
	_, now := q.Env.Clock.Now()
	expires := q.Settings().ExpiresMillis
	return (!only.Unused || len(set.all) == 0) && (!only.Expired || expires != args.Unset && now-set.usedAt >= expires)
}

// DeleteIf calls undefine if the queue meets the conditions, and keeps it so meanwhile.
// If that succeeds, it ends the consumers and returns how many messages were waiting.
func (q *Queue) DeleteIf(only Conditions, undefine func(UnsentDeadLetters) error) (int64, error) {
	if only.Empty {
		q.appendMu.Lock()
		defer q.appendMu.Unlock()
	}
	messages, _ := q.Counts()
	unsent := q.Unsent()
	switch {
	case only.Empty && q.fault != nil:
		return 0, errs.Invalid.Errorf("%s could not be opened, and may not be empty", q)
	case only.Empty && messages > 0:
		return 0, errs.Invalid.Errorf("%s not empty", q)
	case only.Empty && unsent.Obstacle != "":
		return 0, errs.Invalid.Errorf("%s not empty: it holds %d dead letters, since %s", q, unsent.Count, unsent.Obstacle)
	}
	if err := q.closeToConsumers(only); err != nil {
		return 0, err
	}
	if err := undefine(unsent); err != nil {
		q.Env.consumers.reopen()
		return 0, err
	}
	if only.Empty {
		q.deletedEmpty = true
	}
	q.Env.consumers.endAll()
	return messages, nil
}

func (q *Queue) closeToConsumers(only Conditions) error {
	set := &q.Env.consumers
	set.mu.Lock()
	defer set.mu.Unlock()
	set.deleting = q.meets(only)
	if !set.deleting {
		return errs.Invalid.Errorf("%s in use", q)
	}
	return nil
}

// Deleting reports whether a delete has succeeded, or is under way.
func (q *Queue) Deleting() bool {
	set := &q.Env.consumers
	set.mu.Lock()
	defer set.mu.Unlock()
	return set.deleting
}

// RemoveFiles closes a deleted queue, and gives up on its dead letters.
func (q *Queue) RemoveFiles() {
	env := q.Env
	if q.Parts.Reaper != nil {
		q.Parts.Reaper.Abandon()
	}
	for _, log := range q.allLogs() {
		log.MarkDeleted()
	}
	_ = q.Close() // its files are about to go
	fsys := env.FS
	if !env.Stored() {
		fsys = vfs.NeverSync(fsys)
	}
	if err := vfs.RemoveTree(fsys, env.Dir()); err != nil {
		env.Logger().Warn("could not remove a deleted queue's folder; the next start will", "error", err)
	}
	if env.Disk.Alarm() != nil {
		env.Disk.Check()
	}
}
