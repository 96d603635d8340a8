package link

import (
	"context"
	"errors"
	"sync"

	"runnel/internal/broker/uplink"
)

// carrier takes a push's messages over one connection. Its errors end that.
type carrier interface {
	// begin starts a transfer, whose messages are numbered from 1 in the order of sending.
	begin(ctx context.Context, to *answers) error
	// send runs beside the transfer, since writes block, and one call at a time. Aborting
	// the socket ends it. The messages are rewritten, and borrowed until it returns.
	send(messages []uplink.Outgoing) error
	// end follows a refusal and the last send, before the next begin.
	end(ctx context.Context) error
	close()
	base() *connection
}

// errGoingAway is the end of a connection that no message has caused.
var errGoingAway = errors.New("the far side closed the connection")

// closedOver is the end of a connection for a reason that a message may have given.
type closedOver struct {
	reason string
	// lasting says that such a message would never be taken.
	lasting bool
}

func (c *closedOver) Error() string { return "the far side closed the connection: " + c.reason }

// endedOver is the end of a transfer over one of its messages. The connection lives on.
type endedOver closedOver

func (e *endedOver) Error() string { return e.reason }

// verdict is what the far side has said of a message.
type verdict uint8

const (
	unanswered verdict = iota
	confirmed
	// A declined message may be taken later, and a rejected one never.
	declined
	rejected
)

// answer is a verdict on a run of messages, or else a return.
type answer struct {
	verdict     verdict
	first, last int64
	// what words a refusal, to follow the message's description.
	what     string
	returned *returned
}

// returned is a message that came back. Its confirm is still to come.
type returned struct {
	// producer is "" if the message went without a sequence number.
	producer             string
	offset               int64
	exchange, routingKey string
	reason               string
}

// answers carries news from a carrier's goroutines to the transfer. A message keeps its first verdict.
type answers struct {
	wake signal

	mu   sync.Mutex
	list []answer
	end  error
}

func (a *answers) confirm(first, last int64) {
	a.add(answer{verdict: confirmed, first: first, last: last})
}

func (a *answers) decline(first, last int64, what string) {
	a.add(answer{verdict: declined, first: first, last: last, what: what})
}

func (a *answers) reject(number int64, what string) {
	a.add(answer{verdict: rejected, first: number, last: number, what: what})
}

func (a *answers) giveBack(r *returned) { a.add(answer{returned: r}) }

func (a *answers) add(next answer) {
	defer a.wake.Wake()
	a.mu.Lock()
	defer a.mu.Unlock()
	if n := len(a.list); n > 0 && next.verdict == confirmed {
		if last := &a.list[n-1]; last.verdict == confirmed && next.first <= last.last+1 && last.first <= next.last+1 {
			last.first, last.last = min(last.first, next.first), max(last.last, next.last)
			return
		}
	}
	// No sound far side says more of the messages in flight, even if nobody takes it.
	if len(a.list) < 2*maxWindow {
		a.list = append(a.list, next)
	} else if a.end == nil {
		a.end = errors.New("the far side answers more messages than it was sent")
	}
}

// lost ends the transfer, after the answers so far. Unless err is an *endedOver, the connection ends too.
func (a *answers) lost(err error) {
	defer a.wake.Wake()
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.end == nil {
		a.end = err
	}
}

func (a *answers) take() (list []answer, end error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	list, a.list = a.list, nil
	return list, a.end
}
