package memory

import (
	"bytes"
	"fmt"
	"io"
	"strings"
	"sync"
	"testing"
	"time"

	"runnel/amqp"
	"runnel/test/harness"
)

func TestLimitsFollowTheMemoryAndAreShown(t *testing.T) {
	b := startBox(t, "RUNNEL_LIMITS_MAX_QUEUES=7000")
	b.AwaitLine(t, `"msg":"limits"`, `"memory":"64 MiB"`, `"max_message_size":"4 MiB"`, `"max_connections":512`, `"max_queues":7000`)
	b.Shell(t).Ok("status").Shows(`Memory .* used of 64 MiB`, `messages of 4 MiB, 512 connections, 4096 consumers, 7000 queues`)
}

func TestAMessageThatCanNeverFitIsRefusedByName(t *testing.T) {
	b := startBox(t)
	q := b.Connect(t).NewQueue(nil)
	_ = q.Publish("", q.Name, false, false, message{Body: make([]byte, 48*miB)}) // the refusal may come first
	q.ExpectClosed(int(amqp.PreconditionFailed), `limits\.max_message_size`)
	b.expectSurvival()
}

// burst has so many new clients each send the same bytes at once. The result waits until all is sent.
func (b *box) burst(clients int, data []byte) (wait func() []*harness.RawClient) {
	all := make([]*harness.RawClient, clients)
	for i := range all {
		all[i] = b.ConnectRaw(b.T)
		all[i].Call(1, &amqp.ConfirmSelect{}, &amqp.ConfirmSelectOk{})
	}
	var writers sync.WaitGroup
	for _, c := range all {
		writers.Go(func() { _, _ = c.Socket.Write(data) }) // a failure shows as a missing confirm
	}
	return func() []*harness.RawClient {
		writers.Wait()
		return all
	}
}

func expectConfirms(clients []*harness.RawClient, count int) {
	for _, c := range clients {
		for ack := (amqp.BasicAck{}); ack.DeliveryTag < uint64(count); {
			c.Expect(&ack)
		}
	}
}

func publishes(exchange, key string, count, size int) []byte {
	header := amqp.ContentHeader{BodySize: uint64(size), Properties: amqp.BasicProperties{DeliveryMode: 2}.Append(nil)}
	start := header.Append(harness.Frames(1, &amqp.BasicPublish{Exchange: []byte(exchange), RoutingKey: []byte(key), Mandatory: true}), 1)
	return bytes.Repeat(amqp.AppendBody(start, 1, make([]byte, size), harness.DefaultFrameMax), count)
}

func TestPublishersThatBurstAreAllConfirmed(t *testing.T) {
	for _, c := range []struct{ clients, count, size int }{{16, 2, 4 * miB}, {300, 1, 600 * kiB}, {300, 6, 100 * kiB}, {300, 3000, 100}} {
		t.Run(fmt.Sprintf("%d send %d of %d bytes", c.clients, c.count, c.size), func(t *testing.T) {
			b := startBox(t)
			q := b.Connect(t).NewQueue(nil)
			expectConfirms(b.burst(c.clients, publishes("", q.Name, c.count, c.size))(), c.count)
			q.AwaitReady(c.clients * c.count)
			b.expectSurvival()
		})
	}
}

func TestPublishersThatAFullDiskBlocksWait(t *testing.T) {
	b := startBox(t, "RUNNEL_STORAGE_BUDGET=48MiB")
	q := b.Connect(t).NewQueue(nil)
	const clients, count = 300, 700
	wait := b.burst(clients, bytes.Repeat(harness.PublishFrames(q.Name, nil, make([]byte, 1000)), count))
	eventually(t, "most publishers to be blocked", func() bool {
		_, listed := b.CallAPI(t, "GET", "connections?columns=state", nil)
		return strings.Count(listed, "blocked") >= clients/2
	})
	// From here on the messages go to no queue.
	q.Remove()
	expectConfirms(wait(), count)
	b.expectSurvival()
}

