package cluster

import (
	"fmt"
	"testing"

	"runnel/internal/api"
	"runnel/test/support/etcdtest"
)

func TestANewLeaderKnowsTheMessagesThatTheOldOneForwarded(t *testing.T) {
	t.Parallel()
	const forward = "[[forward]]\nname = 'other'\nqueue = 'events'\nurl = '%s'\n"
	other := newBroker(t, "other").start()
	other.dial().declareStream("events")
	c := newCluster(t, etcdtest.Options{}, "a", "b")
	for _, n := range c.nodes {
		n.configure(fmt.Sprintf(forward, other.url()))
	}
	old := c.settle()
	old.dial().declareStream("events").publish("events", 10, "one", "two", "three")
	eventually(t, "the messages to be forwarded", func() bool { return len(other.read("events")) == 3 })
	old.kill()
	successor := c.awaitSuccessor(old)
	other.kill()
	other.configure(fmt.Sprintf(forward, successor.url()))
	other.start()
	eventually(t, "them to come back", func() bool {
		return get[api.Status](successor, api.RouteStatus.Path()).Totals.UplinkLoops == 3
	})
	successor.expectLabels("events", "one", "two", "three")
	other.expectLabels("events", "one", "two", "three")
}
