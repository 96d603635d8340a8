package mqttstore

import (
	"slices"
	"sync"
	"sync/atomic"

	"runnel/internal/broker/access"
	"runnel/internal/buffers"
	"runnel/internal/mqtt/convert"
	"runnel/internal/mqtt/packet"
	"runnel/internal/mqtt/topic"
	"runnel/internal/ranges"
	"runnel/internal/storage/seglog"
)

const (
	// Any client may have freeLiveBytes waiting, and up to maxLiveBytes while the share lasts.
	freeLiveBytes, maxLiveBytes = 16 << 10, 8 << 20
	// maxLiveItemBytes is the size to which an item's buffer grows.
	maxLiveItemBytes = 64 << 10
	// minSharedBodyBytes is the size from which all clients share one copy of a body.
	minSharedBodyBytes = 16 << 10
)

// liveQueue is the QoS 0 messages that wait for one client, as packets.
type liveQueue struct {
	mu    sync.Mutex
	items []liveItem
	// bytes counts the buffers, and bodyBytes the shared bodies.
	bytes, bodyBytes int64
	closed           bool
}

type liveItem struct {
	packets *buffers.Buffer
	tally
	// body, if not nil, is the rest of the only packet.
	body *sharedBody
	// after is the ID below which the session's stored messages came earlier.
	after int64
}

// tally counts some deliveries and the bytes of their bodies.
type tally struct{ count, bytes int64 }

func (t *tally) add(more tally) { t.count, t.bytes = t.count+more.count, t.bytes+more.bytes }

type sharedBody struct {
	data  []byte
	users atomic.Int32
	share *budget
}

func (b *sharedBody) release() {
	if b.users.Add(-1) == 0 {
		b.share.add(-int64(len(b.data)))
	}
}

// resize counts a change of the buffers, and reports whether there is room for it. It needs mu.
func (q *liveQueue) resize(share *budget, change int64) bool {
	beyond := max(q.bytes+change-freeLiveBytes, 0) - max(q.bytes-freeLiveBytes, 0)
	// None holds more than it leaves free, or one that has stopped reading would make all others lose messages.
	most := max(min(share.free(), maxLiveBytes), freeLiveBytes)
	if change > 0 && q.bytes+q.bodyBytes >= most || beyond != 0 && !share.take(beyond) {
		return false
	}
	q.bytes += change
	return true
}

// push reports whether there was room. It needs mu.
func (q *liveQueue) push(share *budget, packets []byte, sum tally, after int64, body *sharedBody) bool {
	size := len(packets)
	if n := len(q.items); n > 0 && body == nil {
		last := &q.items[n-1]
		if last.body == nil && last.after == after {
			if len(last.packets.B)+len(packets) <= cap(last.packets.B) {
				last.packets.B = append(last.packets.B, packets...)
				last.add(sum)
				return true
			}
			size = max(size, min(2*cap(last.packets.B), maxLiveItemBytes))
		}
	}
	if !q.resize(share, int64(buffers.Capacity(size))) {
		return false
	}
	buffer := buffers.Get(size)
	buffer.B = append(buffer.B, packets...)
	if body != nil {
		body.users.Add(1)
		q.bodyBytes += int64(len(body.data))
	}
	q.items = append(q.items, liveItem{buffer, sum, body, after})
	return true
}

// nextAfter returns the after of the first item.
func (q *liveQueue) nextAfter() (after int64, found bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.items) == 0 {
		return 0, false
	}
	return q.items[0].after, true
}

// pop returns the first item, whose buffer and body the caller must release.
func (q *liveQueue) pop(share *budget) liveItem {
	q.mu.Lock()
	defer q.mu.Unlock()
	first := q.items[0]
	q.items = ranges.Splice(q.items, 0, 1, nil)
	q.resize(share, -int64(cap(first.packets.B)))
	if first.body != nil {
		q.bodyBytes -= int64(len(first.body.data))
	}
	return first
}

func (q *liveQueue) close(share *budget) {
	q.mu.Lock()
	q.closed = true
	count := len(q.items)
	q.mu.Unlock()
	for range count {
		item := q.pop(share)
		item.packets.Release()
		if item.body != nil {
			item.body.release()
		}
	}
}

