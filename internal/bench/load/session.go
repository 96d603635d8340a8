package load

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"runnel/amqp"
	"runnel/internal/bench/task"
)

// errRefused is wrapped by the error of a workload that needs something the
// broker does not offer.
var errRefused = errors.New("refused")

// refusal marks an error with which the broker turned down a well-formed request.
func refusal(err error) error {
	if closed, ok := errors.AsType[*closedError](err); ok {
		switch closed.code {
		case amqp.AccessRefused, amqp.PreconditionFailed, amqp.NotAllowed, amqp.NotImplemented:
			return fmt.Errorf("%w: %w", errRefused, err)
		}
	}
	return err
}

// Result is what one run of a workload measured.
type Result struct {
	// Operations is how many messages, seeks, declares or connections were
	// measured. It is near the count asked for, which some workloads round.
	Operations int

	// Elapsed is how long they took, without setting up and cleaning up.
	Elapsed time.Duration

	// Metrics start with the workload's main figure.
	Metrics []Metric
}

// Metric is one figure, such as a rate in "msg/s".
type Metric struct {
	Name  string
	Unit  string
	Value float64
}

// Run runs the named workload once with count operations, and removes its queues.
func Run(ctx context.Context, target Target, workload string, count int) (Result, error) {
	selected, err := Select([]string{workload})
	if err != nil {
		return Result{}, err
	}
	var b *broker
	if err := task.Run(ctx, func(g *task.Group) { b = newBroker(g, target) }); err != nil {
		return Result{}, err
	}
	s := newSession(b, selected[0], count)
	result, err := s.runRound(ctx)
	return result, errors.Join(err, s.close(ctx))
}

// session is the rounds of one workload on one broker.
type session struct {
	broker   *broker
	workload Workload
	count    int
	cost     cost

	namePrefix    string
	names         int        // how many have been made
	declared      []deletion // for what is still on the broker
	kept          int        // so many of the first stay from round to round
	fixtureQueues []string
}

type deletion struct{ request, reply amqp.Method }

func newSession(b *broker, w Workload, count int) *session {
	// Names stay short because every message carries one as its routing key.
	prefix := "load." + strings.ToLower(rand.Text()[:8]) + "."
	return &session{broker: b, workload: w, count: max(count, 1), namePrefix: prefix}
}

func (s *session) newName() string {
	s.names++
	return s.namePrefix + strconv.Itoa(s.names)
}

func (s *session) port() *port { return s.broker.portFor(s.workload) }

func (s *session) runRound(ctx context.Context) (Result, error) {
	r := &round{session: s}
	err := task.Run(ctx, func(g *task.Group) {
		r.Group = g
		s.broker.prepare(g, s.workload)
		s.workload.run(r)
		r.disconnect()
		r.Check(s.deleteDeclared(ctx))
	})
	return r.result, err
}

// close deletes what the session has left on the broker.
func (s *session) close(ctx context.Context) error {
	s.kept = 0
	own := s.broker.Private
	if own == nil {
		return s.deleteDeclared(ctx)
	}
	if ctx.Err() != nil || s.broker.failed {
		return nil // Its whole folder is about to go.
	}
	err := s.deleteDeclared(ctx)
	err = cmp.Or(own.Err(), err)
	if err != nil {
		own.Kill()
		s.broker.failed = true
	}
	return err
}

// deleteDeclared deletes all but what is kept. On a broker that outlives the
// run, it goes on even if ctx has ended.
func (s *session) deleteDeclared(ctx context.Context) error {
	if s.broker.Private == nil {
		ctx = context.WithoutCancel(ctx)
	}
	start := time.Now()
	err := task.Run(ctx, func(g *task.Group) {
		r := &round{Group: g, session: s}
		for len(s.declared) > s.kept {
			last := len(s.declared) - 1
			err := r.controlConn().call(channel, s.declared[last].request, s.declared[last].reply)
			if closed, ok := errors.AsType[*closedError](err); ok && closed.code == amqp.NotFound {
				r.control, err = nil, nil // Its declare was interrupted, and saying so closed the channel.
			}
			r.Check(err)
			s.declared = s.declared[:last]
		}
		r.disconnect()
	})
	if s.workload.countsQueues {
		s.cost.work += time.Since(start)
	}
	if err != nil {
		return fmt.Errorf("what is named %s* is left on the broker: %w", s.namePrefix, err)
	}
	return nil
}
