package test

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"strconv"
	"sync/atomic"
	"testing"

	"github.com/rabbitmq/amqp091-go"

	"runnel/amqp"
)

const (
	kib = 1 << 10
	mib = 1 << 20

	smallSegmentBytes = 16 * kib
	// perSmallSegment is more messages of 1 KiB than a small segment can hold.
	perSmallSegment = smallSegmentBytes / kib
)

var streamCount atomic.Int64

// stream is a declared stream and its publisher, which numbers the messages
// from 1 in their message-id. Until a crash, a message's number is its offset.
type stream struct {
	t         *testing.T
	broker    *broker
	name      string
	published int

	publisher   *client
	publishesTo *process
}

// newStream declares a stream with a name of its own.
func (b *broker) newStream(t *testing.T, args table) *stream {
	t.Helper()
	return b.declareStream(t, fmt.Sprint("stream-", streamCount.Add(1)), args)
}

func (b *broker) declareStream(t *testing.T, name string, args table) *stream {
	t.Helper()
	s := &stream{t: t, broker: b, name: name}
	must(t, s.client().declare(name, args))
	return s
}

func (c *client) declare(name string, args table) error {
	_, err := c.QueueDeclare(name, true, false, false, false, streamArgs(args))
	return err
}

func streamArgs(args table) table {
	all := table{"x-queue-type": "stream"}
	maps.Copy(all, args)
	return all
}

func withSmallSegments(args table) table {
	return with(args, "x-stream-max-segment-size-bytes", smallSegmentBytes)
}

// with returns a copy of a table with one entry set.
func with(original table, key string, value any) table {
	changed := table{}
	maps.Copy(changed, original)
	changed[key] = value
	return changed
}

// without returns a copy of a table with one entry left out.
func without(original table, key string) table {
	changed := maps.Clone(original)
	delete(changed, key)
	return changed
}

// client returns the publisher's channel, and reconnects after a restart.
func (s *stream) client() *client {
	s.t.Helper()
	if s.publishesTo != s.broker.process {
		s.publisher, s.publishesTo = s.broker.connect(s.t), s.broker.process
		must(s.t, s.publisher.Confirm(false))
	}
	return s.publisher
}

// send publishes messages and waits until all are confirmed.
func (s *stream) send(messages ...message) {
	s.t.Helper()
	confirms := make([]*amqp091.DeferredConfirmation, len(messages))
	for i, m := range messages {
		s.published++
		var err error
		confirms[i], err = s.client().PublishWithDeferredConfirm("", s.name, false, false, numbered(m, s.published))
		must(s.t, err)
	}
	ctx, cancel := context.WithTimeout(s.t.Context(), patience)
	defer cancel()
	for _, confirm := range confirms {
		if acked, err := confirm.WaitContext(ctx); !acked {
			s.t.Fatalf("publish %d was not confirmed (error: %v)", confirm.DeliveryTag, err)
		}
	}
}

func numbered(m message, number int) message {
	m.MessageId = strconv.Itoa(number)
	return m
}

// publish sends small messages.
func (s *stream) publish(count int) {
	s.t.Helper()
	s.publishSized(count, 16)
}

func (s *stream) publishSized(count, bodyBytes int) {
	s.t.Helper()
	messages := make([]message, count)
	for i := range messages {
		messages[i].Body = noise(bodyBytes)
	}
	s.send(messages...)
}

// publishBacklog sends more than the socket buffers of a connection can hold.
func (s *stream) publishBacklog() {
	s.t.Helper()
	s.publishSized(512, 32*kib)
}

// publishInBulk sends empty messages without numbers, far faster than the
// library can.
func (s *stream) publishInBulk(count int, headers amqp.Table) {
	s.t.Helper()
	c := s.broker.connectRaw(s.t)
	c.write(bytes.Repeat(publishFrames(s.name, headers, nil), count))
	c.roundTrip()
	s.published += count
}

// sendHeaders sends one message for each table of headers.
func (s *stream) sendHeaders(headers ...table) {
	s.t.Helper()
	messages := make([]message, len(headers))
	for i := range messages {
		messages[i].Headers = headers[i]
	}
	s.send(messages...)
}

// noise returns bytes that neither compress nor hide a misplaced block.
func noise(size int) []byte {
	var seed [32]byte
	copy(seed[:], strconv.FormatUint(rand.Uint64(), 10))
	data := make([]byte, size)
	_, _ = rand.NewChaCha8(seed).Read(data) // never fails
	return data
}

// inspect returns the counts that a passive declare reports.
func (s *stream) inspect() amqp091.Queue {
	s.t.Helper()
	queue, err := s.client().QueueDeclarePassive(s.name, true, false, false, false, nil)
	must(s.t, err)
	return queue
}

func (s *stream) expectCount(want int) {
	s.t.Helper()
	if got := s.inspect().Messages; got != want {
		s.t.Fatalf("the stream holds %d messages, want %d", got, want)
	}
}

// awaitCount waits until retention has left between least and most messages.
func (s *stream) awaitCount(least, most int) {
	s.t.Helper()
	eventually(s.t, fmt.Sprintf("the stream to hold at most %d messages", most), func() bool {
		s.t.Helper()
		count := s.inspect().Messages
		if count < least {
			s.t.Fatalf("the stream holds %d messages, want at least %d", count, least)
		}
		return count <= most
	})
}

func (s *stream) awaitConsumers(want int) {
	s.t.Helper()
	eventually(s.t, fmt.Sprintf("the stream to have %d consumers", want), func() bool {
		return s.inspect().Consumers == want
	})
}

// purge returns the number of messages dropped.
func (s *stream) purge() int {
	s.t.Helper()
	count, err := s.client().QueuePurge(s.name, false)
	must(s.t, err)
	return count
}

// delete returns the number of messages dropped.
func (s *stream) delete() int {
	s.t.Helper()
	count, err := s.client().QueueDelete(s.name, false, false, false)
	must(s.t, err)
	return count
}
