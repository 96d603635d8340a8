package test

import (
	"testing"

	"github.com/rabbitmq/amqp091-go"
)

func TestDeleteRemovesTheStreamAndItsFiles(t *testing.T) {
	t.Parallel()
	forEachRestart(t, func(t *testing.T, b *broker, restart func()) {
		s := b.newStream(t, withSmallSegments(nil))
		s.publishSized(50, kib)
		s.bookmark("reader", nil, 5)
		if count := s.delete(); count != 50 {
			t.Errorf("delete reported %d messages, want 50", count)
		}
		s.client().expectNoQueue(s.name)
		restart()
		s.client().expectNoQueue(s.name)
		eventually(t, "the files to go", func() bool { return len(b.queueFiles("*")) == 0 })
	})
}

func TestRedeclaredStreamStartsAfresh(t *testing.T) {
	t.Parallel()
	b := startBroker(t)
	old := b.newStream(t, table{"x-max-age": "1h"})
	old.publish(5)
	old.delete()

	s := b.declareStream(t, old.name, nil)
	s.expectCount(0)
	s.consume("", from("first")).expectNoMore()
}

func TestDeleteIfUnusedSparesAStreamWithConsumers(t *testing.T) {
	t.Parallel()
	b := startBroker(t)
	s := b.newStream(t, nil)
	reader := s.consume("reader", nil)
	c := b.connect(t)
	_, err := c.QueueDelete(s.name, true, false, false)
	c.expectRefusal(err, s.name, "use|consumer")
	reader.expectNoMore()

	must(t, reader.Cancel("reader", false))
	_, err = c.newChannel().QueueDelete(s.name, true, false, false)
	must(t, err)
	c.expectNoQueue(s.name)
}

func TestDeleteIfEmptySparesAStreamWithMessages(t *testing.T) {
	t.Parallel()
	b := startBroker(t)
	s := b.newStream(t, nil)
	s.publish(1)
	c := b.connect(t)
	_, err := c.QueueDelete(s.name, false, true, false)
	c.expectRefusal(err, s.name, "empty|message")
	s.expectCount(1)

	s.purge()
	_, err = c.newChannel().QueueDelete(s.name, false, true, false)
	must(t, err)
	c.expectNoQueue(s.name)
}

func TestDeletingAMissingStreamSucceeds(t *testing.T) {
	t.Parallel()
	count, err := startBroker(t).connect(t).QueueDelete("missing", false, false, false)
	if count != 0 || err != nil {
		t.Fatalf("got %d messages and error %v, want 0 and no error", count, err)
	}
}

func TestDeleteCancelsConsumersAndLeavesTheirChannelOpen(t *testing.T) {
	t.Parallel()
	b := startBroker(t)
	s, other := b.newStream(t, nil), b.newStream(t, nil)
	c := b.connect(t)
	cancelled := c.NotifyCancel(make(chan string, 2))
	doomed, survivor := c.consume(s, "doomed", nil), c.consume(other, "survivor", nil)
	unsettled := doomed.expectNoMore()

	s.delete()
	if tag := receive(t, "basic.cancel", cancelled); tag != "doomed" {
		t.Fatalf("consumer %q was cancelled, want %q", tag, "doomed")
	}
	// The handler of a delivery cannot know that its stream has gone.
	doomed.ack(unsettled)
	survivor.expectNoMore()
}

func TestPublishToADeletedStreamIsUnroutable(t *testing.T) {
	t.Parallel()
	b := startBroker(t)
	s := b.newStream(t, nil)
	s.publish(1)
	_, err := b.connect(t).QueueDelete(s.name, false, false, false)
	must(t, err)

	returns := s.client().NotifyReturn(make(chan amqp091.Return, 1))
	must(t, s.client().Publish("", s.name, true, false, message{}))
	if returned := receive(t, "basic.return", returns); returned.ReplyCode != amqp091.NoRoute {
		t.Fatalf("got reply code %d, want %d", returned.ReplyCode, amqp091.NoRoute)
	}

	// The same channel must find the new stream of that name, not the old one.
	must(t, b.connect(t).declare(s.name, nil))
	s.published = 0
	s.consume("", nil).expectNoMore()
}
