package amqp091

import "runnel/amqp"

// handleFrame handles any frame but a publish that is in order. ch is nil if
// the frame's channel is not open.
func (r *reader) handleFrame(ch *channel, frame *amqp.Frame) error {
	switch {
	case frame.Type == amqp.FrameHeartbeat:
		if frame.Channel != 0 {
			return amqp.Errorf(amqp.FrameError, "a heartbeat came on channel %d; it belongs on channel 0", frame.Channel)
		}
		return nil
	case ch != nil && ch.closing:
		return r.handleWhileClosing(ch)
	case r.isBatch(ch, frame):
		return r.receiveBatch(ch, frame.Payload)
	case frame.Type != amqp.FrameMethod:
		return r.publishing.handleContent(ch, frame)
	case ch != nil && ch.assembly != nil:
		return amqp.Errorf(amqp.UnexpectedFrame, "expected the rest of a message on channel %d, got %s", ch.id, r.method)
	case ch != nil && (r.method == amqp.IDBasicAck || r.method == amqp.IDBasicNack || r.method == amqp.IDBasicReject):
		return r.settle(ch, frame.Payload)
	}
	method, err := amqp.DecodeMethod(frame.Payload)
	if err != nil {
		return err
	}
	id := r.method
	if err := r.finishBatch(); err != nil {
		return err
	}
	r.method = id
	switch {
	case frame.Channel == 0:
		return r.handleConnectionMethod(method)
	case id>>16 == classConnection:
		return amqp.Errorf(amqp.CommandInvalid, "%s came on channel %d; it belongs on channel 0", id, frame.Channel)
	case ch == nil:
		return r.handleOnUnopened(frame.Channel)
	case ch.closing: // an acknowledgement just before was at fault
		return r.handleWhileClosing(ch)
	default:
		return r.handleChannelMethod(ch, method)
	}
}

func (r *reader) handleConnectionMethod(method amqp.Method) error {
	if closing, ok := method.(*amqp.ConnectionClose); ok {
		return &clientClose{closing.Code}
	}
	if r.method == amqp.IDConnectionUpdateSecret {
		// It renews a token. A login by password does not expire, so as in RabbitMQ nothing changes.
		return r.out.send(&amqp.ConnectionUpdateSecretOk{}, 0)
	}
	if r.method>>16 == classConnection {
		return amqp.Errorf(amqp.CommandInvalid, "%s is not expected on an open connection", r.method)
	}
	return amqp.Errorf(amqp.ChannelError, "%s came on channel 0, which is for the connection", r.method)
}

func (r *reader) handleOnUnopened(id uint16) error {
	switch {
	case r.method == amqp.IDChannelCloseOk:
		return nil // both sides closed at once
	case r.method != amqp.IDChannelOpen:
		return amqp.Errorf(amqp.ChannelError, "expected channel.open on channel %d, got %s", id, r.method)
	case len(r.conn.channels) >= int(r.conn.client.channelMax):
		// Any number will do, since some libraries count upwards and reuse none.
		return amqp.Errorf(amqp.NotAllowed, "cannot open channel %d: the open ones have reached the channel_max of %d (limits.max_channels)", id, r.conn.client.channelMax)
	}
	if err := r.topology.session.OpenChannel(); err != nil {
		return err
	}
	if err := r.conn.takeState(channelBytes, amqp.NotAllowed, "open a channel"); err != nil {
		return err
	}
	r.out.mu.Lock()
	r.conn.channels[id] = &channel{id: id, out: r.out, unackedBudget: &r.conn.server.limits.Unacked}
	r.out.mu.Unlock()
	return r.out.send(&amqp.ChannelOpenOk{}, id)
}

// handleWhileClosing discards all that the client sent before it saw our close.
func (r *reader) handleWhileClosing(ch *channel) error {
	switch r.method {
	case amqp.IDChannelClose:
		// Its close-ok to our close may follow, or may not.
		r.forget(ch)
		return r.out.send(&amqp.ChannelCloseOk{}, ch.id)
	case amqp.IDChannelCloseOk:
		r.forget(ch)
	}
	return nil
}

func (r *reader) forget(ch *channel) {
	r.topology.session.CloseChannel()
	r.out.mu.Lock()
	defer r.out.mu.Unlock()
	delete(r.conn.channels, ch.id)
	r.conn.server.limits.State.Release(channelBytes)
	r.recent = nil
}

func (r *reader) handleChannelMethod(ch *channel, method amqp.Method) error {
	switch m := method.(type) {
	case *amqp.ChannelOpen:
		return amqp.Errorf(amqp.ChannelError, "channel %d is open already", ch.id)
	case *amqp.ChannelClose:
		r.shutChannel(ch, m.Code == amqp.ReplySuccess)
		r.forget(ch)
		return r.out.send(&amqp.ChannelCloseOk{}, ch.id)
	case *amqp.ChannelFlow:
		if !m.Active {
			return amqp.Errorf(amqp.NotImplemented, "channel.flow with active=false is not supported; use basic.qos")
		}
		return r.out.send(&amqp.ChannelFlowOk{Active: true}, ch.id)
	case *amqp.AccessRequest:
		return r.out.send(&amqp.AccessRequestOk{Ticket: 1}, ch.id) // it grants nothing: permissions decide
	case *amqp.ConfirmSelect:
		if ch.tx != nil {
			return amqp.Errorf(amqp.PreconditionFailed, "cannot switch from tx to confirm mode")
		}
		ch.selectConfirms()
		return ch.reply(m.NoWait, &amqp.ConfirmSelectOk{})
	case *amqp.BasicQos:
		return r.consuming.setPrefetch(ch, m)
	case *amqp.BasicConsume:
		return r.consuming.consume(ch, m)
	case *amqp.BasicCancel:
		return ch.cancel(m)
	case *amqp.BasicCancelOk:
		return nil // some clients answer our basic.cancel
	case *amqp.BasicGet:
		return r.consuming.get(ch, m)
	case *amqp.BasicRecover:
		return r.consuming.recover(ch, m.Requeue, false)
	case *amqp.BasicRecoverAsync:
		return r.consuming.recover(ch, m.Requeue, true)
	case *amqp.TxSelect:
		return ch.selectTx(r.publishing.incoming)
	case *amqp.TxCommit:
		return r.commit(ch)
	case *amqp.TxRollback:
		return ch.rollBack()
	default:
		ch.noteDeclaring()
		return r.topology.handle(ch, method)
	}
}

// handlePublish handles the basic.publish frame of methodSize bytes that data starts
// with, and returns the size of what it has taken after that frame.
func (r *reader) handlePublish(ch *channel, data []byte, methodSize int) (contentSize int, err error) {
	var method amqp.BasicPublish
	if err := method.Decode(data[frameStartBytes : methodSize-1]); err != nil {
		return 0, err
	}
	if method.Immediate {
		return 0, amqp.Errorf(amqp.NotImplemented, "basic.publish with immediate=true is not supported")
	}
	if alarm := r.publishing.broker.Alarm(); r.mustWait(alarm) {
		if err := r.block(alarm); err != nil || ch.closing {
			return 0, err
		}
	}
	return r.publishing.publish(ch, &method, data, methodSize)
}
