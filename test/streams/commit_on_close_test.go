package streams

import (
	"testing"

	"github.com/rabbitmq/amqp091-go"

	"runnel/amqp"
	"runnel/test/harness"
)

const scriptLibrary = "amqp-client.js"

// connectAsScript names the one library whose close can settle deliveries.
func connectAsScript(t *testing.T, b *harness.Broker) *harness.Client {
	t.Helper()
	c, err := b.Dial(t, amqp091.Config{Properties: table{"product": scriptLibrary}})
	must(t, err)
	return c
}

func runScript(s *harness.Stream, args table) *harness.Consumer {
	s.T.Helper()
	return connectAsScript(s.T, s.Broker).ConsumeStream(s, "script", args)
}

// readWithoutAcking is a consumer that meets every condition for a commit on
// close, on a new stream of five messages.
func readWithoutAcking(t *testing.T, b *harness.Broker) *harness.Consumer {
	t.Helper()
	s := b.NewStream(t, nil)
	s.Publish(5)
	c := runScript(s, harness.Flagged(nil))
	c.ExpectRange(1, 5)
	return c
}

func TestCleanCloseCommitsForAConsumerThatNeverAcknowledges(t *testing.T) {
	t.Parallel()
	for name, leave := range map[string]func(*harness.Consumer) error{
		"channel":    func(c *harness.Consumer) error { return c.Close() },
		"connection": func(c *harness.Consumer) error { return c.Conn.Close() },
	} {
		harness.Parallel(t, name, func(t *testing.T) {
			b := harness.StartBroker(t)
			c := readWithoutAcking(t, b)
			s := c.Stream
			must(t, leave(c))
			b.AwaitLine(t, s.Name, "script", harness.Logged(1), harness.Logged(5))

			// The commit is not an acknowledgement, so it happens every time.
			s.Publish(3)
			c = runScript(s, harness.Flagged(nil))
			c.ExpectRange(6, 8)
			must(t, leave(c))
			b.KillAndRestart()
			s.ExpectResume("script", 9)
		})
	}
}

func TestCommitOnCloseCountsFilteredOutMessagesAsSent(t *testing.T) {
	t.Parallel()
	s := harness.StartBroker(t).NewStream(t, nil)
	s.SendHeaders(valued("keep"), valued("skip"), valued("keep"), valued("skip"))
	c := runScript(s, harness.Flagged(filtered("keep")))
	c.Expect(1, 3)
	must(t, c.Conn.Close())
	s.ExpectResume("script", 5)
}

func TestCommitOnCloseNeedsTheFlag(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)
	for name, args := range map[string]table{"absent": nil, "false": {harness.TrackingKey: false}} {
		harness.Parallel(t, name, func(t *testing.T) {
			s := b.NewStream(t, nil)
			s.Publish(5)
			c := runScript(s, args)
			c.ExpectRange(1, 5)
			must(t, c.Conn.Close())
			expectBookmarkStayed(s, harness.TrackingKey)
		})
	}
}

func TestCommitOnCloseNeedsATagThatNeverSettledAnything(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)
	for _, test := range []struct {
		name   string
		settle func(*harness.Consumer) error
		resume int
	}{
		{"ack", func(c *harness.Consumer) error { return c.Ack(1, false) }, 2},
		{"ack that leaves a hole", func(c *harness.Consumer) error { return c.Ack(3, false) }, 1},
		{"reject", func(c *harness.Consumer) error { return c.Reject(1, false) }, 2},
		{"nack", func(c *harness.Consumer) error { return c.Nack(2, true, false) }, 3},
		{"requeue", func(c *harness.Consumer) error { defer c.Expect(1); return c.Reject(1, true) }, 1},
	} {
		harness.Parallel(t, test.name, func(t *testing.T) {
			c := readWithoutAcking(t, b)
			must(t, test.settle(c))
			must(t, c.Conn.Close())

			// It is the tag that remembers, not the consumer.
			c = runScript(c.Stream, harness.Flagged(nil))
			c.ExpectRange(test.resume, 5)
			must(t, c.Conn.Close())
			c.Stream.ExpectResume("script", test.resume)
		})
	}
}

func TestTagRemembersAcrossRestartsThatItAcknowledged(t *testing.T) {
	t.Parallel()
	harness.ForEachRestart(t, func(t *testing.T, b *harness.Broker, restart func()) {
		c := readWithoutAcking(t, b)
		must(t, c.Ack(3, false)) // which does not move the bookmark
		c.RoundTrip()
		restart()

		c = runScript(c.Stream, harness.Flagged(nil))
		c.ExpectRange(1, 5)
		must(t, c.Conn.Close())
		c.Stream.ExpectResume("script", 1)
	})
}

