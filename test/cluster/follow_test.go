package cluster

import (
	"bytes"
	"encoding/json"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"runnel/internal/api"
	"runnel/internal/etcd/etcdtest"
)

// pair is two boxes, without etcd. The follower reaches the leader through link.
type pair struct {
	leader, follower *node
	link             *etcdtest.Relay
}

func newPair(t testing.TB) pair {
	leader := newNode(t, "first").set("storage.segment_size", "256KiB")
	link := etcdtest.NewRelay(t, leader.replicationAddr)
	return pair{leader, newNode(t, "second").set("storage.segment_size", "256KiB").follow(link.Addr), link}
}

func (p pair) start() pair {
	p.leader.t.Helper()
	p.leader.start()
	p.follower.start()
	p.leader.awaitInSync(p.follower)
	return p
}

func TestNewFollowerCopiesEverythingUnderLoad(t *testing.T) {
	t.Parallel()
	p := newPair(t)
	p.leader.start().dial().declareStream("old").publish("old", 4<<10, labels("m", 1, 2000)...)
	load := startTraffic(p.leader)
	load.awaitConfirms()
	p.follower.start()
	p.leader.awaitInSync(p.follower)
	load.awaitConfirms()
	load.finish(p.leader)
	expectSameFolders(p.leader, p.follower)
}

func TestPromotedFollowerHasEveryConfirmedMessage(t *testing.T) {
	t.Parallel()
	p := newPair(t).start()
	load := startTraffic(p.leader, p.follower)
	load.awaitEveryClient()
	p.leader.awaitInSync(p.follower)
	p.leader.kill()
	p.follower.mustRun("promote")
	p.leader.follow(p.follower.replicationAddr).start()
	load.awaitEveryClient()
	load.finish(p.follower)
	expectSameFolders(p.follower, p.leader)
}

func TestReturningFollowerCopiesOnlyWhatItLacks(t *testing.T) {
	t.Parallel()
	const stored = 8 << 20
	p := newPair(t).start()
	c := p.leader.dial().declareStream("events").declare("jobs", nil)
	for _, queue := range []string{"events", "jobs"} {
		c.publish(queue, 4<<10, labels("m", 1, stored/2/(4<<10))...)
	}
	for _, outage := range []struct {
		name  string
		begin func()
	}{
		{"stopped", p.follower.stop},
		{"killed", p.follower.kill},
		{"leader-stopped", p.leader.stop},
		{"leader-killed", p.leader.kill},
	} {
		p.leader.awaitInSync(p.follower)
		before := p.link.Replied.Load()
		outage.begin()
		p.leader.start().dial().publish("events", 100, labels(outage.name, 1, 100)...)
		p.follower.start()
		p.leader.awaitInSync(p.follower)
		if copied := p.link.Replied.Load() - before; copied > stored/8 {
			t.Errorf("%s: %d bytes were copied, of %d that the follower had", outage.name, copied, stored)
		}
	}
	expectSameFolders(p.leader, p.follower)
}

func TestOldLeaderDropsWhatDiverged(t *testing.T) {
	t.Parallel()
	p := newPair(t).start()
	old, successor := p.leader, p.follower
	c := old.dial().declareStream("events").declare("jobs", nil).declareStream("spared")
	for _, queue := range []string{"events", "jobs", "spared"} {
		c.publish(queue, 1000, labels("shared", 1, 20)...)
	}
	successor.stop()
	c.declareStream("lost").publish("lost", 10, "lost")
	c.publish("events", 1000, labels("lost", 1, 600)...)
	c.publish("jobs", 1000, labels("lost", 1, 3)...)
	old.dial().settle("jobs", "", labels("shared", 1, 10)...)
	old.dial().settle("events", "reader", labels("shared", 1, 15)...)
	_, err := c.QueueDelete("spared", false, false, false)
	must(t, err)
	old.kill()

	// The new stream may get the very ID that "lost" had.
	c = successor.follow("").start().dial().declareStream("kept")
	for _, queue := range []string{"events", "jobs", "kept"} {
		c.publish(queue, 1000, labels("kept", 1, 3)...)
	}
	old.follow(successor.replicationAddr).start()
	expectSameFolders(successor, old)
	single := old.alone()
	for _, queue := range []string{"events", "jobs"} {
		single.expectLabels(queue, slices.Concat(labels("shared", 1, 20), labels("kept", 1, 3))...)
	}
}

func TestFollowerIsHealthyOnlyWhileInSync(t *testing.T) {
	t.Parallel()
	p := newPair(t)
	p.follower.launch()
	p.follower.awaitHealth(http.StatusServiceUnavailable)
	p.start()
	p.link.Cut()
	p.follower.awaitHealth(http.StatusServiceUnavailable)
	p.leader.awaitDropped(p.follower)
	p.leader.awaitHealth(http.StatusOK)
	p.link.Mend()
	p.follower.awaitHealth(http.StatusOK)
	p.leader.kill()
	p.follower.awaitHealth(http.StatusServiceUnavailable)
}

