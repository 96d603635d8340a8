package load

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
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
	b, err := target.resolve()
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

	namePrefix string
	names      int      // how many have been made
	queues     []string // declared and not yet deleted
	filled     string   // the one of them that is kept from round to round
}

func newSession(b *broker, w Workload, count int) *session {
	// Names stay short because every message carries one as its routing key.
	prefix := "load." + strings.ToLower(rand.Text()[:8]) + "."
	return &session{broker: b, workload: w, count: max(count, 1), namePrefix: prefix}
}

func (s *session) newName() string {
	s.names++
	return s.namePrefix + strconv.Itoa(s.names)
}

var errNeedsPID = errors.New("needs the broker's process ID")

func (s *session) runRound(ctx context.Context) (Result, error) {
	if s.workload.NeedsPID && !s.broker.process.known() {
		return Result{}, errNeedsPID
	}
	r := &round{session: s}
	r.ctx, r.cancel = context.WithCancelCause(ctx)
	defer r.cancel(nil)

	if err := s.workload.run(r); err != nil {
		// The first cause stands: later errors only say that a socket was closed.
		r.cancel(err)
		return Result{}, context.Cause(r.ctx)
	}
	for _, c := range r.conns {
		c.close()
	}
	return r.result, s.deleteQueues(ctx)
}

// close deletes what the session has left on the broker.
func (s *session) close(ctx context.Context) error {
	s.filled = ""
	return s.deleteQueues(ctx)
}

// deleteQueues deletes all queues but the filled one, even if ctx has ended.
func (s *session) deleteQueues(ctx context.Context) error {
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	var c *conn
	for i, queue := range slices.Backward(s.queues) {
		if queue == s.filled {
			continue
		}
		var err error
		if c == nil {
			c, err = s.broker.dial(ctx)
		}
		if err == nil {
			err = c.call(channel, &amqp.QueueDelete{Queue: queue}, &amqp.QueueDeleteOk{})
		}
		if closed, ok := errors.AsType[*closedError](err); ok && closed.code == amqp.NotFound {
			c = nil // Its declare was interrupted, and saying so closed the channel.
		} else if err != nil {
			return fmt.Errorf("queues named %s* are left on the broker: %w", s.namePrefix, err)
		}
		s.queues = slices.Delete(s.queues, i, i+1)
	}
	if c != nil {
		c.close()
	}
	return nil
}
