package pull

import (
	"context"
	"fmt"
	"time"

	"runnel/amqp"
	"runnel/internal/broker/feed"
	"runnel/internal/link/inbox"
)

const (
	// consumerTag is short, since every delivery repeats it.
	consumerTag = "p"
	// maxGatheredBytes is how much shares one sync.
	maxGatheredBytes = 256 << 10
)

// queueError says that the far side does not give the queue, on a connection that works.
type queueError struct {
	code   amqp.ReplyCode
	reason string
	// costly is as for [Env].Waiting.
	costly bool
}

func (e *queueError) Error() string { return e.reason }

// farReader knows how one kind of broker gives a queue.
type farReader interface {
	request() (prefetch uint16, arguments amqp.Table)
	// accept calls the subscription's add for each message of a delivery, and then endDelivery.
	accept(*arrival) error
	// answered is given the methods that the subscription has not asked for.
	answered(*arrival) error
	tick() error
	// mayAskAgain reports whether the request failed only for being meant for a stream.
	mayAskAgain(*queueError) bool
}

// subscription is one channel with one consumer.
type subscription struct {
	*Puller
	conn     *Conn
	inbox    *inbox.Inbox
	receiver *receiver
	channel  uint16
	began    time.Time
	// consuming says that the far side has started the consumer, and hasRuns that it is a runnel's stream.
	consuming, hasRuns bool

	// These are gathered for the next sync.
	messages []inbox.Message
	steps    []step
	bytes    int
}

// step is a delivery, and what it does to the position once its messages are stored.
type step struct {
	tag uint64
	// messages counts those gathered up to its end.
	messages int
	mark     feed.Mark
	landmark *inbox.Landmark
}

// run returns a *queueError, the failure of the link, or nil when ctx has ended.
func (s *subscription) run(ctx context.Context, reader farReader) error {
	prefetch, arguments := reader.request()
	s.began = time.Now()
	s.send(s.channel, &amqp.ChannelOpen{}, &amqp.BasicQos{PrefetchCount: prefetch},
		&amqp.BasicConsume{Queue: s.Entry.Queue, ConsumerTag: consumerTag, Arguments: arguments})
	defer s.inHand.Store(0)
	defer s.receiver.free()
	ticker := time.NewTicker(s.Poll)
	defer ticker.Stop()
	for ctx.Err() == nil {
		a, err := s.receiver.take()
		isDelivery := a != nil && a.method == nil && a.channel == s.channel
		if isDelivery {
			if err := reader.accept(a); err != nil {
				return err
			}
		}
		if !isDelivery || s.bytes >= maxGatheredBytes {
			if err := s.store(ctx); err != nil {
				return err
			}
		}
		var tick bool
		switch {
		case err != nil:
			return s.conn.Explain(err)
		case a == nil:
			select {
			case <-s.receiver.ready:
			case <-ticker.C:
				tick = true
			case <-ctx.Done():
			}
		case a.method != nil:
			err = s.handle(a, reader)
		case len(s.steps) == 0: // a backlog must not keep it from its chores
			tick = true
		}
		if tick {
			err = s.tick(reader)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// send leaves a failure to the receiver, which meets it too.
func (s *subscription) send(channel uint16, methods ...amqp.Method) {
	var frames []byte
	for _, method := range methods {
		frames = method.Append(frames, channel)
	}
	_ = s.conn.Write(frames)
}

func (s *subscription) handle(a *arrival, reader farReader) error {
	closing, isClose := a.method.(*amqp.ChannelClose)
	if isClose {
		s.send(a.channel, &amqp.ChannelCloseOk{})
	}
	switch id := a.method.ID(); {
	case a.channel != s.channel:
	case isClose:
		return &queueError{code: closing.Code, reason: "the far side does not give the queue: " + closing.Text}
	case id == amqp.IDBasicCancel:
		s.leave()
		return &queueError{reason: "the far side has ended the consumer; the queue may have been deleted"}
	case id == amqp.IDBasicConsumeOk:
		s.consuming = true
		s.Consuming()
	}
	return reader.answered(a)
}

// leave closes the channel. The next one has another number, so nothing need wait for the answer.
func (s *subscription) leave() { s.send(s.channel, &amqp.ChannelClose{Code: amqp.ReplySuccess}) }

func (s *subscription) tick(reader farReader) error {
	s.savePositionIfDue()
	switch age := time.Since(s.began); {
	case !s.consuming && age > s.Answer:
		return fmt.Errorf("the far side did not reply within %v", s.Answer)
	case s.consuming && age > s.Chore:
		s.Lasting()
	}
	if err := s.inbox.Gone(); err != nil {
		return err
	}
	return reader.tick()
}

func (s *subscription) add(m inbox.Message) {
	s.messages = append(s.messages, m)
	s.bytes += arrivalBytes + len(m.Properties) + len(m.Body)
}

func (s *subscription) endDelivery(done step) {
	done.messages = len(s.messages)
	s.steps = append(s.steps, done)
}

// store returns once all that is gathered is stored and acknowledged.
func (s *subscription) store(ctx context.Context) (err error) {
	if len(s.steps) > 0 {
		stored := 0
		s.advance(0, 0)
		_, err = s.inbox.Store(ctx, s.messages, func(result inbox.Result) {
			s.advance(stored, stored+result.Stored)
			stored += result.Stored
			s.Stored(result)
		})
	}
	s.messages, s.steps, s.bytes = nil, nil, 0
	s.receiver.free()
	return err
}

// advance is told that some more of the gathered messages are stored.
func (s *subscription) advance(from, to int) {
	s.inHand.Store(int64(len(s.messages) - to))
	for i := from; i < to && s.hasRuns; i++ {
		if m := &s.messages[i]; i+1 == to || s.messages[i+1].Producer != m.Producer {
			s.position.Runs.Raise(m.Producer, m.Sequence+1)
			s.moved = true
		}
	}
	var tag uint64
	for len(s.steps) > 0 && s.steps[0].messages <= to {
		done := s.steps[0]
		s.steps, tag = s.steps[1:], done.tag
		if done.mark.Run != "" {
			s.position.Runs.Raise(done.mark.Run, done.mark.Next)
			s.moved = true
		}
		if done.landmark != nil {
			s.position.Last, s.moved = done.landmark, true
		}
	}
	if tag > 0 {
		s.send(s.channel, &amqp.BasicAck{DeliveryTag: tag, Multiple: true})
	}
	s.savePositionIfDue()
}
