package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"strings"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"runnel/internal/broker/filter"
)

// OffsetHeader gives a stream delivery's offset, and is the argument that says where to start.
const OffsetHeader = "x-stream-offset"

// TimeHeader gives its time of arrival in Unix milliseconds, and is the argument that asks for that.
const TimeHeader = "x-stream-time"

const (
	// tailPrefetch also bounds how many messages wait in memory for a slow reader.
	tailPrefetch = 256
	// flushDelay lets a burst share one write and one acknowledgement.
	flushDelay = 5 * time.Millisecond
	// quietTime is half the silence that marks the end on a broker that does not announce it.
	quietTime = time.Second
)

// ErrStreamDeleted ends the reading of a stream that has gone.
var ErrStreamDeleted = errors.New("the stream was deleted")

// TailOptions says what to read.
type TailOptions struct {
	Stream string
	From   Position
	// Filter comes from FilterArguments.
	Filter amqp091.Table
	// Keys, if there are any, are topic patterns of which a routing key must match one.
	Keys []string
	// Bookmark, unless it is "", is where to start if it exists, and moves past what is flushed.
	Bookmark string
	// StopAtEnd leaves out what is published from now on.
	StopAtEnd bool
	// Until, unless it is nil, is the first place that is left out.
	Until *Position
	// Times asks a runnel for TimeHeader.
	Times bool
	// Count, unless it is 0, is the most messages to read.
	Count int64
}

func (o *TailOptions) patterns() (array []any) {
	for _, pattern := range o.Keys {
		array = append(array, pattern)
	}
	return array
}

// A Sink takes a stream's messages. They count as handled once Flush has returned.
type Sink interface {
	Write(offset int64, message *amqp091.Delivery) error
	Flush() error
}

// Tail reads a stream until the options are met, an error occurs or ctx ends.
// It takes nothing from a queue that is not a stream.
func (c *Conn) Tail(ctx context.Context, options TailOptions, sink Sink) error {
	t := tail{TailOptions: options, conn: c, sink: sink, end: math.MaxInt64}
	arguments := amqp091.Table{OffsetHeader: options.From.argument()}
	if c.Properties["product"] != "runnel" {
		if err := t.emulateExtensions(ctx, arguments); err != nil {
			return err
		}
		return t.run(ctx, arguments)
	}
	maps.Copy(arguments, options.Filter)
	if len(options.Keys) > 0 {
		arguments[filter.KeysArgument] = options.patterns()
	}
	if options.StopAtEnd {
		arguments["x-stream-stop-at-end"] = true
	}
	if options.Until != nil {
		arguments["x-stream-until"] = options.Until.argument()
	}
	if options.Times {
		arguments[TimeHeader] = true
	}
	if options.Bookmark != "" {
		arguments["x-stream-automatic-offset-tracking"] = true
	}
	return t.run(ctx, arguments)
}

type tail struct {
	TailOptions
	conn    *Conn
	channel *amqp091.Channel
	sink    Sink

	// These do the work that runnel would, for another broker.
	guessesEnd bool
	filter     *filter.Filter
	keys       *filter.Keys
	newer      <-chan amqp091.Delivery // gives the first message published after the start
	end        int64                   // its offset

	written   int64
	unflushed int
	lastTag   uint64
}

func (t *tail) subscribe(tag string, prefetch int, arguments amqp091.Table) (*amqp091.Channel, <-chan amqp091.Delivery, error) {
	channel, err := t.conn.Channel()
	if err != nil {
		return nil, nil, Explain(err)
	}
	if err := channel.Qos(prefetch, 0, false); err != nil {
		return nil, nil, Explain(err)
	}
	deliveries, err := channel.Consume(t.Stream, tag, false, false, false, false, arguments)
	if fault, ok := errors.AsType[*amqp091.Error](err); ok && strings.HasSuffix(fault.Reason, "unless the queue is a stream") {
		// The refusal names an argument that the user never gave.
		return nil, nil, t.notAStream()
	}
	return channel, deliveries, Explain(err)
}

func (t *tail) notAStream() error { return fmt.Errorf("%q is not a stream", t.Stream) }

