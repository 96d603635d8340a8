package memory

import (
	"fmt"
	"net"
	"strings"
	"testing"

	"runnel/test/harness"
)

func TestALeaderAndItsFollowerCopyLargeMessagesAndManyQueues(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	addr := listener.Addr().String()
	must(t, listener.Close())
	const secret = "RUNNEL_REPLICATION_SECRET=0123456789abcdef0123456789abcdef"
	leader := startBox(t, secret, "RUNNEL_REPLICATION_NAME=a", "RUNNEL_REPLICATION_LISTEN="+addr)
	c := leader.Connect(t)
	large := c.NewQueue(nil)
	for range 100 {
		must(t, c.QueueBind(c.NewQueue(nil).Name, "", "amq.fanout", false, nil))
	}
	load := func() {
		expectConfirms(leader.burst(12, publishes("", large.Name, 2, 4*miB))(), 2)
		expectConfirms(leader.burst(20, publishes("amq.fanout", "", 10, 100))(), 10)
	}
	load()
	follower := &box{harness.NewBroker(t, secret, "GOMEMLIMIT=", "RUNNEL_REPLICATION_NAME=b", "RUNNEL_REPLICATION_FOLLOW="+addr), newGroup(t)}
	follower.start()
	inSync := func() bool {
		_, status := leader.CallAPI(t, "GET", "status", nil)
		return strings.Count(status, `"in_sync":true`) == 2
	}
	eventually(t, "the follower to catch up", inSync)
	load()
	eventually(t, "the follower to keep up", inSync)
	follower.expectSurvival()
	leader.expectSurvival()
}

func TestUplinksSendTheLargestMessages(t *testing.T) {
	const uplinks, count = 24, 2
	edge, far := newBox(t), harness.StartBroker(t)
	target := far.DeclareStream(t, harness.UplinkQueue, nil)
	var config string
	for i := range uplinks {
		config += harness.UplinkConfig(fmt.Sprint("u", i), far.AMQPAddr)
	}
	edge.start()
	edge.DeclareStream(t, harness.UplinkQueue, nil)
	expectConfirms(edge.burst(1, publishes("", harness.UplinkQueue, count, 4*miB))(), count)
	edge.Stop()
	edge.Configure(config)
	edge.start()
	c := far.Connect(t)
	eventually(t, "every uplink to send all", func() bool {
		held, err := c.QueueDeclarePassive(target.Name, true, false, false, false, nil)
		must(t, err)
		_, status := edge.CallAPI(t, "GET", "status", nil)
		return held.Messages >= count && strings.Count(status, `"lag":0`) == uplinks
	})
	edge.expectSurvival()
}
