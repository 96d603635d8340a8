package test

import (
	"slices"
	"strings"
	"testing"

	"github.com/rabbitmq/amqp091-go"

	"runnel/amqp"
)

// expectChannelClose expects a reply code and a text that matches every pattern.
func (c *rawClient) expectChannelClose(code amqp.ReplyCode, patterns ...string) {
	c.t.Helper()
	var reply amqp.ChannelClose
	c.expect(&reply)
	if reply.Code != code || !matchesAll(reply.Text, patterns) {
		c.t.Fatalf("got %d %q, want %d and a text that matches all of %q", reply.Code, reply.Text, code, patterns)
	}
}

func (c *rawClient) expectConnectionRefusal(code amqp.ReplyCode, patterns ...string) {
	c.t.Helper()
	var reply amqp.ConnectionClose
	c.expect(&reply)
	if reply.Code != code || !matchesAll(reply.Text, patterns) {
		c.t.Fatalf("got %d %q, want %d and a text that matches all of %q", reply.Code, reply.Text, code, patterns)
	}
	c.send(0, &amqp.ConnectionCloseOk{})
	c.expectHangUp()
}

func TestOversizedMessageIsRefusedBeforeItsBody(t *testing.T) {
	t.Parallel()
	b := startBroker(t)
	s := b.newStream(t, nil)
	c := b.connectRaw(t)
	c.write(publishStart(1, s.name, nil, 128*mib+1))
	c.expectChannelClose(amqp.PreconditionFailed, "134217729", `limits\.max_message_size`)
	s.expectCount(0)
}

func TestPropertiesLimit(t *testing.T) {
	t.Parallel()
	const limit = 127 * kib
	headersFor := func(propertyBytes int) amqp.Table {
		empty := amqp.BasicProperties{Headers: amqp.Table{}.With("h", amqp.String(""))}.Append(nil)
		return amqp.Table{}.With("h", amqp.String(strings.Repeat("x", propertyBytes-len(empty))))
	}
	b := startBroker(t)
	s := b.newStream(t, nil)
	c := b.connectRaw(t)
	c.write(slices.Concat(publishFrames(s.name, headersFor(limit), nil), publishFrames(s.name, headersFor(limit+1), nil)))
	c.expectChannelClose(amqp.PreconditionFailed, "properties", "130049", "130048")
	s.expectCount(1)

	// What was accepted still fits a frame once the offset is added.
	reader := b.connectRaw(t)
	reader.consume(s, "", nil)
	if got := reader.readDelivery().offset; got != 1 {
		t.Errorf("got offset %d, want 1", got)
	}
}

func TestTableDepthLimit(t *testing.T) {
	t.Parallel()
	nested := func(depth int) table {
		inner := table{}
		for range depth - 1 {
			inner = table{"t": inner}
		}
		return inner
	}
	s := startBroker(t).newStream(t, nil)
	s.sendHeaders(nested(32))
	reader := s.consume("", nil)
	reader.expect(1)

	c := s.broker.connect(t)
	must(t, c.Publish("", s.name, false, false, message{Headers: nested(33)}))
	c.expectClosed(amqp091.SyntaxError, "32 deep")
	reader.expectNoMore()
}

func TestQueueArgumentsLimit(t *testing.T) {
	t.Parallel()
	c := startBroker(t).connect(t)
	must(t, c.declare("modest", table{"note": strings.Repeat("x", 15*kib)}))
	c.expectRefusal(c.declare("wordy", table{"note": strings.Repeat("x", 16*kib)}), "arguments", "16384")
	c.expectNoQueue("wordy")
}

