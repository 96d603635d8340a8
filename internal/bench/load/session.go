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
)

// ErrRefused is wrapped by the error of a workload that needs something the
// broker does not offer.
var ErrRefused = errors.New("refused")

// refusal marks an error with which the broker turned down a well-formed request.
func refusal(err error) error {
	if closed, ok := errors.AsType[*closedError](err); ok {
		switch closed.code {
		case amqp.AccessRefused, amqp.PreconditionFailed, amqp.NotAllowed, amqp.NotImplemented:
			return fmt.Errorf("%w: %w", ErrRefused, err)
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
	w, err := findWorkload(workload)
	if err != nil {
		return Result{}, err
	}
	b, err := target.resolve(ctx)
	if err != nil {
		return Result{}, err
	}
	s := newSession(b, w, count)
	result, err := s.runRound(ctx)
	return result, errors.Join(err, s.close(ctx))
}

// session is the rounds of one workload on one broker.
type session struct {
	broker   *broker
	workload Workload
	count    int
	passes   int // how often a replay in bulk reads its stream in a round
	cost     cost

	namePrefix string
	names      int      // how many have been made
	exchange   string   // declared and not yet deleted, or ""
	queues     []string // likewise
	kept       int      // so many of the first are kept from round to round
	filled     string   // the last of those
}

func newSession(b *broker, w Workload, count int) *session {
	// Names stay short because every message carries one as its routing key.
	prefix := "load." + strings.ToLower(rand.Text()[:8]) + "."
	return &session{broker: b, workload: w, count: max(count, 1), passes: 1, namePrefix: prefix}
}

func (s *session) newName() string {
	s.names++
	return s.namePrefix + strconv.Itoa(s.names)
}

func (s *session) port() *port { return s.broker.portFor(s.workload) }

func (s *session) runRound(ctx context.Context) (Result, error) {
	if err := s.broker.prepare(ctx, s.workload); err != nil {
		return Result{}, err
	}
	r := &round{session: s}
	r.ctx, r.cancel = context.WithCancelCause(ctx)
	defer r.cancel(nil)

	if err := s.workload.run(r); err != nil {
		// The first cause stands: later errors only say that a socket was closed.
		r.cancel(err)
		return Result{}, context.Cause(r.ctx)
	}
	s.cost.work += r.result.Elapsed
	r.hangUp()
	return r.result, s.deleteDeclared(ctx)
}

// close deletes what the session has left on the broker.
func (s *session) close(ctx context.Context) error {
	s.filled, s.kept = "", 0
	own := s.broker.private
	if own == nil {
		return s.deleteDeclared(ctx)
	}
	if ctx.Err() != nil || s.broker.spoiled {
		return nil // Its whole folder is about to go.
	}
	err := s.deleteDeclared(ctx)
	if err = cmp.Or(own.Err(), err); err != nil {
		own.Kill()
		s.broker.spoiled = true
	}
	return err
}

// deleteDeclared deletes all but the kept queues. On a broker that outlives the
// run, it goes on even if ctx has ended.
func (s *session) deleteDeclared(ctx context.Context) error {
	if s.broker.private == nil {
		ctx = context.WithoutCancel(ctx)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var c *conn
	remove := func(request, reply amqp.Method) (err error) {
		if c == nil {
			c, err = s.broker.dial(ctx, s.port())
		}
		if err == nil {
			err = c.call(channel, request, reply)
		}
		if closed, ok := errors.AsType[*closedError](err); ok && closed.code == amqp.NotFound {
			c = nil // Its declare was interrupted, and saying so closed the channel.
		} else if err != nil {
			return fmt.Errorf("what is named %s* is left on the broker: %w", s.namePrefix, err)
		}
		return nil
	}
	if s.exchange != "" {
		if err := remove(&amqp.ExchangeDelete{Exchange: s.exchange}, &amqp.ExchangeDeleteOk{}); err != nil {
			return err
		}
		s.exchange = ""
	}
	start := time.Now()
	for ; len(s.queues) > s.kept; s.queues = s.queues[:len(s.queues)-1] {
		if err := remove(&amqp.QueueDelete{Queue: s.queues[len(s.queues)-1]}, &amqp.QueueDeleteOk{}); err != nil {
			return err
		}
	}
	if s.workload.countsQueues {
		s.cost.work += time.Since(start)
	}
	if c != nil {
		c.close()
	}
	return nil
}
