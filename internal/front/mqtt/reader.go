package mqtt

import (
	"cmp"
	"errors"
	"strings"
	"sync"
	"time"

	"runnel/internal/broker"
	"runnel/internal/broker/mqttstore"
	"runnel/internal/broker/mqttstore/wills"
	"runnel/internal/front/wire"
	"runnel/internal/mqtt/convert"
	"runnel/internal/mqtt/packet"
	"runnel/internal/mqtt/topic"
)

// maxBatchPackets bounds each list of a batch.
const maxBatchPackets = 1024

// batch is the work that the packets of one read pile up. A connection has one only meanwhile.
type batch struct {
	acks []packet.Ack
	// answers are for the publishes that have been added, and completions for PUBRELs.
	answers     []answer
	completions []byte
	// deferred holds publishes from the first that needs its number stored.
	deferred  []deferredPublish
	published int64

	converter convert.ToAMQP
	// headers is the memory behind the messages' properties, and lastHeader the latest of them.
	headers, lastHeader []byte
}

var batches = sync.Pool{New: func() any { return new(batch) }}

// reader handles a connection's input.
type reader struct {
	conn       *connection
	in         *wire.Input
	publishing publishing
	batch      *batch
	blocking   blocking
	// replied says that the writer may have something new, and has not been told.
	replied bool
	// subscribes says that it may get deliveries.
	subscribes bool
	// stackGrown says that it has just handled a SUBSCRIBE, which needs far more stack than waiting does.
	stackGrown bool
	departure  mqttstore.Departure
}

func newReader(c *connection, publisher *broker.Publisher, store *mqttstore.Store) *reader {
	return &reader{
		conn: c, in: &c.socket.In, publishing: publishing{conn: c, publisher: publisher, store: store},
		subscribes: c.client.Resumed, departure: mqttstore.Departure{Will: wills.Send, Expiry: mqttstore.KeepExpiry},
	}
}

// serve reads until the connection ends, or hands over to a goroutine with a small stack.
func (r *reader) serve() {
	err := r.read()
	if err == nil {
		go r.serve()
		return
	}
	r.end(err)
	r.conn.close()
}

// read handles packets, and returns why the connection ended, or nil if only the stack has grown.
func (r *reader) read() error {
	r.stackGrown = false
	for {
		err := r.handleInput()
		if err := cmp.Or(r.finishRead(), err); err != nil || r.stackGrown && !r.blocking.active() {
			return err
		}
		if r.blocking.active() {
			err = r.fillBlocked()
		} else {
			err = r.conn.fillInTime()
		}
		if err != nil {
			return err
		}
	}
}

// handleInput handles the whole packets in the input, unless one has to wait there.
func (r *reader) handleInput() error {
	for {
		data := r.in.Pending()
		p, size, err := packet.Parse(data, r.conn.server.maxPacketBytes)
		switch {
		case p.Type != packet.TypePublish && size > maxControlBytes:
			return packet.PacketTooLarge.Errorf("%s has %d bytes; the limit is %d", p.Type, size, maxControlBytes)
		case size > r.conn.server.maxPacketBytes:
			return packet.PacketTooLarge.Errorf("%v (limits.max_message_size)", err)
		case err == nil:
			err = r.handle(p, data[:size])
			if !r.blocking.stalled {
				r.in.Consume(size)
			}
		case !errors.Is(err, packet.ErrIncomplete):
		case size > maxBufferedBytes && p.Type == packet.TypePublish:
			err = r.assemble(size)
		default:
			return nil
		}
		if err != nil || r.blocking.stalled {
			return err
		}
	}
}

// handle takes a packet, and all its bytes.
func (r *reader) handle(p packet.Packet, whole []byte) error {
	if r.batch == nil {
		r.batch = batches.Get().(*batch)
	}
	b, v := r.batch, r.conn.version
	if len(b.acks)+len(b.answers)+len(b.deferred) >= maxBatchPackets || len(b.headers) >= maxBufferedBytes {
		if err := r.finishBatch(); err != nil {
			return err
		}
	}
	switch p.Type {
	case packet.TypePublish:
		return r.handlePublish(p, whole)
	case packet.TypePuback, packet.TypePubrec, packet.TypePubcomp:
		var ack packet.Ack
		err := ack.Decode(p, v)
		if err == nil {
			b.acks = append(b.acks, packet.Ack{Type: ack.Type, ID: ack.ID, Reason: ack.Reason})
		}
		return err
	case packet.TypePubrel:
		return r.handlePubrel(p)
	case packet.TypePingreq:
		if err := cmp.Or(p.CheckEmpty(v), r.finishBatch()); err != nil {
			return err
		}
		return r.reply(packet.AppendPingresp(make([]byte, 0, 2)))
	case packet.TypeSubscribe:
		return r.handleSubscribe(p)
	case packet.TypeUnsubscribe:
		return r.handleUnsubscribe(p)
	case packet.TypeDisconnect:
		return r.handleDisconnect(p)
	}
	return packet.ProtocolError.Errorf("a client must not send %s here", p.Type)
}

