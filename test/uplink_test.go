package test

import (
	"bytes"
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"runnel/test/support/testenv"
)

func TestUplinkDeliversExactlyOnceToARunnelThroughEveryFault(t *testing.T) {
	t.Parallel()
	for name, arguments := range map[string]table{"from a stream": streamArgs(nil), "from a classic queue": nil} {
		parallel(t, name, func(t *testing.T) {
			centre := startBroker(t)
			centre.declareStream(t, uplinkQueue, nil)
			relay := testenv.NewRelay(t, centre.amqpAddr)
			source := &stream{t: t, broker: startUplinkEdge(t, uplinkConfig("centre", relay.Addr())), name: uplinkQueue}
			_, err := source.client().QueueDeclare(uplinkQueue, true, false, false, false, arguments)
			must(t, err)
			ordeal := uplinkOrdeal{source: source, relay: relay, far: centre, killFar: centre.kill, reviveFar: func() { centre.start() }}
			if repeats := expectUplinkOrder(t, ordeal.run(t)); repeats > 0 {
				t.Errorf("%d messages arrived twice", repeats)
			}
		})
	}
}

func TestUplinkGoesOnAfterATornTail(t *testing.T) {
	t.Parallel()
	centre := startBroker(t)
	centre.declareStream(t, uplinkQueue, nil)
	relay := testenv.NewRelay(t, centre.amqpAddr)
	edge := startUplinkEdge(t, uplinkConfig("centre", relay.Addr()))
	source := edge.declareStream(t, uplinkQueue, nil)
	source.publish(50)
	expectUplinkExactlyOnce(t, centre, 50)
	relay.Set(testenv.Link{Stalled: true})
	source.publish(50)
	torn := noise(200)
	source.send(message{Body: torn})
	edge.kill()
	relay.Cut()

	segment := edge.newestSegment().path
	data, err := os.ReadFile(segment)
	must(t, err)
	must(t, os.Truncate(segment, int64(strings.Index(string(data), string(torn))+100)))
	source.published--
	relay.Set(testenv.Link{})
	edge.start()
	source.publish(50)
	expectUplinkExactlyOnce(t, centre, 150)
}

func TestUplinkKeepsUnsentMessagesPastRetention(t *testing.T) {
	t.Parallel()
	centre := startBroker(t)
	centre.declareStream(t, uplinkQueue, nil)
	relay := testenv.NewRelay(t, "")
	edge := startUplinkEdge(t, uplinkConfig("centre", relay.Addr()))
	source := edge.declareStream(t, uplinkQueue, withSmallSegments(table{"x-max-length": 10}))
	source.publishSized(200, kib)
	edge.killAndRestart()
	source.expectCount(200)
	relay.Point(centre.amqpAddr)
	expectUplinkExactlyOnce(t, centre, 200)
	source.awaitCount(10, 10+perSmallSegment)
}

func TestUplinkEmptiesAFullDisk(t *testing.T) {
	t.Parallel()
	centre := startBroker(t)
	centre.declareStream(t, uplinkQueue, nil)
	relay := testenv.NewRelay(t, "")
	edge := startUplinkEdge(t, uplinkConfig("centre", relay.Addr()), "RUNNEL_STORAGE_BUDGET=1MiB", "RUNNEL_STORAGE_COMPRESS_AFTER=1ms")
	source := edge.declareStream(t, uplinkQueue, withSmallSegments(table{"x-max-age": "1s"}))
	text := bytes.Repeat([]byte(`{"reading":20.5}`), 20_000)
	source.send(message{Body: text}, message{})
	eventually(t, "the first message to be compressed", func() bool { return edge.segmentBytes() < int64(len(text)/2) })
	blocks := source.client().conn.NotifyBlocked(make(chan amqp091.Blocking, 2))
	source.send(message{Body: noise(mib)})
	_, err := source.client().PublishWithDeferredConfirm("", uplinkQueue, false, false, numbered(message{Body: noise(smallSegmentBytes)}, 4))
	must(t, err)
	receive(t, "the publisher to be blocked", blocks)

	relay.Point(centre.amqpAddr)
	expectUplinkExactlyOnce(t, centre, 4)
	deliveries, err := centre.connect(t).Consume(uplinkQueue, "", true, false, false, false, nil)
	must(t, err)
	if !bytes.Equal(receive(t, "the first message", deliveries).Body, text) {
		t.Error("the compressed message arrived changed")
	}
}

func TestUplinkLogsInWithACertificate(t *testing.T) {
	t.Parallel()
	centre := newTLSBroker(t, "RUNNEL_TLS_REQUIRE_CLIENT_CERT=true").started()
	centre.declareStream(t, uplinkQueue, nil)
	centre.shell(t).ok("users", "add", "site7", "--no-password", "--write", `^amq\.default$`)
	files := &tlsBroker{broker: centre.broker, dir: t.TempDir()}
	files.install(tlsIssue(t, centre.authority, "site7", time.Now()))
	files.writePEM("ca", "CERTIFICATE", tlsIssue(t, nil, "stranger", time.Now()).Certificate[0])
	edge := startUplinkEdge(t, fmt.Sprintf("[[forward]]\nname = 'centre'\nqueue = %q\nurl = 'amqps://%s'\nca_file = %q\ncert_file = %q\nkey_file = %q\n",
		uplinkQueue, centre.ports.AMQPS, files.dir+"/ca", files.dir+"/cert", files.dir+"/key"))
	edge.declareStream(t, uplinkQueue, nil).send(message{UserId: "guest"}, message{Body: noise(mib)})
	edge.awaitLine(t, "uplink is down", "unknown authority")
	files.writePEM("ca", "CERTIFICATE", centre.authority.Certificate[0])
	expectUplinkExactlyOnce(t, centre.broker, 2)
}

func TestUplinksReloadOnSIGHUP(t *testing.T) {
	t.Parallel()
	first, second := startBroker(t), startBroker(t)
	first.declareStream(t, uplinkQueue, nil)
	second.declareStream(t, uplinkQueue, nil)
	relay := testenv.NewRelay(t, first.amqpAddr)
	steady := uplinkConfig("steady", relay.Addr())
	edge := startUplinkEdge(t, steady)
	reload := func(config string, logged ...string) {
		must(t, os.WriteFile(edge.configFile, []byte(config), 0o600))
		edge.signal(t, syscall.SIGHUP)
		edge.awaitLine(t, logged...)
	}
	source := edge.declareStream(t, uplinkQueue, nil)
	source.publish(10)

	reload(steady+uplinkConfig("added", second.amqpAddr), "uplink is running", `"uplink":"added"`)
	expectUplinkExactlyOnce(t, second, 10)
	reload(steady+"[[forward]]\nurl = amqp://guest:hunter2@nowhere", "could not reload")
	source.publish(10)
	expectUplinkExactlyOnce(t, second, 20)
	reload(steady, "uplink has stopped", `"uplink":"added"`)
	source.publish(10)
	expectUplinkExactlyOnce(t, first, 30)

	if count := uplinkCount(second.connect(t)); count != 20 || relay.Accepted() != 1 {
		t.Errorf("the removed uplink sent %d messages, and the steady one connected %d times", count, relay.Accepted())
	}
	if text := edge.text(); strings.Contains(text, "hunter2") || strings.Contains(text, "guest:guest") {
		t.Error("the log shows a password")
	}
}
