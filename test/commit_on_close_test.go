package test

import (
	"testing"

	"github.com/rabbitmq/amqp091-go"

	"runnel/amqp"
)

const scriptLibrary = "amqp-client.js"

// connectAsScript names the one library whose close can settle deliveries.
func (b *broker) connectAsScript(t *testing.T) *client {
	t.Helper()
	c, err := b.dial(t, amqp091.Config{Properties: table{"product": scriptLibrary}})
	must(t, err)
	return c
}

func (s *stream) runScript(args table) *consumer {
	s.t.Helper()
	return s.broker.connectAsScript(s.t).consume(s, "script", args)
}

// readWithoutAcking is a consumer that meets every condition for a commit on
// close, on a new stream of five messages.
func readWithoutAcking(t *testing.T, b *broker) *consumer {
	t.Helper()
	s := b.newStream(t, nil)
	s.publish(5)
	c := s.runScript(flagged(nil))
	c.expectRange(1, 5)
	return c
}

func TestCleanCloseCommitsForAConsumerThatNeverAcknowledges(t *testing.T) {
	t.Parallel()
	for name, leave := range map[string]func(*consumer) error{
		"channel":    func(c *consumer) error { return c.Close() },
		"connection": func(c *consumer) error { return c.conn.Close() },
	} {
		parallel(t, name, func(t *testing.T) {
			b := startBroker(t)
			c := readWithoutAcking(t, b)
			s := c.stream
			must(t, leave(c))
			b.awaitLine(t, s.name, "script", logged(1), logged(5))

			// The commit is not an acknowledgement, so it happens every time.
			s.publish(3)
			c = s.runScript(flagged(nil))
			c.expectRange(6, 8)
			must(t, leave(c))
			b.killAndRestart()
			s.expectResume("script", 9)
		})
	}
}

func TestCommitOnCloseCountsFilteredOutMessagesAsSent(t *testing.T) {
	t.Parallel()
	s := startBroker(t).newStream(t, nil)
	s.sendHeaders(valued("keep"), valued("skip"), valued("keep"), valued("skip"))
	c := s.runScript(flagged(filtered("keep")))
	c.expect(1, 3)
	must(t, c.conn.Close())
	s.expectResume("script", 5)
}

func TestCommitOnCloseNeedsTheFlag(t *testing.T) {
	t.Parallel()
	b := startBroker(t)
	for name, args := range map[string]table{"absent": nil, "false": {trackingKey: false}} {
		parallel(t, name, func(t *testing.T) {
			s := b.newStream(t, nil)
			s.publish(5)
			c := s.runScript(args)
			c.expectRange(1, 5)
			must(t, c.conn.Close())
			s.expectBookmarkStayed(trackingKey)
		})
	}
}

func TestCommitOnCloseNeedsATagThatNeverSettledAnything(t *testing.T) {
	t.Parallel()
	b := startBroker(t)
	for _, test := range []struct {
		name   string
		settle func(*consumer) error
		resume int
	}{
		{"ack", func(c *consumer) error { return c.Ack(1, false) }, 2},
		{"ack that leaves a hole", func(c *consumer) error { return c.Ack(3, false) }, 1},
		{"reject", func(c *consumer) error { return c.Reject(1, false) }, 2},
		{"nack", func(c *consumer) error { return c.Nack(2, true, false) }, 3},
		{"requeue", func(c *consumer) error { defer c.expect(1); return c.Reject(1, true) }, 1},
	} {
		parallel(t, test.name, func(t *testing.T) {
			c := readWithoutAcking(t, b)
			must(t, test.settle(c))
			must(t, c.conn.Close())

			// It is the tag that remembers, not the consumer.
			c = c.stream.runScript(flagged(nil))
			c.expectRange(test.resume, 5)
			must(t, c.conn.Close())
			c.stream.expectResume("script", test.resume)
		})
	}
}

func TestTagRemembersAcrossRestartsThatItAcknowledged(t *testing.T) {
	t.Parallel()
	forEachRestart(t, func(t *testing.T, b *broker, restart func()) {
		c := readWithoutAcking(t, b)
		must(t, c.Ack(3, false)) // which does not move the bookmark
		c.roundTrip()
		restart()

		c = c.stream.runScript(flagged(nil))
		c.expectRange(1, 5)
		must(t, c.conn.Close())
		c.stream.expectResume("script", 1)
	})
}

func TestCommitOnCloseNeedsTheWholeStreamToHaveBeenSent(t *testing.T) {
	t.Parallel()
	b := startBroker(t)
	s := b.newStream(t, nil)
	s.publish(5)
	c := b.connectAsScript(t).prefetch(4).consume(s, "script", flagged(nil))
	c.expectRange(1, 4)
	must(t, c.conn.Close())
	s.expectBookmarkStayed("whole stream")
}

