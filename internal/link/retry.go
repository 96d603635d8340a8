package link

import (
	"context"
	"errors"
	"time"

	"runnel/internal/config"
)

// settledAfter is how long a connection must last for its end to be a new outage, in
// which the first URL is tried first again.
const settledAfter = time.Minute

// refusedLogin says that the far side was reached and will not have this link, or the other
// way round. Somebody has to act, and each attempt costs a handshake.
type refusedLogin struct{ error }

func (r refusedLogin) Unwrap() error { return r.error }

// candidate is one of a link's URLs.
type candidate struct {
	target config.Target
	// refusals counts the refused logins since the last good one, after which it rests until notBefore.
	refusals  int
	notBefore time.Time
}

// keepConnected calls use until ctx ends, with each URL in turn. use makes one
// connection with [runner.connect], and returns why it ended: a *refusal if over a message.
func (r *runner) keepConnected(ctx context.Context, use func(context.Context, config.Target) error) {
	var candidates []candidate
	for _, target := range r.config.Targets() {
		candidates = append(candidates, candidate{target: target})
	}
	for at := 0; ctx.Err() == nil; {
		c := &candidates[at]
		r.report.setURL(c.target.String())
		r.loggedInAt = time.Time{}
		err := use(ctx, c.target)
		if ctx.Err() != nil {
			return
		}
		loggedIn := !r.loggedInAt.IsZero()
		if loggedIn {
			c.refusals = 0
		}
		if refused, ok := errors.AsType[*refusal](err); ok {
			r.noteRefusal(refused)
			r.hold(ctx, refused)
			continue
		}
		r.report.stalled(Down, err)
		if _, ok := errors.AsType[refusedLogin](err); ok {
			c.notBefore = time.Now().Add(r.timing.loginDelay(c.refusals))
			c.refusals++
		}
		// A URL that lets the link in is kept, or a message that ends connections would never be found.
		switch {
		case !loggedIn, errors.Is(err, errSilent), errors.Is(err, errUnconfirmed):
			at++
		case time.Since(r.loggedInAt) > settledAfter:
			at = 0
		}
		at = r.awaitTurn(ctx, candidates, at)
	}
}

// awaitTurn backs off, and returns the first candidate from the given one on that is not
// resting, or else the first to have rested.
func (r *runner) awaitTurn(ctx context.Context, candidates []candidate, from int) int {
	delay := r.timing.retryDelay(r.failures, 0)
	r.failures++
	now := time.Now()
	waitFor := func(i int) time.Duration { return max(delay, candidates[i].notBefore.Sub(now)) }
	next := from % len(candidates)
	for i := range candidates {
		if other := (from + i) % len(candidates); waitFor(other) < waitFor(next) {
			next = other
		}
	}
	if cutShort := r.pause(ctx, waitFor(next)); cutShort {
		for i := range candidates {
			candidates[i].notBefore = time.Time{}
		}
	}
	return next
}

func (r *runner) noteRefusal(refused *refusal) {
	if !refused.leavesQueue {
		r.report.stalled(Held, refused)
	}
}

// hold waits before a refused message is tried again.
func (r *runner) hold(ctx context.Context, refused *refusal) {
	if !refused.leavesQueue {
		r.backOff(ctx, refused.bytes)
	}
}

func (r *runner) backOff(ctx context.Context, wastedBytes int64) {
	r.pause(ctx, r.timing.retryDelay(r.failures, wastedBytes))
	r.failures++
}

func (r *runner) pause(ctx context.Context, delay time.Duration) (cutShort bool) {
	select {
	case <-time.After(delay):
		return false
	case <-r.retryNow:
	case <-ctx.Done():
	}
	return true
}
