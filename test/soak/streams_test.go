//go:build soak

package soak

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/rabbitmq/amqp091-go"
)

const (
	// Every peakInterval-th message is labelled as a peak.
	peakInterval = 10
	// stay is how long a consumer keeps one connection.
	stay = 3 * time.Second
)

// stream has one publisher, so each message's number must equal its offset. That
// fails if one is lost, doubled or out of order.
type stream struct {
	name      string
	bodyBytes int
	// retention waits for the readers that are checked, so that a stall loses them nothing.
	retention table
	confirmed atomic.Int64
}

func (s *stream) declare(c *client) error {
	arguments := table{"x-queue-type": "stream", "x-stream-max-segment-size-bytes": 256 * kib}
	maps.Copy(arguments, s.retention)
	return c.declare(s.name, arguments)
}

// next returns the messages that follow the last confirmed one.
func (s *stream) next(count int64) (messages []amqp091.Publishing) {
	for i := range count {
		number := s.confirmed.Load() + 1 + i
		m := numbered(number, s.bodyBytes)
		if number%peakInterval == 0 {
			m.Headers = table{"x-stream-filter-value": "peak"}
		}
		messages = append(messages, m)
	}
	return messages
}

func (s *stream) publish(c *client, messages []amqp091.Publishing) error {
	err := c.publishConfirmed("", s.name, messages...)
	if err == nil {
		s.confirmed.Add(int64(len(messages)))
		c.tally.add("messages confirmed by the stream "+s.name, int64(len(messages)))
	}
	return err
}

// publishTwice leaves without waiting for confirms, and sends the same again as a
// producer would. Each round is a new producer, for the stream to remember and forget.
func (s *stream) publishTwice(e endpoint, round, count int64) error {
	messages := s.next(count)
	for i := range messages {
		messages[i].Headers = table{"x-producer-id": fmt.Sprint("meter-", round), "x-producer-seq": int64(i)}
	}
	err := e.visit(func(c *client) error {
		for _, m := range messages[:rand.N(count)] {
			if err := c.Publish("", s.name, false, false, m); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	return e.visit(func(c *client) error {
		if err := c.Confirm(false); err != nil {
			return err
		}
		return s.publish(c, messages)
	})
}

func (s *stream) numberOf(d amqp091.Delivery) (int64, error) {
	number, err := numberOf(d, s.bodyBytes)
	if offset := d.Headers["x-stream-offset"]; err == nil && offset != number {
		err = fmt.Errorf("message %d is at offset %v", number, offset)
	}
	return number, err
}

// replay reads up to the end from some position. It may be overtaken by retention.
func (s *stream) replay(c *client) error {
	starts := []table{{"x-stream-offset": "first"}, {"x-stream-offset": "last"}, {"x-stream-offset": -500}, {"x-stream-offset": "10s"}}
	arguments := starts[rand.N(len(starts))]
	arguments["x-stream-stop-at-end"] = true
	end := s.confirmed.Load()
	deliveries, err := c.Consume(s.name, "", true, false, false, false, arguments)
	if err != nil {
		return err
	}
	var last, count int64
	for d := range deliveries {
		number, err := s.numberOf(d)
		if err != nil {
			return err
		}
		if number <= last {
			return fmt.Errorf("message %d was replayed after %d", number, last)
		}
		last = number
		count++
	}
	if c.IsClosed() || count > 0 && last < end {
		return fmt.Errorf("a replay with %v ended at %d, short of %d", arguments, last, end)
	}
	c.tally.add("messages replayed", count)
	return nil
}

// reader is a tracked consumer that resumes from its bookmark at every visit.
type reader struct {
	stream    *stream
	tag       string
	onlyPeaks bool
	highest   atomic.Int64
}

func (r *reader) step() int64 {
	if r.onlyPeaks {
		return peakInterval
	}
	return 1
}

func (r *reader) read(c *client) error {
	const ackInterval = 20
	arguments := table{}
	if r.onlyPeaks {
		arguments["x-stream-filter"] = "peak"
	}
	return c.consumeFor(stay, r.stream.name, r.tag, arguments, func(d amqp091.Delivery) error {
		number, err := r.stream.numberOf(d)
		if err != nil {
			return err
		}
		highest := r.highest.Load()
		if number > highest+r.step() || number%r.step() != 0 {
			return fmt.Errorf("message %d came after %d", number, highest)
		}
		r.highest.Store(max(highest, number))
		if d.DeliveryTag%ackInterval == 1 {
			return d.Ack(true)
		}
		return nil
	})
}

func (r *reader) missing() int64 {
	return (r.stream.confirmed.Load() - r.highest.Load()) / r.step()
}
