package cluster

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"runnel/internal/api"
	"runnel/test/support/etcdtest"
	"runnel/test/support/testenv"
)

func TestABacklogThatWasSetAsideSurvivesAFailover(t *testing.T) {
	t.Parallel()
	centre := newBroker(t, "centre").start()
	centre.dial().declareStream("all")
	relay := testenv.NewRelay(t, "")
	c := newCluster(t, etcdtest.Options{}, "a", "b")
	entry := fmt.Sprintf("[[forward]]\nname = 'up'\nqueue = 'events'\nurl = 'amqp://guest:guest@%s'\nexchange = ''\nrouting_key = 'all'\nlive_first = true\n", relay.Addr())
	for _, n := range c.nodes {
		n.configure(entry)
	}
	const count = 20_000
	leader := c.settle()
	events := leader.dial().declareStream("events")
	eventually(t, "the uplink to find its stream", func() bool { return get[api.Status](leader, api.RouteStatus.Path()).Uplinks[0].State == "down" })
	events.publish("events", 1000, labels("m", 1, count)...)
	relay.Set(testenv.Link{Delay: 100 * time.Millisecond})
	relay.Point(centre.amqpAddr)
	eventually(t, "a part of the backlog to be sent", func() bool {
		uplink := get[api.Status](leader, api.RouteStatus.Path()).Uplinks[0]
		return uplink.Forwarded > 50
	})
	leader.kill()
	successor := c.awaitSuccessor(leader)
	relay.Set(testenv.Link{})
	eventually(t, "the rest to be sent", func() bool {
		uplinks := get[api.Status](successor, api.RouteStatus.Path()).Uplinks
		return len(uplinks) > 0 && uplinks[0].State == "running" && uplinks[0].Lag == 0
	})
	var got []string
	for _, e := range centre.read("all") {
		got = append(got, e.label)
	}
	at := slices.Index(got, "m1")
	if at < 1 || !slices.Equal(slices.Concat(got[at:], got[:at]), labels("m", 1, count)) {
		t.Errorf("got %d of %d messages, and the oldest as number %d", len(got), count, at+1)
	}
}
