// Package inbox stores here what a link has pulled from another broker.
//
// A message is kept in memory until it is stored, and tried again from there. So a full disk
// or a refusal costs the link no bytes, and the far side counts no further deliveries.
package inbox

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"runnel/amqp"
	"runnel/internal/broker"
	"runnel/internal/broker/errs"
	"runnel/internal/broker/message"
	"runnel/internal/broker/queue"
	"runnel/internal/config"
)

// Message is one that has been pulled.
type Message struct {
	// Exchange and RoutingKey are as the far side had them.
	Exchange, RoutingKey string
	// Properties may be nil.
	Properties amqp.Properties
	Body       []byte
	// OmittedBytes is the size of a body that was too large to take. Such a message is refused.
	OmittedBytes int64
	// No queue stores a Sequence of one Producer twice, or after a higher one. Without
	// a Producer, Store numbers the message itself.
	Producer string
	Sequence int64
	// FromStream says that the far side keeps it, and durably whatever its delivery mode.
	FromStream bool
	// Died says that it is a dead letter of this broker, and so no duplicate in the queue that it goes back to.
	Died bool
	// Offset, unless it is 0, says in errors which message is meant.
	Offset int64
	// Origin, unless it is "", and the present time go in the origin headers that it lacks.
	Origin string
}

// Options describe an inbox.
type Options struct {
	Entry config.Forward
	// Poll is how often to look whether publishers are still blocked, and Grace how long
	// a sync may still take once the context has ended.
	Poll, Grace time.Duration
	// Stalled is told why messages wait: publishers are blocked, or else one is refused.
	Stalled func(blocked bool, reason error)
	// Pause waits before a refused message is tried again.
	Pause func(ctx context.Context, failures int)
}

// Inbox is one link's way in. It is for one goroutine at a time.
type Inbox struct {
	Options
	broker    *broker.Broker
	session   *broker.Session
	publisher *broker.Publisher
	// ownProducer and numbered are for messages that come without numbers.
	ownProducer string
	numbered    int64
}

// Open fails while the link's virtual host is missing. The caller must close the inbox.
func Open(b *broker.Broker, options Options) (*Inbox, error) {
	vhost, exists := b.VHost(options.Entry.VHost)
	if !exists {
		return nil, fmt.Errorf("there is no vhost %s yet", errs.Quote(options.Entry.VHost))
	}
	in := &Inbox{Options: options, broker: b, session: vhost.NewSession(), ownProducer: rand.Text()}
	in.session.DeliverAs(queue.UplinkTagPrefix + options.Entry.Name)
	in.SetPeer("")
	in.publisher = in.session.NewPublisher(true)
	return in, nil
}

// SetPeer gives the name of the far queue's current run, by which a link from a queue to itself is known.
func (in *Inbox) SetPeer(name string) { in.session.ServeUplink(name) }

// Gone returns an error once the virtual host has been deleted.
func (in *Inbox) Gone() error { return in.session.Revoked() }

// Close ends the inbox.
func (in *Inbox) Close() { in.session.Close() }

// Result counts the leading messages that are safe here.
type Result struct {
	// Stored includes DeadLetters, and messages that a loop has brought back.
	Stored, DeadLetters int
	// BodyBytes leaves out those of dead letters.
	BodyBytes int64
	// LastRefusal is why the last dead letter of a step became one.
	LastRefusal string
}

