package test

import (
	"testing"

	"runnel/amqp"
)

func TestConsumerThatStopsReadingHoldsUpNobody(t *testing.T) {
	t.Parallel()
	b := startBroker(t)
	s := b.newStream(t, nil)
	s.publishBacklog()
	b.connectRaw(t).stall(s, "stalled")

	c := s.consume("", nil)
	c.expectRest(1)
	s.purge()
	c.expectNoMore()
	s.delete()
	b.expectServing(t)
	b.stop()
}

func TestStalledConsumerGoesOnWhereItStopped(t *testing.T) {
	t.Parallel()
	b := startBroker(t)
	s := b.newStream(t, nil)
	s.publishBacklog()
	stalled := b.connectRaw(t).stall(s, "")
	s.consume("", nil).expectRest(1)

	for offset := int64(2); offset <= int64(s.published); offset++ {
		if got := stalled.readDelivery().offset; got != offset {
			t.Fatalf("got offset %d, want %d", got, offset)
		}
	}
}

func TestPublisherThatStopsMidMessageHoldsUpNobody(t *testing.T) {
	t.Parallel()
	b := startBroker(t)
	s := b.newStream(t, nil)
	whole := publishFrames(s.name, nil, noise(100*kib))
	var stuck []*rawClient
	for _, sent := range []int{3, len(publishStart(1, s.name, nil, 0)), len(whole) / 2, len(whole) - 1} {
		c := b.connectRaw(t)
		c.write(whole[:sent])
		stuck = append(stuck, c)
	}
	reader := s.consume("", nil)
	reader.expectNoMore()

	// Nor is half a message stored when its publisher goes.
	for _, c := range stuck {
		must(t, c.socket.CloseWrite())
		c.expectHangUp()
	}
	reader.expectNoMore()
}

func TestPublisherThatReadsNoRepliesHoldsUpNobody(t *testing.T) {
	t.Parallel()
	b := startBroker(t)
	s := b.newStream(t, nil)
	deaf := b.connectRaw(t)
	deaf.call(1, &amqp.ConfirmSelect{}, &amqp.ConfirmSelectOk{})
	// Each of these comes back whole, until the socket is full both ways.
	returned := amqp.AppendBody(
		(&amqp.ContentHeader{BodySize: 64 * kib}).Append(frames(1, &amqp.BasicPublish{RoutingKey: []byte("nowhere"), Mandatory: true}), 1),
		1, noise(64*kib), defaultFrameMax)
	deaf.writeUntilBlocked(returned)

	s.consume("", nil).expectNoMore()
	b.stop()
}

func TestConfirmsKeepComingDuringManyReplays(t *testing.T) {
	t.Parallel()
	b := startBroker(t)
	s := b.newStream(t, nil)
	s.publishBacklog()
	var replays []*rawClient
	for range 13 {
		c := b.connectRaw(t)
		c.call(1, &amqp.BasicQos{PrefetchCount: 65535}, &amqp.BasicQosOk{})
		c.consume(s, "", nil)
		replays = append(replays, c)
	}
	for offset := int64(1); offset <= 40; offset++ {
		s.publish(1)
		for _, c := range replays {
			if got := c.readDelivery().offset; got != offset {
				t.Fatalf("got offset %d, want %d", got, offset)
			}
		}
	}
}
