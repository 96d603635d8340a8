package test

import (
	"bytes"
	"testing"

	"runnel/amqp"
)

// AMQPStorm and rabbitpy cut a body into pieces of frame_max bytes.
func TestBodyFramesMayLeaveTheirOverheadOutOfFrameMax(t *testing.T) {
	t.Parallel()
	b := anyBroker(t)
	q, c := b.confirming(t).newQueue(nil), b.connectRaw(t)
	s := q.subscribe(q)
	for _, size := range []int{defaultFrameMax - 7, defaultFrameMax, 3*defaultFrameMax + 1} {
		body := noise(size)
		c.write(amqp.AppendBody(publishStart(1, q.name, nil, uint64(size)), 1, body, defaultFrameMax+amqp.FrameOverhead))
		c.roundTrip()
		if !bytes.Equal(receive(t, "a delivery", s.deliveries).Body, body) {
			t.Errorf("a body of %d bytes changed", size)
		}
	}
	c.write(amqp.AppendFrameStart(publishStart(1, q.name, nil, mib), amqp.FrameBody, 1, defaultFrameMax+1))
	c.expectConnectionRefusal(amqp.FrameError, "131072|frame_too_large")
}

// aio-pika takes the number after the highest that is open.
func TestChannelMaxCountsOnlyOpenChannels(t *testing.T) {
	t.Parallel()
	c := anyBroker(t).connectRawTuned(t, amqp.ConnectionTuneOk{ChannelMax: 3})
	for id := uint16(2); id < 10; id++ {
		c.call(id, &amqp.ChannelOpen{}, &amqp.ChannelOpenOk{})
		c.call(id-1, &amqp.ChannelClose{Code: amqp.ReplySuccess}, &amqp.ChannelCloseOk{})
	}
}

func TestUpdateSecretIsAnsweredAndChangesNoPassword(t *testing.T) {
	t.Parallel()
	b := anyBroker(t)
	c := b.confirming(t)
	must(t, c.conn.UpdateSecret("another", "renewal"))
	c.newQueue(nil).put("a").drain("a")
	b.connect(t)
}

func TestOlderLibraryMayAnnounce09AndAskForATicket(t *testing.T) {
	t.Parallel()
	c := anyBroker(t).dialRaw(t)
	c.write([]byte("AMQP\x01\x01\x00\x09"))
	c.expect(&amqp.ConnectionStart{})
	c.send(0, new(amqp.ConnectionTuneOk(c.logIn())))
	c.call(0, &amqp.ConnectionOpen{VirtualHost: "/"}, &amqp.ConnectionOpenOk{})
	c.call(1, &amqp.ChannelOpen{}, &amqp.ChannelOpenOk{})
	var granted amqp.AccessRequestOk
	c.call(1, &amqp.AccessRequest{Realm: "/data", Active: true, Write: true, Read: true}, &granted)
	declare := frames(1, &amqp.QueueDeclare{Exclusive: true})
	declare[12] = byte(granted.Ticket) // the reserved field
	c.write(declare)
	c.expect(&amqp.QueueDeclareOk{})
}
