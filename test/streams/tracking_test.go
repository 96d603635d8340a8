package streams

import (
	"fmt"
	"testing"

	"github.com/rabbitmq/amqp091-go"

	"runnel/test/harness"
)

func TestWhichConsumersAreTracked(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)
	type trackingCase struct {
		name, tag string
		args      table
		tracked   bool
	}
	tests := []trackingCase{
		{"no offset", "reader", nil, true},
		{"null offset", "reader", harness.From(nil), true},
		{"flag", "reader", harness.Flagged(nil), true},
		{"flag and offset", "reader", harness.Flagged(harness.From("first")), true},
		{"flag as text", "reader", harness.With(harness.From("first"), harness.TrackingKey, "true"), true},
		{"false flag and no offset", "reader", table{harness.TrackingKey: false}, true},
		{"offset", "reader", harness.From("first"), false},
		{"false flag and offset", "reader", harness.With(harness.From(1), harness.TrackingKey, false), false},
		{"false flag as text", "reader", harness.With(harness.From(1), harness.TrackingKey, "false"), false},
	}
	for _, tag := range []string{"amq.ctag-Zm9v", "ctag-worker-1", "ctag1.4f2a", "ctag12.4f2a", "bunny-1700000000000-42", "None1", "None23"} {
		tests = append(tests,
			trackingCase{"library tag " + tag, tag, nil, false},
			trackingCase{"library tag " + tag + " with the flag", tag, harness.Flagged(nil), true})
	}
	for _, tag := range []string{"ctagger", "bunny", "Nonesuch", "my-ctag-1"} {
		tests = append(tests, trackingCase{"chosen tag " + tag, tag, nil, true})
	}
	for _, test := range tests {
		harness.Parallel(t, test.name, func(t *testing.T) {
			s := b.NewStream(t, nil)
			s.Publish(5)
			s.Bookmark(test.tag, test.args, 3)
			first := 1
			if test.tracked {
				first = 4
			}
			// With the flag, any bookmark that the tag has is sure to be used.
			s.Consume(test.tag, harness.Flagged(nil)).ExpectRest(first)
		})
	}
}

func TestLibraryTagWithoutTheFlagIgnoresItsBookmark(t *testing.T) {
	t.Parallel()
	s := harness.StartBroker(t).NewStream(t, nil)
	s.Publish(5)
	s.Bookmark("None1", harness.Flagged(nil), 3)
	s.Consume("None1", nil).ExpectRest(1)
}

func TestInvalidFlagIsRefused(t *testing.T) {
	t.Parallel()
	s := harness.StartBroker(t).NewStream(t, nil)
	for _, flag := range []string{harness.TrackingKey, unfilteredKey} {
		for _, value := range []any{"yes", 1} {
			s.ExpectConsumeRefused("reader", table{flag: value}, flag, fmt.Sprint(value), "true", "false")
		}
	}
}

func TestBookmarkBeatsTheGivenOffset(t *testing.T) {
	t.Parallel()
	s := harness.StartBroker(t).NewStream(t, nil)
	s.Publish(10)
	s.Bookmark("reader", nil, 3)
	for _, position := range []any{nil, "first", "last", "next", 8, -1} {
		c := s.Consume("reader", harness.Flagged(harness.From(position)))
		c.Expect(4)
		c.Drop()
	}
}

func TestBookmarksArePerTagAndPerStream(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)
	one, two := b.NewStream(t, nil), b.NewStream(t, nil)
	one.Publish(10)
	two.Publish(10)
	one.Bookmark("reader", nil, 2)
	one.Bookmark("Reader", nil, 4)
	two.Bookmark("reader", nil, 6)

	one.ExpectResume("reader", 3)
	one.ExpectResume("Reader", 5)
	two.ExpectResume("reader", 7)
	two.ExpectResume("Reader", 1)
}

func TestStartIsStoredAtOnce(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)
	s := b.NewStream(t, nil)
	s.Publish(5)
	s.Consume("from-three", harness.Flagged(harness.From(3)))
	s.Consume("dropped", harness.Flagged(harness.From("next"))).Drop()
	s.Consume("killed", harness.Flagged(harness.From("next")))
	b.KillAndRestart()

	s.Publish(2)
	for tag, first := range map[string]int{"from-three": 3, "dropped": 6, "killed": 6} {
		s.Consume(tag, harness.Flagged(harness.From("next"))).ExpectRest(first)
	}
}

