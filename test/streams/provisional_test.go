package streams

import (
	"testing"

	"runnel/test/harness"
)

func TestConsumerThatFailsOnItsFirstMessageSkipsNothing(t *testing.T) {
	t.Parallel()
	s := harness.StartBroker(t).NewStream(t, nil)
	s.Publish(20)
	c := s.Broker.Connect(t).Prefetch(100).ConsumeStream(s, "script", harness.Flagged(nil))
	c.ExpectRange(1, 20)
	must(t, c.Conn.Close())
	s.Broker.AwaitLine(t, s.Name, "script", "bookmark stays", "no_ack")
	s.Consume("script", harness.Flagged(nil)).ExpectRest(1)
}

// closeProvisionally leaves messages 1 to 5 settled by a close, and 6 waiting.
func closeProvisionally(t *testing.T, b *harness.Broker) *harness.Stream {
	t.Helper()
	c := readWithoutAcking(t, b)
	must(t, c.Conn.Close())
	c.Stream.Publish(1)
	return c.Stream
}

// expectAgain expects redeliveries, and returns the last.
func expectAgain(c *harness.Consumer, numbers ...int) (last harness.Delivery) {
	c.T.Helper()
	for _, number := range numbers {
		last = c.Expect(number)
		if !last.Redelivered {
			c.T.Errorf("message %d is not flagged as redelivered", number)
		}
	}
	return last
}

func TestFirstAcknowledgementBringsBackWhatACloseSettled(t *testing.T) {
	t.Parallel()
	harness.ForEachRestart(t, func(t *testing.T, b *harness.Broker, restart func()) {
		s := closeProvisionally(t, b)
		c := runScript(s, harness.Flagged(nil))
		c.Expect(6)
		must(t, c.Conn.Close())
		restart()

		s.Publish(1)
		c = runScript(s, harness.Flagged(nil))
		c.Acknowledge(c.Expect(7))
		c.AcknowledgeThrough(expectAgain(c, 1, 2, 3, 4, 5, 6))
		c.ExpectNoMore()
		c.Drop()
		s.ExpectResume("script", 8)
	})
}

func TestWhatAnAcknowledgementBroughtBackOutlivesItsConsumer(t *testing.T) {
	t.Parallel()
	harness.ForEachRestart(t, func(t *testing.T, b *harness.Broker, restart func()) {
		s := closeProvisionally(t, b)
		c := connectAsScript(t, b).Prefetch(1).ConsumeStream(s, "script", harness.Flagged(nil))
		d := c.Expect(6)
		must(t, c.Cancel("script", false))
		c.Acknowledge(d)
		must(t, c.Conn.Close())
		restart()
		runScript(s, harness.Flagged(nil)).ExpectRest(1)
	})
}

func TestWhatComesBackPassesTheFilter(t *testing.T) {
	t.Parallel()
	s := harness.StartBroker(t).NewStream(t, nil)
	s.SendHeaders(valued("keep"), valued("skip"), valued("keep"), valued("skip"))
	c := runScript(s, harness.Flagged(filtered("keep")))
	c.Expect(1, 3)
	must(t, c.Conn.Close())

	s.SendHeaders(valued("keep"))
	c = runScript(s, harness.Flagged(filtered("keep")))
	c.Acknowledge(c.Expect(5))
	c.AcknowledgeThrough(expectAgain(c, 1, 3))
	s.SendHeaders(valued("keep"))
	c.Expect(6)
	c.Drop()
	s.ExpectResume("script", 6)
}

func TestEachConsumerOfATagGetsBackWhatACloseSettled(t *testing.T) {
	t.Parallel()
	s := closeProvisionally(t, harness.StartBroker(t))
	first, second := s.Consume("script", nil), s.Consume("script", nil)
	second.Expect(6)
	first.Acknowledge(first.Expect(6))
	first.AcknowledgeThrough(expectAgain(first, 1, 2, 3, 4, 5))
	expectAgain(second, 1, 2, 3, 4, 5)
	second.Drop()
	first.Drop()
	s.ExpectResume("script", 1)
}

func TestNoAckMovesOnFromWhatACloseSettled(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)
	s := closeProvisionally(t, b)
	c := b.Connect(t).ConsumeNoAck(s, "script")
	c.Expect(6)
	must(t, c.Conn.Close())
	s.ExpectResume("script", 7)
}

func TestRetentionKeepsWhatACloseSettledForAReaderThatItWaitsFor(t *testing.T) {
	t.Parallel()
	s := harness.StartBroker(t).NewStream(t, harness.WithSmallSegments(table{"x-max-length": 1, "x-stream-retain-for": "script"}))
	s.PublishSized(5, 4<<10)
	c := runScript(s, harness.Flagged(nil))
	c.ExpectRange(1, 5)
	must(t, c.Conn.Close())
	s.Broker.Restart() // which applies retention
	s.PublishSized(1, 4<<10)
	c = runScript(s, harness.Flagged(nil))
	c.Acknowledge(c.Expect(6))
	expectAgain(c, 1, 2, 3, 4, 5)
}
