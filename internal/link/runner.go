package link

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"time"

	"runnel/internal/broker"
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

// runner keeps one link going.
type runner struct {
	broker *broker.Broker
	config config.Forward
	origin origin
	timing timing
	report report
	// links has all the entries of its set, as they are now.
	links *atomic.Pointer[[]entry]

	// wake says that the queue or the connection has news, and retryNow cuts a pause short.
	wake, retryNow signal
	cancel         context.CancelFunc
	done           chan struct{}

	// The rest belongs to the runner's goroutine.

	// failures counts those since the link last worked.
	failures int
	// loggedInAt is zero until the present attempt has got that far.
	loggedInAt time.Time
}

// startRunner starts a goroutine, which cancel ends.
func startRunner(b *broker.Broker, e entry, all *atomic.Pointer[[]entry], logger *slog.Logger, t timing) *runner {
	ctx, cancel := context.WithCancel(context.Background())
	if e.Heartbeat > 0 {
		t.heartbeat, t.silence = e.Heartbeat, 2*e.Heartbeat
	}
	r := &runner{broker: b, config: e.Forward, origin: e.origin, timing: t, links: all, wake: newSignal(), retryNow: newSignal(), cancel: cancel, done: make(chan struct{})}
	r.report.logger = logger.With("uplink", e.Name, "queue", e.Queue)
	r.report.status = Status{
		Name: e.Name, VHost: e.VHost, Queue: e.Queue, Direction: cmp.Or(e.Direction, config.Push), Shovel: e.origin != fromConfig,
		LiveFirst: e.LiveFirst, URL: e.Targets()[0].String(), State: Connecting, Since: time.Now(),
	}
	go r.run(ctx)
	return r
}

func (r *runner) run(ctx context.Context) {
	defer close(r.done)
	defer r.report.stopped()
	switch {
	case r.origin == fromShovelWithTakenName:
		r.report.stalled(Waiting, errors.New("another link has this name, and each needs its own"))
		<-ctx.Done()
	case !r.config.Pulls():
		r.push(ctx)
	case r.config.Targets()[0].MQTT:
		r.pullMQTT(ctx)
	default:
		r.pull(ctx)
	}
}