func TestOffsetWithoutTheFlagLeavesTheBookmarkAlone(t *testing.T) {
	t.Parallel()
	s := harness.StartBroker(t).NewStream(t, nil)
	s.Publish(10)
	s.Bookmark("reader", nil, 3)

	c := s.Consume("reader", harness.From(2))
	c.AcknowledgeThrough(c.ExpectRange(2, 10))
	must(t, c.Conn.Close())
	s.ExpectResume("reader", 4)
}

func TestDroppedConsumerResumesAtItsFirstUnacknowledgedMessage(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)
	s := b.NewStream(t, nil)
	s.Publish(20)
	c := b.Connect(t).Prefetch(5).ConsumeStream(s, "reader", harness.Flagged(nil))
	for number := 1; number <= 3; number++ {
		c.Acknowledge(c.Expect(number))
	}
	c.ExpectRange(4, 8)
	c.Drop()
	s.Consume("reader", harness.Flagged(nil)).ExpectRest(4)
}

func TestBookmarkIsTheLowestUnsettledOffset(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)
	// Delivery tags equal offsets here, since each case has a channel to itself.
	ack := func(tags ...uint64) func(*harness.Consumer) {
		return func(c *harness.Consumer) {
			for _, tag := range tags {
				must(c.T, c.Ack(tag, false))
			}
		}
	}
	for _, test := range []struct {
		name   string
		settle func(*harness.Consumer)
		resume int
	}{
		{"nothing settled", ack(), 1},
		{"acks in order", ack(1, 2), 3},
		{"all but the first", ack(2, 3, 4, 5), 1},
		{"a hole", ack(1, 2, 4, 5), 3},
		{"a hole that is filled", ack(2, 4, 3, 1), 5},
		{"all in reverse", ack(5, 4, 3, 2, 1), 6},
		{"ack multiple", func(c *harness.Consumer) { must(c.T, c.Ack(3, true)) }, 4},
		{"ack everything", func(c *harness.Consumer) { must(c.T, c.Ack(0, true)) }, 6},
		{"reject", func(c *harness.Consumer) { must(c.T, c.Reject(1, false)) }, 2},
		{"nack", func(c *harness.Consumer) { must(c.T, c.Nack(1, false, false)) }, 2},
		{"nack multiple", func(c *harness.Consumer) { must(c.T, c.Nack(4, true, false)) }, 5},
		{"requeue", func(c *harness.Consumer) {
			must(c.T, c.Reject(2, true))
			c.Expect(2)
			ack(1, 3, 4, 5)(c)
		}, 2},
		{"ack after a requeue", func(c *harness.Consumer) {
			must(c.T, c.Reject(2, true))
			c.Acknowledge(c.Expect(2))
			ack(1, 3)(c)
		}, 4},
		{"ack after a cancel", func(c *harness.Consumer) {
			must(c.T, c.Cancel("reader", false))
			ack(1, 2)(c)
		}, 3},
	} {
		harness.Parallel(t, test.name, func(t *testing.T) {
			s := b.NewStream(t, nil)
			s.Publish(5)
			c := s.Consume("reader", nil)
			c.ExpectRange(1, 5)
			test.settle(c)
			must(t, c.Conn.Close())
			s.ExpectResume("reader", test.resume)
		})
	}
}

func TestBookmarkPassesFilteredOutMessages(t *testing.T) {
	t.Parallel()
	s := harness.StartBroker(t).NewStream(t, nil)
	s.SendHeaders(valued("skip"), valued("keep"), valued("skip"), valued("skip"), valued("keep"), valued("skip"))
	c := s.Consume("reader", filtered("keep"))
	first, second := c.Expect(2), c.Expect(5)
	c.Acknowledge(first)
	s.ExpectResume("reader", 5)

	c.Acknowledge(second)
	must(t, c.Conn.Close())
	s.ExpectResume("reader", 7)
}

func TestNoAckMessagesAreSettledOnceSent(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)
	s := b.NewStream(t, nil)
	s.Publish(10)
	c := b.Connect(t).ConsumeNoAck(s, "reader")
	c.ExpectRange(1, 10)
	c.Drop()
	s.ExpectResume("reader", 11)
}

func TestNoAckMessagesThatNeverLeftAreNotSettled(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)
	s := b.NewStream(t, nil)
	s.PublishBacklog()
	b.ConnectRaw(t).Stall(s, "reader").Reset()
	s.AwaitConsumers(0)

	c := b.Connect(t).Prefetch(1).ConsumeStream(s, "reader", nil)
	backlog := s.Published
	s.Publish(1)
	if got := c.Next().Number; got > backlog {
		t.Fatalf("resumed at %d, past all of a backlog that no socket can have held", got)
	}
}

