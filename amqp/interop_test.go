package amqp

import (
	"bytes"
	"errors"
	"io"
	"net"
	"reflect"
	"testing"
	"time"

	client "github.com/rabbitmq/amqp091-go"
)

// peer plays the server to amqp091-go, whose codec is independent of ours.
type peer struct {
	t       *testing.T
	socket  net.Conn
	unread  []byte
	conn    *client.Connection
	channel *client.Channel
}

func (p *peer) read() (Frame, []byte) {
	p.t.Helper()
	for {
		f, size, err := ParseFrame(p.unread, MinFrameMax)
		if err == nil {
			raw := p.unread[:size]
			p.unread = p.unread[size:]
			return f, raw
		}
		if !errors.Is(err, ErrIncomplete) {
			p.t.Fatal(err)
		}
		more := make([]byte, size-len(p.unread))
		if _, err := io.ReadFull(p.socket, more); err != nil {
			p.t.Fatal(err)
		}
		p.unread = append(p.unread, more...)
	}
}

func (p *peer) write(frames []byte) {
	p.t.Helper()
	if _, err := p.socket.Write(frames); err != nil {
		p.t.Fatal(err)
	}
}

// expect reads a method, checks it in both directions, and returns its channel.
func (p *peer) expect(want Method) uint16 {
	p.t.Helper()
	f, raw := p.read()
	if encoded := want.Append(nil, f.Channel); !bytes.Equal(encoded, raw) {
		p.t.Fatalf("%v: we encode %q, the client sent %q", want.ID(), encoded, raw)
	}
	if got, err := DecodeMethod(f.Payload); err != nil || !reflect.DeepEqual(got, want) {
		p.t.Fatalf("decoded %+v, %v; want %+v", got, err, want)
	}
	return f.Channel
}

// start runs a client call that blocks on the pipe. The result waits for it.
func (p *peer) start(call func() error) (wait func()) {
	done := make(chan error, 1)
	go func() { done <- call() }()
	return func() {
		p.t.Helper()
		if err := <-done; err != nil {
			p.t.Fatal(err)
		}
	}
}

// exchange checks the request that a call sends, and that it accepts the reply.
func (p *peer) exchange(call func() error, request, reply Method) {
	p.t.Helper()
	wait := p.start(call)
	channel := p.expect(request)
	if reply != nil {
		p.write(reply.Append(nil, channel))
	}
	wait()
}

func connectPeer(t *testing.T) *peer {
	ours, theirs := net.Pipe()
	t.Cleanup(func() { ours.Close() })
	if err := ours.SetDeadline(time.Now().Add(time.Minute)); err != nil {
		t.Fatal(err)
	}
	p := &peer{t: t, socket: ours}
	wait := p.start(func() (err error) {
		login := []client.Authentication{&client.PlainAuth{Username: "u", Password: "p"}}
		p.conn, err = client.Open(theirs, client.Config{SASL: login, Vhost: "/v", Locale: "en_US"})
		return err
	})
	header := make([]byte, len(ProtocolHeader))
	if _, err := io.ReadFull(ours, header); err != nil || string(header) != ProtocolHeader {
		t.Fatalf("protocol header %q, %v", header, err)
	}
	p.write((&ConnectionStart{VersionMinor: 9, ServerProperties: ourArguments, Mechanisms: "AMQPLAIN PLAIN", Locales: "en_US"}).Append(nil, 0))
	f, _ := p.read()
	var login ConnectionStartOk
	if err := login.Decode(f.Payload); err != nil || login.Mechanism != "PLAIN" || login.Response != "\x00u\x00p" || login.Locale != "en_US" {
		t.Fatalf("got %+v, %v", login, err)
	}
	p.write((&ConnectionTune{ChannelMax: 7, FrameMax: MinFrameMax, Heartbeat: 600}).Append(nil, 0))
	p.expect(&ConnectionTuneOk{ChannelMax: 7, FrameMax: MinFrameMax, Heartbeat: 600})
	p.expect(&ConnectionOpen{VirtualHost: "/v"})
	p.write(new(ConnectionOpenOk).Append(nil, 0))
	wait()
	if p.conn.Minor != 9 || !reflect.DeepEqual(p.conn.Properties, theirArguments) {
		t.Fatalf("the client saw version 0-%d and %v", p.conn.Minor, p.conn.Properties)
	}
	p.exchange(func() (err error) { p.channel, err = p.conn.Channel(); return err }, &ChannelOpen{}, &ChannelOpenOk{})
	return p
}

var (
	ourArguments   = Table{}.With("k", String("v"))
	theirArguments = client.Table{"k": "v"}
)