func (t *tail) run(ctx context.Context, arguments amqp091.Table) error {
	lost := t.conn.NotifyClose(make(chan *amqp091.Error, 1))
	channel, deliveries, err := t.subscribe(t.Bookmark, tailPrefetch, arguments)
	if err != nil {
		return err
	}
	t.channel = channel
	closed := channel.NotifyClose(make(chan *amqp091.Error, 1))
	err = t.receive(ctx, deliveries)
	if errors.Is(err, errCancelled) || errors.Is(err, amqp091.ErrClosed) {
		err = t.whyEnded(closed, lost)
	}
	if t.Bookmark != "" {
		// Closing without this could count as having handled all that was sent.
		_ = channel.Cancel(t.Bookmark, false) // it fails only if the channel is gone
	}
	closeErr := channel.Close()
	if err == nil && t.Bookmark != "" && closeErr != nil {
		return fmt.Errorf("the bookmark may not have moved: %w", Explain(closeErr))
	}
	return err
}

var errCancelled = errors.New("the broker ended the consumer")

func (t *tail) receive(ctx context.Context, deliveries <-chan amqp091.Delivery) error {
	timer := time.NewTimer(quietTime)
	defer timer.Stop()
	quietBefore := false
	for {
		select {
		case <-ctx.Done():
			return cmp.Or(t.flush(), context.Cause(ctx))
		case first, open := <-t.newer:
			if offset, ok := offsetOf(&first); open && ok {
				t.end = min(t.end, offset)
			}
			t.newer = nil
		case message, open := <-deliveries:
			if !open {
				return cmp.Or(t.flush(), errCancelled)
			}
			quietBefore = false
			done, err := t.handle(&message)
			if err != nil {
				return err
			}
			if done {
				return t.flush()
			}
			switch t.unflushed {
			case 0:
				timer.Reset(quietTime)
			case 1:
				timer.Reset(flushDelay)
			}
		case <-timer.C:
			var err error
			switch {
			case t.unflushed > 0:
				err = t.flush()
			case !t.guessesEnd:
				continue
			case quietBefore:
				return nil
			default:
				// The answer follows whatever is on its way over a slow link.
				quietBefore, err = true, t.channel.Qos(tailPrefetch, 0, false)
			}
			if err != nil {
				return Explain(err)
			}
			timer.Reset(quietTime)
		}
	}
}

func offsetOf(message *amqp091.Delivery) (int64, bool) {
	offset, ok := message.Headers[OffsetHeader].(int64)
	return offset, ok
}

func (t *tail) handle(message *amqp091.Delivery) (done bool, err error) {
	offset, ok := offsetOf(message)
	if !ok {
		return true, t.notAStream()
	}
	if offset >= t.end {
		return true, nil
	}
	if (t.filter == nil || t.filter.Match(wireTable(message.Headers))) && (t.keys == nil || t.keys.Match([]byte(message.RoutingKey))) {
		if err := t.sink.Write(offset, message); err != nil {
			return true, err
		}
		t.written++
	}
	t.lastTag = message.DeliveryTag
	t.unflushed++
	if t.unflushed >= tailPrefetch/2 {
		err = t.flush()
	}
	return t.Count > 0 && t.written >= t.Count || offset+1 == t.end, err
}

func (t *tail) flush() error {
	if t.unflushed == 0 {
		return nil
	}
	t.unflushed = 0
	if err := t.sink.Flush(); err != nil {
		return err
	}
	_ = t.channel.Ack(t.lastTag, true) // a closed channel shows in the deliveries, or when it is closed
	return nil
}

// whyEnded returns nil if the broker ended the deliveries because they were complete.
func (t *tail) whyEnded(closed, lost <-chan *amqp091.Error) error {
	if t.channel.IsClosed() {
		fault := <-closed
		if fault == nil && t.conn.IsClosed() {
			fault = <-lost
		}
		return Explain(cmp.Or(fault, amqp091.ErrClosed))
	}
	_, err := t.channel.QueueDeclarePassive(t.Stream, true, false, false, false, nil)
	if fault, ok := errors.AsType[*amqp091.Error](err); ok && fault.Code == amqp091.NotFound {
		return ErrStreamDeleted
	}
	if err == nil && (!t.StopAtEnd && t.Until == nil || t.conn.Properties["product"] != "runnel") {
		return errCancelled
	}
	return Explain(err)
}
