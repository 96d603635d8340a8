package amqp091

import (
	"encoding/binary"
	"time"

	"runnel/amqp"
	"runnel/internal/front/wire"
	"runnel/internal/units"
)

const (
	// roomTimeout is how long a publisher waits while none of those that wait gets room.
	roomTimeout = 30 * time.Second
	// channelBytes is what an open channel costs.
	channelBytes = 1 << 10
	// A run of unacknowledged deliveries costs runBytes, in its channel and its queue.
	// A channel may have freeUnackedRuns however short memory is.
	runBytes, freeUnackedRuns = 96, 256
	// Arguments beyond freeArgumentBytes are a filter, whose terms take some times their text.
	freeArgumentBytes, argumentFactor = 256, 8
)

// charge makes sure that an assembly counts for that many bytes, and waits for room if need be.
func (p *publishing) charge(a *assembly, bytes int64) error {
	if bytes <= a.charged {
		return nil
	}
	take := func() bool {
		taken := p.incoming.TakePart(bytes-a.charged, a.whole-a.charged)
		a.charged += taken
		return taken > 0
	}
	if take() {
		return nil
	}
	// What this connection holds stays held while it is not read.
	if err := p.flush(); err != nil {
		return err
	}
	if p.conn.incomingBytes()+a.whole-a.charged > p.incoming.Room() {
		return errNoRoom(p.incoming)
	}
	return p.conn.awaitRoom(p.incoming, take)
}

// incomingBytes is what the connection's unfinished messages and transactions count for. Only the reader calls it.
func (c *connection) incomingBytes() (bytes int64) {
	for _, ch := range c.channels {
		if ch.assembly != nil {
			bytes += ch.assembly.charged
		}
		if ch.tx != nil {
			bytes += ch.tx.charged
		}
	}
	return bytes
}

// awaitRoom stops reading until take succeeds. Publishers are served in the order of
// their coming, but that each looks for itself now and then.
func (c *connection) awaitRoom(incoming *wire.Incoming, take func() bool) error {
	ticker := time.NewTicker(hangUpInterval)
	defer ticker.Stop()
	since, served := time.Now(), incoming.Served.Load()
	turn, freed := incoming.Turn, chan struct{}(nil)
	for {
		select {
		case turn <- struct{}{}:
			defer func() { <-incoming.Turn }()
			turn, freed = nil, incoming.Freed
		case <-freed:
		case <-c.abortedSignal:
			return c.aborted.Load()
		case <-ticker.C:
			if c.hasLeft() {
				return errLeftBlocked
			}
		}
		if take() {
			incoming.Served.Add(1)
			return nil
		}
		if now := incoming.Served.Load(); now != served {
			since, served = time.Now(), now
		} else if time.Since(since) >= roomTimeout {
			return errNoRoom(incoming)
		}
	}
}

// splitBodyFrame handles what has come of the unfinished frame that data holds, if that
// is a body frame, and leaves a shorter frame in the input. So no read buffer has to
// grow for a body.
func (r *reader) splitBodyFrame(data []byte) error {
	if len(data) < wire.MinReadBytes/2 || amqp.FrameType(data[0]) != amqp.FrameBody {
		return nil
	}
	// The last byte stays, so that no message is whole before its frame has ended well.
	part := data[frameStartBytes : len(data)-1]
	frame := amqp.Frame{Type: amqp.FrameBody, Channel: binary.BigEndian.Uint16(data[1:]), Payload: part}
	rest := int(binary.BigEndian.Uint32(data[3:])) - len(part)
	ch := r.conn.channels[frame.Channel]
	if ch != nil && ch.assembly != nil && ch.assembly.body != nil {
		if err := ch.assembly.checkFits(len(part) + rest); err != nil {
			return err
		}
	}
	r.method = 0
	err := r.handleFrame(ch, &frame)
	amqp.AppendFrameStart(data[len(part):len(part)], amqp.FrameBody, frame.Channel, rest)
	r.in.Consume(len(part))
	if err != nil {
		return r.fail(ch, err)
	}
	return nil
}

// takeState counts memory that a channel or a consumer holds, or returns the refusal with that code.
func (c *connection) takeState(bytes int64, code amqp.ReplyCode, action string) error {
	state := &c.server.limits.State
	if !state.Take(bytes) {
		return amqp.Errorf(code, "cannot %s: channels and filters have taken their %s of the broker's memory (limits.memory)", action, units.FormatBytes(state.Limit()))
	}
	return nil
}

func argumentsCost(arguments amqp.Table) int64 {
	return argumentFactor * int64(max(len(arguments)-freeArgumentBytes, 0))
}
