package uplink

import (
	"strings"
	"testing"

	"runnel/test/harness"
	"runnel/test/support/testenv"
)

func TestTwoBoxesThatForwardOneStreamToEachOtherHoldEachMessageOnce(t *testing.T) {
	t.Parallel()
	back := testenv.NewRelay(t, "")
	b := harness.StartUplinkEdge(t, harness.UplinkConfig("other", back.Addr()))
	b.DeclareStream(t, harness.UplinkQueue, nil)
	a := harness.StartUplinkEdge(t, harness.UplinkConfig("other", b.AMQPAddr))
	source := a.DeclareStream(t, harness.UplinkQueue, nil)
	source.Publish(3)
	expectUplinkExactlyOnce(t, b, 3)
	a.KillAndRestart()
	back.Point(a.AMQPAddr)

	a.AwaitLine(t, "a loop of uplinks", harness.UplinkQueue)
	a.AwaitLine(t, "uplink is running")
	eventually(t, "the drops to be shown", func() bool {
		return strings.Contains(a.Shell(t).Ok("status").Text, "3 dropped in a loop of uplinks")
	})
	for _, box := range []*harness.Broker{a, b} {
		if count := uplinkCount(box.Connect(t)); count != 3 {
			t.Errorf("a box holds %d messages", count)
		}
	}
}
