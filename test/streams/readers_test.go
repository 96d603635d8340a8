package streams

import (
	"testing"

	"github.com/rabbitmq/amqp091-go"

	"runnel/test/harness"
	"runnel/test/support/testenv"
)

const (
	streamLagKey = "x-stream-lag"
	stopAtEndKey = "x-stream-stop-at-end"
)

func TestTheNextSingleActiveConsumerTakesOverAtTheBookmark(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)
	for name, args := range map[string]struct{ stream, consumer table }{
		"set on the stream":    {stream: harness.SingleActive},
		"set on each consumer": {consumer: harness.SingleActive},
	} {
		harness.Parallel(t, name, func(t *testing.T) {
			s := b.NewStream(t, args.stream)
			s.Publish(6)
			first := s.Consume("group", args.consumer)
			gone, second, third := s.Consume("group", args.consumer), s.Consume("group", args.consumer), s.Consume("group", args.consumer)
			gone.Drop()
			first.AcknowledgeThrough(first.ExpectRange(1, 3))
			first.ExpectRange(4, 6)
			second.ExpectDeliveryCount(0)
			s.Consume("another group", args.consumer).ExpectRange(1, 6)

			first.Drop()
			last := second.ExpectRange(4, 6)
			// A cancelled consumer stays the active one until it has settled what it holds.
			must(t, second.Cancel("group", false))
			s.Publish(1)
			third.ExpectDeliveryCount(0)
			second.AcknowledgeThrough(last)
			third.ExpectRest(7)
		})
	}
}

func TestSingleActiveConcernsOnlyTrackedConsumers(t *testing.T) {
	t.Parallel()
	s := harness.StartBroker(t).NewStream(t, harness.SingleActive)
	s.Publish(2)
	for range 2 {
		s.Consume("same", harness.From("first")).ExpectRange(1, 2)
	}
	s.ExpectConsumeRefused("", harness.SingleActive, "x-single-active-consumer needs a tracked consumer")
	s.ExpectConsumeRefused("mine", table{"x-single-active-consumer": 1}, "x-single-active-consumer is 1")
}

func TestLagHeaderCountsTheMessagesStillToCome(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)
	s := b.NewStream(t, nil)
	// Alike messages share their frames, and a publisher's own headers of these names are replaced.
	const count = 300
	for range count {
		must(t, s.Client().Publish("", s.Name, false, false, message{Headers: table{harness.OffsetKey: "mine", streamLagKey: "mine", "z": "kept"}}))
	}
	s.Published = count
	s.Publish(1)
	c := s.Consume("", table{streamLagKey: true})
	for offset := int64(1); offset <= count; offset++ {
		harness.ExpectEqual(t, "headers", testenv.Receive(t, "a delivery", c.Deliveries).Headers, table{harness.OffsetKey: offset, streamLagKey: count + 1 - offset, "z": "kept"})
	}
	harness.ExpectEqual(t, "the last message's lag", c.Expect(count + 1).Headers[streamLagKey], int64(0))
	harness.ExpectEqual(t, "a live message's lag", c.ExpectNoMore().Headers[streamLagKey], int64(0))
	harness.ExpectEqual(t, "the lag when not asked for", s.Consume("", harness.From(-1)).Next().Headers[streamLagKey], nil)

	s.SendHeaders(table{"x-stream-filter-value": "rare"}, nil, nil, table{"x-stream-filter-value": "rare"}, nil)
	filtered := s.Consume("", table{streamLagKey: "true", "x-stream-filter": "rare"})
	for _, want := range []int64{4, 1} {
		harness.ExpectEqual(t, "the lag behind a filter", filtered.Next().Headers[streamLagKey], want)
	}
	s.ExpectConsumeRefused("", table{streamLagKey: "yes"}, streamLagKey)
}

func TestStopAtEndCancelsAfterWhatWasThereAndSkipsNothing(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)
	s, c := b.NewStream(t, nil), b.Connect(t).Prefetch(2)
	cancels := c.NotifyCancel(make(chan string, 1))
	c.ConsumeStream(s, "empty", table{stopAtEndKey: true})
	harness.ExpectEqual(t, "the cancelled tag", testenv.Receive(t, "the cancel", cancels), "empty")

	s.Publish(3)
	job := c.ConsumeStream(s, "job", table{stopAtEndKey: true})
	s.Publish(2)
	job.AcknowledgeThrough(job.ExpectRange(1, 2))
	last := job.Expect(3)
	harness.ExpectEqual(t, "the cancelled tag", testenv.Receive(t, "the cancel", cancels), "job")
	job.Acknowledge(last)
	s.ExpectResume("job", 4)
}

func TestClientsCannotUseAnUplinksBookmark(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)
	_, err := b.Connect(t).Consume(b.NewStream(t, nil).Name, "forward:centre", false, false, false, false, nil)
	harness.ExpectError(t, err, amqp091.AccessRefused, "reserved for uplinks")
}
