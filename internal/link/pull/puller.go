// Package pull brings a queue of another AMQP broker here.
//
// A connection has a receiver, which reads frames as far as memory allows, and one
// subscription after another, each a channel with a consumer. That stores what has arrived
// with one sync, and only then acknowledges it and moves the link's position.
//
// A runnel sends compressed bundles, as package feed describes. Any other broker, and a
// runnel that is older, sends plain deliveries.
package pull

import (
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"time"

	"runnel/amqp"
	"runnel/internal/broker"
	"runnel/internal/broker/batch"
	"runnel/internal/config"
	"runnel/internal/link/inbox"
	"runnel/internal/throttle"
)

// Env is what a puller knows of its link. The functions are called by Use's goroutine.
type Env struct {
	Broker *broker.Broker
	Entry  *config.Forward
	Logger *slog.Logger
	// Poll is how often it does its chores, and Answer how long it waits for a reply.
	Poll, Answer time.Duration
	// Chore is the least time between two saves of the position, or two counts of a far queue.
	Chore time.Duration

	// Consuming says that the far side has started a consumer, and Lasting that this has gone on for a Chore.
	Consuming, Lasting func()
	Stored             func(inbox.Result)
	// Waiting reports that the far side does not give the queue, and returns when it is time to
	// ask again. costly says that asking fetches messages and gives them back, which it may count.
	Waiting func(ctx context.Context, reason error, costly bool)
}

// Conn is a connection that has logged in.
type Conn struct {
	// Next returns the frames of all channels, each borrowed until the next. It fails once the connection has ended.
	Next  func() (amqp.Frame, error)
	Write func(frames []byte) error
	// Explain words an error of Next.
	Explain func(error) error
	// Batches says that the far side is a runnel that has them.
	Batches bool
	Host    string

	// counts says that the channel for counting is open, and cannotCount that the far side has closed it.
	counts, cannotCount bool
}

// Puller is one link's progress, over one connection after another. But for Lag, it is for one goroutine at a time.
type Puller struct {
	Env
	position inbox.Position
	// moved says that the position has changed since it was last saved, or tried to be, at savedAt.
	moved        bool
	savedAt      time.Time
	saveWarnings throttle.Throttle
	// farLag is what the far side last had for this link, and inHand what has come and is not stored yet.
	farLag, inHand atomic.Int64
}

// New returns a puller that goes on where the link last was.
func New(env Env) *Puller {
	return &Puller{Env: env, position: inbox.LoadPosition(env.Broker, env.Entry)}
}

// Lag returns how many messages are known to be still to come.
func (p *Puller) Lag() int64 { return p.farLag.Load() + p.inHand.Load() }

// Use pulls until the connection fails, or else returns nil when ctx has ended. The
// connection is read until the caller closes it.
func (p *Puller) Use(ctx context.Context, conn *Conn, in *inbox.Inbox) error {
	defer p.savePosition()
	maxBodyBytes := p.Broker.MaxMessageSize()
	if conn.Batches {
		maxBodyBytes = max(maxBodyBytes, 2*batch.MaxPackedBytes)
	}
	rx := startReceiver(conn.Next, p.Broker, maxBodyBytes, p.Entry.MaxBytesPerSecond)
	defer close(rx.stopped)
	for asQueue, checked, channel := false, false, uint16(1); ctx.Err() == nil; channel = channel%maxChannel + 1 {
		s := &subscription{Puller: p, conn: conn, inbox: in, receiver: rx, channel: channel}
		var reader farReader = &feedReader{subscription: s}
		// A far side that has been upgraded must first show that it has the stream that was read without a feed.
		if last := p.position.Last; !conn.Batches || len(p.position.Runs) == 0 && last != nil && last.Offset >= 0 && !checked && !asQueue {
			reader = newPlainReader(s, asQueue)
		}
		err := s.run(ctx, reader)
		ended, isQueueError := errors.AsType[*queueError](err)
		switch {
		case ctx.Err() != nil:
		case errors.Is(err, errSameStream):
			checked = true
		case !isQueueError:
			return err
		case reader.mayAskAgain(ended):
			asQueue = true
		default:
			asQueue = false
			p.savePosition()
			p.Waiting(ctx, err, ended.costly)
		}
	}
	return nil
}

// savePosition costs two syncs, so a link that is busy calls it only now and then.
func (p *Puller) savePosition() {
	if !p.moved {
		return
	}
	err := p.position.Save(p.Broker, p.Entry)
	p.moved, p.savedAt = err != nil, time.Now()
	if err != nil && p.saveWarnings.Allow() {
		p.Logger.Warn("could not store how far the far stream has been read; trying again", "error", err)
	}
}

func (p *Puller) savePositionIfDue() {
	if p.moved && time.Since(p.savedAt) > p.Chore {
		p.savePosition()
	}
}
