package protocol

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/rabbitmq/amqp091-go"

	"runnel/amqp"
	"runnel/test/harness"
	"runnel/test/support/testenv"
)

// expectChannelClose expects a reply code and a text that matches every pattern.
func expectChannelClose(c *harness.RawClient, code amqp.ReplyCode, patterns ...string) {
	c.T.Helper()
	var reply amqp.ChannelClose
	c.Expect(&reply)
	if reply.Code != code || !harness.MatchesAll(reply.Text, patterns) {
		c.T.Fatalf("got %d %q, want %d and a text that matches all of %q", reply.Code, reply.Text, code, patterns)
	}
}

func expectConnectionRefusal(c *harness.RawClient, code amqp.ReplyCode, patterns ...string) {
	c.T.Helper()
	var reply amqp.ConnectionClose
	c.Expect(&reply)
	if reply.Code != code || !harness.MatchesAll(reply.Text, patterns) {
		c.T.Fatalf("got %d %q, want %d and a text that matches all of %q", reply.Code, reply.Text, code, patterns)
	}
	c.Send(0, &amqp.ConnectionCloseOk{})
	c.ExpectHangUp()
}

func TestOversizedMessageIsRefusedBeforeItsBody(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)
	s := b.NewStream(t, nil)
	c := b.ConnectRaw(t)
	c.Write(harness.PublishStart(1, s.Name, nil, 128*harness.MiB+1))
	expectChannelClose(c, amqp.PreconditionFailed, "134217729", `limits\.max_message_size`)
	s.ExpectCount(0)
}

func TestPropertiesLimit(t *testing.T) {
	t.Parallel()
	const limit = 127 * harness.KiB
	headersFor := func(propertyBytes int) amqp.Table {
		empty := amqp.BasicProperties{Headers: amqp.Table{}.With("h", amqp.String(""))}.Append(nil)
		return amqp.Table{}.With("h", amqp.String(strings.Repeat("x", propertyBytes-len(empty))))
	}
	b := harness.StartBroker(t)
	s := b.NewStream(t, nil)
	c := b.ConnectRaw(t)
	c.Write(slices.Concat(harness.PublishFrames(s.Name, headersFor(limit), nil), harness.PublishFrames(s.Name, headersFor(limit+1), nil)))
	expectChannelClose(c, amqp.PreconditionFailed, "properties", "130049", "130048")
	s.ExpectCount(1)

	// What was accepted still fits a frame once the offset is added.
	reader := b.ConnectRaw(t)
	reader.Consume(s, "", nil)
	if got := reader.ReadDelivery().Offset; got != 1 {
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
	s := harness.StartBroker(t).NewStream(t, nil)
	s.SendHeaders(nested(32))
	reader := s.Consume("", nil)
	reader.Expect(1)

	c := s.Broker.Connect(t)
	must(t, c.Publish("", s.Name, false, false, message{Headers: nested(33)}))
	c.ExpectClosed(amqp091.SyntaxError, "32 deep")
	reader.ExpectNoMore()
}

func TestQueueArgumentsLimit(t *testing.T) {
	t.Parallel()
	c := harness.StartBroker(t).Connect(t)
	must(t, c.DeclareStream("modest", table{"note": strings.Repeat("x", 15*harness.KiB)}))
	c.ExpectRefusal(c.DeclareStream("wordy", table{"note": strings.Repeat("x", 16*harness.KiB)}), "arguments", "16384")
	c.ExpectNoQueue("wordy")
}

func TestConnectionLimit(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t, "RUNNEL_LIMITS_MAX_CONNECTIONS=2")
	s := b.NewStream(t, nil)
	second := b.Connect(t)

	// A client past the limit gets only two seconds, so on a busy machine it may have to try again.
	var c *harness.RawClient
	eventually(t, "a login past the limit", func() bool {
		c = b.DialRaw(t)
		_, _ = c.Socket.Write(append([]byte(amqp.ProtocolHeader), // a failure shows in the reads
			harness.Frames(0, harness.StartOk("PLAIN", "\x00guest\x00guest"), &amqp.ConnectionTuneOk{}, &amqp.ConnectionOpen{VirtualHost: "/"})...))
		_, _ = c.NextFrame() // connection.start
		tune, err := c.NextFrame()
		return err == nil && tune.MethodID() == amqp.IDConnectionTune
	})
	expectConnectionRefusal(c, amqp.NotAllowed, `\b2 connections`, `limits\.max_connections`)
	b.AwaitLine(t, `"level":"WARN"`, `limits\.max_connections`)

	// Those that say nothing are not kept waiting for a place either.
	var crowd []*harness.RawClient
	for range 40 {
		crowd = append(crowd, b.DialRaw(t))
	}
	second.ConsumeStream(s, "", nil).ExpectNoMore()
	for _, c := range crowd {
		c.ExpectHangUp()
	}
	must(t, second.Conn.Close())
	b.AwaitRoomToConnect(t)
}

