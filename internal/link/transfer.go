package link

import (
	"context"
	"errors"
	"fmt"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"runnel/internal/broker/queue"
	"runnel/internal/broker/uplink"
)

const (
	// A batch is what is read from the source and held in memory at one time. It
	// may pass maxBatchBytes by one message.
	maxBatch      = 256
	maxBatchBytes = 128 << 10
	// The library stops reading the socket while this many returns wait.
	maxWaitingReturns = 16
)

// refusal says that the far side does not take a message.
type refusal struct {
	reason string
	bytes  int64
}

func (r *refusal) Error() string { return r.reason }

func refusalOf(f sentMessage, what string) *refusal {
	return &refusal{
		reason: fmt.Sprintf("the message at offset %d, for exchange %q with routing key %q, %s", f.offset, f.exchange, f.routingKey, what),
		bytes:  f.bytes,
	}
}

// transfer sends messages on one channel.
type transfer struct {
	*runner
	link    *link
	channel *amqp091.Channel
	returns chan amqp091.Return
	closed  chan *amqp091.Error
	window  window
	began   time.Time
	// filledAt is when the last batch was handed to the sender.
	filledAt time.Time

	// sending says that a goroutine is publishing a batch. Its result comes on sent.
	sending bool
	sent    chan error
	// refused is the first refusal. Nothing more is read, and what is in flight may still be confirmed.
	refused *refusal
	blocked bool
	// idleLag is the source's lag, unchanged since idleSince though nothing was in flight.
	idleLag   queue.Lag
	idleSince time.Time
}

func (u *runner) newTransfer(ctx context.Context, l *link) (*transfer, error) {
	t := &transfer{runner: u, link: l, window: newWindow(), began: time.Now(), sent: make(chan error, 1)}
	return t, l.call(ctx, func() (err error) {
		if t.channel, err = l.conn.Channel(); err != nil {
			return err
		}
		t.returns = t.channel.NotifyReturn(make(chan amqp091.Return, maxWaitingReturns))
		t.closed = t.channel.NotifyClose(make(chan *amqp091.Error, 1))
		return t.channel.Confirm(false)
	})
}

// run returns a *refusal, the failure of the link, or nil when ctx has ended.
func (t *transfer) run(ctx context.Context) error {
	ticker := time.NewTicker(t.timing.poll)
	defer ticker.Stop()
	defer func() { go t.discardReturns() }()
	for ctx.Err() == nil {
		t.noteBlocked()
		if err := t.fill(); err != nil {
			return err
		}
		if t.refused != nil && len(t.window.inFlight) == 0 {
			return t.refused
		}
		if err := t.await(ctx, ticker.C); err != nil {
			return err
		}
	}
	// What is confirmed now need not be sent twice.
	last, cancel := context.WithTimeout(context.WithoutCancel(ctx), t.timing.stopGrace)
	defer cancel()
	for len(t.window.inFlight) > 0 && !t.blocked && !t.source.Ended() && last.Err() == nil {
		if t.await(last, nil) != nil {
			break
		}
	}
	return nil
}

// await waits for one event, and deals with it.
func (t *transfer) await(ctx context.Context, tick <-chan time.Time) (err error) {
	w := &t.window
	var answered <-chan struct{}
	published := w.published
	if w.answer != nil {
		answered, published = w.answer.Done(), nil
	}
	select {
	case w.answer = <-published:
	case <-answered:
	case returned, open := <-t.returns:
		if open {
			t.noteReturn(&returned)
		}
	case err = <-t.sent:
		t.sending = false
		t.source.Release()
	case <-tick:
		err = t.checkProgress()
	case <-t.wake:
	case <-ctx.Done():
	}
	// Read first, so that every confirm which came before the close is settled.
	isClosed := t.channel.IsClosed()
	t.settle()
	switch {
	case isClosed:
		return t.explainClose(ctx)
	case err != nil:
		return t.link.explain(err)
	}
	return nil
}

// fill hands the sender the next batch, if there is room for one.
func (t *transfer) fill() error {
	w := &t.window
	count, bytes := min(w.size-len(w.inFlight), maxBatch), min(maxWindowBytes-w.bytes, maxBatchBytes)
	if rate := t.config.MaxBytesPerSecond; rate > 0 {
		// A second's worth, or a stop would find much that is not yet written.
		count, bytes = min(count, int(min(rate/leastWireBytes+1, maxBatch))), min(bytes, rate)
	}
	if t.sending {
		return nil
	}
	if t.refused != nil || t.blocked || count <= 0 || bytes <= 0 {
		t.source.Release()
		return nil
	}
	messages, err := t.source.Read(count, bytes)
	if err != nil {
		return err
	}
	for i := range messages {
		f := newSentMessage(&messages[i], &t.config)
		if hasComeBack(&messages[i]) {
			t.refuse(refusalOf(f, "has this very uplink's x-producer-id, so it may go round for ever; something on the far side sends messages back"))
			messages = messages[:i]
			break
		}
		w.add(f)
	}
	if len(messages) > 0 {
		t.sending, t.filledAt, t.idleSince = true, time.Now(), time.Time{}
		t.report.progress(0, 0, len(w.inFlight))
		go func() { t.sent <- t.publish(messages) }()
	} else if t.refused == nil && len(w.inFlight) == 0 && t.source.Lag().Messages == 0 {
		t.report.running()
	}
	return nil
}

