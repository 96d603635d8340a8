package load

import (
	"context"
	"errors"
	"fmt"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"runnel/internal/bench/box"
	"runnel/internal/link/client"
)

const (
	// These are what a careful user of a library might choose.
	ordinaryUnconfirmed = 1000
	ordinaryPrefetch    = 100

	clientCPUFigure = "client_cpu"
)

// ordinaryUse has one publisher, and for each kind of reading a classic queue
// with a consumer that acknowledges every message.
func ordinaryUse(r *round) {
	exchange := r.newExchange("topic")
	tasks := []func(){r.publishReadings(exchange)}
	for first, kind := range sensorKinds {
		queue := r.newQueue(nil)
		r.bind(queue, exchange, "site.*.#."+kind)
		tasks = append(tasks, r.consumeReadings(queue, first))
	}
	before := box.OwnCPUTime()
	r.measureRate(r.count, tasks...)
	r.report(clientCPUFigure, "us/msg", microseconds(box.OwnCPUTime()-before)/float64(r.count))
}

// publishReadings returns a task that publishes all of the round's readings.
func (r *round) publishReadings(exchange string) func() {
	to := r.openLibraryChannel()
	r.Check(client.Explain(to.Confirm(false)))
	confirms := to.NotifyPublish(make(chan amqp091.Confirmation, ordinaryUnconfirmed))
	next := receiver(to, confirms, r.broker.Timeout)
	return func() {
		for sent, confirmed := 0, 0; confirmed < r.count; confirmed++ {
			for ; sent < r.count && sent-confirmed < ordinaryUnconfirmed && len(confirms) == 0; sent++ {
				key, message := sensorReading(sent)
				if err := to.Publish(exchange, key, false, false, message); err != nil {
					r.Check(client.Explain(err))
				}
			}
			confirm, err := next()
			if err != nil {
				r.Failf("after %d of %d confirms: %w", confirmed, r.count, err)
			}
			if !confirm.Ack {
				r.Failf("the broker could not store publish %d", confirm.DeliveryTag)
			}
		}
	}
}

// consumeReadings returns a task that expects every reading of the same kind as the first.
func (r *round) consumeReadings(queue string, first int) func() {
	from := r.openLibraryChannel()
	r.Check(client.Explain(from.Qos(ordinaryPrefetch, 0, false)))
	deliveries, err := from.Consume(queue, "", false, false, false, false, nil)
	r.Check(client.Explain(err))
	next := receiver(from, deliveries, r.broker.Timeout)
	return func() {
		for number := first; number < r.count; number += len(sensorKinds) {
			delivery, err := next()
			if err != nil {
				r.Failf("waiting for message %d: %w", number, err)
			}
			r.Check(checkReading(number, &delivery))
			if err := delivery.Ack(false); err != nil {
				r.Check(client.Explain(err))
			}
		}
	}
}

// openLibraryChannel makes a connection, which lasts as long as the round.
func (r *round) openLibraryChannel() *amqp091.Channel {
	endpoint := r.port().endpoint
	endpoint.Heartbeat = max(r.broker.Timeout.Truncate(time.Second), time.Second)
	connection, err := endpoint.Dial(r)
	r.Check(err)
	context.AfterFunc(r, connection.Abort)
	r.libraryConns = append(r.libraryConns, connection)
	opened, err := connection.Channel()
	r.Check(client.Explain(err))
	return opened
}

// receiver returns a function that takes the next value from one of the
// library's Go channels, or says why none came.
func receiver[T any](of *amqp091.Channel, values <-chan T, timeout time.Duration) func() (T, error) {
	closed, timer := of.NotifyClose(make(chan *amqp091.Error, 1)), time.NewTimer(timeout)
	return func() (none T, err error) {
		timer.Reset(timeout)
		select {
		case value, open := <-values:
			if open {
				return value, nil
			}
		case <-timer.C:
			return none, fmt.Errorf("the broker sent nothing for %v", timeout)
		}
		if len(closed) > 0 {
			return none, client.Explain(<-closed)
		}
		return none, errors.New("the broker ended the consumer or the channel")
	}
}
