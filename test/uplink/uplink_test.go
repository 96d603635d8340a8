package uplink

import (
	"bytes"
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"runnel/test/harness"
	"runnel/test/support/testenv"
)

func TestUplinkDeliversExactlyOnceToARunnelThroughEveryFault(t *testing.T) {
	t.Parallel()
	for name, arguments := range map[string]table{"from a stream": harness.StreamArgs(nil), "from a classic queue": nil} {
		harness.Parallel(t, name, func(t *testing.T) {
			centre := harness.StartBroker(t)
			centre.DeclareStream(t, harness.UplinkQueue, nil)
			relay := testenv.NewRelay(t, centre.AMQPAddr)
			source := &harness.Stream{T: t, Broker: harness.StartUplinkEdge(t, harness.UplinkConfig("centre", relay.Addr())), Name: harness.UplinkQueue}
			_, err := source.Client().QueueDeclare(harness.UplinkQueue, true, false, false, false, arguments)
			must(t, err)
			ordeal := uplinkOrdeal{source: source, relay: relay, far: centre, killFar: centre.Kill, reviveFar: func() { centre.Start() }}
			if repeats := expectUplinkOrder(t, ordeal.run(t)); repeats > 0 {
				t.Errorf("%d messages arrived twice", repeats)
			}
		})
	}
}

func TestUplinkGoesOnAfterATornTail(t *testing.T) {
	t.Parallel()
	centre := harness.StartBroker(t)
	centre.DeclareStream(t, harness.UplinkQueue, nil)
	relay := testenv.NewRelay(t, centre.AMQPAddr)
	edge := harness.StartUplinkEdge(t, harness.UplinkConfig("centre", relay.Addr()))
	source := edge.DeclareStream(t, harness.UplinkQueue, nil)
	source.Publish(50)
	expectUplinkExactlyOnce(t, centre, 50)
	relay.Set(testenv.Link{Stalled: true})
	source.Publish(50)
	torn := harness.Noise(200)
	source.Send(message{Body: torn})
	edge.Kill()
	relay.Cut()

	segment := edge.NewestSegment().Path
	data, err := os.ReadFile(segment)
	must(t, err)
	must(t, os.Truncate(segment, int64(strings.Index(string(data), string(torn))+100)))
	source.Published--
	relay.Set(testenv.Link{})
	edge.Start()
	source.Publish(50)
	expectUplinkExactlyOnce(t, centre, 150)
}

func TestUplinkKeepsUnsentMessagesPastRetention(t *testing.T) {
	t.Parallel()
	centre := harness.StartBroker(t)
	centre.DeclareStream(t, harness.UplinkQueue, nil)
	relay := testenv.NewRelay(t, "")
	edge := harness.StartUplinkEdge(t, harness.UplinkConfig("centre", relay.Addr()))
	source := edge.DeclareStream(t, harness.UplinkQueue, harness.WithSmallSegments(table{"x-max-length": 10}))
	source.PublishSized(200, harness.KiB)
	edge.KillAndRestart()
	source.ExpectCount(200)
	relay.Point(centre.AMQPAddr)
	expectUplinkExactlyOnce(t, centre, 200)
	source.AwaitCount(10, 10+harness.PerSmallSegment)
}

func TestUplinkEmptiesAFullDisk(t *testing.T) {
	t.Parallel()
	centre := harness.StartBroker(t)
	centre.DeclareStream(t, harness.UplinkQueue, nil)
	relay := testenv.NewRelay(t, "")
	edge := harness.StartUplinkEdge(t, harness.UplinkConfig("centre", relay.Addr()), "RUNNEL_STORAGE_BUDGET=1MiB", "RUNNEL_STORAGE_COMPRESS_AFTER=1ms")
	source := edge.DeclareStream(t, harness.UplinkQueue, harness.WithSmallSegments(table{"x-max-age": "1s"}))
	text := bytes.Repeat([]byte(`{"reading":20.5}`), 20_000)
	source.Send(message{Body: text}, message{})
	eventually(t, "the first message to be compressed", func() bool { return edge.SegmentBytes() < int64(len(text)/2) })
	blocks := source.Client().Conn.NotifyBlocked(make(chan amqp091.Blocking, 2))
	source.Send(message{Body: harness.Noise(harness.MiB)})
	_, err := source.Client().PublishWithDeferredConfirm("", harness.UplinkQueue, false, false, harness.Numbered(message{Body: harness.Noise(harness.SmallSegmentBytes)}, 4))
	must(t, err)
	testenv.Receive(t, "the publisher to be blocked", blocks)

	relay.Point(centre.AMQPAddr)
	expectUplinkExactlyOnce(t, centre, 4)
	deliveries, err := centre.Connect(t).Consume(harness.UplinkQueue, "", true, false, false, false, nil)
	must(t, err)
	if !bytes.Equal(testenv.Receive(t, "the first message", deliveries).Body, text) {
		t.Error("the compressed message arrived changed")
	}
}