func (r *reader) reply(packets []byte) error {
	r.replied = true
	r.conn.out.reply(packets)
	return r.conn.out.awaitRoom()
}

func (r *reader) handlePubrel(p packet.Packet) error {
	var ack packet.Ack
	if err := ack.Decode(p, r.conn.version); err != nil {
		return err
	}
	// A client that has not waited for PUBREC must not get PUBCOMP first.
	if r.conn.client.Storing(ack.ID) {
		if err := r.awaitStored(ack.ID); err != nil {
			return err
		}
	}
	answer := packet.Ack{Type: packet.TypePubcomp, ID: ack.ID}
	if !r.conn.client.Release(ack.ID) {
		answer.Reason = packet.IDNotFound
	}
	r.batch.completions = answer.Append(r.batch.completions, r.conn.version)
	return nil
}

func (r *reader) awaitStored(id uint16) error {
	err := r.finishBatch()
	r.conn.Wake()
	for err == nil && r.conn.client.Storing(id) {
		err = r.conn.wait(r.conn.out.progress)
	}
	return cmp.Or(err, r.conn.whyEvicted())
}

// checkFilter refuses what breaks the standard's rules. The store refuses, one by one, those that only it cannot take.
func checkFilter(filter string) error {
	if !topic.ValidFilter(filter) {
		return packet.Malformed.Errorf("%.80q is no filter: it must not be empty, + and # must each be a whole level, and # the last", filter)
	}
	return nil
}

func (r *reader) handleSubscribe(p packet.Packet) error {
	c := r.conn
	var request packet.Subscribe
	if err := request.Decode(p, c.version); err != nil {
		return err
	}
	for i := range request.Subscriptions {
		sub := &request.Subscriptions[i]
		isShared := strings.HasPrefix(sub.Filter, "$share/")
		if err := checkFilter(sub.Filter); err != nil {
			return err
		}
		if isShared && sub.NoLocal {
			return packet.ProtocolError.Errorf("a shared subscription must not have No Local")
		}
		if c.bridge && c.version != packet.V5 {
			sub.NoLocal, sub.RetainAsPublished = !isShared, true
		}
	}
	if err := r.finishBatch(); err != nil {
		return err
	}
	r.subscribes, r.stackGrown = true, true
	c.out.pause(true)
	defer c.out.pause(false)
	refusals, err := c.client.Subscribe(&request)
	if err != nil {
		return err
	}
	answer := packet.Suback{Type: packet.TypeSuback, ID: request.ID, Reasons: make([]packet.Reason, len(refusals))}
	var first *packet.Error
	for i, refusal := range refusals {
		answer.Reasons[i] = packet.Reason(request.Subscriptions[i].QoS)
		if refusal != nil {
			fault := cmp.Or(asFault(refusal), &packet.Error{Reason: packet.Unspecified})
			answer.Reasons[i], first = reasonIn(packet.TypeSuback, fault.Reason), cmp.Or(first, fault)
		}
	}
	if first != nil {
		c.logger().Info("refusing a subscription", "reason", first.Text)
		answer.Properties = c.explanation(packet.TypeSuback, first.Text, len(refusals))
	}
	return r.replyWith(&answer)
}

func (r *reader) replyWith(answer *packet.Suback) error {
	whole := answer.Append(nil, r.conn.version)
	if !r.conn.takes(whole) {
		return packet.PacketTooLarge.Errorf("%s would be larger than the client takes", answer.Type)
	}
	return r.reply(whole)
}

