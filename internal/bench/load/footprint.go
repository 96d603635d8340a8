package load

import (
	"math"
	"time"
)

// settleTime lets a broker finish its work before its memory is read.
const settleTime = time.Second

func idle(r *round) error {
	return r.reportMemory()
}

func idleConnections(r *round) error {
	err := r.timed(r.count, func() error {
		for range r.count {
			if _, err := r.dial(); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	if err := r.sleep(settleTime); err != nil {
		return err
	}
	return r.reportMemory()
}

const unackedBodyBytes = 5000

func replayUnacknowledged(r *round) error {
	const consumers = 13
	// Not every broker allows a stream consumer an unlimited prefetch, so the
	// whole stream has to fit in the largest one.
	count := min(r.count, math.MaxUint16)
	how := reading{prefetch: math.MaxUint16, arguments: fromFirst()}
	tasks, err := r.replayTasks(shape{bodyBytes: unackedBodyBytes}, count, consumers, how)
	if err != nil {
		return err
	}
	return r.measurePeakMemory(count, func() error { return r.together(tasks...) })
}

func classicBacklog(r *round) error {
	p, err := r.newPublisher(nil, tiny)
	if err != nil {
		return err
	}
	if err := r.timed(r.count, func() error { return p.publishMany(r.count) }); err != nil {
		return err
	}
	return r.reportMemory()
}

func trickle(r *round) error {
	const interval = time.Second / 20
	p, c, err := r.newLivePair(typical, trackedReading())
	if err != nil {
		return err
	}
	return r.measureWear(r.count, typical, func() error {
		due := time.Now()
		for range r.count {
			if _, err := passOne(p, c); err != nil {
				return err
			}
			due = due.Add(interval)
			if err := r.sleep(time.Until(due)); err != nil {
				return err
			}
		}
		return nil
	})
}

func declareStreams(r *round) error {
	if err := r.dialControl(); err != nil {
		return err
	}
	if err := r.timed(r.count, r.declareMany); err != nil {
		return err
	}
	r.report("rate", "streams/s", float64(r.count)/r.result.Elapsed.Seconds())
	r.report("time", "ms", milliseconds(r.result.Elapsed))
	return r.reportMemory()
}

func (r *round) declareMany() error {
	for range r.count {
		if _, err := r.declare(streamArguments()); err != nil {
			return err
		}
	}
	return nil
}
