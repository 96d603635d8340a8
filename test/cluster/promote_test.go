package cluster

import (
	"maps"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"runnel/internal/api"
)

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

func TestFollowerThatIsCatchingUpNeedsForce(t *testing.T) {
	t.Parallel()
	p := newPair(t).start()
	p.follower.stop()
	p.leader.dial().declareStream("events").publish("events", 64<<10, labels("m", 1, 200)...)
	// Only the first megabyte gets through.
	from := p.link.Replied.Load()
	var cutOff atomic.Bool
	p.link.Tap(func(data []byte) {
		if p.link.Replied.Load()-from > 1<<20 {
			clear(data)
			cutOff.Store(true)
		}
	})
	p.follower.launch()
	eventually(t, "the copying to break off", func() bool { return cutOff.Load() && p.follower.replication().LastError != "" })
	p.leader.kill()
	if output, err := p.follower.run("promote"); err == nil || !strings.Contains(output, "--force") {
		t.Fatalf("promote: %v\n%s", err, output)
	}
	p.follower.mustRun("promote", "--force")
	p.follower.dial().publish("events", 10, "after")
	if entries := p.follower.read("events"); entries[len(entries)-1].offset <= 200 {
		t.Fatalf("an offset that the old leader used is used again: %v", entries[len(entries)-1])
	}
}

func TestLeadGoesBackAndForth(t *testing.T) {
	t.Parallel()
	p := newPair(t).start()
	p.leader.dial().declareStream("events").publish("events", 10, "m1")
	p.leader.stop()
	p.follower.mustRun("promote")
	p.follower.dial().publish("events", 10, "m2")
	p.leader.follow(p.follower.replicationAddr).start()
	p.follower.awaitInSync(p.leader)
	p.follower.stop()
	p.leader.follow("").stop()
	p.leader.start().dial().publish("events", 10, "m3")
	p.start().follower.alone().expectLabels("events", "m1", "m2", "m3")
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
		{"both promoted", "both promoted", func(p pair) {
			third := newNode(p.leader.t, "third").follow(p.link.Addr).start()
			p.follower.start().stop()
			third.stop()
			p.leader.wipe()
			must(p.leader.t, os.Rename(third.dir, p.leader.dir))
			p.leader.start()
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

func TestFollowerOfARunningLeaderNamesIt(t *testing.T) {
	t.Parallel()
	p := newPair(t).start()
	if output, err := p.follower.run("backup", t.TempDir()+"/copy"); err == nil || !strings.Contains(output, "ask the leader") {
		t.Errorf("backup: %v\n%s", err, output)
	}
	if output, err := p.follower.run("promote"); err == nil || !strings.Contains(output, p.leader.name+" still leads") {
		t.Fatalf("promote: %v\n%s", err, output)
	}
	p.follower.mustRun("promote", "--force")
}