// publish runs beside the transfer, since writes block. Closing the link ends it.
func (t *transfer) publish(messages []uplink.Outgoing) error {
	const mandatory, immediate = true, false
	for i := range messages {
		exchange, routingKey := destination(&messages[i], &t.config)
		message := publishing(&messages[i], &t.config, t.link.user)
		if t.link.toRabbitMQ {
			adaptToRabbitMQ(message.Headers, messages[i].Properties.Headers())
		}
		answer, err := t.channel.PublishWithDeferredConfirm(exchange, routingKey, mandatory, immediate, message)
		if err != nil {
			return err
		}
		t.window.published <- answer
	}
	return nil
}

// settle takes the answered messages off the front of the window.
func (t *transfer) settle() {
	w := &t.window
	var confirmed, bodyBytes int64
	for w.oldestAnswered() {
		t.takeReturns() // a message's return comes before its confirm
		f, acked := w.inFlight[0], w.answer.Acked()
		if !acked && t.channel.IsClosed() {
			break // the library's doing, not the far side's
		}
		w.removeOldest()
		if !acked {
			t.refuse(refusalOf(f, "was nacked; the queue or the disk there may be full"))
		} else if !f.maybeReturned {
			t.source.Confirm(f.id)
			confirmed, bodyBytes = confirmed+1, bodyBytes+f.bodyBytes
		}
	}
	if confirmed > 0 {
		t.source.Save()
	}
	t.report.progress(confirmed, bodyBytes, len(w.inFlight))
	if confirmed > 0 && t.refused == nil {
		t.noteSuccess(int(confirmed))
	}
}

func (t *transfer) noteSuccess(confirmed int) {
	t.failures, t.timeouts = 0, 0
	w := &t.window
	if t.slowStart {
		w.size = min(w.size+confirmed, maxWindow) // twice the size each round trip
		t.slowStart = w.size < maxWindow
	} else {
		w.size = maxWindow
	}
	if !t.blocked {
		t.report.running()
	}
}

func (t *transfer) takeReturns() {
	for len(t.returns) > 0 {
		returned := <-t.returns
		t.noteReturn(&returned)
	}
}

// discardReturns ends with the channel. The library would wait seconds over each
// return that nobody takes, and so hold up the close.
func (t *transfer) discardReturns() {
	for open := true; open; {
		_, open = <-t.returns
	}
}

func (t *transfer) noteReturn(returned *amqp091.Return) {
	if len(t.window.inFlight) == 0 {
		return
	}
	first := t.window.markReturned(returned)
	if t.refused == nil {
		first.exchange, first.routingKey = returned.Exchange, returned.RoutingKey
		t.refuse(refusalOf(first, fmt.Sprintf("was returned (%s); declare or bind a queue for it on the far side", returned.ReplyText)))
	}
}

func (t *transfer) refuse(r *refusal) {
	if t.refused == nil {
		t.refused, t.slowStart = r, true
		t.report.stalled(Held, r)
	}
}

// explainClose tells a channel that the far side closed over a message from a lost connection.
func (t *transfer) explainClose(ctx context.Context) error {
	var fault *amqp091.Error
	_ = t.link.call(ctx, func() error { // it comes once the sender's write has ended
		fault = <-t.closed
		return nil
	})
	inFlight := t.window.inFlight
	switch {
	case fault == nil:
		return t.link.explain(amqp091.ErrClosed)
	case t.link.conn.IsClosed():
		return t.link.explain(fault)
	case len(inFlight) == 1:
		t.refuse(refusalOf(inFlight[0], "was refused: "+fault.Reason))
	default: // sending one at a time will show which
		t.refuse(&refusal{reason: "a message was refused: " + fault.Reason})
	}
	return t.refused
}

func (t *transfer) noteBlocked() {
	reason := t.link.blockedBy.Load()
	if (reason != nil) == t.blocked {
		return
	}
	t.blocked = reason != nil
	if t.blocked {
		t.report.stalled(Blocked, errors.New("the far side blocks publishers: "+*reason))
		return
	}
	t.window.oldestSince, t.idleSince = time.Now(), time.Time{}
	t.report.connecting(false)
}

// checkProgress notices a far side that is alive but does not confirm, and a source that gives nothing.
func (t *transfer) checkProgress() error {
	w := &t.window
	switch {
	case t.blocked:
	case len(w.inFlight) == 0:
		t.checkSource()
	case !w.oldestAnswered():
		wrote := t.link.socket.lastWrite()
		if w.answer == nil && wrote.After(w.oldestSince) {
			w.oldestSince = wrote // it is still being written
		}
		limit := t.timing.confirmTimeout(w.inFlight[0].bytes, t.timeouts)
		if time.Since(w.oldestSince) > limit {
			t.timeouts++
			err := fmt.Errorf("%w the message at offset %d within %v", errUnconfirmed, w.inFlight[0].offset, limit.Round(time.Second))
			t.link.socket.abort(err)
			return err
		}
	}
	return nil
}

func (t *transfer) checkSource() {
	lag := t.source.Lag()
	switch {
	case lag.Messages == 0 || lag.Bookmark != t.idleLag.Bookmark || t.idleSince.IsZero():
		t.idleLag, t.idleSince = lag, time.Now()
		if time.Since(t.began) > t.timing.lastRetry {
			t.failures = 0 // a link that lasts has recovered, even with nothing to send
		}
	case time.Since(t.idleSince) <= t.timing.answer:
	case t.source.WaitsForMemory():
		t.report.stalled(Waiting, errors.New("its next message is large, and other uplinks are using the memory for such messages (limits.memory)"))
	default:
		t.report.stalled(Waiting, errors.New("the queue holds messages but gives the uplink none: it cannot be read (see the log), or another consumer is the active one"))
	}
}
