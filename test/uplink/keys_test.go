package uplink

import (
	"strings"
	"testing"

	"runnel/test/harness"
	"runnel/test/support/testenv"
)

func TestUplinkForwardsTheKeptMessagesOfWhatRetentionHasDropped(t *testing.T) {
	t.Parallel()
	declare := func(b *harness.Broker, arguments table) *harness.Stream {
		s := b.DeclareStream(t, harness.UplinkQueue, arguments)
		must(t, s.Client().QueueBind(s.Name, "", "amq.fanout", false, nil))
		return s
	}
	centre := harness.StartBroker(t)
	far := declare(centre, nil)
	relay := testenv.NewRelay(t, "")
	edge := harness.StartUplinkEdge(t, harness.UplinkConfig("centre", relay.Addr())+"keep_unsent = false\n")
	source := declare(edge, harness.WithSmallSegments(table{"x-stream-keep-last": true, "x-max-length": 1}))
	// Each word's first letter is its key, and each fills a segment.
	put := func(words string) {
		c := edge.Confirming(t)
		for word := range strings.FieldsSeq(words) {
			c.Route("amq.fanout", word[:1], harness.Persistent(word+strings.Repeat(" ", harness.SmallSegmentBytes)))
		}
	}
	deliveries, err := far.Client().Consume(far.Name, "", true, false, false, false, harness.From("first"))
	must(t, err)
	expect := func(words string) {
		t.Helper()
		for word := range strings.FieldsSeq(words) {
			d := testenv.Receive(t, word, deliveries)
			harness.ExpectEqual(t, "the message", d.RoutingKey+" "+strings.TrimSpace(string(d.Body)), word[:1]+" "+word)
		}
	}

	put("a1 b1 a2 x1 x2 x3")
	source.AwaitCount(1, 3)
	edge.KillAndRestart()
	relay.Point(centre.AMQPAddr)
	expect("b1 a2 x3")

	// The kept messages that it has sent do not come again.
	relay.Point("")
	relay.Cut()
	put("c1 a3 a4 x4 x5 x6")
	source.AwaitCount(1, 4)
	edge.KillAndRestart()
	relay.Point(centre.AMQPAddr)
	expect("c1 a4 x6")
}
