package amqp091

import (
	"sync"
	"sync/atomic"
)

// waker stands for something that may have frames to send: a consumer or, if that is
// nil, a channel's confirms.
type waker struct {
	list     *readyList
	channel  *channel
	consumer *consumer
	// listed says that the waker is waiting for its turn.
	listed atomic.Bool
}

// Wake gives the waker a turn with the writer. Any goroutine may call it, with any lock held.
func (w *waker) Wake() {
	wasListed := w.listed.Swap(true)
	if wasListed {
		return
	}
	w.list.mu.Lock()
	w.list.wakers = append(w.list.wakers, w)
	held := w.list.held
	w.list.mu.Unlock()
	if !held {
		w.list.signal()
	}
}

// readyList holds a connection's wakers that have work, so that the writer looks at no others.
type readyList struct {
	wake chan struct{}

	mu     sync.Mutex
	wakers []*waker
	// held says that the reader is about to look at the wakers, so the writer may sleep.
	held bool
}

func (l *readyList) hold() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.held = true
}

// release ends a hold. If it reports that any is woken, the caller must serve them or signal.
func (l *readyList) release() (woken bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.held = false
	return len(l.wakers) > 0
}

// signal makes the writer look for work.
func (l *readyList) signal() {
	select {
	case l.wake <- struct{}{}:
	default:
	}
}

// moveTo appends the list to the writer's, in the order of waking.
func (l *readyList) moveTo(woken []*waker) []*waker {
	l.mu.Lock()
	defer l.mu.Unlock()
	woken = append(woken, l.wakers...)
	clear(l.wakers)
	l.wakers = l.wakers[:0]
	return woken
}
