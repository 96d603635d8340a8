package amqp091

import (
	"errors"
	"io"
	"os"
	"time"

	"runnel/amqp"
	"runnel/internal/front/wire"
)

const (
	// closeTimeout is how long a client gets to take or answer connection.close.
	closeTimeout = 2 * time.Second
	// hangUpTimeout is how long it gets to close its socket after our close-ok.
	hangUpTimeout = time.Second
)

// clientClose is how the reader ends when the client sends connection.close.
type clientClose struct {
	code amqp.ReplyCode
}

func (*clientClose) Error() string { return "closed by the client" }

// end closes the channels, says goodbye if the socket allows, and stops the writer.
func (r *reader) end(why error) {
	var goodbye amqp.Method
	fault, isFault := asFault(why)
	closed, byClient := errors.AsType[*clientClose](why)
	switch {
	case byClient:
		goodbye = &amqp.ConnectionCloseOk{}
		r.conn.logger().Debug("connection closed", "code", int(closed.code))
	case isFault:
		goodbye = &amqp.ConnectionClose{Code: fault.Code, Text: fault.Error(), Cause: r.method}
		if fault.Code != amqp.ConnectionForced {
			r.conn.logger().Warn("closing a connection", "reason", fault.Error())
		}
	case errors.Is(why, os.ErrDeadlineExceeded):
		r.conn.logger().Warn("closing a connection", "reason", "missed heartbeats", "heartbeat", r.conn.client.heartbeat)
		r.conn.closeNow()
	default:
		r.conn.logger().Info("connection lost", "reason", why)
		r.conn.closeNow()
	}
	r.clientGone = r.clientGone || goodbye == nil
	for _, ch := range r.conn.channels {
		ch.stopDeliveries()
	}
	for _, ch := range r.conn.channels {
		r.shutChannel(ch, byClient && closed.code == amqp.ReplySuccess)
	}
	r.conn.server.limits.State.Release(channelBytes * int64(len(r.conn.channels)))
	r.topology.session.Close()
	r.out.mu.Lock()
	if goodbye != nil {
		r.out.queue(goodbye, 0)
	}
	r.out.ending = true
	r.out.mu.Unlock()
	r.out.ready.signal()
	r.awaitEnd(isFault, byClient)
}

// awaitEnd lets the writer finish, and the client read our connection.close.
func (r *reader) awaitEnd(sentClose, sentCloseOk bool) {
	// What is already on its way to a slow client comes before the goodbye.
	_ = r.conn.socket.SetWriteDeadline(time.Now().Add(stallTimeout))
	if sentClose {
		// A client in the middle of a write reads nothing until we have read that.
		r.conn.linger(r.writer.done)
		r.conn.socket.Close()
	}
	<-r.writer.done
	if sentCloseOk {
		// Some libraries take it for a lost connection if we hang up before they do.
		_ = r.conn.socket.SetReadDeadline(time.Now().Add(hangUpTimeout))
		_, _ = io.Copy(io.Discard, r.conn.socket)
	}
}

// linger discards input until the client answers our close, hangs up or takes
// too long. Closing a socket with unread input would reset it, and might take
// the reason from the client.
func (c *connection) linger(writerDone <-chan struct{}) {
	_ = c.socket.SetReadDeadline(time.Now().Add(closeTimeout))
	for {
		frame, size, err := amqp.ParseFrame(c.socket.In.Pending(), max(c.client.frameMax+frameSlack, handshakeFrameMax))
		switch {
		case err == nil:
			if id := frame.MethodID(); frame.Type == amqp.FrameMethod && (id == amqp.IDConnectionCloseOk || id == amqp.IDConnectionClose) {
				awaitWriterDone(writerDone)
				return
			}
			c.socket.In.Consume(size)
		case errors.Is(err, amqp.ErrIncomplete):
			if err := c.socket.In.Fill(); err != nil {
				awaitWriterDone(writerDone)
				return
			}
		default:
			// Frames can no longer be told apart, so only the end of the input will do.
			awaitWriterDone(writerDone)
			wire.Drain(c.socket.Conn)
			return
		}
	}
}

// awaitWriterDone takes nil if there is no writer.
func awaitWriterDone(writerDone <-chan struct{}) {
	if writerDone == nil {
		return
	}
	select {
	case <-writerDone:
	case <-time.After(closeTimeout):
	}
}

// shutChannel ends all that a channel is doing. Afterwards nothing is sent on it
// unasked. With clean set, the client closed it with code 200.
func (r *reader) shutChannel(ch *channel, clean bool) {
	if ch.assembly != nil {
		ch.assembly.release()
		ch.assembly = nil
	}
	if ch.tx != nil {
		ch.tx.dropMessages()
	}
	ch.stopDeliveries()
	if ch.confirms != nil {
		_ = r.awaitConfirms(ch.confirms) // the reader meets the same end
	}
	r.out.mu.Lock()
	defer r.out.mu.Unlock()
	if ch.confirms != nil {
		ch.queueConfirms()
	}
	for consumer := range ch.all {
		// What counts as settled at a close depends on how the last write went.
		r.out.awaitWriter(func() bool { return !consumer.unwritten })
	}
	for consumer := range ch.all {
		consumer.queueSide.Abandon()
	}
	for consumer := range ch.all {
		consumer.close(clean)
	}
	ch.starved, ch.unacked = nil, unackedSet{}
	ch.chargeRuns(0)
}
