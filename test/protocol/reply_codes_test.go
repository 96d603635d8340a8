package protocol

import (
	"bytes"
	"strings"
	"testing"

	"github.com/rabbitmq/amqp091-go"

	"runnel/amqp"
	"runnel/test/harness"
)

func TestChannelErrorsCloseOnlyTheirChannel(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t, "RUNNEL_LIMITS_MAX_MESSAGE_SIZE=64KiB")
	for _, test := range []struct {
		name    string
		provoke func(c *harness.Client, stream string) // the error is read from the channel's close
		code    int
		mention string
	}{
		{"consume from a missing queue", func(c *harness.Client, _ string) {
			_, _ = c.Consume("missing", "", false, false, false, false, nil)
		}, amqp091.NotFound, "^NOT_FOUND - .*missing"},
		{"get from a missing queue", func(c *harness.Client, _ string) {
			_, _, _ = c.Get("missing", false)
		}, amqp091.NotFound, "^NOT_FOUND - .*missing"},
		{"purge a missing queue", func(c *harness.Client, _ string) {
			_, _ = c.QueuePurge("missing", false)
		}, amqp091.NotFound, "^NOT_FOUND - .*missing"},
		{"publish to a missing exchange", func(c *harness.Client, stream string) {
			_ = c.Publish("missing", stream, false, false, message{Body: harness.Noise(harness.KiB)})
		}, amqp091.NotFound, "^NOT_FOUND - .*missing"},
		{"declare a reserved name", func(c *harness.Client, _ string) {
			_ = c.DeclareStream("amq.mine", nil)
		}, amqp091.AccessRefused, "^ACCESS_REFUSED - .*amq.mine"},
		{"publish too large a message", func(c *harness.Client, stream string) {
			_ = c.Publish("", stream, false, false, message{Body: harness.Noise(64*harness.KiB + 1)})
		}, amqp091.PreconditionFailed, "^PRECONDITION_FAILED - .*(65537|65536|64 ?KiB)"},
	} {
		harness.Parallel(t, test.name, func(t *testing.T) {
			s := b.NewStream(t, nil)
			sibling := s.Consume("", nil)
			c := sibling.NewChannel()
			test.provoke(c, s.Name)
			c.ExpectClosed(test.code, test.mention)
			s.PublishSized(1, 64*harness.KiB)
			sibling.Expect(1)
		})
	}
}

func TestImmediatePublishIsNotImplemented(t *testing.T) {
	t.Parallel()
	s := harness.StartBroker(t).NewStream(t, nil)
	must(t, s.Client().Publish("", s.Name, false, true, message{}))
	s.Client().ExpectClosed(amqp091.NotImplemented, "immediate")
}

func TestClosedChannelIgnoresFramesUntilCloseOk(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)
	s := b.NewStream(t, nil)
	c := b.ConnectRaw(t)
	// A client goes on sending until the close reaches it.
	c.Send(1, &amqp.QueuePurge{Queue: "missing"})
	c.Write(harness.PublishFrames(s.Name, nil, []byte("too late")))
	c.Send(1, &amqp.QueueDelete{Queue: s.Name})
	var closed amqp.ChannelClose
	c.Expect(&closed)
	if closed.Code != amqp.NotFound || closed.Cause != amqp.IDQueuePurge {
		t.Errorf("got %+v, want 404 caused by queue.purge", closed)
	}

	c.Send(1, &amqp.ChannelCloseOk{})
	c.Call(1, &amqp.ChannelOpen{}, &amqp.ChannelOpenOk{})
	s.Consume("", nil).ExpectNoMore()
}

func TestClosesThatCrossAreBothAnswered(t *testing.T) {
	t.Parallel()
	c := harness.StartBroker(t).ConnectRaw(t)
	c.Write(harness.Frames(1, &amqp.QueuePurge{Queue: "missing"}, &amqp.ChannelClose{Code: amqp.ReplySuccess}))
	c.Expect(&amqp.ChannelClose{})
	c.Call(1, &amqp.ChannelCloseOk{}, &amqp.ChannelCloseOk{})
	c.Call(1, &amqp.ChannelOpen{}, &amqp.ChannelOpenOk{})
}

func TestBrokerChoosesTagsThatAreNotTracked(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)
	s := b.NewStream(t, nil)
	c := b.ConnectRaw(t)
	var first, second amqp.BasicConsumeOk
	c.Call(1, &amqp.BasicConsume{Queue: s.Name}, &first)
	c.Call(1, &amqp.BasicConsume{Queue: s.Name}, &second)
	if !strings.HasPrefix(first.ConsumerTag, "amq.ctag-") || first == second {
		t.Fatalf("got tags %q and %q, want two different amq.ctag-…", first.ConsumerTag, second.ConsumerTag)
	}

	s.Publish(1)
	c.ReadDelivery()
	c.ReadDelivery()
	c.Send(1, &amqp.BasicAck{DeliveryTag: 2, Multiple: true})
	c.RoundTrip()
	s.Consume(first.ConsumerTag, harness.Flagged(nil)).Expect(1)
}

func TestFramesMayArriveInAnyPiecesAndInterleaved(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)
	s := b.NewStream(t, nil)
	c := b.ConnectRaw(t)
	c.Call(2, &amqp.ChannelOpen{}, &amqp.ChannelOpenOk{})
	for _, piece := range [][]byte{
		harness.PublishStart(1, s.Name, nil, 6), harness.Frame(amqp.FrameBody, 1, "out"),
		harness.PublishStart(2, s.Name, nil, 5), amqp.AppendHeartbeat(nil), harness.Frame(amqp.FrameBody, 2, "inner"),
		harness.Frame(amqp.FrameBody, 1, "er!"),
	} {
		for _, octet := range piece {
			c.Write([]byte{octet})
		}
	}

	c.Consume(s, "", nil)
	for _, want := range []string{"inner", "outer!"} {
		if got := c.ReadDelivery().Body; !bytes.Equal(got, []byte(want)) {
			t.Errorf("got body %q, want %q", got, want)
		}
	}
}
