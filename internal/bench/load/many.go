package load

import (
	"slices"
	"time"

	"runnel/amqp"
)

const manyPublishers = 100

var reading = shape{bodyBytes: 50}

// typicalOf gives each publisher its own bodies, so that a broker cannot compress one against another.
func typicalOf(publisher int) shape { return shape{bodyBytes: typical.bodyBytes, variant: publisher} }

// publishFromMany has each publisher wait for every confirm, on one of so many streams.
func publishFromMany(streams int) func(*round) {
	return func(r *round) {
		queues := r.newStreams(streams)
		var publishers []*publisher
		for i := range manyPublishers {
			publishers = append(publishers, r.newPublisher(queues[i%streams], typicalOf(i)))
		}
		r.measureConfirms(publishers)
	}
}

// classicFromMany gives each publisher a classic queue, with a consumer that acknowledges every message.
func classicFromMany(r *round) {
	var publishers []*publisher
	var consumers []func()
	for i := range manyPublishers {
		p, c := r.newPair(nil, typicalOf(i), consumeOptions{prefetch: ordinaryPrefetch, ackEvery: 1})
		p.publishConfirmed()
		c.readAll(1) // as for the publisher, the first is setting up
		publishers, consumers = append(publishers, p), append(consumers, func() {
			for number := range uint64(r.eachOfMany() + 1) {
				c.expect(number + 2)
			}
			c.flushAcks()
		})
	}
	r.measureConfirms(publishers, consumers...)
}

func (r *round) eachOfMany() int { return max(r.count/manyPublishers, 1) }

// measureConfirms reports the publishers' rate, and the time from a publish to its confirm.
func (r *round) measureConfirms(publishers []*publisher, others ...func()) {
	each := r.eachOfMany()
	times := make([]float64, each*len(publishers))
	var firsts []func()
	tasks := slices.Clone(others)
	for i, p := range publishers {
		firsts = append(firsts, p.publishConfirmed)
		tasks = append(tasks, func() {
			for j := range each {
				start := time.Now()
				p.publishConfirmed()
				times[i*each+j] = microseconds(time.Since(start))
			}
		})
	}
	r.Parallel(firsts...) // A broker may make a stream's files for its first message, which is setting up.
	r.measureRate(len(times), tasks...)
	r.reportLatency(times)
}

// newFanOut binds as many new classic queues as the round's count to one exchange.
func (r *round) newFanOut() (p *publisher, last string) {
	exchange := r.newExchange("fanout")
	for range r.count {
		last = r.newQueue(amqp.Table{})
		r.bind(last, exchange, "")
	}
	through := reading
	through.exchange = exchange
	return r.newPublisher("", through), last
}

func (r *round) checkFannedOut(queue string, p *publisher) {
	r.newConsumer(queue, reading, consumeOptions{prefetch: bulkPrefetch, ackEvery: bulkAckEvery}).readAll(int(p.sent))
}

func fanOutFirst(r *round) {
	start := time.Now()
	p, last := r.newFanOut()
	r.cost.work += time.Since(start)
	r.report("time", "ms", milliseconds(r.timed(r.count, p.publishConfirmed)))
	r.checkFannedOut(last, p)
}

// fanOutTrickle sends 20 messages a second, which for 1,000 queues takes a minute.
func fanOutTrickle(r *round) {
	const pause = time.Second / 20
	start := time.Now()
	p, last := r.newFanOut()
	p.publishConfirmed()
	r.cost.work += time.Since(start)
	messages := max(r.count*6/5, 1)
	r.measureWrites(messages, float64(messages)*1000, "kB/msg", func() {
		start := time.Now()
		for i := range messages {
			r.sleep(time.Until(start.Add(time.Duration(i) * pause)))
			p.publishConfirmed()
		}
	})
	r.checkFannedOut(last, p)
}
