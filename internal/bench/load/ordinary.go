package load

import (
	"context"
	"errors"
	"fmt"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"runnel/amqp"
	"runnel/internal/client"
)

const (
	// These are what a careful user of a library might choose.
	ordinaryUnconfirmed = 1000
	ordinaryPrefetch    = 100

	clientCPUFigure = "client_cpu"
)

// ordinaryUse has one publisher, and for each kind of reading a classic queue
// with a consumer that acknowledges every message.
func ordinaryUse(r *round) error {
	if err := r.declareExchange(); err != nil {
		return err
	}
	publisher, err := r.openLibraryChannel()
	if err != nil {
		return err
	}
	if err := publisher.Confirm(false); err != nil {
		return client.Explain(err)
	}
	tasks := []func() error{func() error { return r.publishReadings(publisher) }}
	for first := range len(sensorKinds) {
		task, err := r.subscribe(first)
		if err != nil {
			return err
		}
		tasks = append(tasks, task)
	}
	before := ownCPUTime()
	err = r.measureRate(r.count, func() error { return r.together(tasks...) })
	r.report(clientCPUFigure, "us/msg", microseconds(ownCPUTime()-before)/float64(r.count))
	return err
}

func (r *round) declareExchange() error {
	if err := r.dialControl(); err != nil {
		return err
	}
	request := amqp.ExchangeDeclare{Exchange: r.newName(), Type: "topic", Durable: true}
	err := refusal(r.control.call(channel, &request, &amqp.ExchangeDeclareOk{}))
	if !errors.Is(err, ErrRefused) {
		r.exchange = request.Exchange
	}
	return err
}

// openLibraryChannel makes a connection, which lasts as long as the round.
func (r *round) openLibraryChannel() (*amqp091.Channel, error) {
	endpoint := r.port().endpoint
	endpoint.Heartbeat = max(r.broker.timeout.Truncate(time.Second), time.Second)
	connection, err := endpoint.Dial(r.ctx)
	if err != nil {
		return nil, err
	}
	context.AfterFunc(r.ctx, connection.Abort)
	r.libraryConns = append(r.libraryConns, connection)
	opened, err := connection.Channel()
	return opened, client.Explain(err)
}

func (r *round) publishReadings(to *amqp091.Channel) error {
	confirms := to.NotifyPublish(make(chan amqp091.Confirmation, ordinaryUnconfirmed))
	answers := newInbox(r, to, confirms)
	for sent, confirmed := 0, 0; confirmed < r.count; {
		if sent < r.count && sent-confirmed < ordinaryUnconfirmed && len(confirms) == 0 {
			key, message := sensorReading(sent)
			if err := to.Publish(r.exchange, key, false, false, message); err != nil {
				return client.Explain(err)
			}
			sent++
			continue
		}
		answer, err := answers.next()
		if err != nil {
			return fmt.Errorf("after %d of %d confirms: %w", confirmed, r.count, err)
		}
		if !answer.Ack {
			return fmt.Errorf("the broker could not store publish %d", answer.DeliveryTag)
		}
		confirmed++
	}
	return nil
}

// subscribe returns a task that expects every reading of the same kind as the first.
func (r *round) subscribe(first int) (func() error, error) {
	queue, err := r.declare(nil)
	if err != nil {
		return nil, err
	}
	bind := amqp.QueueBind{Queue: queue, Exchange: r.exchange, RoutingKey: "site.*.#." + sensorKinds[first]}
	if err := refusal(r.control.call(channel, &bind, &amqp.QueueBindOk{})); err != nil {
		return nil, err
	}
	from, err := r.openLibraryChannel()
	if err != nil {
		return nil, err
	}
	if err := from.Qos(ordinaryPrefetch, 0, false); err != nil {
		return nil, client.Explain(err)
	}
	deliveries, err := from.Consume(queue, "", false, false, false, false, nil)
	if err != nil {
		return nil, client.Explain(err)
	}
	arrivals := newInbox(r, from, deliveries)
	return func() error {
		for number := first; number < r.count; number += len(sensorKinds) {
			delivery, err := arrivals.next()
			if err != nil {
				return fmt.Errorf("waiting for message %d: %w", number, err)
			}
			if err := checkReading(number, &delivery); err != nil {
				return err
			}
			if err := delivery.Ack(false); err != nil {
				return client.Explain(err)
			}
		}
		return nil
	}, nil
}

// inbox is one of the library's Go channels, with the round's timeout.
type inbox[T amqp091.Confirmation | amqp091.Delivery] struct {
	values  <-chan T
	closed  <-chan *amqp091.Error
	timeout time.Duration
	timer   *time.Timer
}

func newInbox[T amqp091.Confirmation | amqp091.Delivery](r *round, of *amqp091.Channel, values <-chan T) inbox[T] {
	return inbox[T]{values, of.NotifyClose(make(chan *amqp091.Error, 1)), r.broker.timeout, time.NewTimer(r.broker.timeout)}
}

func (in inbox[T]) next() (value T, err error) {
	in.timer.Reset(in.timeout)
	select {
	case value, open := <-in.values:
		if open {
			return value, nil
		}
	case <-in.timer.C:
		return value, fmt.Errorf("the broker sent nothing for %v", in.timeout)
	}
	select {
	case fault := <-in.closed:
		if fault != nil {
			return value, client.Explain(fault)
		}
	default:
	}
	return value, errors.New("the broker ended the consumer or the channel")
}