func TestChannelLimit(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t, "RUNNEL_LIMITS_MAX_CHANNELS=3")
	if got := b.Connect(t).Conn.Config.ChannelMax; got != 3 {
		t.Errorf("the library was told a channel_max of %d, want 3", got)
	}
	c := b.ConnectRaw(t)
	c.Call(3, &amqp.ChannelOpen{}, &amqp.ChannelOpenOk{})
	c.Call(65535, &amqp.ChannelOpen{}, &amqp.ChannelOpenOk{})
	c.Send(2, &amqp.ChannelOpen{})
	expectConnectionRefusal(c, amqp.NotAllowed, "channel_max of 3")
}

func TestConsumerLimit(t *testing.T) {
	t.Parallel()
	for name, leave := range map[string]func(*harness.Consumer){
		"cancel":        func(c *harness.Consumer) { must(c.T, c.Cancel("leaver", false)) },
		"channel close": func(c *harness.Consumer) { must(c.T, c.Close()) },
		"hang-up":       (*harness.Consumer).Drop,
		"delete":        func(c *harness.Consumer) { c.Stream.Delete() },
	} {
		harness.Parallel(t, "a place is freed by "+name, func(t *testing.T) {
			b := harness.StartBroker(t, "RUNNEL_LIMITS_MAX_CONSUMERS=2")
			s, other := b.NewStream(t, nil), b.NewStream(t, nil)
			s.ExpectConsumeRefused("", harness.From("nonsense"), harness.OffsetKey) // which must not keep a place
			s.Consume("", nil)
			leaver := other.Consume("leaver", nil)
			s.ExpectConsumeRefused("", nil, `\b2 consumers`, `limits\.max_consumers`)

			leave(leaver)
			c := b.Connect(t)
			eventually(t, "room for a consumer", func() bool {
				_, err := c.NewChannel().Consume(s.Name, "", false, false, false, false, nil)
				return err == nil
			})
			s.ExpectConsumeRefused("", nil, `limits\.max_consumers`)
		})
	}
}

func TestQueueLimit(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t, "RUNNEL_LIMITS_MAX_QUEUES=2")
	first, second := b.NewStream(t, nil), b.NewStream(t, nil)
	b.Restart()
	c := b.Connect(t)
	must(t, c.DeclareStream(first.Name, nil))
	c.ExpectRefusal(c.DeclareStream("third", nil), "third", `\b2 queues`, `limits\.max_queues`)
	second.Delete()
	must(t, c.NewChannel().DeclareStream("third", nil))

	// Lowering the limit takes no queue away.
	b.Env = append(b.Env, "RUNNEL_LIMITS_MAX_QUEUES=1")
	b.Restart()
	first.Publish(1)
	b.DeclareStream(t, "third", nil).Publish(1)
}

func TestExchangeAndBindingLimits(t *testing.T) {
	t.Parallel()
	c := harness.StartBroker(t, "RUNNEL_LIMITS_MAX_EXCHANGES=1", "RUNNEL_LIMITS_MAX_BINDINGS=2").Confirming(t)
	e := c.NewExchange("direct")
	q := e.BoundQueue("a", "b")
	e.Bind(q, "a", nil)
	side := c.NewChannel()
	side.ExpectRefusal(side.QueueBind(q.Name, "c", e.Name, false, nil), `\b2 bindings`, `limits\.max_bindings`)
	side = c.NewChannel()
	side.ExpectRefusal(side.DeclareExchange("second", "direct", harness.ExchangeFlags{}, nil), "second", `limits\.max_exchanges`)

	e.Remove()
	c.NewExchange("direct").BoundQueue("c", "d")
}

