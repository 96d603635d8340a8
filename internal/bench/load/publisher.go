package load

import (
	"fmt"

	"runnel/amqp"
	"runnel/internal/bench/task"
)

const (
	maxUnconfirmed      = 10_000
	maxUnconfirmedBytes = 8 << 20

	// maxWriteBytes makes system calls rare, yet keeps a batch in the CPU's
	// cache and well below the window, so the broker is never left waiting.
	maxWriteBytes = 256 << 10
	maxWriteCount = maxUnconfirmed / 10
)

// publisher sends numbered messages to one queue. A message's number is also
// the tag of its confirm.
type publisher struct {
	*task.Group
	conn  *conn
	queue string
	shape shape

	single    frameSource // for publishOne, made on first use
	sent      uint64
	confirmed confirmSet
}

// publishOne sends the next message without waiting for its confirm.
func (p *publisher) publishOne() {
	if p.single == nil {
		p.single = newFrameSource(p.shape, p.queue, p.conn.frameMax, 0)
	}
	p.sent++
	p.Check(p.conn.write(p.single.number(p.sent, 1)))
}

// publishConfirmed sends the next message and waits for its confirm.
func (p *publisher) publishConfirmed() {
	p.publishOne()
	p.awaitConfirms()
}

func (p *publisher) awaitConfirms() {
	for p.confirmed.upTo < p.sent {
		p.readConfirm()
	}
}

func (p *publisher) readConfirm() {
	var ack amqp.BasicAck
	payload, err := p.conn.nextMethod(amqp.IDBasicAck)
	if err == nil {
		err = ack.Decode(payload)
	}
	if err == nil && ack.DeliveryTag > p.sent {
		err = fmt.Errorf("the broker confirmed publish %d of only %d", ack.DeliveryTag, p.sent)
	}
	if err != nil {
		p.Failf("after %d of %d confirms: %w", p.confirmed.upTo, p.sent, err)
	}
	p.confirmed.add(ack.DeliveryTag, ack.Multiple)
}

// publishMany sends count messages as fast as the window allows, and returns
// once all are confirmed. It reads and writes in parallel, since a broker may
// stop reading while its confirms go unread.
func (p *publisher) publishMany(count int) {
	window := uint64(max(min(maxUnconfirmed, maxUnconfirmedBytes/p.shape.bodyBytes), 1))
	next, allowed := p.sent+1, p.NewCounter()
	allowed.Set(p.confirmed.upTo + window)
	p.sent += uint64(count)
	p.Parallel(func() {
		b := newFrameSource(p.shape, p.queue, p.conn.frameMax, maxWriteBytes)
		for next <= p.sent {
			n := min(min(allowed.Await(next), p.sent)-next+1, uint64(b.capacityFrom(next)), maxWriteCount)
			if err := p.conn.write(b.number(next, int(n))); err != nil {
				return // The reader fails too, and can better say why.
			}
			next += n
		}
	}, func() {
		for p.confirmed.upTo < p.sent {
			p.readConfirm()
			allowed.Set(p.confirmed.upTo + window)
		}
	})
}

// confirmSet is the tags confirmed so far, which may arrive in any order.
type confirmSet struct {
	upTo  uint64              // every tag up to this one is confirmed
	early map[uint64]struct{} // confirmed tags beyond a gap
}

func (s *confirmSet) add(tag uint64, multiple bool) {
	switch {
	case tag <= s.upTo:
		return
	case tag > s.upTo+1 && !multiple:
		if s.early == nil {
			s.early = make(map[uint64]struct{})
		}
		s.early[tag] = struct{}{}
		return
	}
	for len(s.early) > 0 {
		_, early := s.early[s.upTo+1]
		if !early && s.upTo >= tag {
			break
		}
		s.upTo++
		delete(s.early, s.upTo)
	}
	s.upTo = max(s.upTo, tag)
}
