package cluster

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"runnel/internal/api"
	"runnel/test/support/etcdtest"
)

func TestFailoverThroughAnEtcdWithTLSAndLogin(t *testing.T) {
	t.Parallel()
	c := newCluster(t, etcdtest.Options{TLS: true, Flags: []string{"--bcrypt-cost", "4"}}, "a", "b", "c")
	c.etcd.EnableLogin("broker", "etcd's password", "/site")
	for _, n := range c.nodes {
		n.set("replication.etcd_prefix", "/site").set("replication.etcd_user", "broker").set("replication.etcd_password", "etcd's password")
	}
	old := c.settle()
	load := startTraffic(c.nodes...)
	load.awaitEveryClient()
	old.kill()
	c.awaitSuccessor(old)
	load.awaitConfirms()
	c.settle()
	load.awaitEveryClient()
	load.finish(c.settle())
}

func TestLeaderWithoutALeaseStopsConfirming(t *testing.T) {
	t.Parallel()
	c := newCluster(t, etcdtest.Options{}, "only")
	leader := c.settle()
	publisher := leader.dial().declareStream("events")
	publisher.publish("events", 10, "before")
	c.etcd.Members[0].Kill()
	eventually(t, "a publish to fail", func() bool {
		confirm, err := publisher.send("events", "meanwhile", 10, nil)
		return err != nil || !confirm.Wait()
	})
	leader.awaitHealth(http.StatusServiceUnavailable)
	eventually(t, "the status to blame etcd", func() bool { return strings.Contains(leader.replication().LastError, "etcd") })
	c.settle().dial().publish("events", 10, "after")
}

// outOfSync kills a leader, and returns a running node that lacks its last confirmed message.
func outOfSync(t *testing.T) (c *cluster, stale *node) {
	c = newCluster(t, etcdtest.Options{}, "a", "b")
	leader := c.settle()
	stale = c.others(leader)[0]
	publisher := leader.dial().declareStream("events")
	publisher.publish("events", 10, "both")
	stale.kill()
	publisher.publish("events", 10, "one")
	leader.kill()
	stale.launch()
	eventually(t, "the stale node to say why it waits", func() bool {
		own := stale.replication()
		if own.Role == api.RoleLeader {
			t.Fatal("a node that lacks a confirmed message was elected")
		}
		return strings.Contains(own.LastError, "may lack confirmed messages")
	})
	return c, stale
}

func TestNodeOutOfSyncWaitsForOneThatIs(t *testing.T) {
	t.Parallel()
	c, stale := outOfSync(t)
	c.settle()
	stale.expectLabels("events", "both", "one")
}

func TestPromoteWhenEveryNodeInSyncIsLost(t *testing.T) {
	t.Parallel()
	for name, prepare := range map[string]func(*node){"running": func(*node) {}, "stopped": (*node).stop} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c, stale := outOfSync(t)
			prepare(stale)
			stale.mustRun("promote", "--force")
			stale.start().dial().publish("events", 10, "after")
			c.settle().expectLabels("events", "both", "after")
		})
	}
}

func TestWipedLeaderComesBackAsAFollower(t *testing.T) {
	t.Parallel()
	c := newCluster(t, etcdtest.Options{}, "a", "b")
	old := c.settle()
	old.dial().declareStream("events").publish("events", 10, "kept")
	survivor := c.others(old)[0]
	survivor.freeze()
	old.wipe()
	old.launch()
	old.awaitLog("may lack confirmed messages")
	c.settle()
	old.expectLabels("events", "kept")
}

func TestDamagedLeaderYieldsToAFollower(t *testing.T) {
	t.Parallel()
	c := newCluster(t, etcdtest.Options{}, "a", "b")
	old := c.settle()
	want := labels("m", 1, 50)
	publisher := old.dial().declareStream("events")
	for _, label := range want {
		publisher.publish("events", 1000, label)
	}
	old.awaitInSync(c.others(old)[0])
	old.kill()
	segments, err := filepath.Glob(filepath.Join(old.dir, "queues", "*", "*.seg"))
	must(t, err)
	data, err := os.ReadFile(segments[0])
	must(t, err)
	data[20_000] ^= 1
	must(t, os.WriteFile(segments[0], data, 0o600))
	c.settle().expectLabels("events", want...)
	old.alone().expectLabels("events", want...)
}

func TestDataOutlivesAWipedEtcd(t *testing.T) {
	t.Parallel()
	c := newCluster(t, etcdtest.Options{}, "data", "empty")
	// Its folder is first that of a single broker.
	data, single := c.nodes[0], newBroker(t, "single")
	single.dir = data.dir
	single.start().dial().declareStream("events").publish("events", 10, "single")
	single.stop()
	data.start()
	c.settle().dial().publish("events", 10, "cluster")

	c.etcd.Members[0].Wipe()
	c.nodes[1].wipe()
	c.heal()
	data.awaitLog("no longer the leader")
	c.settle().dial().publish("events", 10, "again")
	c.nodes[1].expectLabels("events", "single", "cluster", "again")
}

func TestUplinkRunsOnTheLeaderOnly(t *testing.T) {
	t.Parallel()
	centre := newBroker(t, "centre").start()
	centre.dial().declareStream("all")
	c := newCluster(t, etcdtest.Options{}, "a", "b")
	for _, n := range c.nodes {
		n.configure(fmt.Sprintf("[[forward]]\nname = 'up'\nqueue = 'events'\nurl = '%s'\nexchange = ''\nrouting_key = 'all'\n", centre.url()))
	}
	for round := range 2 {
		leader := c.settle()
		leader.dial().declareStream("events").publish("events", 100, labels("m", 500*round+1, 500*round+500)...)
		for _, n := range c.nodes {
			if uplinks := get[api.Status](n, api.RouteStatus.Path()).Uplinks; (len(uplinks) > 0) != (n == leader) {
				t.Errorf("%s leads, and %s has the uplinks %+v", leader.name, n.name, uplinks)
			}
		}
		leader.kill()
		c.awaitSuccessor(leader)
	}
	eventually(t, "every message to be forwarded", func() bool {
		return slices.ContainsFunc(centre.read("all"), func(e entry) bool { return e.label == "m1000" })
	})
	centre.expectLabels("all", labels("m", 1, 1000)...)
}
