package amqp091

import (
	"sync"
	"sync/atomic"
)

// task is something that may have frames to send: a consumer or, if that is
// nil, a channel's confirms.
type task struct {
	list     *readyList
	channel  *channel
	consumer *consumer
	// listed says that the task is waiting for its turn.
	listed atomic.Bool
}

// Wake gives the task a turn with the writer. Any goroutine may call it, with any lock held.
func (t *task) Wake() {
	if t.listed.Swap(true) {
		return
	}
	t.list.mu.Lock()
	t.list.tasks = append(t.list.tasks, t)
	held := t.list.held
	t.list.mu.Unlock()
	if !held {
		t.list.signal()
	}
}

// readyList holds a connection's woken tasks, so that the writer looks at no others.
type readyList struct {
	wake chan struct{}

	mu    sync.Mutex
	tasks []*task
	// held says that the reader is about to look at the tasks, so the writer may sleep.
	held bool
}

func (l *readyList) hold() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.held = true
}

// release ends a hold. If it reports woken tasks, the caller must serve them or signal.
func (l *readyList) release() (woken bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.held = false
	return len(l.tasks) > 0
}

// signal makes the writer look for work.
func (l *readyList) signal() {
	select {
	case l.wake <- struct{}{}:
	default:
	}
}

// moveTo appends the woken tasks to turns, in the order they were woken.
func (l *readyList) moveTo(turns []*task) []*task {
	l.mu.Lock()
	defer l.mu.Unlock()
	turns = append(turns, l.tasks...)
	clear(l.tasks)
	l.tasks = l.tasks[:0]
	return turns
}
