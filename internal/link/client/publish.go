package client

import (
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"io"
	"sync/atomic"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"
)

const (
	// maxUnconfirmed keeps a slow disk or a long link busy.
	maxUnconfirmed = 1000
	// stopGrace is how long confirms are awaited once something has gone wrong.
	stopGrace = 5 * time.Second
	// timeoutSteps is how many times the confirms are checked within a timeout.
	timeoutSteps = 4
)

// ErrUnroutable says that the broker had no queue for a message.
var ErrUnroutable = errors.New("no queue takes the messages")

// UnroutableError is [ErrUnroutable], with the address of the first such message.
type UnroutableError struct{ Exchange, RoutingKey string }

func (e *UnroutableError) Error() string { return ErrUnroutable.Error() }
func (e *UnroutableError) Unwrap() error { return ErrUnroutable }

// PublishOptions is what all the messages share.
type PublishOptions struct {
	Exchange, RoutingKey string
	ContentType          string
	Headers              amqp091.Table
	// Timeout bounds the wait for the next confirm. 0 waits for as long as the connection lasts.
	Timeout time.Duration
	// OnBlocking is called when the broker blocks or unblocks publishers.
	OnBlocking func(amqp091.Blocking)
}

// A Message has its own address.
type Message struct {
	Exchange, RoutingKey string
	amqp091.Publishing
}

// A Tally says what became of the messages. Each one sent is in one of the four counts after Sent.
type Tally struct {
	Sent       int64 `json:"sent"`
	Confirmed  int64 `json:"confirmed"`  // stored in a queue
	Unroutable int64 `json:"unroutable"` // returned
	Refused    int64 `json:"refused"`    // nacked
	Unknown    int64 `json:"unknown"`    // never answered; they may or may not be stored
	// ConfirmedThrough counts the messages before the first that was not confirmed.
	ConfirmedThrough int64 `json:"confirmed_through"`
}

// A publisher has three goroutines, so that neither a quiet source nor a broker
// that has stopped reading hides what the other does: read feeds send, which
// feeds collect.
type publisher struct {
	PublishOptions
	conn    *Conn
	channel *amqp091.Channel
	seed    maphash.Seed

	stopped    chan struct{} // closed by collect
	unanswered chan sent     // closed by send, after it has set sendErr
	sendErr    error
	begun      atomic.Int64

	// The rest belongs to collect.
	closed      chan *amqp091.Error
	returns     chan amqp091.Return
	returned    map[uint64]int // by the hash of key and body, since a return has no delivery tag
	firstReturn *amqp091.Return
	blocking    amqp091.Blocking
	tally       Tally
	cause       error
	abort       *time.Timer
}

type sent struct {
	*amqp091.DeferredConfirmation
	hash uint64
}

// Publish sends every body of source as a persistent message, and returns nil
// once all are confirmed. At the first failure, or when ctx ends, it sends no
// more and waits a little for the confirms that are due. The tally is always
// valid. A call of source may still be waiting when Publish returns.
func (c *Conn) Publish(ctx context.Context, source Source, options PublishOptions) (Tally, error) {
	return c.PublishEach(ctx, func() (Message, error) {
		body, err := source()
		return Message{options.Exchange, options.RoutingKey, amqp091.Publishing{
			Headers: options.Headers, ContentType: options.ContentType, DeliveryMode: amqp091.Persistent, Body: body,
		}}, err
	}, options)
}

// PublishEach is Publish for whole messages. Of the options it heeds only Timeout and OnBlocking.
func (c *Conn) PublishEach(ctx context.Context, source func() (Message, error), options PublishOptions) (Tally, error) {
	defer context.AfterFunc(ctx, func() { time.AfterFunc(stopGrace, c.Abort) })()
	blockings := c.NotifyBlocked(make(chan amqp091.Blocking, 16))
	channel, err := c.Channel()
	if err == nil {
		err = channel.Confirm(false)
	}
	if err != nil {
		return Tally{}, Explain(err)
	}
	p := &publisher{
		PublishOptions: options, conn: c, channel: channel, seed: maphash.MakeSeed(),
		stopped:    make(chan struct{}),
		unanswered: make(chan sent, maxUnconfirmed-2), // send and collect hold one each
		closed:     channel.NotifyClose(make(chan *amqp091.Error, 1)),
		returns:    channel.NotifyReturn(make(chan amqp091.Return, maxUnconfirmed)),
		returned:   map[uint64]int{},
	}
	bodies := make(chan input)
	go p.read(source, bodies)
	go p.send(bodies)
	p.collect(ctx, blockings)
	return p.tally, p.cause
}

type input struct {
	Message
	err error
}

