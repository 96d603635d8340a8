package protocol

import (
	"math"
	"slices"
	"strings"
	"testing"

	"runnel/amqp"
	"runnel/test/harness"
	"runnel/test/support/testenv"
)

type badFrameCase struct {
	name  string
	data  []byte
	codes []amqp.ReplyCode // several where the specification and RabbitMQ disagree
}

func codes(accepted ...amqp.ReplyCode) []amqp.ReplyCode { return accepted }

const bystanderStream = "bystander"

// runBadFrameCases sends each case on a connection of its own with channel 1
// open, and checks that only that connection suffers.
func runBadFrameCases(t *testing.T, tests []badFrameCase) {
	b := harness.StartBroker(t)
	bystander := b.DeclareStream(t, bystanderStream, nil).Consume("", nil)
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			c := b.ConnectRawTuned(t, amqp.ConnectionTuneOk{FrameMax: amqp.MinFrameMax})
			c.Write(test.data)
			c.ExpectConnectionClose(test.codes...)
		})
	}
	bystander.ExpectNoMore() // so no part of a bad publish was stored either
}

var publishMethod = harness.Frames(1, &amqp.BasicPublish{RoutingKey: []byte(bystanderStream)})

func TestMalformedFrameClosesOnlyItsConnection(t *testing.T) {
	t.Parallel()
	badEnd := harness.Frames(1, &amqp.BasicQos{})
	badEnd[len(badEnd)-1] = 0
	declareWith := func(args amqp.Table) []byte {
		return harness.Frames(1, &amqp.QueueDeclare{Queue: "q", Durable: true, Arguments: args})
	}
	var deep amqp.Table
	for range 400 {
		deep = amqp.Table{}.With("t", amqp.TableValue(deep))
	}
	const emptyBody = "\x00\x00\x00\x00\x00\x00\x00\x00"

	runBadFrameCases(t, []badFrameCase{
		{"wrong end octet", badEnd, codes(amqp.FrameError)},
		{"unknown frame type", harness.Frame(9, 1, ""), codes(amqp.FrameError)},
		{"text", []byte("GET / HTTP/1.1\r\n\r\n"), codes(amqp.FrameError)},
		{"heartbeat on a channel", harness.Frame(amqp.FrameHeartbeat, 1, ""), codes(amqp.FrameError, amqp.CommandInvalid, amqp.UnexpectedFrame)},
		{"empty method", harness.Frame(amqp.FrameMethod, 1, ""), codes(amqp.FrameError, amqp.SyntaxError)},
		{"unknown class", harness.Frame(amqp.FrameMethod, 1, "\x00\x63\x00\x0a"), codes(amqp.NotImplemented)},
		{"unknown method", harness.Frame(amqp.FrameMethod, 1, "\x00\x3c\x00\x63"), codes(amqp.NotImplemented)},
		{"basic.qos cut short", harness.Frame(amqp.FrameMethod, 1, "\x00\x3c\x00\x0a\x00"), codes(amqp.SyntaxError)},
		{"basic.ack cut short", harness.Frame(amqp.FrameMethod, 1, "\x00\x3c\x00\x50\x00"), codes(amqp.SyntaxError)},
		{"routing key longer than its frame", harness.Frame(amqp.FrameMethod, 1, "\x00\x3c\x00\x28\x00\x00\x00\xffkey"), codes(amqp.SyntaxError)},
		{"unknown field type", declareWith(amqp.Table("\x01k?")), codes(amqp.SyntaxError)},
		{"string that claims 4 GiB", declareWith(amqp.Table("\x01kS\xff\xff\xff\xff")), codes(amqp.SyntaxError)},
		{"tables nested too deep", declareWith(deep), codes(amqp.SyntaxError)},
		{"malformed headers", harness.PublishStart(1, bystanderStream, amqp.Table("\x01k?"), 0), codes(amqp.SyntaxError)},
		{"content header cut short", slices.Concat(publishMethod, harness.Frame(amqp.FrameHeader, 1, "\x00\x3c")), codes(amqp.FrameError)},
		{"content header of another class", slices.Concat(publishMethod, harness.Frame(amqp.FrameHeader, 1, "\x00\x32\x00\x00"+emptyBody+"\x00\x00")), codes(amqp.FrameError, amqp.UnexpectedFrame)},
		{"property flag without its value", slices.Concat(publishMethod, harness.Frame(amqp.FrameHeader, 1, "\x00\x3c\x00\x00"+emptyBody+"\x80\x00")), codes(amqp.SyntaxError)},
	})
}

