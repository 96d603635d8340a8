//go:build soak

package soak

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"runnel/test/support/testenv"
)

// load is a group of clients that are stopped together.
type load struct {
	// fail ends the soak, and may be called from any goroutine.
	fail    context.CancelCauseFunc
	stopped atomic.Bool
	running sync.WaitGroup
}

// every repeats a round, numbered from 1, until the load is stopped. After a stall
// it makes up the missed rounds, so that every window has the same traffic.
func (l *load) every(interval time.Duration, name string, round func(number int64) error) {
	l.running.Go(func() {
		for number, due := int64(1), time.Now(); !l.stopped.Load(); number++ {
			// A load that hangs would level off too.
			watchdog := time.AfterFunc(testenv.Patience, func() { l.fail(fmt.Errorf("%s: round %d hangs", name, number)) })
			err := round(number)
			watchdog.Stop()
			if err != nil {
				l.fail(fmt.Errorf("%s: round %d: %w", name, number, err))
				return
			}
			due = due.Add(interval)
			time.Sleep(time.Until(due))
		}
	})
}

// stop returns when the rounds under way are over, or the soak has failed.
func (l *load) stop(soak context.Context) error {
	l.stopped.Store(true)
	done := make(chan struct{})
	go func() {
		l.running.Wait()
		close(done)
	}()
	select {
	case <-done:
	case <-soak.Done():
	}
	return context.Cause(soak)
}

// tally counts what the clients have done.
type tally struct {
	mu     sync.Mutex
	counts map[string]int64
}

func (t *tally) add(what string, count int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.counts[what] += count
}

func (t *tally) print() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, what := range slices.Sorted(maps.Keys(t.counts)) {
		fmt.Printf("%12d  %s\n", t.counts[what], what)
	}
}
