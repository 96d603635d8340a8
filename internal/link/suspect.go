package link

import (
	"context"
	"errors"
	"fmt"
	"time"
)

const (
	// maxStrikes is how many connections in a row must end over one message for it to be held.
	maxStrikes = 4
	// A message that was in flight longer than this when its link ended gets no
	// strike, since testing the next link would take too long.
	longestSuspicion = time.Minute
)

var errUnconfirmed = errors.New("the far side did not confirm")

// suspect is the last message that was in flight when a connection ended. It gets
// a strike if it was the only one.
//
// A far side may hang up on a message without a word, which looks just like a cut.
// So from the third try on, a new connection must first last twice as long without
// the message as the old one did with it. A bad network fails that test, and any
// failure without the message clears it.
type suspect struct {
	id      int64
	strikes int
	lasted  time.Duration
}

// testLink waits out that time. The next request shows whether the link has lasted.
func (p *pusher) testLink(ctx context.Context, s suspect) {
	if s.strikes > 1 {
		p.pause(ctx, 2*s.lasted)
	}
}

// attributeFailure returns the failure of a link as a *refusal if a message is its cause.
// earlier is the suspect of the connection before.
func (t *transfer) attributeFailure(failure error, earlier suspect) error {
	inFlight := t.window.inFlight
	over, saidWhy := errors.AsType[*closedOver](failure)
	if len(inFlight) == 0 || t.blocked || errors.Is(failure, errGoingAway) || errors.Is(failure, errSilent) {
		return failure
	}
	if len(inFlight) > 1 {
		// With a window that opens by steps, a culprit soon goes alone.
		t.slowStart = t.slowStart || saidWhy || inFlight[0].id <= earlier.id
		t.suspect = suspect{id: inFlight[len(inFlight)-1].id}
		return failure
	}
	f, lasted := &inFlight[0], time.Since(t.filledAt)
	if saidWhy {
		t.slowStart = true
		return t.judge(refusalOf(f, "makes the far side close the connection: "+over.reason), over.lasting)
	}
	unconfirmed := errors.Is(failure, errUnconfirmed)
	if unconfirmed {
		lasted = 0 // its heartbeats have tested the link
	} else if lasted > longestSuspicion {
		return failure
	}
	t.suspect = suspect{id: f.id, strikes: 1, lasted: lasted}
	if earlier.id == f.id {
		t.suspect.strikes += earlier.strikes
	}
	if t.suspect.strikes < maxStrikes {
		return failure
	}
	// A far side that confirms nothing may only be slow, or waiting for its followers.
	return t.judge(refusalOf(f, fmt.Sprintf("ends each connection that it is sent on, though they work without it: %v", failure)), !unconfirmed)
}