func TestConnectionLimit(t *testing.T) {
	t.Parallel()
	b := startBroker(t, "RUNNEL_LIMITS_MAX_CONNECTIONS=2")
	s := b.newStream(t, nil)
	second := b.connect(t)

	// A client past the limit gets only two seconds, so on a busy machine it may have to try again.
	var c *rawClient
	eventually(t, "a login past the limit", func() bool {
		c = b.dialRaw(t)
		_, _ = c.socket.Write(append([]byte(amqp.ProtocolHeader), // a failure shows in the reads
			frames(0, startOk("PLAIN", "\x00guest\x00guest"), &amqp.ConnectionTuneOk{}, &amqp.ConnectionOpen{VirtualHost: "/"})...))
		_, _ = c.nextFrame() // connection.start
		tune, err := c.nextFrame()
		return err == nil && tune.MethodID() == amqp.IDConnectionTune
	})
	c.expectConnectionRefusal(amqp.NotAllowed, `\b2 connections`, `limits\.max_connections`)
	b.awaitLine(t, `"level":"WARN"`, `limits\.max_connections`)

	// Those that say nothing are not kept waiting for a place either.
	var crowd []*rawClient
	for range 40 {
		crowd = append(crowd, b.dialRaw(t))
	}
	second.consume(s, "", nil).expectNoMore()
	for _, c := range crowd {
		c.expectHangUp()
	}
	must(t, second.conn.Close())
	b.awaitRoomToConnect(t)
}

func TestChannelLimit(t *testing.T) {
	t.Parallel()
	b := startBroker(t, "RUNNEL_LIMITS_MAX_CHANNELS=3")
	if got := b.connect(t).conn.Config.ChannelMax; got != 3 {
		t.Errorf("the library was told a channel_max of %d, want 3", got)
	}
	c := b.connectRaw(t)
	c.call(3, &amqp.ChannelOpen{}, &amqp.ChannelOpenOk{})
	c.call(65535, &amqp.ChannelOpen{}, &amqp.ChannelOpenOk{})
	c.send(2, &amqp.ChannelOpen{})
	c.expectConnectionRefusal(amqp.NotAllowed, "channel_max of 3")
}

func TestConsumerLimit(t *testing.T) {
	t.Parallel()
	for name, leave := range map[string]func(*consumer){
		"cancel":        func(c *consumer) { must(c.t, c.Cancel("leaver", false)) },
		"channel close": func(c *consumer) { must(c.t, c.Close()) },
		"hang-up":       (*consumer).drop,
		"delete":        func(c *consumer) { c.stream.delete() },
	} {
		parallel(t, "a place is freed by "+name, func(t *testing.T) {
			b := startBroker(t, "RUNNEL_LIMITS_MAX_CONSUMERS=2")
			s, other := b.newStream(t, nil), b.newStream(t, nil)
			s.expectConsumeRefused("", from("nonsense"), offsetKey) // which must not keep a place
			s.consume("", nil)
			leaver := other.consume("leaver", nil)
			s.expectConsumeRefused("", nil, `\b2 consumers`, `limits\.max_consumers`)

			leave(leaver)
			c := b.connect(t)
			eventually(t, "room for a consumer", func() bool {
				_, err := c.newChannel().Consume(s.name, "", false, false, false, false, nil)
				return err == nil
			})
			s.expectConsumeRefused("", nil, `limits\.max_consumers`)
		})
	}
}

func TestQueueLimit(t *testing.T) {
	t.Parallel()
	b := startBroker(t, "RUNNEL_LIMITS_MAX_QUEUES=2")
	first, second := b.newStream(t, nil), b.newStream(t, nil)
	b.restart()
	c := b.connect(t)
	must(t, c.declare(first.name, nil))
	c.expectRefusal(c.declare("third", nil), "third", `\b2 queues`, `limits\.max_queues`)
	second.delete()
	must(t, c.newChannel().declare("third", nil))

	// Lowering the limit takes no queue away.
	b.env = append(b.env, "RUNNEL_LIMITS_MAX_QUEUES=1")
	b.restart()
	first.publish(1)
	b.declareStream(t, "third", nil).publish(1)
}

func TestExchangeAndBindingLimits(t *testing.T) {
	t.Parallel()
	c := startBroker(t, "RUNNEL_LIMITS_MAX_EXCHANGES=1", "RUNNEL_LIMITS_MAX_BINDINGS=2").confirming(t)
	e := c.newExchange("direct")
	q := e.boundQueue("a", "b")
	e.bind(q, "a", nil)
	side := c.newChannel()
	side.expectRefusal(side.QueueBind(q.name, "c", e.name, false, nil), `\b2 bindings`, `limits\.max_bindings`)
	side = c.newChannel()
	side.expectRefusal(side.declareExchange("second", "direct", exchangeFlags{}, nil), "second", `limits\.max_exchanges`)

	e.remove()
	c.newExchange("direct").boundQueue("c", "d")
}

