package election

import (
	"context"
	"time"
)

// A dead leader is replaced after at most leaseLifetime, plus the half second
// that etcd takes to notice, plus pollEvery: 3.7 s. That leaves the winner more
// than a second to open its folder before five have passed.
const (
	leaseLifetime = 3 * time.Second
	pollEvery     = 200 * time.Millisecond
	// renewEvery lets four renewals in a row be lost without a pause.
	renewEvery = 500 * time.Millisecond
	// leaseMargin is the part of the lease that is not used, for clocks that run at different rates.
	leaseMargin = 300 * time.Millisecond
	// lapseGrace is how long a term stays paused before it ends. It rides out an
	// election within etcd, which extends every lease, without dropping the clients.
	lapseGrace = 1500 * time.Millisecond

	requestTimeout = 2 * time.Second
	resignTimeout  = time.Second
	// resignPause lets another node win after this one gave up, perhaps for a bad disk.
	resignPause = time.Second

	// A node that bootstraps first waits for better candidates, and an empty one waits longer.
	bootstrapAfter      = time.Second
	bootstrapEmptyAfter = 3 * time.Second
)

// sleep reports false if the context ended first.
func sleep(ctx context.Context, d time.Duration) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return true
	case <-ctx.Done():
		return false
	}
}
