package test

import (
	"bytes"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"runnel/amqp"
)

func TestBrokerOffersTheUsualMechanismsAndLimits(t *testing.T) {
	t.Parallel()
	c := startBroker(t).dialRaw(t)
	start := c.greet()
	if start.VersionMajor != 0 || start.VersionMinor != 9 || !matchesAll(start.Mechanisms, []string{`\bPLAIN\b`, `\bAMQPLAIN\b`}) {
		t.Errorf("got version %d-%d and mechanisms %q", start.VersionMajor, start.VersionMinor, start.Mechanisms)
	}
	if got, want := c.logIn(), (amqp.ConnectionTune{ChannelMax: 2047, FrameMax: defaultFrameMax, Heartbeat: 60}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestBrokerAnnouncesWhatLibrariesCheckFor(t *testing.T) {
	t.Parallel()
	properties := startBroker(t).connect(t).conn.Properties
	capabilities, _ := properties["capabilities"].(table)
	for _, name := range []string{"publisher_confirms", "basic.nack", "consumer_cancel_notify", "authentication_failure_close", "per_consumer_qos"} {
		if capabilities[name] != true {
			t.Errorf("capability %s is %v, want true", name, capabilities[name])
		}
	}
	if properties["product"] != "runnel" {
		t.Errorf("the product is %v, want runnel", properties["product"])
	}
}

func TestGuestLogsInByEitherMechanism(t *testing.T) {
	t.Parallel()
	b := startBroker(t)
	for _, login := range []amqp091.Authentication{
		&amqp091.PlainAuth{Username: "guest", Password: "guest"},
		&amqp091.AMQPlainAuth{Username: "guest", Password: "guest"},
	} {
		c, err := b.dial(t, amqp091.Config{SASL: []amqp091.Authentication{login}})
		must(t, err)
		must(t, c.declare(login.Mechanism(), nil))
	}
}

func TestBadLoginIsRefused(t *testing.T) {
	t.Parallel()
	b := startBroker(t)
	const wrongPassword = "not-the-password"
	guest := amqp.String("guest")
	for _, test := range []struct {
		name, mechanism, response string
	}{
		{"wrong password", "PLAIN", "\x00guest\x00" + wrongPassword},
		{"empty password", "PLAIN", "\x00guest\x00"},
		{"unknown user", "PLAIN", "\x00nobody\x00guest"},
		{"no separators", "PLAIN", "guest"},
		{"empty response", "PLAIN", ""},
		{"AMQPLAIN with a wrong password", "AMQPLAIN", string(amqp.Table{}.With("LOGIN", guest).With("PASSWORD", amqp.String(wrongPassword)))},
		{"AMQPLAIN without LOGIN", "AMQPLAIN", string(amqp.Table{}.With("PASSWORD", guest))},
		{"AMQPLAIN without PASSWORD", "AMQPLAIN", string(amqp.Table{}.With("LOGIN", guest))},
		{"AMQPLAIN with a number", "AMQPLAIN", string(amqp.Table{}.With("LOGIN", guest).With("PASSWORD", amqp.Int32(1)))},
		{"AMQPLAIN that is no table", "AMQPLAIN", "\x05LOGINS\xff\xff\xff\xff"},
		{"mechanism that was not offered", "EXTERNAL", "\x00guest\x00guest"},
	} {
		t.Run(test.name, func(t *testing.T) {
			c := b.dialRaw(t)
			c.greet()
			c.send(0, startOk(test.mechanism, test.response))
			c.expectConnectionClose(amqp.AccessRefused)
		})
	}
	b.expectServing(t)
	if strings.Contains(b.text(), wrongPassword) {
		t.Error("the log shows a password")
	}
}

func TestLibraryReportsAWrongPasswordAndAnUnknownVhost(t *testing.T) {
	t.Parallel()
	b := startBroker(t)
	_, err := b.dial(t, amqp091.Config{SASL: []amqp091.Authentication{&amqp091.PlainAuth{Username: "guest", Password: "wrong"}}})
	expectError(t, err, amqp091.AccessRefused, "password|login")
	_, err = b.dial(t, amqp091.Config{Vhost: "elsewhere"})
	expectError(t, err, amqp091.NotAllowed, "elsewhere")
}

func TestWrongProtocolHeaderGetsTheRightOne(t *testing.T) {
	t.Parallel()
	b := startBroker(t)
	for name, header := range map[string]string{
		"AMQP 1.0":  "AMQP\x00\x01\x00\x00",
		"AMQP 0-10": "AMQP\x01\x01\x00\x0a",
		"HTTP":      "GET / HTTP/1.1\r\nHost: localhost\r\n\r\n",
	} {
		parallel(t, name, func(t *testing.T) {
			c := b.dialRaw(t)
			c.write([]byte(header))
			must(t, c.socket.SetReadDeadline(time.Now().Add(patience)))
			answer, err := io.ReadAll(c.socket)
			if string(answer) != amqp.ProtocolHeader || err != nil && !isHangUp(err) {
				t.Fatalf("got %q and error %v, want %q and the socket closed", answer, err, amqp.ProtocolHeader)
			}
		})
	}
}

func TestHandshakeOutOfOrderIsRefused(t *testing.T) {
	t.Parallel()
	b := startBroker(t)
	s := b.newStream(t, nil)
	for name, early := range map[string][]byte{
		"connection.open": frames(0, &amqp.ConnectionOpen{VirtualHost: "/"}),
		"channel.open":    frames(1, &amqp.ChannelOpen{}),
		"basic.publish":   publishFrames(s.name, nil, []byte("uninvited")),
	} {
		t.Run(name+" before the login", func(t *testing.T) {
			c := b.dialRaw(t)
			c.greet()
			c.write(early)
			c.expectConnectionClose(amqp.CommandInvalid, amqp.ChannelError, amqp.UnexpectedFrame)
		})
	}
	s.consume("", nil).expectNoMore()
}

func TestLimitsOutsideTheOfferAreRefused(t *testing.T) {
	t.Parallel()
	b := startBroker(t)
	for name, limits := range map[string]amqp.ConnectionTuneOk{
		"frame_max too small":   {ChannelMax: 2047, FrameMax: amqp.MinFrameMax - 1},
		"frame_max too large":   {ChannelMax: 2047, FrameMax: defaultFrameMax + 1},
		"channel_max too large": {ChannelMax: 2048, FrameMax: defaultFrameMax},
	} {
		parallel(t, name, func(t *testing.T) {
			c := b.dialRaw(t)
			c.greet()
			c.logIn()
			c.send(0, &limits)
			c.expectConnectionClose(amqp.NotAllowed)
		})
	}
}

func TestUnfinishedHandshakeIsDropped(t *testing.T) {
	t.Parallel()
	b := startBroker(t, "RUNNEL_LIMITS_HANDSHAKE_TIMEOUT=200ms")
	silent, halfway := b.dialRaw(t), b.dialRaw(t)
	halfway.write([]byte(amqp.ProtocolHeader[:4]))
	silent.expectHangUp()
	halfway.expectHangUp()
}

func TestSmallestFrameMaxCarriesALargeMessage(t *testing.T) {
	t.Parallel()
	b := startBroker(t)
	s := b.newStream(t, nil)
	body := noise(mib)
	s.send(message{Body: body})

	// This client fails on any frame over the limit.
	raw := b.connectRawTuned(t, amqp.ConnectionTuneOk{FrameMax: amqp.MinFrameMax})
	raw.consume(s, "", nil)
	if !bytes.Equal(raw.readDelivery().body, body) {
		t.Error("the body changed on its way out in small frames")
	}

	c, err := b.dial(t, amqp091.Config{FrameSize: amqp.MinFrameMax})
	must(t, err)
	must(t, c.Publish("", s.name, false, false, message{MessageId: "2", Body: body}))
	if !bytes.Equal(c.consume(s, "", nil).expect(1, 2).Body, body) {
		t.Error("the body changed on its way in and out in small frames")
	}
}

func TestHeadersTooLargeForAConsumersFrameMaxAreNotSent(t *testing.T) {
	t.Parallel()
	b := startBroker(t)
	s := b.newStream(t, nil)
	s.sendHeaders(table{"large": strings.Repeat("h", 2*amqp.MinFrameMax)})

	// A content header cannot be split, so all that is left is to say so.
	c := b.connectRawTuned(t, amqp.ConnectionTuneOk{FrameMax: amqp.MinFrameMax})
	c.consume(s, "", nil)
	if got := c.readMethod(); got.ID() != amqp.IDChannelClose && got.ID() != amqp.IDConnectionClose {
		t.Fatalf("got %v, want a close", got.ID())
	}
	s.consume("", nil).expect(1)
}

func TestAll2047ChannelsCanBeOpen(t *testing.T) {
	t.Parallel()
	b := startBroker(t)
	s := b.newStream(t, nil)
	c := b.connect(t)
	for range 2046 {
		c = c.newChannel()
	}
	c.consume(s, "", nil).expectNoMore()
}
