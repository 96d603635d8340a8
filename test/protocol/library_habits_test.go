package protocol

import (
	"bytes"
	"testing"

	"runnel/amqp"
	"runnel/test/harness"
	"runnel/test/support/testenv"
)

// AMQPStorm and rabbitpy cut a body into pieces of frame_max bytes.
func TestBodyFramesMayLeaveTheirOverheadOutOfFrameMax(t *testing.T) {
	t.Parallel()
	b := harness.AnyBroker(t)
	q, c := b.Confirming(t).NewQueue(nil), b.ConnectRaw(t)
	s := q.Subscribe(q)
	for _, size := range []int{harness.DefaultFrameMax - 7, harness.DefaultFrameMax, 3*harness.DefaultFrameMax + 1} {
		body := harness.Noise(size)
		c.Write(amqp.AppendBody(harness.PublishStart(1, q.Name, nil, uint64(size)), 1, body, harness.DefaultFrameMax+amqp.FrameOverhead))
		c.RoundTrip()
		if !bytes.Equal(testenv.Receive(t, "a delivery", s.Deliveries).Body, body) {
			t.Errorf("a body of %d bytes changed", size)
		}
	}
	c.Write(amqp.AppendFrameStart(harness.PublishStart(1, q.Name, nil, harness.MiB), amqp.FrameBody, 1, harness.DefaultFrameMax+1))
	expectConnectionRefusal(c, amqp.FrameError, "131072|frame_too_large")
}

// aio-pika takes the number after the highest that is open.
func TestChannelMaxCountsOnlyOpenChannels(t *testing.T) {
	t.Parallel()
	c := harness.AnyBroker(t).ConnectRawTuned(t, amqp.ConnectionTuneOk{ChannelMax: 3})
	for id := uint16(2); id < 10; id++ {
		c.Call(id, &amqp.ChannelOpen{}, &amqp.ChannelOpenOk{})
		c.Call(id-1, &amqp.ChannelClose{Code: amqp.ReplySuccess}, &amqp.ChannelCloseOk{})
	}
}

func TestUpdateSecretIsAnsweredAndChangesNoPassword(t *testing.T) {
	t.Parallel()
	b := harness.AnyBroker(t)
	c := b.Confirming(t)
	must(t, c.Conn.UpdateSecret("another", "renewal"))
	c.NewQueue(nil).Put("a").Drain("a")
	b.Connect(t)
}

func TestOlderLibraryMayAnnounce09AndAskForATicket(t *testing.T) {
	t.Parallel()
	c := harness.AnyBroker(t).DialRaw(t)
	c.Write([]byte("AMQP\x01\x01\x00\x09"))
	c.Expect(&amqp.ConnectionStart{})
	c.Send(0, new(amqp.ConnectionTuneOk(c.LogIn())))
	c.Call(0, &amqp.ConnectionOpen{VirtualHost: "/"}, &amqp.ConnectionOpenOk{})
	c.Call(1, &amqp.ChannelOpen{}, &amqp.ChannelOpenOk{})
	var granted amqp.AccessRequestOk
	c.Call(1, &amqp.AccessRequest{Realm: "/data", Active: true, Write: true, Read: true}, &granted)
	declare := harness.Frames(1, &amqp.QueueDeclare{Exclusive: true})
	declare[12] = byte(granted.Ticket) // the reserved field
	c.Write(declare)
	c.Expect(&amqp.QueueDeclareOk{})
}
