package streams

import (
	"testing"

	"github.com/rabbitmq/amqp091-go"

	"runnel/test/harness"
	"runnel/test/support/testenv"
)

func TestDeleteRemovesTheStreamAndItsFiles(t *testing.T) {
	t.Parallel()
	harness.ForEachRestart(t, func(t *testing.T, b *harness.Broker, restart func()) {
		s := b.NewStream(t, harness.WithSmallSegments(nil))
		s.PublishSized(50, harness.KiB)
		s.Bookmark("reader", nil, 5)
		if count := s.Delete(); count != 50 {
			t.Errorf("delete reported %d messages, want 50", count)
		}
		s.Client().ExpectNoQueue(s.Name)
		restart()
		s.Client().ExpectNoQueue(s.Name)
		eventually(t, "the files to go", func() bool { return len(b.QueueFiles("*")) == 0 })
	})
}

func TestRedeclaredStreamStartsAfresh(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)
	old := b.NewStream(t, table{"x-max-age": "1h"})
	old.Publish(5)
	old.Delete()

	s := b.DeclareStream(t, old.Name, nil)
	s.ExpectCount(0)
	s.Consume("", harness.From("first")).ExpectNoMore()
}

func TestDeleteIfUnusedSparesAStreamWithConsumers(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)
	s := b.NewStream(t, nil)
	reader := s.Consume("reader", nil)
	c := b.Connect(t)
	_, err := c.QueueDelete(s.Name, true, false, false)
	c.ExpectRefusal(err, s.Name, "use|consumer")
	reader.ExpectNoMore()

	must(t, reader.Cancel("reader", false))
	_, err = c.NewChannel().QueueDelete(s.Name, true, false, false)
	must(t, err)
	c.ExpectNoQueue(s.Name)
}

func TestDeleteIfEmptySparesAStreamWithMessages(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)
	s := b.NewStream(t, nil)
	s.Publish(1)
	c := b.Connect(t)
	_, err := c.QueueDelete(s.Name, false, true, false)
	c.ExpectRefusal(err, s.Name, "empty|message")
	s.ExpectCount(1)

	s.Purge()
	_, err = c.NewChannel().QueueDelete(s.Name, false, true, false)
	must(t, err)
	c.ExpectNoQueue(s.Name)
}

func TestDeletingAMissingStreamSucceeds(t *testing.T) {
	t.Parallel()
	count, err := harness.StartBroker(t).Connect(t).QueueDelete("missing", false, false, false)
	if count != 0 || err != nil {
		t.Fatalf("got %d messages and error %v, want 0 and no error", count, err)
	}
}

func TestDeleteCancelsConsumersAndLeavesTheirChannelOpen(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)
	s, other := b.NewStream(t, nil), b.NewStream(t, nil)
	c := b.Connect(t)
	cancelled := c.NotifyCancel(make(chan string, 2))
	doomed, survivor := c.ConsumeStream(s, "doomed", nil), c.ConsumeStream(other, "survivor", nil)
	unsettled := doomed.ExpectNoMore()

	s.Delete()
	if tag := testenv.Receive(t, "basic.cancel", cancelled); tag != "doomed" {
		t.Fatalf("consumer %q was cancelled, want %q", tag, "doomed")
	}
	// The handler of a delivery cannot know that its stream has gone.
	doomed.Acknowledge(unsettled)
	survivor.ExpectNoMore()
}

func TestPublishToADeletedStreamIsUnroutable(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)
	s := b.NewStream(t, nil)
	s.Publish(1)
	_, err := b.Connect(t).QueueDelete(s.Name, false, false, false)
	must(t, err)

	returns := s.Client().NotifyReturn(make(chan amqp091.Return, 1))
	must(t, s.Client().Publish("", s.Name, true, false, message{}))
	if returned := testenv.Receive(t, "basic.return", returns); returned.ReplyCode != amqp091.NoRoute {
		t.Fatalf("got reply code %d, want %d", returned.ReplyCode, amqp091.NoRoute)
	}

	// The same channel must find the new stream of that name, not the old one.
	must(t, b.Connect(t).DeclareStream(s.Name, nil))
	s.Published = 0
	s.Consume("", nil).ExpectNoMore()
}
