package load

import (
	"math/rand/v2"
	"time"

	"runnel/amqp"
)

func confirmLatency(r *round) {
	p := r.newPublisher(r.newQueue(asStream), tiny)
	r.measureLatency(func() time.Duration {
		start := time.Now()
		p.publishConfirmed()
		return time.Since(start)
	})
	r.readBack(p)
}

func deliveryLatency(r *round) {
	p, c := r.newLivePair(tiny, inBulk)
	r.measureLatency(func() time.Duration { return passOne(p, c) })
}

// newLivePair returns a publisher, and a consumer that waits at the end of its
// stream. One message has already passed, since LavinMQ 2.9 delivers nothing to
// a consumer that started at "first" while the stream was empty.
func (r *round) newLivePair(s shape, options consumeOptions) (*publisher, *consumer) {
	p, c := r.newPair(asStream, s, options)
	p.publishConfirmed()
	c.readAll(1)
	return p, c
}

// passOne returns how long a message takes to reach the consumer. It also waits
// for the confirm, so that the next message does not queue behind this one's sync.
func passOne(p *publisher, c *consumer) time.Duration {
	start := time.Now()
	p.publishOne()
	c.expect(p.sent)
	elapsed := time.Since(start)
	c.Check(c.conn.flush())
	p.awaitConfirms()
	return elapsed
}

// seekMessages nearly fill an 8 MiB segment that stores each with its routing
// key, and so fit in one segment of any leaner format.
const seekMessages = 150_000

func seek(r *round) {
	read := r.newSeeker(r.filledStream(tiny, seekMessages), tiny)
	r.cost.fill = 0                          // It does not grow with the count.
	positions := rand.New(rand.NewPCG(1, 1)) // the same for every broker
	r.measureLatency(func() time.Duration { return read(seekMessages - positions.Uint64N(seekMessages/20)) })
}

// newSeeker returns a function that reads one message of a stream by its number,
// and returns the time from asking for it to having it.
func (r *round) newSeeker(queue string, s shape) func(number uint64) time.Duration {
	c := r.newConsumer(queue, s, firstOnly)
	c.wantOffset = true
	c.readAll(1)
	c.stop()
	firstOffset := c.offset // brokers differ: 0 or 1
	return func(number uint64) time.Duration {
		// With a consume-ok ahead of it, the delivery from a broker that leaves
		// Nagle's algorithm on would wait 40 ms for our delayed TCP acknowledgement.
		consume := amqp.BasicConsume{Queue: queue, ConsumerTag: c.tag, NoWait: true}
		consume.Arguments = amqp.Table{}.With(offsetArgument, amqp.Int64(firstOffset+int64(number)-1))
		c.conn.out = consume.Append(c.conn.out, channel)
		start := time.Now()
		c.expect(number)
		elapsed := time.Since(start)
		c.stop()
		return elapsed
	}
}

func restartStored(r *round) {
	queue := r.filledStream(kibibyte, r.count)
	// Every round kills a broker that has been writing, not one that has only recovered.
	r.newPublisher(queue, kibibyte).publishConfirmed()
	r.measureRestart(func() { r.newConsumer(queue, kibibyte, firstOnly).readAll(1) })
	r.untimed(func() { r.newConsumer(queue, kibibyte, inBulk).readAll(r.count) })
}

func restartStreams(r *round) {
	queues := r.fixture(func() []string { return r.newStreams(r.count) })
	find := func(queue string) {
		if err := r.controlConn().call(channel, &amqp.QueueDeclare{Queue: queue, Passive: true}, &amqp.QueueDeclareOk{}); err != nil {
			r.Failf("after the restart: %w", err)
		}
	}
	r.measureRestart(func() { find(queues[len(queues)-1]) })
	for _, queue := range queues {
		find(queue)
	}
}
