package load

import (
	"context"
	"errors"
	"sync"
	"time"

	"runnel/amqp"
	"runnel/internal/client"
)

func streamArguments() amqp.Table { return amqp.Table{}.With("x-queue-type", amqp.String("stream")) }

// round is one run of a workload, and the tools that workloads are written with.
// Only the functions given to together run on other goroutines.
type round struct {
	*session
	ctx    context.Context // closes the round's sockets when it ends
	cancel context.CancelCauseFunc

	conns        []*conn
	libraryConns []*client.Conn
	control      *conn // for declaring, dialed on first use
	result       Result
}

func (r *round) dial() (*conn, error) {
	c, err := r.broker.dial(r.ctx, r.port())
	if err == nil {
		r.conns = append(r.conns, c)
	}
	return c, err
}

func (r *round) dialControl() (err error) {
	if r.control == nil {
		r.control, err = r.dial()
	}
	return err
}

// declare makes a durable queue with a new name.
func (r *round) declare(arguments amqp.Table) (string, error) {
	if err := r.dialControl(); err != nil {
		return "", err
	}
	queue := r.newName()
	request := amqp.QueueDeclare{Queue: queue, Durable: true, Arguments: arguments}
	err := refusal(r.control.call(channel, &request, &amqp.QueueDeclareOk{}))
	if !errors.Is(err, ErrRefused) {
		// A declare whose reply was lost may still have taken effect.
		r.queues = append(r.queues, queue)
	}
	return queue, err
}

// newPublisher declares a queue and connects a publisher to it.
func (r *round) newPublisher(arguments amqp.Table, s shape) (*publisher, error) {
	queue, err := r.declare(arguments)
	if err != nil {
		return nil, err
	}
	c, err := r.dial()
	if err != nil {
		return nil, err
	}
	return newPublisher(c, queue, s)
}

// newConsumer connects a consumer, with a tag of its own, but does not start it.
func (r *round) newConsumer(queue string, s shape, how reading) (*consumer, error) {
	connection, err := r.dial()
	if err != nil {
		return nil, err
	}
	c := &consumer{reading: how, conn: connection, queue: queue, tag: r.newName(), body: bodyChecker{filler: s.filler()}}
	return c, c.prepare()
}

// newPair connects a publisher and a consumer to a new queue.
func (r *round) newPair(arguments amqp.Table, s shape, how reading) (*publisher, *consumer, error) {
	p, err := r.newPublisher(arguments, s)
	if err != nil {
		return nil, nil, err
	}
	c, err := r.newConsumer(p.queue, s, how)
	return p, c, err
}

// keep saves the queues declared so far for the session's later rounds.
func (r *round) keep() { r.filled, r.kept = r.queues[len(r.queues)-1], len(r.queues) }

// hangUp closes the round's connections.
func (r *round) hangUp() {
	for _, c := range r.conns {
		c.close()
	}
	for _, c := range r.libraryConns {
		c.Close()
	}
	r.conns, r.libraryConns, r.control = nil, nil, nil
}

// filledStream returns a stream of count messages. It is filled on first use
// and serves all of the session's rounds.
func (r *round) filledStream(s shape, count int) (string, error) {
	if r.filled == "" {
		p, err := r.newPublisher(streamArguments(), s)
		if err != nil {
			return "", err
		}
		if err := addTime(&r.cost.fill, func() error { return p.publishMany(count) }); err != nil {
			return "", err
		}
		r.keep()
	}
	return r.filled, nil
}

// newReplayer connects a consumer to the filled stream.
func (r *round) newReplayer(s shape, count int, how reading) (*consumer, error) {
	queue, err := r.filledStream(s, count)
	if err != nil {
		return nil, err
	}
	return r.newConsumer(queue, s, how)
}

// together runs each task on a goroutine and waits for all. The first error
// ends the round, and with it the other tasks.
func (r *round) together(tasks ...func() error) error {
	var running sync.WaitGroup
	for _, task := range tasks {
		running.Go(func() {
			if err := task(); err != nil {
				r.cancel(err)
			}
		})
	}
	running.Wait()
	return context.Cause(r.ctx)
}

func (r *round) sleep(d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-r.ctx.Done():
		return context.Cause(r.ctx)
	}
}