func TestRequestsMatchARealClient(t *testing.T) {
	p := connectPeer(t)
	ch, ours, theirs := p.channel, ourArguments, theirArguments
	var queue client.Queue
	var purged, deleted int

	p.exchange(func() error { return ch.ExchangeDeclare("e", "topic", true, false, true, false, theirs) },
		&ExchangeDeclare{Exchange: "e", Type: "topic", Durable: true, Internal: true, Arguments: ours}, &ExchangeDeclareOk{})
	p.exchange(func() error { return ch.ExchangeDeclarePassive("e", "topic", false, true, false, false, nil) },
		&ExchangeDeclare{Exchange: "e", Type: "topic", Passive: true, AutoDelete: true}, &ExchangeDeclareOk{})
	p.exchange(func() error { return ch.ExchangeBind("d", "key", "s", false, theirs) },
		&ExchangeBind{Destination: "d", Source: "s", RoutingKey: "key", Arguments: ours}, &ExchangeBindOk{})
	p.exchange(func() error { return ch.ExchangeUnbind("d", "key", "s", false, theirs) },
		&ExchangeUnbind{Destination: "d", Source: "s", RoutingKey: "key", Arguments: ours}, &ExchangeUnbindOk{})
	p.exchange(func() error { return ch.ExchangeDelete("e", true, false) },
		&ExchangeDelete{Exchange: "e", IfUnused: true}, &ExchangeDeleteOk{})

	p.exchange(func() (err error) { queue, err = ch.QueueDeclare("q", true, false, true, false, theirs); return err },
		&QueueDeclare{Queue: "q", Durable: true, Exclusive: true, Arguments: ours}, &QueueDeclareOk{Queue: "q", MessageCount: 1, ConsumerCount: 2})
	p.exchange(func() error { _, err := ch.QueueDeclarePassive("q", false, true, false, false, nil); return err },
		&QueueDeclare{Queue: "q", Passive: true, AutoDelete: true}, &QueueDeclareOk{})
	p.exchange(func() error { return ch.QueueBind("q", "key", "e", false, theirs) },
		&QueueBind{Queue: "q", Exchange: "e", RoutingKey: "key", Arguments: ours}, &QueueBindOk{})
	p.exchange(func() error { return ch.QueueUnbind("q", "key", "e", theirs) },
		&QueueUnbind{Queue: "q", Exchange: "e", RoutingKey: "key", Arguments: ours}, &QueueUnbindOk{})
	p.exchange(func() (err error) { purged, err = ch.QueuePurge("q", false); return err },
		&QueuePurge{Queue: "q"}, &QueuePurgeOk{MessageCount: 3})
	p.exchange(func() (err error) { deleted, err = ch.QueueDelete("q", false, true, false); return err },
		&QueueDelete{Queue: "q", IfEmpty: true}, &QueueDeleteOk{MessageCount: 4})
	if queue != (client.Queue{Name: "q", Messages: 1, Consumers: 2}) || purged != 3 || deleted != 4 {
		t.Errorf("the client saw %+v, %d purged, %d deleted", queue, purged, deleted)
	}

	p.exchange(func() error { return ch.Qos(5, 0, true) }, &BasicQos{PrefetchCount: 5, Global: true}, &BasicQosOk{})
	p.exchange(func() error { _, err := ch.Consume("q", "tag", false, true, true, false, theirs); return err },
		&BasicConsume{Queue: "q", ConsumerTag: "tag", NoLocal: true, Exclusive: true, Arguments: ours}, &BasicConsumeOk{ConsumerTag: "tag"})
	p.exchange(func() error { return ch.Cancel("tag", false) }, &BasicCancel{ConsumerTag: "tag"}, &BasicCancelOk{ConsumerTag: "tag"})
	p.exchange(func() error { _, _, err := ch.Get("q", true); return err }, &BasicGet{Queue: "q", NoAck: true}, &BasicGetEmpty{})
	p.exchange(func() error { return ch.Ack(7, true) }, &BasicAck{DeliveryTag: 7, Multiple: true}, nil)
	p.exchange(func() error { return ch.Nack(8, false, true) }, &BasicNack{DeliveryTag: 8, Requeue: true}, nil)
	p.exchange(func() error { return ch.Reject(9, true) }, &BasicReject{DeliveryTag: 9, Requeue: true}, nil)
	p.exchange(func() error { return ch.Recover(true) }, &BasicRecover{Requeue: true}, &BasicRecoverOk{}) //nolint:staticcheck // Deprecated, but still on the wire.

	p.exchange(ch.Tx, &TxSelect{}, &TxSelectOk{})
	p.exchange(ch.TxCommit, &TxCommit{}, &TxCommitOk{})
	p.exchange(ch.TxRollback, &TxRollback{}, &TxRollbackOk{})
	p.exchange(func() error { return ch.Confirm(false) }, &ConfirmSelect{}, &ConfirmSelectOk{})
	p.exchange(func() error { return ch.Flow(true) }, &ChannelFlow{Active: true}, &ChannelFlowOk{Active: true})
	p.exchange(ch.Close, &ChannelClose{Code: ReplySuccess}, &ChannelCloseOk{})
	p.exchange(func() error { return p.conn.UpdateSecret("new", "why") },
		&ConnectionUpdateSecret{NewSecret: "new", Reason: "why"}, &ConnectionUpdateSecretOk{})
}

