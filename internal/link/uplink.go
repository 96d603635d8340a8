package link

import (
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"time"

	"runnel/internal/broker"
	"runnel/internal/broker/uplink"
	"runnel/internal/config"
)

// signal is a waker for one goroutine.
type signal chan struct{}

func newSignal() signal { return make(signal, 1) }

func (s signal) Wake() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// runner keeps one uplink going.
type runner struct {
	broker *broker.Broker
	config config.Forward
	timing timing
	report report

	// wake says that the source or the link has news, and retryNow cuts a pause short.
	wake, retryNow signal
	cancel         context.CancelFunc
	done           chan struct{}

	// The rest belongs to the uplink's goroutine.
	source *uplink.Source
	// failures and timeouts count those since the uplink last worked.
	failures, timeouts int
	// slowStart says that a message was refused, so the window opens by steps.
	slowStart bool
	// suspect is the message that may have ended the last connection.
	suspect suspect
}

// startUplink starts a goroutine, which cancel ends.
func startUplink(b *broker.Broker, entry config.Forward, logger *slog.Logger, t timing) *runner {
	ctx, cancel := context.WithCancel(context.Background())
	u := &runner{broker: b, config: entry, timing: t, wake: newSignal(), retryNow: newSignal(), cancel: cancel, done: make(chan struct{})}
	url := entry.Target().String()
	u.report.logger = logger.With("uplink", entry.Name, "queue", entry.Queue, "url", url)
	u.report.status = Status{Name: entry.Name, VHost: entry.VHost, Queue: entry.Queue, URL: url, State: Connecting, Since: time.Now()}
	go u.run(ctx)
	return u
}

func (u *runner) run(ctx context.Context) {
	defer close(u.done)
	defer u.report.logger.Info("the uplink has stopped")
	for ctx.Err() == nil {
		if err := u.useSource(ctx); err != nil {
			u.report.stalled(Waiting, err)
			u.pause(ctx, u.timing.poll)
		}
	}
}

// sourceWaker also interrupts whatever the uplink waits for, once its source has ended.
type sourceWaker struct {
	wake   signal
	source atomic.Pointer[uplink.Source]
	cancel context.CancelFunc
}

func (w *sourceWaker) Wake() {
	if source := w.source.Load(); source != nil && source.Ended() {
		w.cancel()
	}
	w.wake.Wake()
}

// useSource forwards until the source or the uplink ends. It fails only if the source cannot be opened.
func (u *runner) useSource(ctx context.Context) (err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	waker := &sourceWaker{wake: u.wake, cancel: cancel}
	if u.source, err = u.broker.OpenSource(u.config, waker); err != nil {
		return err
	}
	defer u.source.Close()
	waker.source.Store(u.source)
	waker.Wake() // it may have ended already

	u.report.setSource(u.source)
	defer u.report.setSource(nil)
	u.report.connecting(true)
	u.failures, u.suspect = 0, suspect{}
	for ctx.Err() == nil {
		err := u.useLink(ctx)
		refused, isRefusal := errors.AsType[*refusal](err)
		switch {
		case ctx.Err() != nil:
		case isRefusal:
			u.report.stalled(Held, refused)
			u.backOff(ctx, refused.bytes)
		default:
			u.report.stalled(Down, err)
			u.backOff(ctx, 0)
		}
	}
	return nil
}

// useLink connects and sends. It returns nil only when ctx has ended, and a
// *refusal if a message has ended the connection.
func (u *runner) useLink(ctx context.Context) error {
	earlier := u.suspect
	u.suspect = suspect{}
	l, err := dial(ctx, u.config, u.source.Name(), u.timing, u.wake)
	if err != nil {
		return err
	}
	defer l.close()
	u.report.connecting(false)
	u.testLink(ctx, earlier)
	for ctx.Err() == nil {
		t, err := u.newTransfer(ctx, l)
		if err != nil {
			return err
		}
		err = t.run(ctx)
		u.source.Rewind()
		u.report.progress(0, 0, 0)
		refused, isRefusal := errors.AsType[*refusal](err)
		switch {
		case err == nil:
			return nil
		case !isRefusal:
			return t.attributeFailure(err, earlier)
		}
		// A new channel forgets the refusal, which a runnel holds against later messages.
		if err := l.call(ctx, t.channel.Close); err != nil {
			return err
		}
		u.backOff(ctx, refused.bytes)
	}
	return nil
}

func (u *runner) backOff(ctx context.Context, wastedBytes int64) {
	u.pause(ctx, u.timing.retryDelay(u.failures, wastedBytes))
	u.failures++
}

func (u *runner) pause(ctx context.Context, delay time.Duration) {
	select {
	case <-time.After(delay):
	case <-u.retryNow:
	case <-ctx.Done():
	}
}
