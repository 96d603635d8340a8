package node

import (
	"sync"
)

// requests lets a broker wait for the HTTP requests that use it.
type requests struct {
	stopping chan struct{}
	active   sync.WaitGroup

	mu      sync.Mutex
	stopped bool
}

func newRequests() *requests { return &requests{stopping: make(chan struct{})} }

// enter counts a request, unless stop has been called.
func (r *requests) enter() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.stopped {
		r.active.Add(1)
	}
	return !r.stopped
}

// stop hurries the requests under way, and returns when they have ended.
func (r *requests) stop() {
	r.mu.Lock()
	r.stopped = true
	r.mu.Unlock()
	close(r.stopping)
	r.active.Wait()
}
