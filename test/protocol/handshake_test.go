package protocol

import (
	"bytes"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"runnel/amqp"
	"runnel/test/harness"
	"runnel/test/support/testenv"
)

func TestBrokerOffersTheUsualMechanismsAndLimits(t *testing.T) {
	t.Parallel()
	c := harness.StartBroker(t).DialRaw(t)
	start := c.Greet()
	if start.VersionMajor != 0 || start.VersionMinor != 9 || !harness.MatchesAll(start.Mechanisms, []string{`\bPLAIN\b`, `\bAMQPLAIN\b`}) {
		t.Errorf("got version %d-%d and mechanisms %q", start.VersionMajor, start.VersionMinor, start.Mechanisms)
	}
	if got, want := c.LogIn(), (amqp.ConnectionTune{ChannelMax: 2047, FrameMax: harness.DefaultFrameMax, Heartbeat: 60}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestBrokerAnnouncesWhatLibrariesCheckFor(t *testing.T) {
	t.Parallel()
	properties := harness.StartBroker(t).Connect(t).Conn.Properties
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
	b := harness.StartBroker(t)
	for _, login := range []amqp091.Authentication{
		&amqp091.PlainAuth{Username: "guest", Password: "guest"},
		&amqp091.AMQPlainAuth{Username: "guest", Password: "guest"},
	} {
		c, err := b.Dial(t, amqp091.Config{SASL: []amqp091.Authentication{login}})
		must(t, err)
		must(t, c.DeclareStream(login.Mechanism(), nil))
	}
}

func TestBadLoginIsRefused(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)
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
			c := b.DialRaw(t)
			c.Greet()
			c.Send(0, harness.StartOk(test.mechanism, test.response))
			c.ExpectConnectionClose(amqp.AccessRefused)
		})
	}
	b.ExpectServing(t)
	if strings.Contains(b.Text(), wrongPassword) {
		t.Error("the log shows a password")
	}
}

func TestLibraryReportsAWrongPasswordAndAnUnknownVhost(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)
	_, err := b.Dial(t, amqp091.Config{SASL: []amqp091.Authentication{&amqp091.PlainAuth{Username: "guest", Password: "wrong"}}})
	harness.ExpectError(t, err, amqp091.AccessRefused, "password|login")
	_, err = b.Dial(t, amqp091.Config{Vhost: "elsewhere"})
	harness.ExpectError(t, err, amqp091.NotAllowed, "elsewhere")
}

func TestWrongProtocolHeaderGetsTheRightOne(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)
	for name, header := range map[string]string{
		"AMQP 1.0":  "AMQP\x00\x01\x00\x00",
		"AMQP 0-10": "AMQP\x01\x01\x00\x0a",
		"HTTP":      "GET / HTTP/1.1\r\nHost: localhost\r\n\r\n",
	} {
		harness.Parallel(t, name, func(t *testing.T) {
			c := b.DialRaw(t)
			c.Write([]byte(header))
			must(t, c.Socket.SetReadDeadline(time.Now().Add(testenv.Patience)))
			answer, err := io.ReadAll(c.Socket)
			if string(answer) != amqp.ProtocolHeader || err != nil && !harness.IsHangUp(err) {
				t.Fatalf("got %q and error %v, want %q and the socket closed", answer, err, amqp.ProtocolHeader)
			}
		})
	}
}

func TestHandshakeOutOfOrderIsRefused(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)
	s := b.NewStream(t, nil)
	for name, early := range map[string][]byte{
		"connection.open": harness.Frames(0, &amqp.ConnectionOpen{VirtualHost: "/"}),
		"channel.open":    harness.Frames(1, &amqp.ChannelOpen{}),
		"basic.publish":   harness.PublishFrames(s.Name, nil, []byte("uninvited")),
	} {
		t.Run(name+" before the login", func(t *testing.T) {
			c := b.DialRaw(t)
			c.Greet()
			c.Write(early)
			c.ExpectConnectionClose(amqp.CommandInvalid, amqp.ChannelError, amqp.UnexpectedFrame)
		})
	}
	s.Consume("", nil).ExpectNoMore()
}

func TestLimitsOutsideTheOfferAreRefused(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)
	for name, limits := range map[string]amqp.ConnectionTuneOk{
		"frame_max too small":   {ChannelMax: 2047, FrameMax: amqp.MinFrameMax - 1},
		"frame_max too large":   {ChannelMax: 2047, FrameMax: harness.DefaultFrameMax + 1},
		"channel_max too large": {ChannelMax: 2048, FrameMax: harness.DefaultFrameMax},
	} {
		harness.Parallel(t, name, func(t *testing.T) {
			c := b.DialRaw(t)
			c.Greet()
			c.LogIn()
			c.Send(0, &limits)
			c.ExpectConnectionClose(amqp.NotAllowed)
		})
	}
}

func TestUnfinishedHandshakeIsDropped(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t, "RUNNEL_LIMITS_HANDSHAKE_TIMEOUT=200ms")
	silent, halfway := b.DialRaw(t), b.DialRaw(t)
	halfway.Write([]byte(amqp.ProtocolHeader[:4]))
	silent.ExpectHangUp()
	halfway.ExpectHangUp()
}

func TestSmallestFrameMaxCarriesALargeMessage(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)
	s := b.NewStream(t, nil)
	body := harness.Noise(harness.MiB)
	s.Send(message{Body: body})

	// This client fails on any frame over the limit.
	raw := b.ConnectRawTuned(t, amqp.ConnectionTuneOk{FrameMax: amqp.MinFrameMax})
	raw.Consume(s, "", nil)
	if !bytes.Equal(raw.ReadDelivery().Body, body) {
		t.Error("the body changed on its way out in small frames")
	}

	c, err := b.Dial(t, amqp091.Config{FrameSize: amqp.MinFrameMax})
	must(t, err)
	must(t, c.Publish("", s.Name, false, false, message{MessageId: "2", Body: body}))
	if !bytes.Equal(c.ConsumeStream(s, "", nil).Expect(1, 2).Body, body) {
		t.Error("the body changed on its way in and out in small frames")
	}
}

func TestHeadersTooLargeForAConsumersFrameMaxAreNotSent(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)
	s := b.NewStream(t, nil)
	s.SendHeaders(table{"large": strings.Repeat("h", 2*amqp.MinFrameMax)})

	// A content header cannot be split, so all that is left is to say so.
	c := b.ConnectRawTuned(t, amqp.ConnectionTuneOk{FrameMax: amqp.MinFrameMax})
	c.Consume(s, "", nil)
	if got := c.ReadMethod(); got.ID() != amqp.IDChannelClose && got.ID() != amqp.IDConnectionClose {
		t.Fatalf("got %v, want a close", got.ID())
	}
	s.Consume("", nil).Expect(1)
}

func TestAll2047ChannelsCanBeOpen(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)
	s := b.NewStream(t, nil)
	c := b.Connect(t)
	for range 2046 {
		c = c.NewChannel()
	}
	c.ConsumeStream(s, "", nil).ExpectNoMore()
}
