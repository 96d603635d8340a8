package load

import (
	"fmt"
	"sync/atomic"

	"runnel/amqp"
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
	conn  *conn
	queue string
	shape shape

	single    *batch // for publishOne, made on first use
	sent      uint64
	confirmed confirmSet
}

func newPublisher(c *conn, queue string, s shape) (*publisher, error) {
	if err := c.call(channel, &amqp.ConfirmSelect{}, &amqp.ConfirmSelectOk{}); err != nil {
		return nil, err
	}
	return &publisher{conn: c, queue: queue, shape: s}, nil
}

// publishOne sends the next message without waiting for its confirm.
func (p *publisher) publishOne() error {
	if p.single == nil {
		p.single = newBatch(p.shape, p.queue, p.conn.frameMax, 0)
	}
	p.sent++
	return p.conn.write(p.single.number(p.sent, 1))
}

// publishConfirmed sends the next message and waits for its confirm.
func (p *publisher) publishConfirmed() error {
	if err := p.publishOne(); err != nil {
		return err
	}
	return p.awaitConfirms()
}

func (p *publisher) awaitConfirms() error {
	for p.confirmed.upTo < p.sent {
		if err := p.readConfirm(p.sent); err != nil {
			return err
		}
	}
	return nil
}

func (p *publisher) readConfirm(lastTag uint64) error {
	var ack amqp.BasicAck
	payload, err := p.conn.nextMethod(amqp.IDBasicAck)
	if err == nil {
		err = ack.Decode(payload)
	}
	if err == nil && ack.DeliveryTag > lastTag {
		err = fmt.Errorf("the broker confirmed publish %d of only %d", ack.DeliveryTag, lastTag)
	}
	if err != nil {
		return fmt.Errorf("after %d of %d confirms: %w", p.confirmed.upTo, lastTag, err)
	}
	p.confirmed.add(ack.DeliveryTag, ack.Multiple)
	return nil
}

// publishMany sends count messages as fast as the window allows, and returns
// once all are confirmed. It writes from a second goroutine, since a broker may
// stop reading while its confirms go unread.
func (p *publisher) publishMany(count int) error {
	w := &window{
		size:  uint64(max(min(maxUnconfirmed, maxUnconfirmedBytes/p.shape.bodyBytes), 1)),
		moved: make(chan struct{}, 1),
	}
	w.confirmed.Store(p.confirmed.upTo)
	first := p.sent + 1
	p.sent += uint64(count)

	written := make(chan error, 1)
	go func() { written <- p.writeRange(w, first, p.sent) }()

	var err error
	for err == nil && p.confirmed.upTo < p.sent {
		err = p.readConfirm(p.sent)
		w.advance(p.confirmed.upTo)
	}
	close(w.moved)
	if err != nil {
		// What was read explains a failure better than the write that this ends.
		p.conn.socket.Close()
		<-written
		return err
	}
	return <-written
}

func (p *publisher) writeRange(w *window, next, last uint64) error {
	b := newBatch(p.shape, p.queue, p.conn.frameMax, maxWriteBytes)
	perWrite := uint64(min(b.capacity(), maxWriteCount))
	for next <= last {
		allowed := w.confirmed.Load() + w.size
		if next > allowed {
			if _, open := <-w.moved; !open {
				return nil
			}
			continue
		}
		count := min(min(allowed, last)-next+1, perWrite)
		if err := p.conn.write(b.number(next, int(count))); err != nil {
			return err
		}
		next += count
	}
	return nil
}

// window tells a publisher's writer how far its reader has got.
type window struct {
	size      uint64
	confirmed atomic.Uint64
	moved     chan struct{} // closed when the reader stops
}

func (w *window) advance(confirmed uint64) {
	w.confirmed.Store(confirmed)
	select {
	case w.moved <- struct{}{}:
	default:
	}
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