func TestFilterLimit(t *testing.T) {
	t.Parallel()
	s := startBroker(t, "RUNNEL_LIMITS_MAX_FILTER_TERMS=3").newStream(t, nil)
	s.sendHeaders(table{"x-stream-filter-value": "c"})
	s.consume("", table{"x-stream-filter": "a,b,c"}).expect(1)
	s.expectConsumeRefused("", table{"x-stream-filter": "a,b,c,d"}, "at most 3", `limits\.max_filter_terms`)
}

func TestHeartbeatsDoNotExtendTheHandshake(t *testing.T) {
	t.Parallel()
	b := startBroker(t, "RUNNEL_LIMITS_HANDSHAKE_TIMEOUT=300ms")
	c := b.dialRaw(t)
	c.write([]byte(amqp.ProtocolHeader))
	eventually(t, "the broker to hang up", func() bool {
		_, err := c.socket.Write(amqp.AppendHeartbeat(nil))
		return isHangUp(err)
	})
	b.awaitLine(t, `"level":"WARN"`, `limits\.handshake_timeout`)
}

func TestHalfReceivedMessagesShareOneLimit(t *testing.T) {
	t.Parallel()
	const size = 4 * mib
	b := startBroker(t, "RUNNEL_LIMITS_MAX_MESSAGE_SIZE=4MiB", "RUNNEL_LIMITS_MAX_INCOMING_BYTES=7MiB")
	s := b.newStream(t, nil)
	// sendMost sends all but the last byte on channel 2, which leaves channel 1 for round trips.
	sendMost := func() *rawClient {
		c := b.connectRaw(t)
		c.call(2, &amqp.ChannelOpen{}, &amqp.ChannelOpenOk{})
		// Frames this small never count before they are whole, so it is the channel that closes.
		c.write(amqp.AppendBody(publishStart(2, s.name, nil, size), 2, make([]byte, size-1), amqp.MinFrameMax))
		return c
	}
	holder := sendMost()
	holder.roundTrip()
	sendMost().expectChannelClose(amqp.ContentTooLarge, "7 MiB", `limits\.max_incoming_bytes`, "try again")
	s.publishSized(1, mib)

	// The room comes back when a message is finished, and when its publisher goes.
	holder.write(frame(amqp.FrameBody, 2, "x"))
	holder.roundTrip()
	quitter := sendMost()
	quitter.roundTrip()
	quitter.reset()
	eventually(t, "room for a whole message", func() bool {
		c := sendMost()
		c.send(1, &amqp.BasicQos{})
		return c.readMethod().ID() == amqp.IDBasicQosOk
	})
	s.expectCount(2)
}

func TestHalfReceivedFramesCountTowardsTheLimit(t *testing.T) {
	t.Parallel()
	b := startBroker(t, "RUNNEL_LIMITS_MAX_MESSAGE_SIZE=128KiB", "RUNNEL_LIMITS_MAX_INCOMING_BYTES=1MiB")
	s := b.newStream(t, nil)
	whole := amqp.AppendBody(publishStart(1, s.name, nil, 120*kib), 1, make([]byte, 120*kib), defaultFrameMax)
	for range 12 {
		b.connectRaw(t).write(whole[:len(whole)-1])
	}
	b.awaitLine(t, "closing a connection", "RESOURCE_ERROR", `limits\.max_incoming_bytes`)
	s.consume("", nil).expectNoMore()
}

func TestRoundRobinOverManyStreamsIsConfirmedAndKept(t *testing.T) {
	t.Parallel()
	b := startBroker(t, "RUNNEL_STORAGE_MAX_OPEN_FILES=32")
	set := b.newAudited(t, 100, 200, nil)
	load := set.startFlood(100)
	load.awaitAcks(1000)
	b.kill()
	load.end()
	load.expectNoNacks()
	b.start()
	set.audit()
}
