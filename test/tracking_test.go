package test

import (
	"fmt"
	"testing"

	"github.com/rabbitmq/amqp091-go"
)

func TestWhichConsumersAreTracked(t *testing.T) {
	t.Parallel()
	b := startBroker(t)
	type trackingCase struct {
		name, tag string
		args      table
		tracked   bool
	}
	tests := []trackingCase{
		{"no offset", "reader", nil, true},
		{"null offset", "reader", from(nil), true},
		{"flag", "reader", flagged(nil), true},
		{"flag and offset", "reader", flagged(from("first")), true},
		{"flag as text", "reader", with(from("first"), trackingKey, "true"), true},
		{"false flag and no offset", "reader", table{trackingKey: false}, true},
		{"offset", "reader", from("first"), false},
		{"false flag and offset", "reader", with(from(1), trackingKey, false), false},
		{"false flag as text", "reader", with(from(1), trackingKey, "false"), false},
	}
	for _, tag := range []string{"amq.ctag-Zm9v", "ctag-worker-1", "ctag1.4f2a", "ctag12.4f2a", "bunny-1700000000000-42", "None1", "None23"} {
		tests = append(tests,
			trackingCase{"library tag " + tag, tag, nil, false},
			trackingCase{"library tag " + tag + " with the flag", tag, flagged(nil), true})
	}
	for _, tag := range []string{"ctagger", "bunny", "Nonesuch", "my-ctag-1"} {
		tests = append(tests, trackingCase{"chosen tag " + tag, tag, nil, true})
	}
	for _, test := range tests {
		parallel(t, test.name, func(t *testing.T) {
			s := b.newStream(t, nil)
			s.publish(5)
			s.bookmark(test.tag, test.args, 3)
			first := 1
			if test.tracked {
				first = 4
			}
			// With the flag, any bookmark that the tag has is sure to be used.
			s.consume(test.tag, flagged(nil)).expectRest(first)
		})
	}
}

func TestLibraryTagWithoutTheFlagIgnoresItsBookmark(t *testing.T) {
	t.Parallel()
	s := startBroker(t).newStream(t, nil)
	s.publish(5)
	s.bookmark("None1", flagged(nil), 3)
	s.consume("None1", nil).expectRest(1)
}

func TestInvalidFlagIsRefused(t *testing.T) {
	t.Parallel()
	s := startBroker(t).newStream(t, nil)
	for _, flag := range []string{trackingKey, unfilteredKey} {
		for _, value := range []any{"yes", 1} {
			s.expectConsumeRefused("reader", table{flag: value}, flag, fmt.Sprint(value), "true", "false")
		}
	}
}

func TestBookmarkBeatsTheGivenOffset(t *testing.T) {
	t.Parallel()
	s := startBroker(t).newStream(t, nil)
	s.publish(10)
	s.bookmark("reader", nil, 3)
	for _, position := range []any{nil, "first", "last", "next", 8, -1} {
		c := s.consume("reader", flagged(from(position)))
		c.expect(4)
		c.drop()
	}
}

func TestBookmarksArePerTagAndPerStream(t *testing.T) {
	t.Parallel()
	b := startBroker(t)
	one, two := b.newStream(t, nil), b.newStream(t, nil)
	one.publish(10)
	two.publish(10)
	one.bookmark("reader", nil, 2)
	one.bookmark("Reader", nil, 4)
	two.bookmark("reader", nil, 6)

	one.expectResume("reader", 3)
	one.expectResume("Reader", 5)
	two.expectResume("reader", 7)
	two.expectResume("Reader", 1)
}

func TestStartIsStoredAtOnce(t *testing.T) {
	t.Parallel()
	b := startBroker(t)
	s := b.newStream(t, nil)
	s.publish(5)
	s.consume("from-three", flagged(from(3)))
	s.consume("dropped", flagged(from("next"))).drop()
	s.consume("killed", flagged(from("next")))
	b.killAndRestart()

	s.publish(2)
	for tag, first := range map[string]int{"from-three": 3, "dropped": 6, "killed": 6} {
		s.consume(tag, flagged(from("next"))).expectRest(first)
	}
}

