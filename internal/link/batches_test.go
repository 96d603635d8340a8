package link

import (
	"bytes"
	"io"
	"math/rand/v2"
	"net"
	"reflect"
	"sync/atomic"
	"testing"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"runnel/internal/broker"
	"runnel/internal/broker/access"
	"runnel/internal/broker/batch"
	"runnel/test/support/memfs"
	"runnel/test/support/readings"
	"runnel/test/support/testenv"
)

// offersNoBatches makes a box look to a link like an older runnel.
func offersNoBatches(options *broker.Options) {
	options.Config.Limits.MaxMessageSize, options.Config.Limits.MaxIncomingBytes = 1<<20, 1<<20
}

// forEachProtocol runs a test with a centre that takes batches, and one that does not. Both ends have the stream "q".
func forEachProtocol(t *testing.T, test func(t *testing.T, edge, centre *box), changes ...func(*broker.Options)) {
	t.Parallel()
	for protocol, first := range map[string]func(*broker.Options){"batches": func(*broker.Options) {}, "amqp": offersNoBatches} {
		t.Run(protocol, func(t *testing.T) {
			t.Parallel()
			edge := newBoxWith(t, asStream)
			test(t, edge, newBoxWith(t, asStream, append([]func(*broker.Options){first}, changes...)...))
			if got := edge.status().Protocol; got != protocol {
				t.Errorf("the link spoke %q", got)
			}
		})
	}
}

// confine lets guest publish to amq.topic only with keys that start with "ok".
func (b *box) confine() {
	b.t.Helper()
	_, err := b.broker.PutTopicPermission(access.TopicPermission{User: "guest", VHost: "/", Exchange: "amq.topic", Write: "^ok", Read: ".*"})
	must(b.t, err)
}

func bindTopic(boxes ...*box) {
	for _, b := range boxes {
		must(b.t, b.QueueBind("q", "#", "amq.topic", false, nil))
	}
}

type counter struct{ atomic.Int64 }

func (c *counter) Write(p []byte) (int, error) {
	c.Add(int64(len(p)))
	return len(p), nil
}

// meter passes one connection on to addr, and counts its bytes.
func meter(t *testing.T, addr string) (own string, up, down *counter) {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	far, err := net.Dial("tcp", addr)
	must(t, err)
	t.Cleanup(func() {
		listener.Close()
		far.Close()
	})
	up, down = new(counter), new(counter)
	go func() {
		if near, err := listener.Accept(); err == nil {
			defer near.Close()
			go func() { _, _ = io.Copy(far, io.TeeReader(near, up)) }()
			_, _ = io.Copy(near, io.TeeReader(far, down))
		}
	}()
	return listener.Addr().String(), up, down
}

func TestALinkCountsItsBytesAndBatchesSaveMost(t *testing.T) {
	forEachProtocol(t, func(t *testing.T, edge, centre *box) {
		const count = 2000
		site, messages := readings.NewSite(1), make([]amqp091.Publishing, count)
		for i := range messages {
			_, messages[i].Body = site.Next()
		}
		edge.send("", "q", messages...)
		addr, up, down := meter(t, centre.addr)
		edge.forward(uplinkTo(addr))
		edge.awaitSent(count)
		status := edge.await("the counts to agree", func(s Status) bool { return s.SentBytes == up.Load() && s.ReceivedBytes == down.Load() })
		if isSmall := status.SentBytes+status.ReceivedBytes < count*readings.Bytes/2; isSmall != (status.Protocol == "batches") {
			t.Errorf("got %+v", status)
		}
		centre.expect(span(1, count))
	})
}