func TestPublishersThatFanOutTakeTurns(t *testing.T) {
	b := startBox(t)
	c := b.Connect(t)
	for range 100 {
		must(t, c.QueueBind(c.NewFlaggedQueue(harness.QueueFlags{Transient: true}, nil).Name, "", "amq.fanout", false, nil))
	}
	expectConfirms(b.burst(100, publishes("amq.fanout", "", 200, 1))(), 200)
	b.expectSurvival()
}

func TestAsManyTLSClientsAsAreAllowedPublishAndConsume(t *testing.T) {
	t.Parallel()
	secured := harness.NewTLSBroker(t, "GOMEMLIMIT=")
	b := &box{secured.Broker, newGroup(t)}
	b.start()
	var queues []*harness.Queue
	// Of the 128 that are allowed, a few are left for the check at the end.
	for range 124 {
		c, err := secured.Open(nil, "/")
		must(t, err)
		must(t, c.Confirm(false))
		queues = append(queues, c.NewFlaggedQueue(harness.QueueFlags{Transient: true}, nil))
	}
	body := make([]byte, 300*kiB)
	var clients sync.WaitGroup
	for _, q := range queues {
		clients.Go(func() {
			confirm, err := q.PublishWithDeferredConfirm("", q.Name, false, false, message{Body: body})
			if err != nil || !confirm.Wait() {
				t.Errorf("a message was not confirmed: %v", err)
			} else if d, _, err := q.Get(q.Name, true); len(d.Body) != len(body) {
				t.Errorf("got %d bytes and %v", len(d.Body), err)
			}
		})
	}
	clients.Wait()
	b.expectSurvival()
}

func TestPublishersThatDoNotReadTheirReturnsAreNotRead(t *testing.T) {
	b := startBox(t)
	data := publishes("", "nowhere", 1, 3*miB)
	var clients []*harness.RawClient
	for range 30 {
		clients = append(clients, b.ConnectRaw(t))
	}
	var writers sync.WaitGroup
	for _, c := range clients {
		writers.Go(func() { c.WriteUntilBlocked(data) })
	}
	writers.Wait()
	b.ExpectServing(t)
	for _, c := range clients {
		c.Reset()
	}
	b.expectSurvival()
}

func TestConsumersThatStopReadingHoldLittle(t *testing.T) {
	for _, size := range []int{1000, 200 * kiB} {
		t.Run(fmt.Sprintf("bodies of %d bytes", size), func(t *testing.T) {
			b := startBox(t)
			s := b.NewStream(t, nil)
			count := 96 * miB / size
			expectConfirms(b.burst(1, publishes("", s.Name, count, size))(), count)
			const consumers = 400
			for i := range consumers {
				// Each is at another place, so that they share nothing.
				c := b.ConnectRaw(t)
				c.Call(1, &amqp.BasicConsume{Queue: s.Name, NoAck: true, Arguments: amqp.Table{}.With(harness.OffsetKey, amqp.Int64(int64(1+i*count/(consumers+50))))}, &amqp.BasicConsumeOk{})
				c.ReadDelivery()
			}
			reader := b.ConnectRaw(t)
			reader.Call(1, &amqp.BasicConsume{Queue: s.Name, NoAck: true}, &amqp.BasicConsumeOk{})
			for range count / 10 {
				if got := len(reader.ReadDelivery().Body); got != size {
					t.Fatalf("got a body of %d bytes, want %d", got, size)
				}
			}
			b.expectSurvival()
		})
	}
}

