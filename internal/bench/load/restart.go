package load

import (
	"fmt"

	"runnel/amqp"
)

func restartStored(r *round) error {
	queue, err := r.filledStream(kibibyte, r.count)
	if err != nil {
		return err
	}
	// Every round kills a broker that has been writing, not one that has only recovered.
	c, err := r.dial()
	if err != nil {
		return err
	}
	p, err := newPublisher(c, queue, kibibyte)
	if err != nil {
		return err
	}
	if err := p.publishConfirmed(); err != nil {
		return err
	}
	err = r.measureRestart(func() error {
		first, err := r.newConsumer(queue, kibibyte, reading{prefetch: 1, arguments: fromFirst()})
		if err != nil {
			return err
		}
		return first.readAll(1)
	})
	if err != nil {
		return err
	}
	return r.checkLastMessage(&publisher{queue: queue, shape: kibibyte, sent: uint64(r.count)})
}

func restartStreams(r *round) error {
	if r.kept == 0 {
		if err := addTime(&r.cost.fill, r.declareMany); err != nil {
			return err
		}
		r.keep()
	}
	find := func(queue string) error {
		if err := r.dialControl(); err != nil {
			return err
		}
		return r.control.call(channel, &amqp.QueueDeclare{Queue: queue, Passive: true}, &amqp.QueueDeclareOk{})
	}
	if err := r.measureRestart(func() error { return find(r.filled) }); err != nil {
		return err
	}
	for _, queue := range r.queues {
		if err := find(queue); err != nil {
			return fmt.Errorf("after the restart: %w", err)
		}
	}
	return nil
}

// measureRestart kills the private broker, and times it from its start, with a
// cold cache, until serves returns.
func (r *round) measureRestart(serves func() error) error {
	own := r.broker.private
	r.hangUp()
	own.Kill()
	if err := own.DropCache(); err != nil {
		return err
	}
	err := r.timed(r.count, func() error {
		if err := own.Start(r.ctx); err != nil {
			return err
		}
		if err := r.broker.locatePrivate(); err != nil {
			return err
		}
		return serves()
	})
	if err != nil {
		return err
	}
	r.cost.work -= r.result.Elapsed // It hardly grows with the count.
	r.report("time", "ms", milliseconds(r.result.Elapsed))
	return r.reportMemory()
}