func TestFollowerBecomesLeaderInANewEpoch(t *testing.T) {
	t.Parallel()
	for name, promote := range map[string]func(*node){
		"promoted while it runs": func(n *node) { n.mustRun("promote") },
		"promoted, and restarted with follow still set": func(n *node) {
			n.mustRun("promote")
			n.kill()
		},
		"promoted while stopped": func(n *node) {
			n.stop()
			n.mustRun("promote")
		},
		"started without follow": func(n *node) { n.follow("").kill() },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := newPair(t).start()
			p.leader.dial().declareStream("events").publish("events", 10, "before")
			epoch := p.leader.replication().Epoch
			p.leader.kill()
			promote(p.follower)
			if now := p.follower.start().replication(); now.Role != api.RoleLeader || now.Epoch <= epoch {
				t.Fatalf("after epoch %d: %+v", epoch, now)
			}
			p.follower.dial().publish("events", 10, "after")
			p.follower.expectLabels("events", "before", "after")
		})
	}
}

func TestRefusedFolderIsLeftAsItWas(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		name, reason string
		prepare      func(p pair)
	}{
		{"wrong secret", "secret", func(p pair) {
			p.follower.start().stop()
			p.follower.set("replication.secret", "not what the others share")
		}},
		{"another cluster", "other cluster", func(p pair) {
			p.follower.follow("").start().dial().declareStream("own").publish("own", 10, "own")
		}},
		{"a single broker", "other cluster|own data", func(p pair) {
			p.follower.follow("").set("replication.listen", "").start().dial().declareStream("own").publish("own", 10, "own")
		}},
		{"newer epoch", "newer", func(p pair) {
			p.follower.start().stop()
			p.follower.follow("").start().dial().publish("events", 10, "own")
		}},
		{"newer epoch, and a leader that restarts", "newer|promoted", func(p pair) {
			p.follower.start().stop()
			p.follower.follow("").start().dial().publish("events", 10, "own")
			for range 3 {
				p.leader.kill()
				p.leader.start()
			}
		}},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			p := newPair(t)
			p.leader.start().dial().declareStream("events").publish("events", 10, "first")
			c.prepare(p)
			p.follower.stop()
			before := p.follower.files()
			p.follower.follow(p.link.Addr).launch()
			p.follower.awaitLog("(level=(warn|error)|runnel:).*(" + c.reason + ")")
			if p.follower.health() == http.StatusOK || p.leader.countsOn(p.follower) {
				t.Error("a follower that was refused counts as in sync")
			}
			p.follower.kill()
			if after := p.follower.files(); !maps.Equal(after, before) {
				t.Errorf("the folder changed from\n%x\nto\n%x", before, after)
			}
			p.leader.dial().publish("events", 10, "second")
		})
	}
}

func TestLinkIsEncrypted(t *testing.T) {
	t.Parallel()
	p := newPair(t)
	var exposed atomic.Bool
	p.link.Tap(func(data []byte) {
		for _, text := range []string{secret, "confidential", "guest"} {
			if bytes.Contains(data, []byte(text)) {
				exposed.Store(true)
			}
		}
	})
	p.start()
	p.follower.dial().declareStream("confidential").publish("confidential", 10, labels("confidential", 1, 10)...)
	if exposed.Load() || p.link.Replied.Load() == 0 {
		t.Fatalf("of %d bytes from the leader, some were readable: %v", p.link.Replied.Load(), exposed.Load())
	}
}

func TestRoleEpochAndLagAreShown(t *testing.T) {
	t.Parallel()
	p := newPair(t).start()
	epoch := p.leader.replication().Epoch
	for role, n := range map[string]*node{api.RoleLeader: p.leader, api.RoleFollower: p.follower} {
		var status api.Status
		must(t, json.Unmarshal([]byte(n.mustRun("status", "--json")), &status))
		if r := status.Replication; r == nil || r.Role != role || r.Epoch != epoch || r.Leader != p.leader.name {
			t.Errorf("the %s says %+v", role, r)
		}
		if text := n.mustRun("status"); !strings.Contains(text, role) || !strings.Contains(text, p.leader.name) {
			t.Errorf("the %s says:\n%s", role, text)
		}
	}
	c := p.leader.dial().declareStream("events")
	p.follower.freeze()
	_, err := c.send("events", "waits", 100<<10, nil)
	must(t, err)
	eventually(t, "the lag to show", func() bool {
		followers := p.leader.replication().Followers
		return len(followers) == 1 && followers[0].LagBytes > 0
	})
	if metrics := p.leader.metrics(); !strings.Contains(metrics, `"`+p.follower.name+`"`) || !strings.Contains(metrics, "epoch") {
		t.Errorf("the metrics lack the follower or the epoch:\n%s", metrics)
	}
}