func TestARealClientUnderstandsNotices(t *testing.T) {
	p := connectPeer(t)
	blocks := p.conn.NotifyBlocked(make(chan client.Blocking, 2))
	closes := p.conn.NotifyClose(make(chan *client.Error, 1))

	p.write(new(ConnectionUnblocked).Append((&ConnectionBlocked{Reason: "low disk"}).Append(nil, 0), 0))
	if first, second := <-blocks, <-blocks; first != (client.Blocking{Active: true, Reason: "low disk"}) || second.Active {
		t.Errorf("the client saw %+v, then %+v", first, second)
	}
	p.write((&ConnectionClose{Code: ConnectionForced, Text: "stopping", Cause: IDBasicAck}).Append(nil, 0))
	p.expect(&ConnectionCloseOk{})
	if closed := <-closes; closed.Code != 320 || closed.Reason != "stopping" {
		t.Errorf("the client saw %+v", closed)
	}
}

func TestMessagesMatchARealClient(t *testing.T) {
	p := connectPeer(t)
	when := time.Unix(1700000000, 0)
	sent := client.Publishing{
		ContentType: "text/plain", ContentEncoding: "gzip", DeliveryMode: 2, Priority: 7,
		CorrelationId: "correlation", ReplyTo: "replies", Expiration: "60000", MessageId: "message",
		Timestamp: when, Type: "reading", UserId: "guest", AppId: "sensor",
		Body: bytes.Repeat([]byte("abc"), 2000),
		// An array keeps its order on the wire, which a Go map would not.
		Headers: client.Table{"all": []any{
			nil, true, int8(-1), uint8(255), int16(-2), int32(-3), int64(-4), float32(1.5), 2.5,
			client.Decimal{Scale: 1, Value: -15}, "text", []byte{1}, when, theirArguments, []any{false},
		}},
	}
	var all Array
	for _, v := range []Value{
		Void(), Bool(true), wireValue('b', "ff"), wireValue('B', "ff"), wireValue('s', "fffe"), Int32(-3), Int64(-4),
		wireValue('f', "3fc00000"), Float64(2.5), wireValue('D', "01 fffffff1"), String("text"), wireValue('x', "00000001 01"),
		Timestamp(when.Unix()), TableValue(ourArguments), ArrayValue(Array{}.With(Bool(false))),
	} {
		all = all.With(v)
	}
	properties := allProperties
	properties.Headers, properties.ClusterID = Table{}.With("all", ArrayValue(all)), ""
	header := ContentHeader{BodySize: uint64(len(sent.Body)), Properties: properties.Append(nil)}
	content := AppendBody(header.Append(nil, 1), 1, sent.Body, MinFrameMax)
	exchange, key := []byte("e"), []byte("key")

	wait := p.start(func() error { return p.channel.PublishWithContext(t.Context(), "e", "key", true, false, sent) })
	p.expect(&BasicPublish{Exchange: exchange, RoutingKey: key, Mandatory: true})
	for rest := content; len(rest) > 0; {
		_, raw := p.read()
		if !bytes.HasPrefix(rest, raw) {
			t.Fatalf("the client sent %q, we encode %q", raw, rest)
		}
		rest = rest[len(raw):]
	}
	wait()

	var deliveries <-chan client.Delivery
	p.exchange(func() (err error) {
		deliveries, err = p.channel.Consume("q", "tag", true, false, false, false, nil)
		return err
	}, &BasicConsume{Queue: "q", ConsumerTag: "tag", NoAck: true}, &BasicConsumeOk{ConsumerTag: "tag"})
	deliver := BasicDeliver{ConsumerTag: []byte("tag"), DeliveryTag: 5, Redelivered: true, Exchange: exchange, RoutingKey: key}
	p.write(append(deliver.Append(nil, 1), content...))
	delivered := <-deliveries

	var fetched client.Delivery
	wait = p.start(func() (err error) { fetched, _, err = p.channel.Get("q", false); return err })
	p.expect(&BasicGet{Queue: "q"})
	getOk := BasicGetOk{DeliveryTag: 5, Redelivered: true, Exchange: exchange, RoutingKey: key, MessageCount: 6}
	p.write(append(getOk.Append(nil, 1), content...))
	wait()

	for _, d := range []client.Delivery{delivered, fetched} {
		if d.DeliveryTag != 5 || !d.Redelivered || d.Exchange != "e" || d.RoutingKey != "key" ||
			!reflect.DeepEqual(d.Headers, sent.Headers) || !bytes.Equal(d.Body, sent.Body) {
			t.Errorf("the client received %+v", d)
		}
	}
	if fetched.MessageCount != 6 {
		t.Errorf("the client saw %d messages left", fetched.MessageCount)
	}

	returns := p.channel.NotifyReturn(make(chan client.Return, 1))
	returned := BasicReturn{Code: NoRoute, Text: []byte("NO_ROUTE"), Exchange: exchange, RoutingKey: key}
	p.write(append(returned.Append(nil, 1), content...))
	if r := <-returns; r.ReplyCode != 312 || r.ReplyText != "NO_ROUTE" || r.Exchange != "e" || r.RoutingKey != "key" {
		t.Errorf("the client got back %+v", r)
	}
}
