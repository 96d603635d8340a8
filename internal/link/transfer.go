package link

import (
	"context"
	"errors"
	"fmt"
	"time"

	"runnel/internal/broker/queue"
	"runnel/internal/broker/uplink"
)

const (
	// A batch is what is read from the source and held in memory at one time. It
	// may pass maxBatchBytes by one message.
	maxBatch      = 512
	maxBatchBytes = 128 << 10
	// maxShrink bounds what compression is expected to save, as the next messages may be unlike the last.
	maxShrink = 32
)

// transfer sends messages until one is refused.
type transfer struct {
	*pusher
	carrier  carrier
	conn     *connection
	answers  *answers
	rewriter rewriter
	window   window
	// linger is nil if messages go at once.
	linger *linger
	began  time.Time
	// filledAt is when the last batch was handed to the carrier.
	filledAt time.Time

	// sending says that a goroutine is sending a batch, whose first message has the number
	// sendingFrom. Its result comes on sent.
	sending     bool
	sendingFrom int64
	sent        chan sendResult
	// shrink is how many times smaller the last batch became on its way to the socket.
	shrink int64
	// refused is the first refusal. Nothing more is read, and what is in flight may still be confirmed.
	refused *refusal
	blocked bool
	// idleLag is the source's lag, unchanged since idleSince though nothing was in flight.
	idleLag   queue.Lag
	idleSince time.Time
}

type sendResult struct {
	// bytes is what the messages count for in the window, and written what they took.
	bytes, written int64
	err            error
}

func (p *pusher) newTransfer(c carrier) *transfer {
	conn := c.base()
	return &transfer{
		pusher: p, carrier: c, conn: conn, answers: &answers{wake: p.wake}, window: window{size: 1},
		rewriter: rewriter{entry: p.sentAs(conn.target), user: conn.target.User, site: p.broker.Site()},
		began:    time.Now(), sent: make(chan sendResult, 1), shrink: 1,
	}
}