func TestOffsetWithoutTheFlagLeavesTheBookmarkAlone(t *testing.T) {
	t.Parallel()
	s := startBroker(t).newStream(t, nil)
	s.publish(10)
	s.bookmark("reader", nil, 3)

	c := s.consume("reader", from(2))
	c.ackThrough(c.expectRange(2, 10))
	must(t, c.conn.Close())
	s.expectResume("reader", 4)
}

func TestDroppedConsumerResumesAtItsFirstUnacknowledgedMessage(t *testing.T) {
	t.Parallel()
	b := startBroker(t)
	s := b.newStream(t, nil)
	s.publish(20)
	c := b.connect(t).prefetch(5).consume(s, "reader", flagged(nil))
	for number := 1; number <= 3; number++ {
		c.ack(c.expect(number))
	}
	c.expectRange(4, 8)
	c.drop()
	s.consume("reader", flagged(nil)).expectRest(4)
}

func TestBookmarkIsTheLowestUnsettledOffset(t *testing.T) {
	t.Parallel()
	b := startBroker(t)
	// Delivery tags equal offsets here, since each case has a channel to itself.
	ack := func(tags ...uint64) func(*consumer) {
		return func(c *consumer) {
			for _, tag := range tags {
				must(c.t, c.Ack(tag, false))
			}
		}
	}
	for _, test := range []struct {
		name   string
		settle func(*consumer)
		resume int
	}{
		{"nothing settled", ack(), 1},
		{"acks in order", ack(1, 2), 3},
		{"all but the first", ack(2, 3, 4, 5), 1},
		{"a hole", ack(1, 2, 4, 5), 3},
		{"a hole that is filled", ack(2, 4, 3, 1), 5},
		{"all in reverse", ack(5, 4, 3, 2, 1), 6},
		{"ack multiple", func(c *consumer) { must(c.t, c.Ack(3, true)) }, 4},
		{"ack everything", func(c *consumer) { must(c.t, c.Ack(0, true)) }, 6},
		{"reject", func(c *consumer) { must(c.t, c.Reject(1, false)) }, 2},
		{"nack", func(c *consumer) { must(c.t, c.Nack(1, false, false)) }, 2},
		{"nack multiple", func(c *consumer) { must(c.t, c.Nack(4, true, false)) }, 5},
		{"requeue", func(c *consumer) {
			must(c.t, c.Reject(2, true))
			c.expect(2)
			ack(1, 3, 4, 5)(c)
		}, 2},
		{"ack after a requeue", func(c *consumer) {
			must(c.t, c.Reject(2, true))
			c.ack(c.expect(2))
			ack(1, 3)(c)
		}, 4},
		{"ack after a cancel", func(c *consumer) {
			must(c.t, c.Cancel("reader", false))
			ack(1, 2)(c)
		}, 3},
	} {
		parallel(t, test.name, func(t *testing.T) {
			s := b.newStream(t, nil)
			s.publish(5)
			c := s.consume("reader", nil)
			c.expectRange(1, 5)
			test.settle(c)
			must(t, c.conn.Close())
			s.expectResume("reader", test.resume)
		})
	}
}

func TestBookmarkPassesFilteredOutMessages(t *testing.T) {
	t.Parallel()
	s := startBroker(t).newStream(t, nil)
	s.sendHeaders(valued("skip"), valued("keep"), valued("skip"), valued("skip"), valued("keep"), valued("skip"))
	c := s.consume("reader", filtered("keep"))
	first, second := c.expect(2), c.expect(5)
	c.ack(first)
	s.expectResume("reader", 5)

	c.ack(second)
	must(t, c.conn.Close())
	s.expectResume("reader", 7)
}

func TestNoAckMessagesAreSettledOnceSent(t *testing.T) {
	t.Parallel()
	b := startBroker(t)
	s := b.newStream(t, nil)
	s.publish(10)
	c := b.connect(t).consumeNoAck(s, "reader")
	c.expectRange(1, 10)
	c.drop()
	s.expectResume("reader", 11)
}

