package protocol

import (
	"testing"

	"runnel/amqp"
	"runnel/test/harness"
)

func TestConsumerThatStopsReadingHoldsUpNobody(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)
	s := b.NewStream(t, nil)
	s.PublishBacklog()
	b.ConnectRaw(t).Stall(s, "stalled")

	c := s.Consume("", nil)
	c.ExpectRest(1)
	s.Purge()
	c.ExpectNoMore()
	s.Delete()
	b.ExpectServing(t)
	b.Stop()
}

func TestStalledConsumerGoesOnWhereItStopped(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)
	s := b.NewStream(t, nil)
	s.PublishBacklog()
	stalled := b.ConnectRaw(t).Stall(s, "")
	s.Consume("", nil).ExpectRest(1)

	for offset := int64(2); offset <= int64(s.Published); offset++ {
		if got := stalled.ReadDelivery().Offset; got != offset {
			t.Fatalf("got offset %d, want %d", got, offset)
		}
	}
}

func TestPublisherThatStopsMidMessageHoldsUpNobody(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)
	s := b.NewStream(t, nil)
	whole := harness.PublishFrames(s.Name, nil, harness.Noise(100*harness.KiB))
	var stuck []*harness.RawClient
	for _, sent := range []int{3, len(harness.PublishStart(1, s.Name, nil, 0)), len(whole) / 2, len(whole) - 1} {
		c := b.ConnectRaw(t)
		c.Write(whole[:sent])
		stuck = append(stuck, c)
	}
	reader := s.Consume("", nil)
	reader.ExpectNoMore()

	// Nor is half a message stored when its publisher goes.
	for _, c := range stuck {
		must(t, c.Socket.CloseWrite())
		c.ExpectHangUp()
	}
	reader.ExpectNoMore()
}

func TestPublisherThatReadsNoRepliesHoldsUpNobody(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)
	s := b.NewStream(t, nil)
	deaf := b.ConnectRaw(t)
	deaf.Call(1, &amqp.ConfirmSelect{}, &amqp.ConfirmSelectOk{})
	// Each of these comes back whole, until the socket is full both ways.
	returned := amqp.AppendBody(
		(&amqp.ContentHeader{BodySize: 64 * harness.KiB}).Append(harness.Frames(1, &amqp.BasicPublish{RoutingKey: []byte("nowhere"), Mandatory: true}), 1),
		1, harness.Noise(64*harness.KiB), harness.DefaultFrameMax)
	deaf.WriteUntilBlocked(returned)

	s.Consume("", nil).ExpectNoMore()
	b.Stop()
}

func TestConfirmsKeepComingDuringManyReplays(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)
	s := b.NewStream(t, nil)
	s.PublishBacklog()
	var replays []*harness.RawClient
	for range 13 {
		c := b.ConnectRaw(t)
		c.Call(1, &amqp.BasicQos{PrefetchCount: 65535}, &amqp.BasicQosOk{})
		c.Consume(s, "", nil)
		replays = append(replays, c)
	}
	for offset := int64(1); offset <= 40; offset++ {
		s.Publish(1)
		for _, c := range replays {
			if got := c.ReadDelivery().Offset; got != offset {
				t.Fatalf("got offset %d, want %d", got, offset)
			}
		}
	}
}