// run returns a *refusal, the failure of the connection, or nil when ctx has ended.
func (t *transfer) run(ctx context.Context) error {
	ticker := time.NewTicker(t.timing.poll)
	defer ticker.Stop()
	if t.config.Linger > 0 {
		t.linger = newLinger(t.config.Linger, t.wake)
		defer t.linger.timer.Stop()
	}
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

// finish readies the connection for another transfer.
func (t *transfer) finish(ctx context.Context) error {
	if t.sending {
		if err := t.conn.call(ctx, func() error { return (<-t.sent).err }); err != nil {
			return err
		}
	}
	return t.carrier.end(ctx)
}

// await waits for one event, and deals with it.
func (t *transfer) await(ctx context.Context, tick <-chan time.Time) (err error) {
	ticked := false
	select {
	case result := <-t.sent:
		t.noteSent(result)
		err = result.err
	case <-tick:
		ticked = true
	case <-t.wake:
	case <-ctx.Done():
	}
	list, end := t.answers.take()
	t.settle(list)
	if over, ok := errors.AsType[*endedOver](end); ok {
		return t.refuseOne(over)
	}
	switch {
	case end != nil:
		return end
	case ticked:
		return t.checkProgress()
	}
	return err
}

// room returns how much may be read now.
func (t *transfer) room() (count int, bytes int64) {
	w := &t.window
	count, bytes = min(min(w.size, t.conn.maxInFlight)-len(w.inFlight), maxBatch), min(maxWindowBytes-w.bytes, maxBatchBytes)
	if rate := t.config.MaxBytesPerSecond * t.shrink; rate > 0 {
		// A second's worth, or a stop would find much that is not yet written.
		count, bytes = min(count, int(min(rate/leastWireBytes+1, maxBatch))), min(bytes, rate)
	}
	return count, bytes
}

// fill hands the carrier the next batch, if there is room for one.
func (t *transfer) fill() error {
	if t.sending {
		return nil
	}
	count, bytes := t.room()
	if t.refused != nil || t.blocked || count <= 0 || bytes <= 0 {
		t.source.Release()
		return nil
	}
	messages, err := t.read(count, bytes)
	if err != nil {
		return err
	}
	w := &t.window
	from, before := w.added()+1, w.bytes
	if messages = t.admit(messages); len(messages) > 0 {
		t.sending, t.sendingFrom, t.filledAt, t.idleSince = true, from, time.Now(), time.Time{}
		t.report.progress(0, 0, len(w.inFlight))
		go t.send(messages, w.bytes-before)
	} else if t.refused == nil && len(w.inFlight) == 0 && t.source.Lag().Messages == 0 {
		t.report.running()
	}
	return nil
}

func (t *transfer) read(count int, bytes int64) ([]uplink.Outgoing, error) {
	if t.linger == nil {
		return t.source.Read(count, bytes)
	}
	if !t.linger.allowsRead(t.source.Lag().Messages - int64(len(t.window.inFlight))) {
		return nil, nil
	}
	messages, err := t.source.Read(count, bytes)
	t.linger.noteRead(len(messages), t.source.Withholds())
	return messages, err
}

// admit rewrites messages and puts them in the window, and returns those that are to be sent.
func (t *transfer) admit(messages []uplink.Outgoing) []uplink.Outgoing {
	if len(messages) > 0 && len(t.window.inFlight) == 0 {
		switch left, failure := t.deadLetterIfCondemned(&messages[0]); {
		case failure != nil:
			t.refuse(failure, false)
			return nil
		case left:
			messages, t.idleSince = messages[1:], time.Time{}
			t.source.Release()
			t.wake.Wake()
		}
	}
	for i := range messages {
		err := t.rewriter.rewrite(&messages[i])
		f := newSentMessage(&messages[i])
		if err != nil {
			t.refuse(refusalOf(&f, err.Error()), true)
			return messages[:i]
		}
		t.window.add(&f)
	}
	return messages
}

func (t *transfer) send(messages []uplink.Outgoing, bytes int64) {
	before := t.report.traffic.sent.Load()
	err := t.carrier.send(messages)
	t.sent <- sendResult{bytes, t.report.traffic.sent.Load() - before, err}
}

func (t *transfer) noteSent(result sendResult) {
	t.sending, t.shrink = false, min(max(result.bytes/max(result.written, 1), 1), maxShrink)
	t.source.Release()
	w := &t.window
	if w.removed+1 >= t.sendingFrom {
		w.oldestSince = time.Now()
	}
	batch := w.between(t.sendingFrom, w.added())
	for i := range batch {
		batch[i].writtenWith = result.written
	}
}

// settle notes the answers, and takes the answered messages off the front of the window.
func (t *transfer) settle(list []answer) {
	w := &t.window
	for i := range list {
		if r := list[i].returned; r != nil {
			t.noteReturn(r)
		} else {
			w.note(&list[i])
		}
	}
	var count, bodyBytes int64
	removed := w.removed
	for len(w.inFlight) > 0 && w.inFlight[0].verdict != unanswered {
		switch f := &w.inFlight[0]; {
		case f.verdict == confirmed && !f.maybeReturned:
			t.source.Confirm(f.id)
			count, bodyBytes = count+1, bodyBytes+f.bodyBytes
		case t.refused == nil:
			t.refuse(refusalOf(f, f.what), f.verdict == rejected)
		}
		w.removeOldest()
	}
	if w.removed > removed {
		w.oldestSince = time.Now()
	}
	if count > 0 {
		t.source.Save()
	}
	t.report.progress(count, bodyBytes, len(w.inFlight))
	if count > 0 && t.refused == nil {
		t.noteSuccess(int(count))
	}
}

func (t *transfer) noteSuccess(count int) {
	t.failures, t.timeouts = 0, 0
	w := &t.window
	if t.slowStart {
		w.size = min(w.size+count, maxWindow) // twice the size each round trip
		t.slowStart = w.size < maxWindow
	} else {
		w.size = maxWindow
	}
	if !t.blocked {
		t.report.running()
	}
}

func (t *transfer) noteReturn(r *returned) {
	if len(t.window.inFlight) == 0 {
		return
	}
	first, isCertain := t.window.markReturned(r)
	if t.refused == nil {
		first.exchange, first.routingKey = r.exchange, r.routingKey
		refused := refusalOf(&first, fmt.Sprintf("was returned (%s); declare or bind a queue for it on the far side", r.reason))
		refused.identified = isCertain
		t.refuse(refused, true)
	}
}

// refuseOne is for a far side that has ended the transfer, and does not say over which message.
func (t *transfer) refuseOne(over *endedOver) *refusal {
	if inFlight := t.window.inFlight; len(inFlight) == 1 {
		t.refuse(refusalOf(&inFlight[0], "was refused: "+over.reason), over.lasting)
	} else { // sending one at a time will show which
		t.refuse(&refusal{reason: "a message was refused: " + over.reason}, over.lasting && len(inFlight) > 0)
	}
	return t.refused
}

func (t *transfer) refuse(r *refusal, lasting bool) {
	if t.refused == nil {
		t.refused, t.slowStart = t.judge(r, lasting), true
		t.noteRefusal(r)
	}
}
