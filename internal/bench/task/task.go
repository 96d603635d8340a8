// Package task runs work that stops at its first error, as a test stops at
// t.Fatal. A measurement has no use for a step that failed, so its code can then
// read as a list of steps.
package task

import (
	"context"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
)

// A Group is some goroutines that fail together. As a context, it ends with the
// first failure, or when [Run] returns. Only the goroutines that Run and
// [Group.Parallel] start may call its methods.
type Group struct {
	context.Context
	cancel context.CancelCauseFunc
}

// Run runs work in a new group. It returns the first failure, or why ctx ended:
// later errors mostly say that a socket was closed because of it.
func Run(ctx context.Context, work func(*Group)) error {
	g := &Group{}
	g.Context, g.cancel = context.WithCancelCause(ctx)
	defer g.cancel(nil)
	var running sync.WaitGroup
	running.Go(func() { work(g) })
	running.Wait()
	return context.Cause(g)
}

// Check does nothing if err is nil. Otherwise it fails the group and ends the
// calling goroutine, whose deferred calls run.
func (g *Group) Check(err error) {
	if err != nil {
		g.cancel(err)
		runtime.Goexit()
	}
}

// Failf is Check with a new error.
func (g *Group) Failf(format string, args ...any) { g.Check(fmt.Errorf(format, args...)) }

// Parallel runs each task on a goroutine and waits for all. It returns only if none failed.
func (g *Group) Parallel(tasks ...func()) {
	var running sync.WaitGroup
	for _, task := range tasks {
		running.Go(task)
	}
	running.Wait()
	g.Check(context.Cause(g))
}

// A Counter tells one task how far another has got, and never holds that one up.
type Counter struct {
	group   *Group
	value   atomic.Uint64
	changed chan struct{}
}

// NewCounter returns a counter at 0.
func (g *Group) NewCounter() *Counter { return &Counter{group: g, changed: make(chan struct{}, 1)} }

// Set raises the counter.
func (c *Counter) Set(value uint64) {
	c.value.Store(value)
	select {
	case c.changed <- struct{}{}:
	default:
	}
}

// Await returns the counter once it is at least the value given.
func (c *Counter) Await(least uint64) uint64 {
	for c.value.Load() < least {
		select {
		case <-c.changed:
		case <-c.group.Done():
			runtime.Goexit()
		}
	}
	return c.value.Load()
}
