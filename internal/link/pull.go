package link

import (
	"context"
	"time"

	"runnel/amqp"
	"runnel/internal/broker/feed"
	"runnel/internal/broker/uplink"
	"runnel/internal/config"
	"runnel/internal/link/inbox"
	"runnel/internal/link/pull"
)

// missingQueueBytes stretches the wait for a far queue to a minute, as if each request were so large.
const missingQueueBytes = 60 * retryBytesPerSecond

// pull brings a queue of an AMQP broker here, until ctx ends.
func (r *runner) pull(ctx context.Context) {
	p := pull.New(pull.Env{
		Broker: r.broker, Entry: &r.config, Logger: r.report.logger,
		Poll: r.timing.poll, Answer: r.timing.answer, Chore: r.timing.lastRetry,
		Consuming: r.report.running, Lasting: func() { r.failures = 0 }, Stored: r.noteStored, Waiting: r.awaitFarQueue,
	})
	r.report.setLag(func(s *Status) { s.Lag = p.Lag() })
	r.withInbox(ctx, func(ctx context.Context, in *inbox.Inbox, target config.Target) error {
		// The library would hold any number of deliveries in memory, of any size.
		conn, err := r.dialAMQP(ctx, target, amqpOptions{alwaysDirect: true, properties: amqp.Table(nil).With(uplink.ClientProperty, amqp.String(""))})
		if err != nil {
			return err
		}
		defer conn.close()
		batches := feed.Offered(conn.direct.Properties)
		if batches {
			r.report.setProtocol("batches")
		} else {
			r.report.setProtocol("amqp")
		}
		r.report.connecting(true)
		// A write that is stuck must not hold up a stop.
		defer context.AfterFunc(ctx, func() { _ = conn.SetWriteDeadline(time.Now().Add(2 * r.timing.stopGrace)) })()
		return p.Use(ctx, &pull.Conn{Next: conn.direct.Next, Write: conn.direct.Write, Explain: conn.explain, Batches: batches, Host: target.Host()}, in)
	})
}

// awaitFarQueue keeps the connection, which costs less than a new one.
func (r *runner) awaitFarQueue(ctx context.Context, reason error, costly bool) {
	r.report.stalled(Waiting, reason)
	if costly {
		r.pause(ctx, longestRetry)
	} else {
		r.backOff(ctx, missingQueueBytes)
	}
}

// withInbox is keepConnected for a link that stores messages here. It waits while the virtual host is missing.
func (r *runner) withInbox(ctx context.Context, use func(context.Context, *inbox.Inbox, config.Target) error) {
	options := inbox.Options{
		Entry: r.config, Poll: r.timing.poll, Grace: r.timing.stopGrace,
		Stalled: func(blocked bool, reason error) {
			if blocked {
				r.report.stalled(Blocked, reason)
			} else {
				r.report.stalled(Held, reason)
			}
		},
		// Trying again costs the link nothing.
		Pause: func(ctx context.Context, failures int) { r.pause(ctx, r.timing.doubled(failures, 4*r.timing.poll)) },
	}
	for ctx.Err() == nil {
		in, err := inbox.Open(r.broker, options)
		if err != nil {
			r.report.stalled(Waiting, err)
			r.pause(ctx, r.timing.poll)
			continue
		}
		r.report.connecting(true)
		whileOpen, cancel := context.WithCancel(ctx)
		r.keepConnected(whileOpen, func(ctx context.Context, target config.Target) error {
			err := use(ctx, in, target)
			if in.Gone() != nil {
				cancel()
			}
			return err
		})
		cancel()
		in.Close()
	}
}

// noteStored counts what an inbox has stored.
func (r *runner) noteStored(result inbox.Result) {
	r.failures = 0
	r.report.progress(int64(result.Stored-result.DeadLetters), result.BodyBytes, 0)
	if result.DeadLetters > 0 {
		r.report.deadLettered(int64(result.DeadLetters), result.LastRefusal)
	}
	r.report.running()
}
