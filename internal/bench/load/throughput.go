package load

import "fmt"

func publish(s shape) func(*round) error {
	return func(r *round) error {
		p, err := r.newPublisher(streamArguments(), s)
		if err != nil {
			return err
		}
		if err := r.measureRate(r.count, func() error { return p.publishMany(r.count) }); err != nil {
			return err
		}
		return r.checkLastMessage(p)
	}
}

// checkLastMessage shows that a stream holds as many messages as were
// confirmed, for much less than the cost of replaying it.
func (r *round) checkLastMessage(p *publisher) error {
	c, err := r.newSeeker(p.queue, p.shape)
	if err != nil {
		return err
	}
	_, err = c.seek(p.sent)
	return err
}

// replay shares the round's count among the consumers, which all read one stream.
func replay(s shape, consumers int, how reading) func(*round) error {
	return func(r *round) error {
		each := max(r.count/consumers, 1)
		tasks, err := r.replayTasks(s, each, consumers, how)
		if err != nil {
			return err
		}
		return r.measureRate(each*consumers*r.passes, func() error { return r.together(tasks...) })
	}
}

// replayTasks connects consumers, and returns for each a task that reads all
// count messages of one stream, once for each pass.
func (r *round) replayTasks(s shape, count, consumers int, how reading) ([]func() error, error) {
	var tasks []func() error
	for range consumers {
		c, err := r.newReplayer(s, count, how)
		if err != nil {
			return nil, err
		}
		tasks = append(tasks, func() error { return c.readRepeatedly(count, r.passes) })
	}
	return tasks, nil
}

func replayTracked(r *round) error {
	if err := r.checkTracking(); err != nil {
		return err
	}
	return replay(tiny, 1, trackedReading())(r)
}

// checkTracking finds out whether a consumer resumes, since a broker that
// ignores the argument would be timed on less work.
func (r *round) checkTracking() error {
	p, c, err := r.newLivePair(tiny, trackedReading())
	if err != nil {
		return err
	}
	if err := c.stop(); err != nil {
		return err
	}
	if err := p.publishConfirmed(); err != nil {
		return err
	}
	if err := c.start(); err != nil {
		return err
	}
	number, err := c.receive()
	if err == nil && number != p.sent {
		return fmt.Errorf("%w: the broker does not track offsets", ErrRefused)
	}
	return err
}

func replayFiltered(r *round) error {
	// The last message is a match, so that the end of the scan can be seen.
	count := max(r.count/matchEvery, 1) * matchEvery
	c, err := r.newReplayer(labelled, count, bulkReading(rareFromFirst()))
	if err != nil {
		return err
	}
	var others int
	err = r.measureRate(count, func() (err error) {
		others, err = c.readMatches(count)
		return err
	})
	r.report("false_positives", "msg", float64(others))
	return err
}

func classicQueue(r *round) error {
	p, c, err := r.newPair(nil, tiny, bulkReading(nil))
	if err != nil {
		return err
	}
	return r.measureRate(r.count, func() error {
		return r.together(
			func() error { return p.publishMany(r.count) },
			func() error { return c.readAll(r.count) },
		)
	})
}

// drainClassic reads a classic queue that was filled first, acknowledging each message.
func drainClassic(prefetch uint16) func(*round) error {
	return func(r *round) error {
		p, c, err := r.newPair(nil, typical, reading{prefetch: prefetch, ackEvery: 1})
		if err != nil {
			return err
		}
		if err := addTime(&r.cost.work, func() error { return p.publishMany(r.count) }); err != nil {
			return err
		}
		return r.measureRate(r.count, func() error { return c.readAll(r.count) })
	}
}

const manyPublishers = 100

func publishToMany(r *round) error {
	each := max(r.count/manyPublishers, 1)
	var firsts, tasks []func() error
	for range manyPublishers {
		p, err := r.newPublisher(streamArguments(), typical)
		if err != nil {
			return err
		}
		firsts = append(firsts, p.publishConfirmed)
		tasks = append(tasks, func() error {
			for range each {
				if err := p.publishConfirmed(); err != nil {
					return err
				}
			}
			return nil
		})
	}
	// A broker may make a stream's files for its first message, which is setting up.
	if err := r.together(firsts...); err != nil {
		return err
	}
	return r.measureRate(each*manyPublishers, func() error { return r.together(tasks...) })
}