func TestMessagesOfEverySizeKeepTheirOrderBetweenBatches(t *testing.T) {
	forEachProtocol(t, func(t *testing.T, edge, centre *box) {
		noise := make([]byte, 300<<10)
		_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
		sizes := []int{0, 1, 5000, batch.MaxBytes - 1000, 10, batch.MaxBytes, 0, 60 << 10, 60 << 10, 60 << 10, len(noise), 7}
		for _, size := range sizes {
			edge.send("", "q", amqp091.Publishing{Body: noise[:size], Headers: amqp091.Table{"n": int64(size), "pad": noise[:min(size, 2000)]}})
		}
		edge.forward(uplinkTo(centre.addr))
		if status := edge.awaitSent(int64(len(sizes))); status.Errors > 0 {
			t.Errorf("got %+v", status)
		}
		centre.expect(span(1, len(sizes)))
		for i, got := range centre.read("q") {
			if size := sizes[i]; !bytes.Equal(got.Body, noise[:size]) || got.Headers["n"] != int64(size) || !reflect.DeepEqual(got.Headers["pad"], noise[:min(size, 2000)]) {
				t.Errorf("the message of %d bytes has changed", size)
			}
		}
	}, func(options *broker.Options) { options.Config.AMQP.FrameMax = 4096 })
}

func TestEachMessageOfABatchNeedsItsOwnPermission(t *testing.T) {
	forEachProtocol(t, func(t *testing.T, edge, centre *box) {
		bindTopic(edge, centre)
		centre.confine()
		edge.send("amq.topic", "ok", make([]amqp091.Publishing, 10)...)
		edge.send("amq.topic", "other", amqp091.Publishing{})
		edge.send("amq.topic", "ok", make([]amqp091.Publishing, 10)...)
		edge.forward(uplinkTo(centre.addr))
		edge.awaitState(Held, `offset 11, for exchange "amq.topic" with routing key "other", was refused: ACCESS_REFUSED`)
		centre.expect(span(1, 10))
		must(t, centre.broker.DeleteTopicPermission("guest", "/", "amq.topic"))
		edge.awaitSent(21)
		centre.expect(span(1, 21))
	})
}

func TestACapCountsWhatCrossesTheLink(t *testing.T) {
	t.Parallel()
	// A cap on the messages as they are stored would make these take over a minute.
	const count, bytesPerSecond = 8000, 20_000
	edge, centre := newBoxWith(t, asStream), newBoxWith(t, asStream)
	edge.publish(count)
	entry := uplinkTo(centre.addr)
	entry.MaxBytesPerSecond = bytesPerSecond
	began := time.Now()
	edge.forward(entry)
	const login = 1000
	status := edge.awaitSent(count)
	if allowed := login + int64((time.Since(began)+paceStep).Seconds()*float64(entry.MaxBytesPerSecond)); status.SentBytes > allowed {
		t.Errorf("it sent %d bytes, and the cap allows %d", status.SentBytes, allowed)
	}
}

func TestPowerCutsAtEitherEndNeitherLoseNorRepeat(t *testing.T) {
	t.Parallel()
	const rounds, each = 12, 700
	random := rand.New(rand.NewPCG(1, 0))
	edge, centre := newBoxWith(t, asStream), newBoxWith(t, asStream)
	relay := testenv.NewRelay(t, centre.addr)
	relay.Set(testenv.Link{Delay: 2 * time.Millisecond})
	edge.forward(uplinkTo(relay.Addr()))
	for round := range int64(rounds) {
		edge.publish(each)
		eventually(t, "messages to arrive", func() bool {
			count, _ := centre.queue("q").Counts()
			return count > round*each
		})
		// The link goes first, so that nothing is confirmed by a box that is supposed to be dead.
		relay.Point("")
		relay.Cut()
		victim := []*box{edge, centre}[round%2]
		after := victim.options.FS.(*memfs.FS).PowerCut(random)
		victim.stop()
		victim.options.FS = after
		victim.start()
		relay.Point(centre.addr)
		edge.forward(uplinkTo(relay.Addr()))
	}
	edge.await("the backlog to drain", func(s Status) bool { return s.State == Running && s.Lag == 0 })
	centre.expect(span(1, rounds*each))
}