func (r *reader) handleUnsubscribe(p packet.Packet) error {
	c := r.conn
	var request packet.Unsubscribe
	err := request.Decode(p, c.version)
	for _, filter := range request.Filters {
		err = cmp.Or(err, checkFilter(filter))
	}
	if err := cmp.Or(err, r.finishBatch()); err != nil {
		return err
	}
	reasons, err := c.client.Unsubscribe(request.Filters)
	if err != nil {
		return err
	}
	return r.replyWith(&packet.Suback{Type: packet.TypeUnsuback, ID: request.ID, Reasons: reasons})
}

func (r *reader) handleDisconnect(p packet.Packet) error {
	var goodbye packet.Disconnect
	if err := goodbye.Decode(p, r.conn.version); err != nil {
		return err
	}
	if expiry, given := goodbye.Properties.Find(packet.SessionExpiry); given {
		if r.conn.expiry == 0 && expiry.Number != 0 {
			return packet.ProtocolError.Errorf("DISCONNECT gives a session expiry, and CONNECT gave none")
		}
		r.departure.Expiry = int64(expiry.Number)
	}
	if goodbye.Reason == packet.Success {
		r.departure.Will = wills.Discard
	}
	return errDisconnected
}

// finishRead finishes the last batch of a read. A client that has acknowledged, asked for something or sent
// one message is probably waiting. The reader then writes the answer, which is quicker than starting the writer.
func (r *reader) finishRead() error {
	b, out := r.batch, &r.conn.out
	if b == nil {
		return nil
	}
	awaited := r.replied || len(b.acks) > 0
	switch {
	case len(b.deferred)+len(b.completions) > 0:
		awaited = false // deliveries must not wait for the disk
	case len(b.answers) > 0:
		awaited = !r.subscribes && r.publishing.publisher.ExpediteIfLone()
	}
	held := awaited && out.hold()
	err := r.finishBatch()
	switch {
	case held:
		out.flushHeld()
	case r.replied:
		out.Wake()
	}
	r.replied, r.batch = false, nil
	batches.Put(b)
	if err != nil {
		return err
	}
	return out.awaitRoom()
}

// finishBatch stores the messages, and then the acknowledgements: a client that
// publishes a result before it acknowledges the cause must not lose the result.
func (r *reader) finishBatch() error {
	b, c := r.batch, r.conn
	if b == nil {
		return nil
	}
	var err error
	if len(b.deferred)+len(b.completions) > 0 {
		err = r.commit()
	}
	if len(b.answers) > 0 {
		r.replied = c.out.expect(b.answers) || r.replied
	}
	err = cmp.Or(err, asQuotaFault(r.publishing.publisher.Flush()))
	if len(b.acks) > 0 {
		replies, ackErr := c.client.Acknowledge(nil, b.acks)
		c.out.acknowledged(replies)
		r.replied, err = true, cmp.Or(err, ackErr)
	}
	if b.published > 0 {
		c.server.published.Add(b.published)
	}
	clear(b.deferred)
	clear(b.answers)
	b.acks, b.answers, b.completions, b.deferred, b.published = b.acks[:0], b.answers[:0], b.completions[:0], b.deferred[:0], 0
	b.headers, b.lastHeader = b.headers[:0], nil
	return err
}

// commit waits for the journal, and then does what had to.
func (r *reader) commit() error {
	b := r.batch
	// Other publishers must not wait with us.
	if err := cmp.Or(r.publishing.publisher.Yield(), r.conn.client.Commit()); err != nil {
		return err
	}
	if len(b.completions) > 0 {
		r.replied = true
		r.conn.out.reply(b.completions)
	}
	return r.publishing.addDeferred(b)
}

// end detaches the client, and says goodbye if there is a reason to give.
func (r *reader) end(err error) {
	c, fault := r.conn, asFault(err)
	c.open.Store(false)
	if c.server.stopping() && !errors.Is(err, errDisconnected) {
		r.departure.Will = wills.Keep
		c.out.awaitConfirms(time.After(closeGrace))
	}
	c.client.Close(r.departure)
	c.Evict(err)
	var goodbye []byte
	if fault != nil && c.version == packet.V5 {
		goodbye = (&packet.Disconnect{Reason: reasonIn(packet.TypeDisconnect, fault.Reason), Properties: c.explanation(packet.TypeDisconnect, fault.Text, 0)}).Append(nil, c.version)
	}
	switch {
	case fault == nil, fault.Reason == packet.ShuttingDown:
		c.logger().Debug("connection closed", "reason", err)
	default:
		c.logger().Info("closing a connection", "reason", fault.Text)
	}
	c.out.finish(goodbye)
	if fault != nil {
		c.drain()
	}
}