func TestBookmarkIsWrittenBeforeTheNextReply(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)
	s := b.NewStream(t, nil)
	s.Publish(30)
	first := 1
	for _, laterMethod := range []func(*harness.Consumer) error{
		func(c *harness.Consumer) error { return c.Qos(5, 0, false) },
		func(c *harness.Consumer) error { _, err := c.Conn.Channel(); return err },
		func(c *harness.Consumer) error { return c.Cancel("reader", false) },
		func(c *harness.Consumer) error { return c.Close() },
		func(c *harness.Consumer) error { return c.Conn.Close() },
	} {
		c := s.Consume("reader", nil)
		must(t, c.ExpectRange(first, first+4).Ack(true))
		must(t, laterMethod(c))
		b.KillAndRestart()
		first += 5
	}
	s.ExpectResume("reader", first)
}

func TestUnacknowledgedMessagesComeAgainAfterARestart(t *testing.T) {
	t.Parallel()
	harness.ForEachRestart(t, func(t *testing.T, b *harness.Broker, restart func()) {
		s := b.NewStream(t, nil)
		s.Publish(10)
		c, neverAcks := s.Consume("reader", harness.Flagged(nil)), s.Consume("idle", harness.Flagged(nil))
		c.AcknowledgeThrough(c.ExpectRange(1, 4))
		c.Expect(5)
		c.Acknowledge(c.Expect(6))
		neverAcks.ExpectRange(1, 10)
		restart()
		s.ExpectResume("reader", 5)
		s.ExpectResume("idle", 1)
	})
}

func TestConsumersThatShareATagEachGetEverything(t *testing.T) {
	t.Parallel()
	s := harness.StartBroker(t).NewStream(t, nil)
	ahead, behind := s.Consume("shared", nil), s.Consume("shared", nil)
	s.Publish(10)
	ahead.AcknowledgeThrough(ahead.ExpectRange(1, 10))
	behind.AcknowledgeThrough(behind.ExpectRange(1, 3))
	s.ExpectResume("shared", 4)

	behind.AcknowledgeThrough(behind.ExpectRange(4, 10))
	s.ExpectResume("shared", 11)
}

func TestSharedBookmarkStaysAtTheSlowestConsumerAcrossARestart(t *testing.T) {
	t.Parallel()
	harness.ForEachRestart(t, func(t *testing.T, b *harness.Broker, restart func()) {
		s := b.NewStream(t, nil)
		behind, ahead := s.Consume("shared", nil), s.Consume("shared", nil)
		s.Publish(10)
		behind.AcknowledgeThrough(behind.ExpectRange(1, 3))
		ahead.AcknowledgeThrough(ahead.ExpectRange(1, 10))
		restart()
		s.ExpectResume("shared", 4)
	})
}

func TestSharedBookmarkCatchesUpWhenTheSlowestConsumerLeaves(t *testing.T) {
	t.Parallel()
	s := harness.StartBroker(t).NewStream(t, nil)
	s.Publish(10)
	// As when a client reconnects before the broker has noticed that its old link is dead.
	stale := s.Consume("reader", nil)
	stale.Expect(1)
	c := s.Consume("reader", nil)
	c.AcknowledgeThrough(c.ExpectRange(1, 10))
	stale.Drop()
	must(t, c.Conn.Close())
	s.ExpectResume("reader", 11)
}

func TestTagInUseOnTheChannelClosesTheConnection(t *testing.T) {
	t.Parallel()
	s := harness.StartBroker(t).NewStream(t, nil)
	_, err := s.Consume("twice", nil).Consume(s.Name, "twice", false, false, false, false, nil)
	harness.ExpectError(t, err, amqp091.NotAllowed, "twice")
}

func TestAPolicyNamesTheBookmarkOfConsumersWithoutATag(t *testing.T) {
	t.Parallel()
	b := harness.AnyBrokerWithAPI(t)
	harness.SkipOnPeer(t, "the key is runnel's")
	s := b.NewStream(t, nil)
	s.Publish(5)
	b.MustCallAPI(t, "PUT", "policies/%2F/"+s.Name, table{"pattern": "^" + s.Name + "$", "definition": table{"stream-bookmark": "telegraf"}})
	read := func(tag string, args table, first, last int) {
		t.Helper()
		client := b.Connect(t)
		c := client.ConsumeStream(s, tag, args)
		c.AcknowledgeThrough(c.ExpectRange(first, last))
		must(t, client.Close())
	}
	read("", nil, 1, 2)
	read("", harness.From("first"), 1, 5)
	read("own", nil, 1, 4)
	read("ctag-of-a-library", nil, 3, 3)
	s.ExpectResume("telegraf", 4)
}
