package admin

import (
	"encoding/json"
	"testing"

	"runnel/test/harness"
	"runnel/test/support/testenv"
)

func pageOfACluster(t *testing.T, browser *chromium) {
	const secret = "RUNNEL_REPLICATION_SECRET=a secret for the page's test"
	leader := harness.StartBroker(t, secret, "RUNNEL_REPLICATION_NAME=north", "RUNNEL_REPLICATION_LISTEN=127.0.0.1:0")
	var ready struct{ Replication string }
	must(t, json.Unmarshal([]byte(leader.AwaitLine(t, `"msg":"ready"`)), &ready))
	link := testenv.NewRelay(t, ready.Replication)
	follower := harness.StartBroker(t, secret, "RUNNEL_REPLICATION_NAME=south", "RUNNEL_REPLICATION_FOLLOW="+link.Addr())
	s := leader.DeclareStream(t, "meter", nil)
	s.Publish(3)
	awaitMetrics(t, leader, `runnel_follower_in_sync{follower="south"} 1`, "runnel_replication_copies 2")
	awaitMetrics(t, follower, "runnel_replication_in_sync 1", `runnel_replication_info{name="south",role="follower",leader="north"} 1`)

	north, south := browser.openPage(t, leader, ""), browser.openPage(t, follower, "#/streams")
	north.shows(".replication", "This node north Role leader Epoch 1 Copies in sync 2")
	north.shows("tbody tr", "^south in sync 127.0.0.1")
	south.shows(".welcome", "is a follower.*the leader, north")
	south.shows(".replication", "This node south Role follower Epoch 1 Leader north State in sync")
	south.screenshot("follower", 600)
	south.expectFitsAPhone()

	link.Point("")
	link.Cut()
	s.Publish(2)
	north.shows("#notices", "The follower south is not in sync")
	north.shows("tbody tr", `^south (disconnected|stalled) \S+ [1-9]`)
	north.screenshot("leader", 1100)
	north.expectFitsAPhone()
	south.shows("#notices", "not healthy.*not in sync")
	south.shows(".replication", "Leader none State not in sync .*Last error")

	leader.Stop()
	follower.Shell(t).Ok("promote", "--force")
	south.shows(".stream", "meter 3 messages")
	awaitMetrics(t, follower, "runnel_replication_leader 1", "runnel_replication_epoch 2")
}
