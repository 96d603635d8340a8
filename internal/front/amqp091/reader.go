package amqp091

import (
	"cmp"
	"errors"
	"time"

	"runnel/amqp"
	"runnel/internal/broker"
	"runnel/internal/front/wire"
)

const (
	// heartbeatSlack lets a client that beats just on time be a little late.
	heartbeatSlack = 500 * time.Millisecond

	// frameSlack is how far a client's frame may exceed frame_max, as in RabbitMQ.
	// AMQPStorm and rabbitpy take that for the size of the payload.
	frameSlack = amqp.FrameOverhead

	classConnection = 10
)

// reader handles a connection's input, in the goroutine that has made the handshake.
// The work that the frames of one read pile up is a batch. That borrows from the read
// buffer, so it is finished before the next read, and before any method whose outcome
// could depend on it.
type reader struct {
	conn   *connection
	in     *wire.Input
	out    *outbox
	writer *writer

	publishing publishing
	consuming  consuming
	topology   topology

	// method is what is being handled, to name in a close, and recent the last channel used.
	method amqp.MethodID
	recent *channel
	acks   ackRun
	// exemptUntil is the end of the last disk alarm in which the client held deliveries.
	exemptUntil chan struct{}
	// clientGone says that nobody waits for confirms any more.
	clientGone bool
}

func newReader(c *connection, session *broker.Session, w *writer) *reader {
	s := c.server
	return &reader{
		conn: c, in: &c.socket.In, out: &c.out, writer: w, topology: topology{session},
		publishing: publishing{conn: c, broker: s.broker, publisher: session.NewPublisher(c.client.mayImpersonate), client: &c.client, incoming: &s.limits.Incoming},
		consuming:  consuming{conn: c, out: &c.out, session: session},
	}
}

// read handles frames until the connection ends, and returns why it did.
func (r *reader) read() error {
	defer r.conn.noteClosed()
	for {
		err := r.handleFrames()
		err = cmp.Or(r.finishRead(), err)
		if err == nil && r.conn.reminded.Load() {
			err = r.closeOverdue()
		}
		if err != nil {
			return err
		}
		var deadline time.Time
		if r.conn.client.heartbeat > 0 {
			deadline = time.Now().Add(2*r.conn.client.heartbeat + heartbeatSlack)
		}
		r.method = 0
		before := len(r.in.Pending())
		if err := r.conn.fill(deadline); err != nil {
			return err
		}
		r.conn.noteReceived(len(r.in.Pending()) - before)
	}
}

// finishRead finishes the last batch of a read. A client that has only
// acknowledged, or sent one message, is probably waiting for what that sets
// free. The reader then writes it, since waking the writer's thread takes
// longer than all the rest.
func (r *reader) finishRead() error {
	awaited := len(r.consuming.settled) > 0 || r.acks.channel != nil
	if r.publishing.publisher.Pending() {
		// Deliveries must not wait for the disk.
		awaited = !r.consuming.started && r.publishing.publisher.ExpediteIfLone()
	}
	if !awaited {
		return r.finishBatch()
	}
	r.out.ready.hold()
	err := r.finishBatch()
	woken := r.out.ready.release()
	if woken {
		r.writer.tryFlush()
	}
	return err
}

// finishBatch stores the messages, and then the acknowledgements: a client that
// publishes a result before it acknowledges the cause must not lose the result.
func (r *reader) finishBatch() error {
	storeErr := r.publishing.flush()
	ackErr := r.applyAcks()
	r.consuming.saveSettled()
	return cmp.Or(storeErr, ackErr)
}

// handleFrames handles the whole frames in the input. An error ends the connection.
func (r *reader) handleFrames() error {
	for {
		data := r.in.Pending()
		frame, size, err := amqp.ParseFrame(data, r.conn.client.frameMax+frameSlack)
		if err != nil {
			if errors.Is(err, amqp.ErrIncomplete) {
				return r.splitBodyFrame(data)
			}
			r.method = 0
			_, _, err = amqp.ParseFrame(data, r.conn.client.frameMax) // to name the agreed limit
			return err
		}
		r.method = 0
		if frame.Type == amqp.FrameMethod {
			r.method = frame.MethodID()
		}
		ch := r.recent
		if ch == nil || ch.id != frame.Channel {
			ch = r.conn.channels[frame.Channel]
			r.recent = ch
		}
		if r.method == amqp.IDBasicPublish && ch != nil && ch.takesMethods() {
			var contentSize int
			contentSize, err = r.handlePublish(ch, data, size)
			if contentSize == awaitContent {
				return nil
			}
			size += contentSize
		} else {
			err = r.handleFrame(ch, &frame)
		}
		r.in.Consume(size)
		if err != nil {
			if err := r.fail(ch, err); err != nil {
				return err
			}
		}
	}
}

// fail closes the channel if the error is of that kind, and else returns the error.
func (r *reader) fail(ch *channel, err error) error {
	fault, ok := asFault(err)
	if !ok || ch == nil || fault.Code.ClosesConnection() {
		return err
	}
	cause := r.method
	if cause == 0 {
		cause = amqp.IDBasicPublish
	}
	if err := r.finishBatch(); err != nil || ch.closing {
		return err
	}
	r.conn.logger().Info("closing a channel", "channel", ch.id, "method", cause.String(), "reason", fault.Error())
	r.shutChannel(ch, false)
	ch.closing = true
	return r.out.send(&amqp.ChannelClose{Code: fault.Code, Text: fault.Error(), Cause: cause}, ch.id)
}
