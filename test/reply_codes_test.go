package test

import (
	"bytes"
	"strings"
	"testing"

	"github.com/rabbitmq/amqp091-go"

	"runnel/amqp"
)

func TestChannelErrorsCloseOnlyTheirChannel(t *testing.T) {
	t.Parallel()
	b := startBroker(t, "RUNNEL_LIMITS_MAX_MESSAGE_SIZE=64KiB")
	for _, test := range []struct {
		name    string
		provoke func(c *client, stream string) // the error is read from the channel's close
		code    int
		mention string
	}{
		{"consume from a missing queue", func(c *client, _ string) {
			_, _ = c.Consume("missing", "", false, false, false, false, nil)
		}, amqp091.NotFound, "^NOT_FOUND - .*missing"},
		{"get from a missing queue", func(c *client, _ string) {
			_, _, _ = c.Get("missing", false)
		}, amqp091.NotFound, "^NOT_FOUND - .*missing"},
		{"purge a missing queue", func(c *client, _ string) {
			_, _ = c.QueuePurge("missing", false)
		}, amqp091.NotFound, "^NOT_FOUND - .*missing"},
		{"publish to a missing exchange", func(c *client, stream string) {
			_ = c.Publish("missing", stream, false, false, message{Body: noise(kib)})
		}, amqp091.NotFound, "^NOT_FOUND - .*missing"},
		{"declare a reserved name", func(c *client, _ string) {
			_ = c.declare("amq.mine", nil)
		}, amqp091.AccessRefused, "^ACCESS_REFUSED - .*amq.mine"},
		{"publish too large a message", func(c *client, stream string) {
			_ = c.Publish("", stream, false, false, message{Body: noise(64*kib + 1)})
		}, amqp091.PreconditionFailed, "^PRECONDITION_FAILED - .*(65537|65536|64 ?KiB)"},
	} {
		parallel(t, test.name, func(t *testing.T) {
			s := b.newStream(t, nil)
			sibling := s.consume("", nil)
			c := sibling.newChannel()
			test.provoke(c, s.name)
			c.expectClosed(test.code, test.mention)
			s.publishSized(1, 64*kib)
			sibling.expect(1)
		})
	}
}

func TestImmediatePublishIsNotImplemented(t *testing.T) {
	t.Parallel()
	s := startBroker(t).newStream(t, nil)
	must(t, s.client().Publish("", s.name, false, true, message{}))
	s.client().expectClosed(amqp091.NotImplemented, "immediate")
}

func TestClosedChannelIgnoresFramesUntilCloseOk(t *testing.T) {
	t.Parallel()
	b := startBroker(t)
	s := b.newStream(t, nil)
	c := b.connectRaw(t)
	// A client goes on sending until the close reaches it.
	c.send(1, &amqp.QueuePurge{Queue: "missing"})
	c.write(publishFrames(s.name, nil, []byte("too late")))
	c.send(1, &amqp.QueueDelete{Queue: s.name})
	var closed amqp.ChannelClose
	c.expect(&closed)
	if closed.Code != amqp.NotFound || closed.Cause != amqp.IDQueuePurge {
		t.Errorf("got %+v, want 404 caused by queue.purge", closed)
	}

	c.send(1, &amqp.ChannelCloseOk{})
	c.call(1, &amqp.ChannelOpen{}, &amqp.ChannelOpenOk{})
	s.consume("", nil).expectNoMore()
}

func TestClosesThatCrossAreBothAnswered(t *testing.T) {
	t.Parallel()
	c := startBroker(t).connectRaw(t)
	c.write(frames(1, &amqp.QueuePurge{Queue: "missing"}, &amqp.ChannelClose{Code: amqp.ReplySuccess}))
	c.expect(&amqp.ChannelClose{})
	c.call(1, &amqp.ChannelCloseOk{}, &amqp.ChannelCloseOk{})
	c.call(1, &amqp.ChannelOpen{}, &amqp.ChannelOpenOk{})
}

func TestBrokerChoosesTagsThatAreNotTracked(t *testing.T) {
	t.Parallel()
	b := startBroker(t)
	s := b.newStream(t, nil)
	c := b.connectRaw(t)
	var first, second amqp.BasicConsumeOk
	c.call(1, &amqp.BasicConsume{Queue: s.name}, &first)
	c.call(1, &amqp.BasicConsume{Queue: s.name}, &second)
	if !strings.HasPrefix(first.ConsumerTag, "amq.ctag-") || first == second {
		t.Fatalf("got tags %q and %q, want two different amq.ctag-…", first.ConsumerTag, second.ConsumerTag)
	}

	s.publish(1)
	c.readDelivery()
	c.readDelivery()
	c.send(1, &amqp.BasicAck{DeliveryTag: 2, Multiple: true})
	c.roundTrip()
	s.consume(first.ConsumerTag, flagged(nil)).expect(1)
}

func TestFramesMayArriveInAnyPiecesAndInterleaved(t *testing.T) {
	t.Parallel()
	b := startBroker(t)
	s := b.newStream(t, nil)
	c := b.connectRaw(t)
	c.call(2, &amqp.ChannelOpen{}, &amqp.ChannelOpenOk{})
	for _, piece := range [][]byte{
		publishStart(1, s.name, nil, 6), frame(amqp.FrameBody, 1, "out"),
		publishStart(2, s.name, nil, 5), amqp.AppendHeartbeat(nil), frame(amqp.FrameBody, 2, "inner"),
		frame(amqp.FrameBody, 1, "er!"),
	} {
		for _, octet := range piece {
			c.write([]byte{octet})
		}
	}

	c.consume(s, "", nil)
	for _, want := range []string{"inner", "outer!"} {
		if got := c.readDelivery().body; !bytes.Equal(got, []byte(want)) {
			t.Errorf("got body %q, want %q", got, want)
		}
	}
}