// Store returns when all the messages are synced, in order. It waits through alarms and
// refusals, and fails only if ctx ends or the inbox is gone. progress, which may be nil,
// is told of each step.
func (in *Inbox) Store(ctx context.Context, messages []Message, progress func(Result)) (total Result, err error) {
	for i := range messages {
		if m := &messages[i]; m.Producer == "" {
			in.numbered++
			m.Producer, m.Sequence = in.ownProducer, in.numbered
		}
	}
	for failures := 0; total.Stored < len(messages); {
		if err := errors.Join(ctx.Err(), in.Gone()); err != nil {
			return total, err
		}
		if alarm := in.broker.Alarm(); alarm != nil {
			in.Stalled(true, errors.New("publishers are blocked here: "+alarm.Reason))
			select {
			case <-time.After(in.Poll):
			case <-ctx.Done():
			}
			continue
		}
		rest := messages[total.Stored:]
		if failures > 0 {
			rest = rest[:1] // so that no more overtake it on their way to other queues
		}
		step, refusal := in.try(ctx, rest)
		if step.Stored > 0 {
			total.Stored, total.DeadLetters, total.BodyBytes = total.Stored+step.Stored, total.DeadLetters+step.DeadLetters, total.BodyBytes+step.BodyBytes
			failures = 0
			if progress != nil {
				progress(step)
			}
		}
		if refusal != nil && ctx.Err() == nil {
			m := &messages[total.Stored]
			in.Stalled(false, fmt.Errorf("%s, %w", in.describe(m), refusal))
			in.Pause(ctx, failures)
			failures++
		}
	}
	return total, nil
}

func (in *Inbox) describe(m *Message) string {
	exchange, key := in.Entry.Destination(m.Exchange, m.RoutingKey)
	which := "a message"
	if m.Offset != 0 {
		which = fmt.Sprintf("the message at offset %d", m.Offset)
	}
	return fmt.Sprintf("%s, for exchange %q with routing key %q", which, exchange, key)
}

// try stores some leading messages. If it stops at one that is refused, it says why.
func (in *Inbox) try(ctx context.Context, messages []Message) (result Result, refusal error) {
	// New confirms have forgotten the last refusal, which they would hold against later messages.
	confirms := queue.NewConfirms(nil)
	// A queue keeps order after a nack only within one producer.
	producer := messages[0].Producer
	number := message.Number{Producer: []byte("\x00pull " + in.Entry.Name + " " + producer)}
	// reasons has one for each message that is added, which is "" unless it is a dead letter.
	var reasons []string
	for i := range messages {
		m := &messages[i]
		if m.Producer != producer {
			break
		}
		pub, err := in.prepare(m)
		var reason string
		if err != nil {
			reason = fmt.Sprintf("%s, %v", in.describe(m), err)
			if pub, refusal = in.prepareDeadLetter(m, err, reason); refusal != nil {
				break
			}
		}
		number.Sequence, pub.Number = m.Sequence, &number
		in.publisher.Add(pub, confirms)
		reasons = append(reasons, reason)
	}
	_ = in.publisher.Flush() // the confirms tell of failures
	stored, nacked := in.await(ctx, confirms)
	for i, reason := range reasons[:stored] {
		if reason != "" {
			result.DeadLetters, result.LastRefusal = result.DeadLetters+1, reason
		} else {
			result.BodyBytes += int64(len(messages[i].Body))
		}
	}
	result.Stored = stored
	switch {
	case !nacked:
		return result, refusal
	case confirms.Refusal() != nil:
		return result, fmt.Errorf("was refused here: %w", confirms.Refusal())
	case reasons[stored] != "":
		return result, errors.New("was refused here, and the dead_letter queue or the disk is full")
	default:
		return result, errors.New("could not be stored here; a queue or the disk may be full")
	}
}

// await returns how many leading messages are stored, and whether the next has failed.
func (in *Inbox) await(ctx context.Context, confirms *queue.Confirms) (stored int, nacked bool) {
	var giveUp <-chan time.Time
	stopping := ctx.Done()
waiting:
	for progress := confirms.Progress(); progress != nil; progress = confirms.Progress() {
		select {
		case <-progress:
		case <-stopping:
			stopping, giveUp = nil, time.After(in.Grace)
		case <-giveUp:
			break waiting
		}
	}
	confirms.Answer(func(tag uint64, _, ok bool) {
		nacked = nacked || !ok
		if !nacked {
			stored = int(tag)
		}
	})
	return stored, nacked
}
