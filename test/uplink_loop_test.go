package test

import (
	"strings"
	"testing"

	"runnel/test/support/testenv"
)

func TestTwoBoxesThatForwardOneStreamToEachOtherHoldEachMessageOnce(t *testing.T) {
	t.Parallel()
	back := testenv.NewRelay(t, "")
	b := startUplinkEdge(t, uplinkConfig("other", back.Addr()))
	b.declareStream(t, uplinkQueue, nil)
	a := startUplinkEdge(t, uplinkConfig("other", b.amqpAddr))
	source := a.declareStream(t, uplinkQueue, nil)
	source.publish(3)
	expectUplinkExactlyOnce(t, b, 3)
	a.killAndRestart()
	back.Point(a.amqpAddr)

	a.awaitLine(t, "a loop of uplinks", uplinkQueue)
	a.awaitLine(t, "uplink is running")
	eventually(t, "the drops to be shown", func() bool {
		return strings.Contains(a.shell(t).ok("status").text, "3 dropped in a loop of uplinks")
	})
	for _, box := range []*broker{a, b} {
		if count := uplinkCount(box.connect(t)); count != 3 {
			t.Errorf("a box holds %d messages", count)
		}
	}
}
