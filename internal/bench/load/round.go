package load

import (
	"errors"
	"time"

	"runnel/amqp"
	"runnel/internal/bench/task"
	"runnel/internal/link/client"
)

var asStream = amqp.Table{}.With("x-queue-type", amqp.String("stream"))

// round is one run of a workload, and the tools that workloads are written with.
// A step that fails ends the round and closes its sockets. Tasks that run in
// parallel may use publishers and consumers, but not make them.
type round struct {
	*task.Group
	*session

	conns        []*conn
	libraryConns []*client.Conn
	control      *conn // for declaring, dialed on first use
	result       Result
}

func (r *round) dial() *conn {
	c, err := r.broker.dial(r, r.port())
	r.Check(err)
	r.conns = append(r.conns, c)
	return c
}

// disconnect closes the round's connections.
func (r *round) disconnect() {
	for _, c := range r.conns {
		c.close()
	}
	for _, c := range r.libraryConns {
		c.Close()
	}
	r.conns, r.libraryConns, r.control = nil, nil, nil
}

func (r *round) controlConn() *conn {
	if r.control == nil {
		r.control = r.dial()
	}
	return r.control
}

// declare notes how to delete what it declares, even if the reply is lost.
func (r *round) declare(request, reply amqp.Method, undo deletion) {
	err := refusal(r.controlConn().call(channel, request, reply))
	if !errors.Is(err, errRefused) {
		r.declared = append(r.declared, undo)
	}
	r.Check(err)
}

// newQueue declares a durable queue with a new name. It is classic if there are no arguments.
func (r *round) newQueue(arguments amqp.Table) string {
	name := r.newName()
	r.declare(&amqp.QueueDeclare{Queue: name, Durable: true, Arguments: arguments}, &amqp.QueueDeclareOk{},
		deletion{&amqp.QueueDelete{Queue: name}, &amqp.QueueDeleteOk{}})
	return name
}

func (r *round) newStreams(count int) (names []string) {
	for range count {
		names = append(names, r.newQueue(asStream))
	}
	return names
}

func (r *round) newExchange(kind string) string {
	name := r.newName()
	r.declare(&amqp.ExchangeDeclare{Exchange: name, Type: kind, Durable: true}, &amqp.ExchangeDeclareOk{},
		deletion{&amqp.ExchangeDelete{Exchange: name}, &amqp.ExchangeDeleteOk{}})
	return name
}

func (r *round) bind(queue, exchange, key string) {
	r.Check(refusal(r.controlConn().call(channel, &amqp.QueueBind{Queue: queue, Exchange: exchange, RoutingKey: key}, &amqp.QueueBindOk{})))
}

func (r *round) newPublisher(queue string, s shape) *publisher {
	c := r.dial()
	r.Check(c.call(channel, &amqp.ConfirmSelect{}, &amqp.ConfirmSelectOk{}))
	return &publisher{Group: r.Group, conn: c, queue: queue, shape: s}
}

// newStreamPublisher connects a publisher to a new stream.
func (r *round) newStreamPublisher(s shape) *publisher {
	if s.varied {
		return r.newVariedPublisher(r.newExchange("topic"), s)
	}
	return r.newPublisher(r.newQueue(asStream), s)
}

// newConsumer connects a consumer, with a tag of its own, but does not start it.
func (r *round) newConsumer(queue string, s shape, options consumeOptions) *consumer {
	c := &consumer{Group: r.Group, consumeOptions: options, conn: r.dial(), queue: queue, tag: r.newName()}
	c.body.filler = s.filler()
	if s.varied {
		c.varied = &variedChecker{variedBatch: newVariedBatch(s)}
	}
	c.prepare()
	return c
}

// newPair connects a publisher and a consumer to a new queue.
func (r *round) newPair(arguments amqp.Table, s shape, options consumeOptions) (*publisher, *consumer) {
	queue := r.newQueue(arguments)
	return r.newPublisher(queue, s), r.newConsumer(queue, s, options)
}

// fixture returns the queues that build makes in the session's first round.
// They, and all that was declared before them, stay for its later rounds.
func (r *round) fixture(build func() []string) []string {
	if r.fixtureQueues == nil {
		start := time.Now()
		r.fixtureQueues = build()
		r.kept, r.cost.fill = len(r.declared), time.Since(start)
	}
	return r.fixtureQueues
}

// filledStream returns a fixture of one stream with count messages.
func (r *round) filledStream(s shape, count int) string {
	return r.fixture(func() []string {
		p := r.newStreamPublisher(s)
		p.publishMany(count)
		return []string{p.queue}
	})[0]
}

func (r *round) sleep(d time.Duration) {
	select {
	case <-time.After(d):
	case <-r.Done():
		r.Check(r.Err())
	}
}