// liveEncoder turns the records of a step into QoS 0 packets, once for all the clients that take them as they are.
type liveEncoder struct {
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

func (e *liveEncoder) reset(records []seglog.Record) {
	for _, body := range e.bodies {
		body.release()
	}
	clear(e.bodies)
	e.records, e.message = records, convert.Message{}
	e.common[0].starts, e.common[1].starts = e.common[0].starts[:0], e.common[1].starts[:0]
}

// appendHead appends all of a record's packet but the body.
func (e *liveEncoder) appendHead(dst []byte, r *seglog.Record, v packet.Version, retain bool, ids []byte) []byte {
	m := &e.publish
	m.Topic, m.Retain = topic.AppendSwapped(m.Topic[:0], r.Key), retain
	if v == packet.V5 {
		e.message.Read(r.Header)
		m.Properties = append(e.message.AppendProperties(m.Properties[:0], e.message.ExpiryMillis), ids...)
	}
	return m.AppendHead(dst, v, len(r.Body))
}

func (e *liveEncoder) commonFor(v packet.Version) *encodedStep {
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

// offer gives a client its picks, which are linked from next.
func (e *liveEncoder) offer(c *Client, picks []pick, next int32, ids []byte) {
	shares, q := c.store.env.Shares, &c.live
	mayRead := c.liveReader.mayRead()
	common := e.commonFor(c.options.Version)
	usual := common.largest <= c.options.MaxPacketBytes && !c.liveReader.guard.LimitsTopics()
	var dropped int64
	q.mu.Lock()
	for next != 0 && !q.closed {
		p := &picks[next-1]
		next = p.next
		count := int64(p.to - p.from)
		switch {
		case !mayRead:
			shares.forbidden.Add(count)
		case usual && !p.retain && p.idsFrom == p.idsTo &&
			q.push(&shares.live, common.packets[common.starts[p.from]:common.starts[p.to]], tally{count, common.bodyBytes[p.to] - common.bodyBytes[p.from]}, p.after, nil):
		default:
			dropped += e.offerEach(c, p, ids[p.idsFrom:p.idsTo])
		}
	}
	q.mu.Unlock()
	if dropped > 0 {
		c.noteSlow(dropped)
	}
	c.peer.Wake()
}

// offerEach returns how many had no room.
func (e *liveEncoder) offerEach(c *Client, p *pick, ids []byte) (dropped int64) {
	shares := c.store.env.Shares
	for at := p.from; at < p.to; at++ {
		r := &e.records[at]
		if !c.liveReader.mayReadTopic(r.Key) {
			shares.forbidden.Add(1)
			continue
		}
		e.packet = e.appendHead(e.packet[:0], r, c.options.Version, p.retain, ids)
		if len(e.packet)+len(r.Body) > c.options.MaxPacketBytes {
			shares.tooLarge.Add(1)
			continue
		}
		var body *sharedBody
		small := len(r.Body) < minSharedBodyBytes
		if small {
			e.packet = append(e.packet, r.Body...)
		} else {
			body = e.bodyOf(at, &shares.live)
		}
		queued := (small || body != nil) && c.live.push(&shares.live, e.packet, tally{1, int64(len(r.Body))}, p.after, body)
		if !queued {
			dropped++
		}
	}
	return dropped
}

// bodyOf returns nil if there is no room for a copy.
func (e *liveEncoder) bodyOf(at int32, share *budget) *sharedBody {
	data := e.records[at].Body
	if e.bodies[at] == nil && share.take(int64(len(data))) {
		if e.bodies == nil {
			e.bodies = make(map[int32]*sharedBody)
		}
		e.bodies[at] = &sharedBody{data: slices.Clone(data), share: share}
		e.bodies[at].users.Store(1)
	}
	return e.bodies[at]
}

// reading applies a client's read permission, for one goroutine at a time.
type reading struct {
	guard *access.Guard
	// allowed was the answer at version.
	version uint64
	allowed bool
}

func (r *reading) mayRead() bool {
	if version := r.guard.Version(); version != r.version {
		r.version, r.allowed = version, r.guard.Allows(access.Read, Exchange)
	}
	return r.allowed
}

// mayReadTopic comes after mayRead.
func (r *reading) mayReadTopic(key []byte) bool {
	return !r.guard.LimitsTopics() || r.guard.AllowsTopic(access.Read, Exchange, key)
}