func TestScatteredDeliveriesPauseUntilTheyAreAcknowledged(t *testing.T) {
	b := startBox(t)
	s := b.NewStream(t, nil)
	// Every other message is filtered out, so that no two deliveries make a run.
	const count = 100_000
	wanted := amqp.Table{}.With("x-stream-filter-value", amqp.String("a"))
	pair := append(harness.PublishFrames(s.Name, wanted, nil), harness.PublishFrames(s.Name, nil, nil)...)
	expectConfirms(b.burst(1, bytes.Repeat(pair, count))(), 2*count)
	filter := amqp.Table{}.With("x-stream-filter", amqp.String("a"))
	const consumers = 30
	for range consumers {
		c := b.ConnectRaw(t)
		c.Consume(s, "", filter)
		must(t, c.Socket.SetReadDeadline(time.Time{}))
		go func() { _, _ = io.Copy(io.Discard, c.Socket) }() // until the test closes it
	}
	eventually(t, "all consumers to be paused or done", func() bool {
		_, listed := b.CallAPI(t, "GET", "consumers", nil)
		return strings.Count(listed, `"prefetch-full"`)+strings.Count(listed, `"unacknowledged"`) == consumers
	})
	good := b.ConnectRaw(t)
	good.Consume(s, "", filter)
	for tag := uint64(1); tag <= 2000; tag++ {
		good.ReadDelivery()
		if tag%100 == 0 {
			good.Send(1, &amqp.BasicAck{DeliveryTag: tag, Multiple: true})
		}
	}
	b.expectSurvival()
}

func TestOpenTransactionsAreRefusedByName(t *testing.T) {
	b := startBox(t)
	q := b.Connect(t).NewQueue(nil)
	must(t, q.Tx())
	for i := 0; i < 1000 && !q.IsClosed(); i++ {
		_ = q.Publish("", q.Name, false, false, message{Body: make([]byte, 100*kiB)}) // the refusal may come first
	}
	q.ExpectClosed(int(amqp.ContentTooLarge), `limits\.max_incoming_bytes`)
	b.expectSurvival()
}

func TestChannelsAreRefusedByName(t *testing.T) {
	b := startBox(t)
	var opens []byte
	for id := range uint16(2000) {
		opens = append(opens, harness.Frames(id+2, &amqp.ChannelOpen{})...)
	}
	// Each round is as good as the first only if the last has given all back.
	for range 2 {
		var held []*harness.RawClient
		var refusal *amqp.ConnectionClose
		for refusal == nil && len(held) < 10 {
			c := b.ConnectRaw(t)
			held = append(held, c)
			c.Write(opens)
			for i := 0; i < 2000 && refusal == nil; i++ {
				refusal, _ = c.ReadMethod().(*amqp.ConnectionClose)
			}
		}
		if refusal == nil || len(held) != 3 || !strings.Contains(refusal.Text, "limits.memory") {
			t.Fatalf("connection %d got %+v, want the third refused by name", len(held), refusal)
		}
		held[2].Reset()
		for _, c := range held[:2] {
			c.Call(0, &amqp.ConnectionClose{Code: amqp.ReplySuccess}, &amqp.ConnectionCloseOk{})
			c.Reset()
		}
	}
	b.expectSurvival()
}

func TestLargeFiltersAreRefusedByName(t *testing.T) {
	b := startBox(t)
	s, c := b.NewStream(t, nil), b.Connect(t)
	var values []any
	for i := range 4000 {
		values = append(values, fmt.Sprintf("sensor-%012d", i))
	}
	var err error
	for i := 0; i < 1000 && err == nil; i++ {
		_, err = c.Consume(s.Name, "", true, false, false, false, table{"x-stream-filter": values})
	}
	c.ExpectRefusal(err, `limits\.memory`)
	b.expectSurvival()
}

func TestManyCopyKeysWithManyBindingsRouteOnce(t *testing.T) {
	b := startBox(t)
	c := b.Confirming(t)
	var q *harness.Queue
	for range 1000 {
		q = c.NewFlaggedQueue(harness.QueueFlags{Transient: true}, nil)
		must(t, c.QueueBind(q.Name, "#", "amq.topic", false, nil))
	}
	var keys []any
	for i := range 5000 {
		keys = append(keys, fmt.Sprint("k", i))
	}
	c.Route("amq.topic", "k", message{Headers: table{"CC": keys}, Body: []byte("a")})
	q.Drain("a")
	b.expectSurvival()
}
