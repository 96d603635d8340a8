package test

import "testing"

func TestConsumerThatFailsOnItsFirstMessageSkipsNothing(t *testing.T) {
	t.Parallel()
	s := startBroker(t).newStream(t, nil)
	s.publish(20)
	c := s.broker.connect(t).prefetch(100).consume(s, "script", flagged(nil))
	c.expectRange(1, 20)
	must(t, c.conn.Close())
	s.broker.awaitLine(t, s.name, "script", "bookmark stays", "no_ack")
	s.consume("script", flagged(nil)).expectRest(1)
}

// closeProvisionally leaves messages 1 to 5 settled by a close, and 6 waiting.
func closeProvisionally(t *testing.T, b *broker) *stream {
	t.Helper()
	c := readWithoutAcking(t, b)
	must(t, c.conn.Close())
	c.stream.publish(1)
	return c.stream
}

// expectAgain expects redeliveries, and returns the last.
func (c *consumer) expectAgain(numbers ...int) (last delivery) {
	c.t.Helper()
	for _, number := range numbers {
		if last = c.expect(number); !last.Redelivered {
			c.t.Errorf("message %d is not flagged as redelivered", number)
		}
	}
	return last
}

func TestFirstAcknowledgementBringsBackWhatACloseSettled(t *testing.T) {
	t.Parallel()
	forEachRestart(t, func(t *testing.T, b *broker, restart func()) {
		s := closeProvisionally(t, b)
		c := s.runScript(flagged(nil))
		c.expect(6)
		must(t, c.conn.Close())
		restart()

		s.publish(1)
		c = s.runScript(flagged(nil))
		c.ack(c.expect(7))
		c.ackThrough(c.expectAgain(1, 2, 3, 4, 5, 6))
		c.expectNoMore()
		c.drop()
		s.expectResume("script", 8)
	})
}

func TestWhatAnAcknowledgementBroughtBackOutlivesItsConsumer(t *testing.T) {
	t.Parallel()
	forEachRestart(t, func(t *testing.T, b *broker, restart func()) {
		s := closeProvisionally(t, b)
		c := b.connectAsScript(t).prefetch(1).consume(s, "script", flagged(nil))
		d := c.expect(6)
		must(t, c.Cancel("script", false))
		c.ack(d)
		must(t, c.conn.Close())
		restart()
		s.runScript(flagged(nil)).expectRest(1)
	})
}

func TestWhatComesBackPassesTheFilter(t *testing.T) {
	t.Parallel()
	s := startBroker(t).newStream(t, nil)
	s.sendHeaders(valued("keep"), valued("skip"), valued("keep"), valued("skip"))
	c := s.runScript(flagged(filtered("keep")))
	c.expect(1, 3)
	must(t, c.conn.Close())

	s.sendHeaders(valued("keep"))
	c = s.runScript(flagged(filtered("keep")))
	c.ack(c.expect(5))
	c.ackThrough(c.expectAgain(1, 3))
	s.sendHeaders(valued("keep"))
	c.expect(6)
	c.drop()
	s.expectResume("script", 6)
}

func TestEachConsumerOfATagGetsBackWhatACloseSettled(t *testing.T) {
	t.Parallel()
	s := closeProvisionally(t, startBroker(t))
	first, second := s.consume("script", nil), s.consume("script", nil)
	second.expect(6)
	first.ack(first.expect(6))
	first.ackThrough(first.expectAgain(1, 2, 3, 4, 5))
	second.expectAgain(1, 2, 3, 4, 5)
	second.drop()
	first.drop()
	s.expectResume("script", 1)
}

func TestNoAckMovesOnFromWhatACloseSettled(t *testing.T) {
	t.Parallel()
	b := startBroker(t)
	s := closeProvisionally(t, b)
	c := b.connect(t).consumeNoAck(s, "script")
	c.expect(6)
	must(t, c.conn.Close())
	s.expectResume("script", 7)
}

func TestRetentionKeepsWhatACloseSettledForAReaderThatItWaitsFor(t *testing.T) {
	t.Parallel()
	s := startBroker(t).newStream(t, withSmallSegments(table{"x-max-length": 1, "x-stream-retain-for": "script"}))
	s.publishSized(5, 4<<10)
	c := s.runScript(flagged(nil))
	c.expectRange(1, 5)
	must(t, c.conn.Close())
	s.broker.restart() // which applies retention
	s.publishSized(1, 4<<10)
	c = s.runScript(flagged(nil))
	c.ack(c.expect(6))
	c.expectAgain(1, 2, 3, 4, 5)
}