func TestOversizedFrameClosesOnlyItsConnection(t *testing.T) {
	t.Parallel()
	const tooLong = amqp.MinFrameMax + 1
	runBadFrameCases(t, []badFrameCase{
		{"claims 4 GiB", []byte("\x01\x00\x01\xff\xff\xff\xff"), codes(amqp.FrameError)},
		{"claims 1 GiB", amqp.AppendFrameStart(nil, amqp.FrameMethod, 1, 1<<30), codes(amqp.FrameError)},
		{"nine bytes over frame_max", slices.Concat(harness.PublishStart(1, bystanderStream, nil, tooLong), harness.Frame(amqp.FrameBody, 1, strings.Repeat("x", tooLong))), codes(amqp.FrameError)},
		{"body longer than announced", slices.Concat(harness.PublishStart(1, bystanderStream, nil, 3), harness.Frame(amqp.FrameBody, 1, "four")), codes(amqp.FrameError, amqp.UnexpectedFrame)},
		{"body size beyond int64", harness.PublishStart(1, bystanderStream, nil, math.MaxUint64), codes(amqp.FrameError)},
	})
}

func TestFrameOutOfOrderClosesOnlyItsConnection(t *testing.T) {
	t.Parallel()
	header := (&amqp.ContentHeader{BodySize: 4}).Append(nil, 1)
	body := harness.Frame(amqp.FrameBody, 1, "ab")
	qos := harness.Frames(1, &amqp.BasicQos{})
	runBadFrameCases(t, []badFrameCase{
		{"header without a publish", header, codes(amqp.UnexpectedFrame)},
		{"body without a publish", body, codes(amqp.UnexpectedFrame)},
		{"body without a header", slices.Concat(publishMethod, body), codes(amqp.UnexpectedFrame)},
		{"two headers", slices.Concat(publishMethod, header, header), codes(amqp.UnexpectedFrame)},
		{"method instead of a header", slices.Concat(publishMethod, qos), codes(amqp.UnexpectedFrame)},
		{"method within a body", slices.Concat(publishMethod, header, body, qos), codes(amqp.UnexpectedFrame)},
		{"publish within a body", slices.Concat(publishMethod, header, body, publishMethod), codes(amqp.UnexpectedFrame)},
		{"body on channel 0", harness.Frame(amqp.FrameBody, 0, "ab"), codes(amqp.ChannelError, amqp.UnexpectedFrame)},
		{"method on a channel that is not open", harness.Frames(2, &amqp.BasicQos{}), codes(amqp.ChannelError)},
		{"channel opened twice", harness.Frames(1, &amqp.ChannelOpen{}), codes(amqp.ChannelError)},
		{"channel 0 opened", harness.Frames(0, &amqp.ChannelOpen{}), codes(amqp.CommandInvalid, amqp.ChannelError)},
		{"connection method on a channel", harness.Frames(1, &amqp.ConnectionOpen{VirtualHost: "/"}), codes(amqp.CommandInvalid, amqp.ChannelError)},
		{"connection opened twice", harness.Frames(0, &amqp.ConnectionOpen{VirtualHost: "/"}), codes(amqp.CommandInvalid, amqp.ChannelError)},
		{"method that only a broker sends", harness.Frames(1, &amqp.QueueDeclareOk{}), codes(amqp.CommandInvalid, amqp.NotImplemented)},
	})
}

func TestPublishesBeforeABadFrameAreKept(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)
	s := b.NewStream(t, nil)
	c := b.ConnectRaw(t)
	c.Write(slices.Concat(harness.PublishFrames(s.Name, nil, []byte("sound")), harness.Frame(9, 1, "")))
	c.ExpectConnectionClose(amqp.FrameError)
	if got := testenv.Receive(t, "a delivery", s.Consume("", nil).Deliveries).Body; string(got) != "sound" {
		t.Fatalf("got body %q, want %q", got, "sound")
	}
}
