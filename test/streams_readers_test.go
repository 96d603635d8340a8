package test

import (
	"testing"

	"github.com/rabbitmq/amqp091-go"
)

const (
	streamLagKey = "x-stream-lag"
	stopAtEndKey = "x-stream-stop-at-end"
)

func TestTheNextSingleActiveConsumerTakesOverAtTheBookmark(t *testing.T) {
	t.Parallel()
	b := startBroker(t)
	for name, args := range map[string]struct{ stream, consumer table }{
		"set on the stream":    {stream: singleActive},
		"set on each consumer": {consumer: singleActive},
	} {
		parallel(t, name, func(t *testing.T) {
			s := b.newStream(t, args.stream)
			s.publish(6)
			first := s.consume("group", args.consumer)
			gone, second, third := s.consume("group", args.consumer), s.consume("group", args.consumer), s.consume("group", args.consumer)
			gone.drop()
			first.ackThrough(first.expectRange(1, 3))
			first.expectRange(4, 6)
			second.expectDeliveryCount(0)
			s.consume("another group", args.consumer).expectRange(1, 6)

			first.drop()
			last := second.expectRange(4, 6)
			// A cancelled consumer stays the active one until it has settled what it holds.
			must(t, second.Cancel("group", false))
			s.publish(1)
			third.expectDeliveryCount(0)
			second.ackThrough(last)
			third.expectRest(7)
		})
	}
}

func TestSingleActiveConcernsOnlyTrackedConsumers(t *testing.T) {
	t.Parallel()
	s := startBroker(t).newStream(t, singleActive)
	s.publish(2)
	for range 2 {
		s.consume("same", from("first")).expectRange(1, 2)
	}
	s.expectConsumeRefused("", singleActive, "x-single-active-consumer needs a tracked consumer")
	s.expectConsumeRefused("mine", table{"x-single-active-consumer": 1}, "x-single-active-consumer is 1")
}

func TestLagHeaderCountsTheMessagesStillToCome(t *testing.T) {
	t.Parallel()
	b := startBroker(t)
	s := b.newStream(t, nil)
	// Alike messages share their frames, and a publisher's own headers of these names are replaced.
	const count = 300
	for range count {
		must(t, s.client().Publish("", s.name, false, false, message{Headers: table{offsetKey: "mine", streamLagKey: "mine", "z": "kept"}}))
	}
	s.published = count
	s.publish(1)
	c := s.consume("", table{streamLagKey: true})
	for offset := int64(1); offset <= count; offset++ {
		expectEqual(t, "headers", receive(t, "a delivery", c.deliveries).Headers, table{offsetKey: offset, streamLagKey: count + 1 - offset, "z": "kept"})
	}
	expectEqual(t, "the last message's lag", c.expect(count + 1).Headers[streamLagKey], int64(0))
	expectEqual(t, "a live message's lag", c.expectNoMore().Headers[streamLagKey], int64(0))
	expectEqual(t, "the lag when not asked for", s.consume("", from(-1)).next().Headers[streamLagKey], nil)

	s.sendHeaders(table{"x-stream-filter-value": "rare"}, nil, nil, table{"x-stream-filter-value": "rare"}, nil)
	filtered := s.consume("", table{streamLagKey: "true", "x-stream-filter": "rare"})
	for _, want := range []int64{4, 1} {
		expectEqual(t, "the lag behind a filter", filtered.next().Headers[streamLagKey], want)
	}
	s.expectConsumeRefused("", table{streamLagKey: "yes"}, streamLagKey)
}

func TestStopAtEndCancelsAfterWhatWasThereAndSkipsNothing(t *testing.T) {
	t.Parallel()
	b := startBroker(t)
	s, c := b.newStream(t, nil), b.connect(t).prefetch(2)
	cancels := c.NotifyCancel(make(chan string, 1))
	c.consume(s, "empty", table{stopAtEndKey: true})
	expectEqual(t, "the cancelled tag", receive(t, "the cancel", cancels), "empty")

	s.publish(3)
	job := c.consume(s, "job", table{stopAtEndKey: true})
	s.publish(2)
	job.ackThrough(job.expectRange(1, 2))
	last := job.expect(3)
	expectEqual(t, "the cancelled tag", receive(t, "the cancel", cancels), "job")
	job.ack(last)
	s.expectResume("job", 4)
}

func TestClientsCannotUseAnUplinksBookmark(t *testing.T) {
	t.Parallel()
	b := startBroker(t)
	_, err := b.connect(t).Consume(b.newStream(t, nil).name, "forward:centre", false, false, false, false, nil)
	expectError(t, err, amqp091.AccessRefused, "reserved for uplinks")
}
