package uplink

import (
	"strings"
	"testing"

	"runnel/test/harness"
	"runnel/test/support/testenv"
)

// startPulling returns a site that pulls the far UplinkQueue into a stream of its own.
func startPulling(t *testing.T, addr, moreConfig string) *harness.Broker {
	t.Helper()
	site := harness.StartUplinkEdge(t, harness.UplinkConfig("down", addr)+"direction = 'pull'\n"+moreConfig)
	site.DeclareStream(t, harness.UplinkQueue, nil)
	return site
}

// publishNumbers publishes to UplinkQueue on any broker.
func publishNumbers(t *testing.T, far *harness.Broker, first, last int, m message) {
	t.Helper()
	var messages []message
	for number := first; number <= last; number++ {
		messages = append(messages, harness.Numbered(m, number))
	}
	far.Confirming(t).Route("", harness.UplinkQueue, messages...)
}

// pullOrdeal brings messages over a slow link, with one fault in the midst of each thousand, and returns the last number.
func pullOrdeal(t *testing.T, far *harness.Broker, killFar func()) (site *harness.Broker, last int) {
	const each = 1000
	relay := testenv.NewRelay(t, far.AMQPAddr)
	slow := testenv.Link{Delay: uplinkDelay / 30, BytesPerSecond: 4 << 20}
	relay.Set(slow)
	site = startPulling(t, relay.Addr(), "")
	faults := []func(){
		relay.Cut,
		site.KillAndRestart,
		func() { // the far side still has the old connection's consumer when the new one starts
			relay.Set(testenv.Link{Stalled: true})
			connections := relay.Accepted()
			site.KillAndRestart()
			eventually(t, "a new connection", func() bool { return relay.Accepted() > connections })
			relay.Set(slow)
		},
	}
	if killFar != nil {
		faults = append(faults, func() {
			relay.Point("")
			killFar()
			relay.Point(far.AMQPAddr)
		})
	}
	published := 0
	for _, fault := range faults {
		watcher := site.Connect(t)
		relay.Set(testenv.Link{Stalled: true})
		noise := harness.Noise(each * 200)
		messages := make([]message, each)
		for i := range messages {
			messages[i] = harness.Numbered(message{DeliveryMode: 2}, published+i+1)
			messages[i].Body = noise[i*200:][:200]
		}
		far.Confirming(t).Route("", harness.UplinkQueue, messages...)
		relay.Set(slow)
		eventually(t, "messages to be on their way", func() bool { return uplinkCount(watcher) > published })
		published += each
		fault()
	}
	publishNumbers(t, far, published+1, published+1, message{DeliveryMode: 2})
	return site, published + 1
}

func TestAPullFromAStreamIsExactlyOnceThroughEveryFault(t *testing.T) {
	t.Parallel()
	centre := harness.StartBroker(t)
	centre.DeclareStream(t, harness.UplinkQueue, nil)
	site, last := pullOrdeal(t, centre, centre.KillAndRestart)
	expectUplinkExactlyOnce(t, site, last)
}

// expectPullsFrom is for another kind of broker, where declare makes UplinkQueue anew.
func expectPullsFrom(t *testing.T, far *harness.Broker, declare func(*testing.T, table) *harness.Client) {
	t.Run("a queue is drained through faults", func(t *testing.T) {
		c := declare(t, nil)
		site, last := pullOrdeal(t, far, nil)
		deliveries, err := site.Connect(t).Consume(harness.UplinkQueue, "", true, false, false, false, nil)
		must(t, err)
		for seen := map[string]bool{}; len(seen) < last; {
			seen[testenv.Receive(t, "every message", deliveries).MessageId] = true
		}
		eventually(t, "the far queue to be empty", func() bool { return uplinkCount(c) == 0 })
	})

	t.Run("a stream is filtered here, and followed when it is made again", func(t *testing.T) {
		alarm := message{Headers: table{"x-stream-filter-value": "kitchen,alarm"}}
		declare(t, harness.StreamArgs(nil))
		publishNumbers(t, far, 101, 103, message{})
		publishNumbers(t, far, 1, 3, alarm)
		site := startPulling(t, far.AMQPAddr, "filter = 'alarm'")
		expectUplinkExactlyOnce(t, site, 3)
		site.Stop()
		publishNumbers(t, far, 4, 5, alarm)
		site.Start()
		expectUplinkExactlyOnce(t, site, 5)
		site.Stop()
		declare(t, harness.StreamArgs(nil))
		publishNumbers(t, far, 6, 20, alarm)
		site.Start()
		expectUplinkExactlyOnce(t, site, 20)
	})

	t.Run("a queue is not filtered", func(t *testing.T) {
		c := declare(t, nil)
		publishNumbers(t, far, 1, 2, message{})
		startPulling(t, far.AMQPAddr, "filter = 'alarm'").AwaitLine(t, "uplink is waiting")
		eventually(t, "the far queue to keep all", func() bool { return uplinkCount(c) == 2 })
	})

	t.Run("a quorum queue's message does not go round", func(t *testing.T) {
		c := declare(t, harness.Quorum(nil))
		site := startPulling(t, far.AMQPAddr, harness.UplinkConfig("up", far.AMQPAddr))
		publishNumbers(t, site, 1, 3, message{})
		eventually(t, "the messages to come back", func() bool {
			_, status := site.CallAPI(t, "GET", "status", nil)
			return strings.Count(status, `"forwarded":3,`) == 2 && uplinkCount(c) == 0
		})
		harness.ExpectEqual(t, "the messages at the site", uplinkCount(site.Connect(t)), 3)
	})
}

func TestPullingFromAPeer(t *testing.T) {
	if harness.PeerURL == "" {
		t.Skip("set RUNNEL_TEST_PEER_URL to another broker, such as LavinMQ")
	}
	peer := harness.AnyBroker(t)
	expectPullsFrom(t, peer, func(t *testing.T, args table) *harness.Client {
		c := peer.Connect(t)
		_, err := c.QueueDelete(harness.UplinkQueue, false, false, false)
		must(t, err)
		_, err = c.QueueDeclare(harness.UplinkQueue, true, false, false, false, args)
		must(t, err)
		return c
	})
}
