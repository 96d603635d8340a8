package live

import (
	"slices"

	"runnel/internal/broker/access"
	"runnel/internal/broker/mqttstore/host"
	"runnel/internal/mqtt/convert"
	"runnel/internal/mqtt/packet"
	"runnel/internal/mqtt/topic"
	"runnel/internal/storage/seglog"
)

// Pick is consecutive records of a step that go to one client at QoS 0.
type Pick struct {
	From, To, Next int32
	// IDsFrom and IDsTo are its subscription identifiers among those that are offered with it.
	IDsFrom, IDsTo int32
	Retain         bool
	After          int64
}

// Receiver is a client, as far as QoS 0 goes.
type Receiver struct {
	Queue
	// Reader belongs to whoever offers messages.
	Reader         Reading
	Version        packet.Version
	MaxPacketBytes int
}

// Encoder turns the records of a step into QoS 0 packets, once for all the clients that take them as they are.
type Encoder struct {
	records []seglog.Record
	// common has those packets for the earlier versions and for version 5. They are made when first needed.
	common [2]encodedStep
	bodies map[int32]*sharedBody

	message convert.Message
	publish packet.Publish
	packet  []byte
}

type encodedStep struct {
	packets []byte
	// starts has one more entry than there are records.
	starts  []int32
	largest int
	// bodyBytes adds up the bodies before each start.
	bodyBytes []int64
}

func (e *Encoder) Reset(records []seglog.Record) {
	for _, body := range e.bodies {
		body.release()
	}
	clear(e.bodies)
	e.records, e.message = records, convert.Message{}
	e.common[0].starts, e.common[1].starts = e.common[0].starts[:0], e.common[1].starts[:0]
}

// appendHead appends all of a record's packet but the body.
func (e *Encoder) appendHead(dst []byte, r *seglog.Record, v packet.Version, retain bool, ids []byte) []byte {
	m := &e.publish
	m.Topic, m.Retain = topic.AppendSwapped(m.Topic[:0], r.Key), retain
	if v == packet.V5 {
		e.message.Read(r.Header)
		m.Properties = append(e.message.AppendProperties(m.Properties[:0], e.message.ExpiryMillis), ids...)
	}
	return m.AppendHead(dst, v, len(r.Body))
}

func (e *Encoder) commonFor(v packet.Version) *encodedStep {
	step := &e.common[0]
	if v == packet.V5 {
		step = &e.common[1]
	}
	if len(step.starts) > 0 {
		return step
	}
	step.packets, step.starts, step.largest = step.packets[:0], append(step.starts, 0), 0
	step.bodyBytes = append(step.bodyBytes[:0], 0)
	for i := range e.records {
		r, start := &e.records[i], len(step.packets)
		if len(r.Body) >= minSharedBodyBytes {
			step.largest = packet.MaxBytes + 1 // so nobody uses them
			break
		}
		step.packets = append(e.appendHead(step.packets, r, v, false, nil), r.Body...)
		step.starts, step.largest = append(step.starts, int32(len(step.packets))), max(step.largest, len(step.packets)-start)
		step.bodyBytes = append(step.bodyBytes, step.bodyBytes[i]+int64(len(r.Body)))
	}
	return step
}

// Offer gives a client its picks, which are linked from next, and returns how many messages had no room.
func (e *Encoder) Offer(shares *host.Shares, c *Receiver, picks []Pick, next int32, ids []byte) (dropped int64) {
	q := &c.Queue
	mayRead := c.Reader.MayRead()
	common := e.commonFor(c.Version)
	usual := common.largest <= c.MaxPacketBytes && !c.Reader.Guard.LimitsTopics()
	q.mu.Lock()
	for next != 0 && !q.closed {
		p := &picks[next-1]
		next = p.Next
		count := int64(p.To - p.From)
		switch {
		case !mayRead:
			shares.Forbidden.Add(count)
		case usual && !p.Retain && p.IDsFrom == p.IDsTo &&
			q.push(&shares.Live, common.packets[common.starts[p.From]:common.starts[p.To]], Tally{count, common.bodyBytes[p.To] - common.bodyBytes[p.From]}, p.After, nil):
		default:
			dropped += e.offerEach(shares, c, p, ids[p.IDsFrom:p.IDsTo])
		}
	}
	q.mu.Unlock()
	return dropped
}

// offerEach returns how many had no room.
func (e *Encoder) offerEach(shares *host.Shares, c *Receiver, p *Pick, ids []byte) (dropped int64) {
	for at := p.From; at < p.To; at++ {
		r := &e.records[at]
		if !c.Reader.MayReadTopic(r.Key) {
			shares.Forbidden.Add(1)
			continue
		}
		e.packet = e.appendHead(e.packet[:0], r, c.Version, p.Retain, ids)
		if len(e.packet)+len(r.Body) > c.MaxPacketBytes {
			shares.TooLarge.Add(1)
			continue
		}
		var body *sharedBody
		small := len(r.Body) < minSharedBodyBytes
		if small {
			e.packet = append(e.packet, r.Body...)
		} else {
			body = e.bodyOf(at, &shares.Live)
		}
		queued := (small || body != nil) && c.push(&shares.Live, e.packet, Tally{1, int64(len(r.Body))}, p.After, body)
		if !queued {
			dropped++
		}
	}
	return dropped
}

// bodyOf returns nil if there is no room for a copy.
func (e *Encoder) bodyOf(at int32, share *host.Budget) *sharedBody {
	data := e.records[at].Body
	if e.bodies[at] == nil && share.Take(int64(len(data))) {
		if e.bodies == nil {
			e.bodies = make(map[int32]*sharedBody)
		}
		e.bodies[at] = &sharedBody{data: slices.Clone(data), share: share}
		e.bodies[at].users.Store(1)
	}
	return e.bodies[at]
}

// Reading applies a client's read permission, for one goroutine at a time.
type Reading struct {
	Guard *access.Guard
	// allowed was the answer at version.
	version uint64
	allowed bool
}

func (r *Reading) MayRead() bool {
	if version := r.Guard.Version(); version != r.version {
		r.version, r.allowed = version, r.Guard.Allows(access.Read, host.Exchange)
	}
	return r.allowed
}

// MayReadTopic comes after MayRead.
func (r *Reading) MayReadTopic(key []byte) bool {
	return !r.Guard.LimitsTopics() || r.Guard.AllowsTopic(access.Read, host.Exchange, key)
}