func TestFilterLimit(t *testing.T) {
	t.Parallel()
	s := harness.StartBroker(t, "RUNNEL_LIMITS_MAX_FILTER_TERMS=3").NewStream(t, nil)
	s.SendHeaders(table{"x-stream-filter-value": "c"})
	s.Consume("", table{"x-stream-filter": "a,b,c"}).Expect(1)
	s.ExpectConsumeRefused("", table{"x-stream-filter": "a,b,c,d"}, "at most 3", `limits\.max_filter_terms`)
}

func TestHeartbeatsDoNotExtendTheHandshake(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t, "RUNNEL_LIMITS_HANDSHAKE_TIMEOUT=300ms")
	c := b.DialRaw(t)
	c.Write([]byte(amqp.ProtocolHeader))
	eventually(t, "the broker to hang up", func() bool {
		_, err := c.Socket.Write(amqp.AppendHeartbeat(nil))
		return harness.IsHangUp(err)
	})
	b.AwaitLine(t, `"level":"WARN"`, `limits\.handshake_timeout`)
}

func TestHalfReceivedMessagesShareOneLimit(t *testing.T) {
	t.Parallel()
	const size = 4 * harness.MiB
	b := harness.StartBroker(t, "RUNNEL_LIMITS_MAX_MESSAGE_SIZE=4MiB", "RUNNEL_LIMITS_MAX_INCOMING_BYTES=7MiB")
	s := b.NewStream(t, nil)
	// sendMost sends all but the last byte on channel 2, which leaves channel 1 for round trips.
	sendMost := func() *harness.RawClient {
		c := b.ConnectRaw(t)
		c.Call(2, &amqp.ChannelOpen{}, &amqp.ChannelOpenOk{})
		// Frames this small never count before they are whole, so it is the channel that closes.
		c.Write(amqp.AppendBody(harness.PublishStart(2, s.Name, nil, size), 2, make([]byte, size-1), amqp.MinFrameMax))
		return c
	}
	holder := sendMost()
	holder.RoundTrip()
	s.PublishSized(1, harness.MiB)

	// Another publisher waits, until a message is finished or its publisher goes.
	waiter := b.Confirming(t)
	confirms := make(chan error, 1)
	publish := func() {
		confirm, err := waiter.PublishWithDeferredConfirm("", s.Name, false, false, message{Body: make([]byte, size)})
		if err == nil && !confirm.Wait() {
			err = errors.New("the message was nacked")
		}
		confirms <- err
	}
	go publish()
	holder.RoundTrip()
	s.ExpectCount(1)
	holder.Write(harness.Frame(amqp.FrameBody, 2, "x"))
	must(t, testenv.Receive(t, "a confirm", confirms))
	quitter := sendMost()
	quitter.RoundTrip()
	go publish()
	quitter.Reset()
	must(t, testenv.Receive(t, "a confirm", confirms))
	s.ExpectCount(4)

	// One that would wait for itself is refused.
	greedy := sendMost()
	greedy.Write(amqp.AppendBody(harness.PublishStart(1, s.Name, nil, size), 1, make([]byte, size), amqp.MinFrameMax))
	expectChannelClose(greedy, amqp.ContentTooLarge, "7 MiB", `limits\.max_incoming_bytes`, "try again")
}

func TestHalfReceivedFramesCountTowardsTheLimit(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t, "RUNNEL_LIMITS_MAX_MESSAGE_SIZE=128KiB", "RUNNEL_LIMITS_MAX_INCOMING_BYTES=1MiB")
	s := b.NewStream(t, nil)
	whole := harness.PublishStart(1, s.Name, amqp.Table{}.With("long", amqp.String(strings.Repeat("x", 120*harness.KiB))), 0)
	for range 12 {
		b.ConnectRaw(t).Write(whole[:len(whole)-1])
	}
	b.AwaitLine(t, "closing a connection", "RESOURCE_ERROR", `limits\.max_incoming_bytes`)
	s.Consume("", nil).ExpectNoMore()
}

func TestRoundRobinOverManyStreamsIsConfirmedAndKept(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t, "RUNNEL_STORAGE_MAX_OPEN_FILES=32")
	set := b.NewAudited(t, 100, 200, nil)
	load := set.StartFlood(100)
	load.AwaitAcks(1000)
	b.Kill()
	load.End()
	load.ExpectNoNacks()
	b.Start()
	set.Audit()
}
