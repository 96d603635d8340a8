package shovels

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"runnel/amqp"
	"runnel/internal/broker"
	"runnel/internal/broker/message"
	"runnel/internal/broker/uplink"
	"runnel/internal/config"
	"runnel/internal/config/shovel"
	"runnel/internal/link"
	"runnel/internal/link/inbox"
	"runnel/internal/throttle"
)

const (
	// A batch shares one sync, and may pass maxBatchBytes by one message.
	maxBatch, maxBatchBytes = 1024, 128 << 10
	// poll is how often a mover looks for a missing queue, and for the end of an alarm.
	poll = 250 * time.Millisecond
	// The wait before a refused message is tried again doubles from poll, so many times.
	maxDoublings = 5
	stopGrace    = 2 * time.Second
)

// mover is a shovel within the broker: the reading half of a push, joined to the storing half
// of a pull. A message leaves the source only once it is synced at the destination.
type mover struct {
	broker *broker.Broker
	shovel *shovel.Shovel
	logger *slog.Logger
	// cancel ends ctx, and done is closed when run has let go of the queues.
	ctx    context.Context
	cancel context.CancelFunc
	done   chan struct{}
	// left is how many messages are still to move, shovel.Never, or shovel.QueueLength until that is known.
	left int64

	mu     sync.Mutex
	report link.Status
	source *uplink.Source // nil while there is none
	// logged is the last reason that was logged, so that retries do not repeat it.
	logged string
	logs   throttle.Throttle
}

func newMover(b *broker.Broker, s *shovel.Shovel, logger *slog.Logger) *mover {
	m := &mover{broker: b, shovel: s, logger: logger, done: make(chan struct{}), left: s.DeleteAfter}
	m.ctx, m.cancel = context.WithCancel(context.Background())
	m.report = link.Status{
		Name: s.Link.Name, VHost: s.Link.VHost, Queue: s.Link.Queue, URL: s.Destination.Shown, Direction: config.Push, Shovel: true,
		State: link.Connecting, Since: time.Now(),
	}
	return m
}

// run moves messages until it is cancelled, or has moved all that it was to, which it reports.
func (m *mover) run() (finished bool) {
	defer close(m.done)
	for m.ctx.Err() == nil && m.left != 0 {
		if err := m.useQueues(); err != nil {
			m.stalled(link.Waiting, err)
			pause(m.ctx, poll)
		}
	}
	return m.left == 0
}

func pause(ctx context.Context, delay time.Duration) {
	select {
	case <-time.After(delay):
	case <-ctx.Done():
	}
}

// waker also interrupts a wait for the destination, once the source has ended.
type waker struct {
	news   chan struct{}
	source atomic.Pointer[uplink.Source]
	cancel context.CancelFunc
}

func (w *waker) Wake() {
	if source := w.source.Load(); source != nil && source.Ended() {
		w.cancel()
	}
	select {
	case w.news <- struct{}{}:
	default:
	}
}

// useQueues returns nil when the source or the mover has ended, or the work is done.
func (m *mover) useQueues() error {
	ctx, cancel := context.WithCancel(m.ctx)
	defer cancel()
	destination := m.shovel.Link
	destination.VHost = m.shovel.Destination.VHost
	in, err := inbox.Open(m.broker, inbox.Options{
		Entry: destination, Poll: poll, Grace: stopGrace,
		Pause: func(ctx context.Context, failures int) { pause(ctx, poll<<min(failures, maxDoublings)) },
		Stalled: func(blocked bool, reason error) {
			if blocked {
				m.stalled(link.Blocked, reason)
			} else {
				m.stalled(link.Held, reason)
			}
		},
	})
	if err != nil {
		return err
	}
	defer in.Close()
	w := &waker{news: make(chan struct{}, 1), cancel: cancel}
	source, err := m.broker.OpenSource(m.shovel.Link, w)
	if err != nil {
		return err
	}
	defer source.Close()
	w.source.Store(source)
	w.Wake() // it may have ended already
	m.setSource(source)
	defer m.setSource(nil)
	in.SetPeer(source.Name())

	if m.left == shovel.QueueLength {
		m.left = source.Lag().Messages
	}
	for ctx.Err() == nil && m.left != 0 {
		moved, err := m.moveBatch(ctx, source, in)
		switch {
		case ctx.Err() != nil:
		case err != nil:
			return err
		case moved > 0:
		case m.shovel.DeleteAfter == shovel.QueueLength && source.Lag().Messages == 0:
			m.left = 0 // others have taken the rest
		default:
			m.progress(inbox.Result{})
			m.await(ctx, w)
		}
	}
	return nil
}