func TestCommitOnCloseAllowsAPrefetchThatJustFits(t *testing.T) {
	t.Parallel()
	b := startBroker(t)
	s := b.newStream(t, nil)
	s.publish(5)
	c := b.connectAsScript(t).prefetch(5).consume(s, "script", flagged(nil))
	c.expectRange(1, 5)
	must(t, c.conn.Close())
	s.expectResume("script", 6)
}

func TestCommitOnCloseNeedsTheConsumerNotToCancelFirst(t *testing.T) {
	t.Parallel()
	c := readWithoutAcking(t, startBroker(t))
	must(t, c.Cancel("script", false))
	must(t, c.conn.Close())
	c.stream.expectBookmarkStayed("cancel")
}

func TestCommitOnCloseNeedsTheClientToClose(t *testing.T) {
	t.Parallel()
	b := startBroker(t)
	parallel(t, "socket dropped", func(t *testing.T) {
		c := readWithoutAcking(t, b)
		c.drop()
		c.stream.expectBookmarkStayed("code 200")
	})
	parallel(t, "channel closed by the broker", func(t *testing.T) {
		c := readWithoutAcking(t, b)
		_, err := c.QueuePurge("missing", false)
		expectError(t, err, amqp091.NotFound)
		must(t, c.conn.Close())
		c.stream.expectBookmarkStayed("code 200")
	})
}

// readRawWithoutAcking is readWithoutAcking on channel 1 of a raw connection.
func readRawWithoutAcking(t *testing.T, b *broker) (*rawClient, *stream) {
	t.Helper()
	s := b.newStream(t, nil)
	s.publish(5)
	c := b.dialRaw(t)
	c.greet()
	login, tune := startOk("PLAIN", "\x00guest\x00guest"), new(amqp.ConnectionTune)
	login.ClientProperties = login.ClientProperties.With("product", amqp.String(scriptLibrary))
	c.call(0, login, tune)
	c.open(amqp.ConnectionTuneOk{FrameMax: tune.FrameMax, ChannelMax: tune.ChannelMax})
	c.consume(s, "script", amqp.Table{}.With(trackingKey, amqp.Bool(true)))
	for range 5 {
		c.readDelivery()
	}
	return c, s
}

func TestCommitOnCloseNeedsReplyCode200(t *testing.T) {
	t.Parallel()
	b := startBroker(t)
	parallel(t, "channel", func(t *testing.T) {
		c, s := readRawWithoutAcking(t, b)
		c.call(1, &amqp.ChannelClose{Code: amqp.InternalError}, &amqp.ChannelCloseOk{})
		c.call(0, &amqp.ConnectionClose{Code: amqp.ReplySuccess}, &amqp.ConnectionCloseOk{})
		s.expectBookmarkStayed("code 200")
	})
	parallel(t, "connection", func(t *testing.T) {
		c, s := readRawWithoutAcking(t, b)
		c.call(0, &amqp.ConnectionClose{Code: amqp.ConnectionForced}, &amqp.ConnectionCloseOk{})
		s.expectBookmarkStayed("code 200")
	})
}

func TestCommitOnCloseSurvivesAResetSocket(t *testing.T) {
	t.Parallel()
	b := startBroker(t)
	closeAndReset := func(c *rawClient, s *stream) {
		c.send(0, &amqp.ConnectionClose{Code: amqp.ReplySuccess})
		c.reset()
		s.awaitConsumers(0)
		s.expectResume("script", 6)
	}
	parallel(t, "idle connection", func(t *testing.T) {
		closeAndReset(readRawWithoutAcking(t, b))
	})
	parallel(t, "while the broker is writing", func(t *testing.T) {
		c, s := readRawWithoutAcking(t, b)
		backlog := b.newStream(t, nil)
		backlog.publishBacklog()
		closeAndReset(c.stall(backlog, "other"), s)
	})
}

func TestCommitOnCloseCanBeTurnedOff(t *testing.T) {
	t.Parallel()
	b := newBroker(t)
	b.configure("[streams]\ncommit_on_close = false\n")
	b.start()
	c := readWithoutAcking(t, b)
	must(t, c.conn.Close())
	c.stream.expectBookmarkStayed("commit_on_close")
}

// expectBookmarkStayed checks that the script is still at the first message, and
// that the log gives the reason.
func (s *stream) expectBookmarkStayed(reason string) {
	s.t.Helper()
	s.broker.awaitLine(s.t, `\b`+s.name+`\b`, "script", "bookmark", reason)
	s.expectResume("script", 1)
}