func (p *publisher) read(source func() (Message, error), bodies chan<- input) {
	var in input
	for in.err == nil {
		in.Message, in.err = source()
		select {
		case bodies <- in:
		case <-p.stopped:
			return
		}
	}
}

func (p *publisher) send(bodies <-chan input) {
	defer close(p.unanswered)
	for {
		var in input
		select {
		case in = <-bodies:
		case <-p.stopped:
			return
		}
		if in.err != nil {
			if !errors.Is(in.err, io.EOF) {
				p.sendErr = in.err
			}
			return
		}
		p.begun.Add(1)
		confirmation, err := p.channel.PublishWithDeferredConfirm(in.Exchange, in.RoutingKey, true, false, in.Publishing)
		if err != nil {
			p.sendErr = fmt.Errorf("cannot send: %w", err)
			return
		}
		p.unanswered <- sent{confirmation, p.hash(in.RoutingKey, in.Body)}
	}
}

func (p *publisher) hash(key string, body []byte) uint64 {
	return 3*maphash.String(p.seed, key) + maphash.Bytes(p.seed, body)
}

// collect counts the answers in the order of sending, until send has ended and all are in.
func (p *publisher) collect(ctx context.Context, blockings <-chan amqp091.Blocking) {
	var ticks <-chan time.Time
	if p.Timeout > 0 {
		ticker := time.NewTicker(max(p.Timeout/timeoutSteps, time.Millisecond))
		defer ticker.Stop()
		ticks = ticker.C
	}
	var oldest sent
	var answered <-chan struct{}
	next, interrupted, stalledTicks := p.unanswered, ctx.Done(), 0
	for {
		select {
		case message, more := <-next:
			if !more {
				p.finish()
				return
			}
			oldest, answered, next = message, message.Done(), nil
		case <-answered:
			p.count(oldest)
			answered, next, stalledTicks = nil, p.unanswered, 0
		case fault := <-p.closed:
			p.noteClose(fault)
		case blocking, open := <-blockings:
			if !open {
				blockings = nil
				continue
			}
			p.blocking = blocking
			if p.OnBlocking != nil {
				p.OnBlocking(blocking)
			}
		case <-interrupted:
			interrupted = nil
			p.stop(context.Cause(ctx))
		case <-ticks:
			stalledTicks++
			if p.begun.Load() == p.tally.Sent {
				stalledTicks = 0
			} else if stalledTicks > timeoutSteps {
				p.timeOut()
			}
		}
	}
}

func (p *publisher) count(message sent) {
	// A return comes before its confirm, so it is here by now.
	for len(p.returns) > 0 {
		returned := <-p.returns
		p.returned[p.hash(returned.RoutingKey, returned.Body)]++
		if p.firstReturn == nil {
			p.firstReturn = &returned
		}
	}
	p.tally.Sent++
	switch {
	case p.returned[message.hash] > 0:
		p.returned[message.hash]--
		p.tally.Unroutable++
		p.stop(&UnroutableError{p.firstReturn.Exchange, p.firstReturn.RoutingKey})
	case message.Acked():
		p.tally.Confirmed++
		if p.tally.Confirmed == p.tally.Sent {
			p.tally.ConfirmedThrough = p.tally.Sent
		}
	case p.channel.IsClosed():
		p.tally.Unknown++
	default:
		p.tally.Refused++
		p.stop(fmt.Errorf("the broker refused message %d; a queue may be full, or its disk failing", p.tally.Sent))
	}
}

func (p *publisher) noteClose(fault *amqp091.Error) {
	if fault == nil {
		fault = amqp091.ErrClosed
	}
	p.closed = nil
	p.stop(Explain(fault))
}

func (p *publisher) timeOut() {
	err := fmt.Errorf("no confirm came within %v", p.Timeout)
	if p.blocking.Active {
		err = fmt.Errorf("%w: the broker blocks publishers: %s", err, p.blocking.Reason)
	}
	p.stop(err)
	p.conn.Abort()
}

// stop ends the sending. The first cause stands.
func (p *publisher) stop(cause error) {
	if p.cause == nil {
		p.cause = cause
		close(p.stopped)
		p.abort = time.AfterFunc(stopGrace, p.conn.Abort)
	}
}

func (p *publisher) finish() {
	// The broker's reason for closing says more than the failure to send that followed.
	if p.closed != nil && p.channel.IsClosed() && (p.sendErr != nil || p.tally.Unknown > 0) {
		p.noteClose(<-p.closed)
	}
	if p.sendErr != nil {
		p.stop(p.sendErr)
	}
	if p.abort != nil {
		p.abort.Stop()
	}
}