func TestCommitOnCloseNeedsTheWholeStreamToHaveBeenSent(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)
	s := b.NewStream(t, nil)
	s.Publish(5)
	c := connectAsScript(t, b).Prefetch(4).ConsumeStream(s, "script", harness.Flagged(nil))
	c.ExpectRange(1, 4)
	must(t, c.Conn.Close())
	expectBookmarkStayed(s, "whole stream")
}

func TestCommitOnCloseAllowsAPrefetchThatJustFits(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)
	s := b.NewStream(t, nil)
	s.Publish(5)
	c := connectAsScript(t, b).Prefetch(5).ConsumeStream(s, "script", harness.Flagged(nil))
	c.ExpectRange(1, 5)
	must(t, c.Conn.Close())
	s.ExpectResume("script", 6)
}

func TestCommitOnCloseNeedsTheConsumerNotToCancelFirst(t *testing.T) {
	t.Parallel()
	c := readWithoutAcking(t, harness.StartBroker(t))
	must(t, c.Cancel("script", false))
	must(t, c.Conn.Close())
	expectBookmarkStayed(c.Stream, "cancel")
}

func TestCommitOnCloseNeedsTheClientToClose(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)
	harness.Parallel(t, "socket dropped", func(t *testing.T) {
		c := readWithoutAcking(t, b)
		c.Drop()
		expectBookmarkStayed(c.Stream, "code 200")
	})
	harness.Parallel(t, "channel closed by the broker", func(t *testing.T) {
		c := readWithoutAcking(t, b)
		_, err := c.QueuePurge("missing", false)
		harness.ExpectError(t, err, amqp091.NotFound)
		must(t, c.Conn.Close())
		expectBookmarkStayed(c.Stream, "code 200")
	})
}

// readRawWithoutAcking is readWithoutAcking on channel 1 of a raw connection.
func readRawWithoutAcking(t *testing.T, b *harness.Broker) (*harness.RawClient, *harness.Stream) {
	t.Helper()
	s := b.NewStream(t, nil)
	s.Publish(5)
	c := b.DialRaw(t)
	c.Greet()
	login, tune := harness.StartOk("PLAIN", "\x00guest\x00guest"), new(amqp.ConnectionTune)
	login.ClientProperties = login.ClientProperties.With("product", amqp.String(scriptLibrary))
	c.Call(0, login, tune)
	c.Open(amqp.ConnectionTuneOk{FrameMax: tune.FrameMax, ChannelMax: tune.ChannelMax})
	c.Consume(s, "script", amqp.Table{}.With(harness.TrackingKey, amqp.Bool(true)))
	for range 5 {
		c.ReadDelivery()
	}
	return c, s
}

func TestCommitOnCloseNeedsReplyCode200(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)
	harness.Parallel(t, "channel", func(t *testing.T) {
		c, s := readRawWithoutAcking(t, b)
		c.Call(1, &amqp.ChannelClose{Code: amqp.InternalError}, &amqp.ChannelCloseOk{})
		c.Call(0, &amqp.ConnectionClose{Code: amqp.ReplySuccess}, &amqp.ConnectionCloseOk{})
		expectBookmarkStayed(s, "code 200")
	})
	harness.Parallel(t, "connection", func(t *testing.T) {
		c, s := readRawWithoutAcking(t, b)
		c.Call(0, &amqp.ConnectionClose{Code: amqp.ConnectionForced}, &amqp.ConnectionCloseOk{})
		expectBookmarkStayed(s, "code 200")
	})
}

func TestCommitOnCloseSurvivesAResetSocket(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)
	closeAndReset := func(c *harness.RawClient, s *harness.Stream) {
		c.Send(0, &amqp.ConnectionClose{Code: amqp.ReplySuccess})
		c.Reset()
		s.AwaitConsumers(0)
		s.ExpectResume("script", 6)
	}
	harness.Parallel(t, "idle connection", func(t *testing.T) {
		closeAndReset(readRawWithoutAcking(t, b))
	})
	harness.Parallel(t, "while the broker is writing", func(t *testing.T) {
		c, s := readRawWithoutAcking(t, b)
		backlog := b.NewStream(t, nil)
		backlog.PublishBacklog()
		closeAndReset(c.Stall(backlog, "other"), s)
	})
}

func TestCommitOnCloseCanBeTurnedOff(t *testing.T) {
	t.Parallel()
	b := harness.NewBroker(t)
	b.Configure("[streams]\ncommit_on_close = false\n")
	b.Start()
	c := readWithoutAcking(t, b)
	must(t, c.Conn.Close())
	expectBookmarkStayed(c.Stream, "commit_on_close")
}

// expectBookmarkStayed checks that the script is still at the first message, and
// that the log gives the reason.
func expectBookmarkStayed(s *harness.Stream, reason string) {
	s.T.Helper()
	s.Broker.AwaitLine(s.T, `\b`+s.Name+`\b`, "script", "bookmark", reason)
	s.ExpectResume("script", 1)
}
