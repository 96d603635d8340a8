package load

import (
	"slices"
	"time"
)

const manyPublishers = 100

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
		if streams == 1 {
			r.readBackShared(publishers)
		} else {
			r.readBack(publishers...)
		}
	}
}

// classicFromMany gives each publisher a classic queue, with a consumer that acknowledges every message.
func classicFromMany(r *round) {
	var publishers []*publisher
	var firsts, consumers []func()
	for i := range manyPublishers {
		p, c := r.newPair(nil, typicalOf(i), consumeOptions{prefetch: ordinaryPrefetch, ackEvery: 1})
		firsts = append(firsts, func() {
			p.publishConfirmed()
			c.readAll(1) // as for the publisher, the first is setting up
		})
		publishers, consumers = append(publishers, p), append(consumers, func() {
			for number := range uint64(r.eachOfMany() + 1) {
				c.expect(number + 2)
			}
			c.flushAcks()
		})
	}
	r.Parallel(firsts...)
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
