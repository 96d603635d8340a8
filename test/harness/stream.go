package harness

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"sync/atomic"
	"testing"

	"github.com/rabbitmq/amqp091-go"

	"runnel/amqp"
	"runnel/test/support/testenv"
)

const (
	KiB = 1 << 10
	MiB = 1 << 20

	SmallSegmentBytes = 16 * KiB
	// PerSmallSegment is more messages of 1 KiB than a small segment can hold.
	PerSmallSegment = SmallSegmentBytes / KiB
)

var StreamCount atomic.Int64

// Stream is a declared stream and its publisher, which numbers the messages
// from 1 in their message-id. Until a crash, a message's number is its offset.
type Stream struct {
	T         *testing.T
	Broker    *Broker
	Name      string
	Published int

	Publisher   *Client
	publishesTo *Process
}

// NewStream declares a stream with a name of its own.
func (b *Broker) NewStream(t *testing.T, args Table) *Stream {
	t.Helper()
	return b.DeclareStream(t, fmt.Sprint("stream-", StreamCount.Add(1)), args)
}

func (b *Broker) DeclareStream(t *testing.T, name string, args Table) *Stream {
	t.Helper()
	s := &Stream{T: t, Broker: b, Name: name}
	must(t, s.Client().DeclareStream(name, args))
	return s
}

func (c *Client) DeclareStream(name string, args Table) error {
	_, err := c.QueueDeclare(name, true, false, false, false, StreamArgs(args))
	return err
}

func StreamArgs(args Table) Table {
	all := Table{"x-queue-type": "stream"}
	maps.Copy(all, args)
	return all
}

func WithSmallSegments(args Table) Table {
	return With(args, "x-stream-max-segment-size-bytes", SmallSegmentBytes)
}

// Client returns the publisher's channel, and reconnects after a restart.
func (s *Stream) Client() *Client {
	s.T.Helper()
	if s.publishesTo != s.Broker.Process {
		s.Publisher, s.publishesTo = s.Broker.Connect(s.T), s.Broker.Process
		must(s.T, s.Publisher.Confirm(false))
	}
	return s.Publisher
}

// Send publishes messages and waits until all are confirmed.
func (s *Stream) Send(messages ...Message) {
	s.T.Helper()
	confirms := make([]*amqp091.DeferredConfirmation, len(messages))
	for i, m := range messages {
		s.Published++
		var err error
		confirms[i], err = s.Client().PublishWithDeferredConfirm("", s.Name, false, false, Numbered(m, s.Published))
		must(s.T, err)
	}
	ctx, cancel := context.WithTimeout(s.T.Context(), testenv.Patience)
	defer cancel()
	for _, confirm := range confirms {
		if acked, err := confirm.WaitContext(ctx); !acked {
			s.T.Fatalf("publish %d was not confirmed (error: %v)", confirm.DeliveryTag, err)
		}
	}
}

// Publish sends small messages.
func (s *Stream) Publish(count int) {
	s.T.Helper()
	s.PublishSized(count, 16)
}

func (s *Stream) PublishSized(count, bodyBytes int) {
	s.T.Helper()
	messages := make([]Message, count)
	for i := range messages {
		messages[i].Body = Noise(bodyBytes)
	}
	s.Send(messages...)
}

// PublishBacklog sends more than the socket buffers of a connection can hold.
func (s *Stream) PublishBacklog() {
	s.T.Helper()
	s.PublishSized(512, 32*KiB)
}

// PublishInBulk sends empty messages without numbers, far faster than the
// library can.
func (s *Stream) PublishInBulk(count int, headers amqp.Table) {
	s.T.Helper()
	c := s.Broker.ConnectRaw(s.T)
	c.Write(bytes.Repeat(PublishFrames(s.Name, headers, nil), count))
	c.RoundTrip()
	s.Published += count
}

// SendHeaders sends one message for each table of headers.
func (s *Stream) SendHeaders(headers ...Table) {
	s.T.Helper()
	messages := make([]Message, len(headers))
	for i := range messages {
		messages[i].Headers = headers[i]
	}
	s.Send(messages...)
}

// Inspect returns the counts that a passive declare reports.
func (s *Stream) Inspect() amqp091.Queue {
	s.T.Helper()
	queue, err := s.Client().QueueDeclarePassive(s.Name, true, false, false, false, nil)
	must(s.T, err)
	return queue
}

func (s *Stream) ExpectCount(want int) {
	s.T.Helper()
	if got := s.Inspect().Messages; got != want {
		s.T.Fatalf("the stream holds %d messages, want %d", got, want)
	}
}

// AwaitCount waits until retention has left between least and most messages.
func (s *Stream) AwaitCount(least, most int) {
	s.T.Helper()
	eventually(s.T, fmt.Sprintf("the stream to hold at most %d messages", most), func() bool {
		s.T.Helper()
		count := s.Inspect().Messages
		if count < least {
			s.T.Fatalf("the stream holds %d messages, want at least %d", count, least)
		}
		return count <= most
	})
}

func (s *Stream) AwaitConsumers(want int) {
	s.T.Helper()
	eventually(s.T, fmt.Sprintf("the stream to have %d consumers", want), func() bool {
		return s.Inspect().Consumers == want
	})
}

// Purge returns the number of messages dropped.
func (s *Stream) Purge() int {
	s.T.Helper()
	count, err := s.Client().QueuePurge(s.Name, false)
	must(s.T, err)
	return count
}

// Delete returns the number of messages dropped.
func (s *Stream) Delete() int {
	s.T.Helper()
	count, err := s.Client().QueueDelete(s.Name, false, false, false)
	must(s.T, err)
	return count
}
