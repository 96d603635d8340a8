package load

import (
	"fmt"
	"math/rand/v2"
	"time"

	"runnel/amqp"
)

func confirmLatency(r *round) error {
	p, err := r.newPublisher(streamArguments(), tiny)
	if err != nil {
		return err
	}
	err = r.measureLatency(func() (time.Duration, error) {
		start := time.Now()
		err := p.publishConfirmed()
		return time.Since(start), err
	})
	if err != nil {
		return err
	}
	return r.checkLastMessage(p)
}

func deliveryLatency(r *round) error {
	p, c, err := r.newLivePair(tiny, bulkReading(fromFirst()))
	if err != nil {
		return err
	}
	return r.measureLatency(func() (time.Duration, error) { return passOne(p, c) })
}

// newLivePair returns a publisher, and a consumer that waits at the end of its
// stream. One message has already passed, since LavinMQ 2.9 delivers nothing to
// a consumer that started at "first" while the stream was empty.
func (r *round) newLivePair(s shape, how reading) (*publisher, *consumer, error) {
	p, c, err := r.newPair(streamArguments(), s, how)
	if err != nil {
		return nil, nil, err
	}
	if err := p.publishConfirmed(); err != nil {
		return nil, nil, err
	}
	return p, c, c.readAll(1)
}

// passOne returns how long a message takes to reach the consumer. It also waits
// for the confirm, so that the next message does not queue behind this one's sync.
func passOne(p *publisher, c *consumer) (time.Duration, error) {
	start := time.Now()
	if err := p.publishOne(); err != nil {
		return 0, err
	}
	if err := c.expect(p.sent); err != nil {
		return 0, err
	}
	elapsed := time.Since(start)
	if err := c.conn.flush(); err != nil {
		return 0, err
	}
	return elapsed, p.awaitConfirms()
}

// seekMessages nearly fill an 8 MiB segment that stores each with its routing
// key, and so fit in one segment of any leaner format.
const seekMessages = 150_000

func seek(r *round) error {
	queue, err := r.filledStream(tiny, seekMessages)
	if err != nil {
		return err
	}
	r.cost.fill = 0 // It does not grow with the count.
	s, err := r.newSeeker(queue, tiny)
	if err != nil {
		return err
	}
	positions := rand.New(rand.NewPCG(1, 1)) // the same for every broker
	return r.measureLatency(func() (time.Duration, error) {
		return s.seek(seekMessages - positions.Uint64N(seekMessages/20))
	})
}

// seeker reads single messages of a stream by their number.
type seeker struct {
	*consumer
	firstOffset int64 // brokers differ: 0 or 1
}

func (r *round) newSeeker(queue string, s shape) (*seeker, error) {
	c, err := r.newConsumer(queue, s, reading{prefetch: 1, arguments: fromFirst()})
	if err != nil {
		return nil, err
	}
	c.wantOffset = true
	if err := c.readAll(1); err != nil {
		return nil, err
	}
	return &seeker{consumer: c, firstOffset: c.offset}, c.stop()
}

// seek returns the time from asking for a message to having it.
func (s *seeker) seek(number uint64) (time.Duration, error) {
	offset := s.firstOffset + int64(number) - 1
	// With a consume-ok ahead of it, the delivery from a broker that leaves
	// Nagle's algorithm on would wait 40 ms for our delayed TCP acknowledgement.
	consume := amqp.BasicConsume{Queue: s.queue, ConsumerTag: s.tag, NoWait: true}
	consume.Arguments = amqp.Table{}.With(offsetArgument, amqp.Int64(offset))
	s.conn.out = consume.Append(s.conn.out, channel)
	start := time.Now()
	if err := s.expect(number); err != nil {
		return 0, fmt.Errorf("at offset %d: %w", offset, err)
	}
	return time.Since(start), s.stop()
}