func TestNoAckMessagesThatNeverLeftAreNotSettled(t *testing.T) {
	t.Parallel()
	b := startBroker(t)
	s := b.newStream(t, nil)
	s.publishBacklog()
	b.connectRaw(t).stall(s, "reader").reset()
	s.awaitConsumers(0)

	c := b.connect(t).prefetch(1).consume(s, "reader", nil)
	backlog := s.published
	s.publish(1)
	if got := c.next().number; got > backlog {
		t.Fatalf("resumed at %d, past all of a backlog that no socket can have held", got)
	}
}

func TestBookmarkIsWrittenBeforeTheNextReply(t *testing.T) {
	t.Parallel()
	b := startBroker(t)
	s := b.newStream(t, nil)
	s.publish(30)
	first := 1
	for _, laterMethod := range []func(*consumer) error{
		func(c *consumer) error { return c.Qos(5, 0, false) },
		func(c *consumer) error { _, err := c.conn.Channel(); return err },
		func(c *consumer) error { return c.Cancel("reader", false) },
		func(c *consumer) error { return c.Close() },
		func(c *consumer) error { return c.conn.Close() },
	} {
		c := s.consume("reader", nil)
		must(t, c.expectRange(first, first+4).Ack(true))
		must(t, laterMethod(c))
		b.killAndRestart()
		first += 5
	}
	s.expectResume("reader", first)
}

func TestUnacknowledgedMessagesComeAgainAfterARestart(t *testing.T) {
	t.Parallel()
	forEachRestart(t, func(t *testing.T, b *broker, restart func()) {
		s := b.newStream(t, nil)
		s.publish(10)
		c, neverAcks := s.consume("reader", flagged(nil)), s.consume("idle", flagged(nil))
		c.ackThrough(c.expectRange(1, 4))
		c.expect(5)
		c.ack(c.expect(6))
		neverAcks.expectRange(1, 10)
		restart()
		s.expectResume("reader", 5)
		s.expectResume("idle", 1)
	})
}

func TestConsumersThatShareATagEachGetEverything(t *testing.T) {
	t.Parallel()
	s := startBroker(t).newStream(t, nil)
	ahead, behind := s.consume("shared", nil), s.consume("shared", nil)
	s.publish(10)
	ahead.ackThrough(ahead.expectRange(1, 10))
	behind.ackThrough(behind.expectRange(1, 3))
	s.expectResume("shared", 4)

	behind.ackThrough(behind.expectRange(4, 10))
	s.expectResume("shared", 11)
}

func TestSharedBookmarkStaysAtTheSlowestConsumerAcrossARestart(t *testing.T) {
	t.Parallel()
	forEachRestart(t, func(t *testing.T, b *broker, restart func()) {
		s := b.newStream(t, nil)
		behind, ahead := s.consume("shared", nil), s.consume("shared", nil)
		s.publish(10)
		behind.ackThrough(behind.expectRange(1, 3))
		ahead.ackThrough(ahead.expectRange(1, 10))
		restart()
		s.expectResume("shared", 4)
	})
}

func TestSharedBookmarkCatchesUpWhenTheSlowestConsumerLeaves(t *testing.T) {
	t.Parallel()
	s := startBroker(t).newStream(t, nil)
	s.publish(10)
	// As when a client reconnects before the broker has noticed that its old link is dead.
	stale := s.consume("reader", nil)
	stale.expect(1)
	c := s.consume("reader", nil)
	c.ackThrough(c.expectRange(1, 10))
	stale.drop()
	must(t, c.conn.Close())
	s.expectResume("reader", 11)
}

func TestTagInUseOnTheChannelClosesTheConnection(t *testing.T) {
	t.Parallel()
	s := startBroker(t).newStream(t, nil)
	_, err := s.consume("twice", nil).Consume(s.name, "twice", false, false, false, false, nil)
	expectError(t, err, amqp091.NotAllowed, "twice")
}
