package load

import (
	"math"
	"time"

	"runnel/internal/bench/box"
)

func idleConnections(r *round) {
	r.timed(r.count, func() {
		for range r.count {
			r.dial()
		}
	})
	r.sleep(time.Second) // for the broker to finish its work
	r.reportMemory()
}

func replayUnacknowledged(r *round) {
	const consumers = 13
	// Not every broker allows a stream consumer an unlimited prefetch, so the
	// whole stream has to fit in the largest one.
	count := min(r.count, math.MaxUint16)
	options := consumeOptions{prefetch: math.MaxUint16, arguments: fromFirst}
	r.measurePeakMemory(count, r.replayTasks(medium, count, consumers, options)...)
}

func classicBacklog(r *round) {
	p, c := r.newPair(nil, tiny, classicInBulk)
	r.timed(r.count, func() { p.publishMany(r.count) })
	r.reportMemory()
	r.untimed(func() { c.readAll(r.count) })
}

func trickle(r *round) {
	const interval = time.Second / 20
	p, c := r.newLivePair(typical, tracking)
	r.measureWrites(float64(typical.bodyBytes), "B/B", func() int {
		due := time.Now()
		for range r.count {
			passOne(p, c)
			due = due.Add(interval)
			r.sleep(time.Until(due))
		}
		return r.count
	})
}

func storedSize(r *round) {
	p := r.newPublisher(r.newQueue(asStream), tiny)
	before, err := box.AllocatedBytes(r.broker.DataDir)
	r.Check(err)
	r.timed(r.count, func() { p.publishMany(r.count) })
	after, err := box.AllocatedBytes(r.broker.DataDir)
	r.Check(err)
	// Only growth counts, since earlier queues may still be going.
	var grown int64
	for path, size := range after {
		grown += max(size-before[path], 0)
	}
	if grown == 0 {
		r.Failf("nothing grew in %s, so it is not this broker's data folder", r.broker.DataDir)
	}
	r.report("stored", "B/msg", float64(grown)/float64(r.count))
	r.readBack(p)
}
