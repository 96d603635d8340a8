package forward

import (
	"context"
	"errors"
	"fmt"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"
)

// maxStrikes is how many connections in a row must end over one message for it to be held.
const maxStrikes = 3

// suspect is the last message that was in flight when a connection ended. It gets
// a strike if it was the only one.
//
// A far side may hang up on a message without a word, which looks just like a cut.
// So before the message goes again, the new connection must last twice as long
// without it as the old one did with it. A bad network fails that test sooner or
// later, and any failure without the message clears it.
type suspect struct {
	id      int64
	strikes int
	lasted  time.Duration
}

// testLink waits out that time. The next request shows whether the link has lasted.
func (u *uplink) testLink(ctx context.Context, s suspect) {
	if s.strikes > 0 {
		u.pause(ctx, min(2*s.lasted, u.timing.lastRetry))
	}
}

// blame returns the failure of a link as a *refusal if a message is its cause.
// earlier is the suspect of the connection before.
func (t *transfer) blame(failure error, earlier suspect) error {
	flights := t.window.flights
	fault, _ := errors.AsType[*amqp091.Error](failure)
	saidWhy := fault != nil && fault.Server
	if len(flights) == 0 || t.blocked || saidWhy && fault.Code == amqp091.ConnectionForced || errors.Is(failure, errSilent) {
		return failure
	}
	if len(flights) > 1 {
		// With a window that opens by steps, a culprit soon goes alone.
		t.wary = t.wary || saidWhy || flights[0].id <= earlier.id
		t.suspect = suspect{id: flights[len(flights)-1].id}
		return failure
	}
	f, lasted := flights[0], time.Since(t.filledAt)
	if saidWhy {
		t.wary = true
		return refusalOf(f, "makes the far side close the connection: "+fault.Reason)
	}
	if t.sending && 2*lasted > t.timing.lastRetry {
		return failure // a long message on a link that never lasts long enough
	}
	t.suspect = suspect{id: f.id, strikes: 1, lasted: lasted}
	if earlier.id == f.id {
		t.suspect.strikes += earlier.strikes
	}
	if t.suspect.strikes < maxStrikes {
		return failure
	}
	return refusalOf(f, fmt.Sprintf("ends each connection that it is sent on, though they work without it: %v", failure))
}