// await waits for messages. Nothing wakes a mover whose last ones expire or go to another consumer.
func (m *mover) await(ctx context.Context, w *waker) {
	var tick <-chan time.Time
	if m.shovel.DeleteAfter == shovel.QueueLength {
		tick = time.After(poll)
	}
	select {
	case <-w.news:
	case <-tick:
	case <-ctx.Done():
	}
}

func (m *mover) moveBatch(ctx context.Context, source *uplink.Source, in *inbox.Inbox) (moved int, err error) {
	count := int64(maxBatch)
	if m.left > 0 {
		count = min(count, m.left)
	}
	read, err := source.Read(int(count), maxBatchBytes)
	if err != nil || len(read) == 0 {
		return 0, err
	}
	defer source.Release()
	messages := make([]inbox.Message, len(read))
	for i := range read {
		messages[i] = m.incoming(&read[i])
	}
	_, err = in.Store(ctx, messages, func(step inbox.Result) {
		for i := moved; i < moved+step.Stored; i++ {
			source.Confirm(read[i].ID)
		}
		source.Save()
		moved += step.Stored
		m.progress(step)
	})
	if m.left > 0 {
		m.left -= int64(moved)
	}
	return moved, err
}

func (m *mover) incoming(out *uplink.Outgoing) inbox.Message {
	in := inbox.Message{Exchange: out.Exchange, RoutingKey: out.RoutingKey, Body: out.Body, Offset: out.Offset, FromStream: out.FromStream}
	in.Died = message.LastDeathQueue(message.Headers(out.Properties)) != nil
	if out.InSequence {
		in.Producer, in.Sequence = out.Producer, out.Offset
	}
	if m.shovel.DeleteAfter == shovel.Never {
		in.Properties, _ = out.Properties.AppendWithHeader(nil, message.PathHeader, amqp.String(out.Path))
		return in
	}
	// A shovel that ends makes no loop, and is often there to put messages back where they have been.
	var plain message.Message
	plain.Header = out.Properties
	plain.DropPath()
	in.Properties = plain.Header
	return in
}

func (m *mover) status() link.Status {
	m.mu.Lock()
	defer m.mu.Unlock()
	status := m.report
	if m.source != nil {
		status.Lag = m.source.Lag().Messages
	}
	return status
}

func (m *mover) setSource(source *uplink.Source) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.source = source
}

// enter needs mu.
func (m *mover) enter(state link.State) {
	if m.report.State != state {
		m.report.State, m.report.Since = state, time.Now()
	}
}

func (m *mover) progress(step inbox.Result) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.enter(link.Running)
	if step.Stored > 0 {
		m.report.Forwarded += int64(step.Stored)
		m.report.ForwardedBytes += step.BodyBytes
		m.report.LastSuccess = time.Now()
	}
}

func (m *mover) stalled(state link.State, reason error) {
	text := reason.Error()
	m.mu.Lock()
	defer m.mu.Unlock()
	if state == link.Held {
		m.report.Errors++
	}
	if state != m.report.State || text != m.report.LastError {
		m.report.LastError, m.report.LastErrorAt = text, time.Now()
	}
	m.enter(state)
	if text != m.logged && m.logs.Allow() {
		m.logged = text
		m.logger.Warn("the shovel is "+string(state), "reason", text)
	}
}
