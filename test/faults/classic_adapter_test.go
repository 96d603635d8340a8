package faults

import (
	"bytes"
	"errors"
	"fmt"
	"slices"

	"runnel/amqp"
	"runnel/internal/broker"
	"runnel/internal/broker/queue"
	"runnel/internal/broker/schema"
	"runnel/internal/ranges"
)

const (
	classicKind = "classic"
	quorumKind  = "quorum"

	acked    = queue.Acked
	rejected = queue.Rejected
	requeued = queue.Requeued
)

type outcome = queue.Outcome

// receipt is a message as it came out of a queue. Its queue is the one that it
// was published to.
type receipt struct {
	message
	handle      int64
	redelivered bool
	// died is why it was first dead-lettered, if it was.
	died string
	// header is its properties as they were delivered.
	header string
}

func idsIn(receipts []receipt) []int {
	var ids []int
	for _, r := range receipts {
		ids = append(ids, r.id)
	}
	return ids
}

// taker is a consumer, or a channel that uses basic.get, with what it has received.
type taker struct {
	node   *node
	queue  string
	source queue.Consumer
	got    []receipt
}

type takeMethod int

const (
	byConsume takeMethod = iota
	byGet
)

// take receives up to limit messages. The node drops the taker if its caller does not.
func (n *node) take(name string, method takeMethod, limit int) (*taker, error) {
	q, err := n.session.Queue(name)
	if err != nil {
		return nil, err
	}
	open, woken := q.Consume, new(wakeFlag)
	if method == byGet {
		open = q.Get
	}
	t := &taker{node: n, queue: name}
	if t.source, err = open(&queue.ConsumeOptions{FileBodyBytes: fileBodyBytes, Waker: woken}); err != nil {
		return nil, err
	}
	n.takers = append(n.takers, t)
	defer t.source.Allow(0)
	for idleTurns := 0; len(t.got) < limit; idleTurns++ {
		woken.Store(false)
		t.source.Allow(int64(limit - len(t.got)))
		if err := t.receive(limit); err != nil || !woken.Load() {
			return t, err
		}
		if idleTurns == maxIdleTurns {
			return t, fmt.Errorf("%s: the consumer is woken for ever", name)
		}
	}
	return t, nil
}

func (t *taker) receive(limit int) error {
	defer t.source.Written()
	defer t.source.Pause()
	for len(t.got) < limit {
		d := t.source.Next()
		if d == nil {
			break
		}
		r, err := receiptOf(d)
		if err != nil {
			return fmt.Errorf("%s: offset %d: %w", t.queue, d.Offset, err)
		}
		t.got = append(t.got, r)
	}
	return nil
}

func receiptOf(d *queue.Delivery) (receipt, error) {
	body, bodyErr := bodyOf(d)
	properties, err := amqp.Properties(d.Header).Decode()
	if err := errors.Join(bodyErr, err); err != nil {
		return receipt{}, err
	}
	m, intact := recognize(body)
	m.queue, m.traits = string(d.Key), traits{properties.DeliveryMode == 1, properties.Priority, properties.Expiration}
	r := receipt{message: m, handle: d.ID, redelivered: d.Redelivered, header: string(d.Header)}
	for name, value := range properties.Headers.All() {
		switch text, _ := value.Bytes(); string(name) {
		case "x-first-death-queue":
			r.queue = string(text)
		case "x-first-death-reason":
			r.died = string(text)
		}
	}
	// Only a death or a redelivery may add headers.
	if !intact || r.died == "" && !r.redelivered && !bytes.Equal(d.Header, m.properties()) {
		return r, errors.New("a damaged message was delivered")
	}
	return r, nil
}

func (t *taker) settle(how outcome, receipts ...receipt) {
	for _, r := range receipts {
		t.source.Settle(ranges.Range{From: r.handle, To: r.handle + 1}, how)
	}
	t.source.Allow(0)
	t.source.Save()
}

// drop ends the taker as a lost connection does.
func (t *taker) drop() {
	t.node.takers = slices.DeleteFunc(t.node.takers, func(other *taker) bool { return other == t })
	t.source.Close(false)
}

// exchangeSpec describes a direct exchange.
type exchangeSpec struct {
	name, alternate       string
	transient, autoDelete bool
}

func (n *node) declareExchange(spec exchangeSpec) error {
	declare := schema.ExchangeSpec{Name: spec.name, Type: "direct", Durable: !spec.transient, AutoDelete: spec.autoDelete}
	if spec.alternate != "" {
		declare.Arguments = declare.Arguments.With("alternate-exchange", amqp.String(spec.alternate))
	}
	return n.session.DeclareExchange(&declare)
}

func (n *node) deleteExchange(name string) error { return n.session.DeleteExchange(name, false) }

func (n *node) hasExchange(name string) bool {
	return n.session.CheckExchange(name) == nil
}

// link is a binding, with a routing key that no other has.
type link struct {
	source, destination string
	toExchange          bool
}

func (l link) key() string { return l.source + ">" + l.destination }

func (l link) binding() *schema.Binding {
	return &schema.Binding{Source: l.source, Destination: l.destination, ToExchange: l.toExchange, RoutingKey: l.key()}
}

func (n *node) bind(l link) error   { return n.session.Bind(l.binding()) }
func (n *node) unbind(l link) error { return n.session.Unbind(l.binding()) }

// route returns the queues that a message would reach, which are none if the exchange is missing.
func (n *node) route(exchange, key string) (names []string) {
	pub := broker.NewPublication(exchange, key, propertiesInTurn[0], nil)
	_ = n.session.NewPublisher(false).Prepare(pub)
	for _, q := range pub.Queues {
		names = append(names, q.Name())
	}
	return names
}
