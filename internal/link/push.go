package link

import (
	"context"
	"errors"
	"sync/atomic"

	"runnel/amqp"
	"runnel/internal/broker/uplink"
	"runnel/internal/config"
)

// pusher sends one source, over any number of connections. It belongs to the runner's goroutine.
type pusher struct {
	*runner
	source *uplink.Source
	// timeouts counts those since a message last got through.
	timeouts int
	// slowStart says that a message was refused, so the window opens by steps.
	slowStart bool
	// suspect is the message that may have ended the last connection.
	suspect suspect
	// condemned is the refusal of a message that goes to the dead-letter queue when it is read again.
	condemned *refusal
	// mqtt is nil until it dials over MQTT.
	mqtt *mqttPush
}

func (r *runner) push(ctx context.Context) {
	for ctx.Err() == nil {
		if err := r.useSource(ctx); err != nil {
			r.report.stalled(Waiting, err)
			r.pause(ctx, r.timing.poll)
		}
	}
}

// sourceWaker also interrupts whatever the push waits for, once its source has ended.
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

// useSource forwards until the source or the link ends. It fails only if the source cannot be opened.
func (r *runner) useSource(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	waker := &sourceWaker{wake: r.wake, cancel: cancel}
	source, err := r.broker.OpenSource(r.config, waker)
	if err != nil {
		return err
	}
	defer source.Close()
	waker.source.Store(source)
	waker.Wake() // it may have ended already

	p := &pusher{runner: r, source: source}
	r.report.setLag(p.describeLag)
	defer r.report.setLag(nil)
	r.report.connecting(true)
	r.failures = 0
	r.keepConnected(ctx, p.useConnection)
	return nil
}

// describeLag is called by any goroutine.
func (p *pusher) describeLag(s *Status) {
	lag := p.source.Lag()
	s.Lag = lag.Messages
	if p.config.LiveFirst {
		s.LiveLag, s.BacklogLag = lag.Messages-lag.Backlog, lag.Backlog
	}
}

func (p *pusher) dial(ctx context.Context, target config.Target) (carrier, error) {
	if target.MQTT {
		return p.dialMQTT(ctx, target)
	}
	conn, err := p.dialAMQP(ctx, target, amqpOptions{properties: amqp.Table(nil).With(uplink.ClientProperty, amqp.String(p.source.Name()))})
	switch {
	case err != nil:
		return nil, err
	case conn.batches:
		return newBatchCarrier(conn), nil
	}
	return &plainCarrier{amqpConn: conn}, nil
}

// useConnection connects and sends. It returns nil only when ctx has ended, and a
// *refusal if a message has ended the connection.
func (p *pusher) useConnection(ctx context.Context, target config.Target) error {
	earlier := p.suspect
	p.suspect = suspect{}
	c, err := p.dial(ctx, target)
	if err != nil {
		return err
	}
	defer c.close()
	p.report.connecting(false)
	p.testLink(ctx, earlier)
	for ctx.Err() == nil {
		t := p.newTransfer(c)
		if err := c.begin(ctx, t.answers); err != nil {
			return err
		}
		err := t.run(ctx)
		p.source.Rewind()
		p.report.progress(0, 0, 0)
		refused, isRefusal := errors.AsType[*refusal](err)
		switch {
		case err == nil:
			return nil
		case !isRefusal:
			return t.attributeFailure(err, earlier)
		}
		// A new transfer forgets the refusal, which a runnel holds against later messages.
		if err := t.finish(ctx); err != nil {
			return err
		}
		p.hold(ctx, refused)
	}
	return nil
}