func TestUplinkLogsInWithACertificate(t *testing.T) {
	t.Parallel()
	centre := harness.NewTLSBroker(t, "RUNNEL_TLS_REQUIRE_CLIENT_CERT=true").Started()
	centre.DeclareStream(t, harness.UplinkQueue, nil)
	centre.Shell(t).Ok("users", "add", "site7", "--no-password", "--write", `^amq\.default$`)
	files := &harness.TLSBroker{Broker: centre.Broker, Dir: t.TempDir()}
	files.Install(harness.IssueCertificate(t, centre.Authority, "site7", time.Now()))
	files.WritePEM("ca", "CERTIFICATE", harness.IssueCertificate(t, nil, "stranger", time.Now()).Certificate[0])
	edge := harness.StartUplinkEdge(t, fmt.Sprintf("[[forward]]\nname = 'centre'\nqueue = %q\nurl = 'amqps://%s'\nca_file = %q\ncert_file = %q\nkey_file = %q\n",
		harness.UplinkQueue, centre.AMQPSAddr, files.Dir+"/ca", files.Dir+"/cert", files.Dir+"/key"))
	edge.DeclareStream(t, harness.UplinkQueue, nil).Send(message{UserId: "guest"}, message{Body: harness.Noise(harness.MiB)})
	edge.AwaitLine(t, "uplink is down", "unknown authority")
	files.WritePEM("ca", "CERTIFICATE", centre.Authority.Certificate[0])
	expectUplinkExactlyOnce(t, centre.Broker, 2)
}

func TestUplinksReloadOnSIGHUP(t *testing.T) {
	t.Parallel()
	first, second := harness.StartBroker(t), harness.StartBroker(t)
	first.DeclareStream(t, harness.UplinkQueue, nil)
	second.DeclareStream(t, harness.UplinkQueue, nil)
	relay := testenv.NewRelay(t, first.AMQPAddr)
	steady := harness.UplinkConfig("steady", relay.Addr())
	edge := harness.StartUplinkEdge(t, steady)
	reload := func(config string, logged ...string) {
		must(t, os.WriteFile(edge.ConfigFile, []byte(config), 0o600))
		edge.Signal(t, syscall.SIGHUP)
		edge.AwaitLine(t, logged...)
	}
	source := edge.DeclareStream(t, harness.UplinkQueue, nil)
	source.Publish(10)

	reload(steady+harness.UplinkConfig("added", second.AMQPAddr), "uplink is running", `"uplink":"added"`)
	expectUplinkExactlyOnce(t, second, 10)
	reload(steady+"[[forward]]\nurl = amqp://guest:hunter2@nowhere", "could not reload")
	source.Publish(10)
	expectUplinkExactlyOnce(t, second, 20)
	reload(steady, "uplink has stopped", `"uplink":"added"`)
	source.Publish(10)
	expectUplinkExactlyOnce(t, first, 30)

	if count := uplinkCount(second.Connect(t)); count != 20 || relay.Accepted() != 1 {
		t.Errorf("the removed uplink sent %d messages, and the steady one connected %d times", count, relay.Accepted())
	}
	if text := edge.Text(); strings.Contains(text, "hunter2") || strings.Contains(text, "guest:guest") {
		t.Error("the log shows a password")
	}
}
