package cluster

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"runnel/test/support/etcdtest"
)

// confirmed is what fill leaves in "events" and in "jobs".
var confirmed = labels("m", 1, 20)

// fill publishes to a stream and a queue, and returns their newest segments as they
// were before the last five messages, by path.
func fill(leader *node) (earlier map[string][]byte) {
	leader.t.Helper()
	c := leader.dial().declareStream("events").declare("jobs", nil)
	for i, label := range confirmed {
		if i == len(confirmed)-5 {
			earlier = make(map[string][]byte)
			paths, err := filepath.Glob(filepath.Join(leader.dir, "queues", "*", "*.seg"))
			must(leader.t, err)
			for _, path := range paths {
				earlier[path], err = os.ReadFile(path)
				must(leader.t, err)
			}
		}
		c.publish("events", 1000, label)
		c.publish("jobs", 1000, label)
	}
	return earlier
}

// A segment that is rolled back ends with a sound end mark, and so shows no damage.
func rollBack(n *node, earlier map[string][]byte) {
	for path, data := range earlier {
		must(n.t, os.WriteFile(path, data, 0o600))
	}
}

var losses = map[string]func(n *node, earlier map[string][]byte){
	"five messages are cut off": func(n *node, earlier map[string][]byte) {
		for path, data := range earlier {
			must(n.t, os.Truncate(path, int64(len(bytes.TrimRight(data, "\x00")))))
		}
	},
	"the segments are rolled back": rollBack,
	"the queues' folders are gone": func(n *node, _ map[string][]byte) { must(n.t, os.RemoveAll(filepath.Join(n.dir, "queues"))) },
	"the data folder is gone":      func(n *node, _ map[string][]byte) { n.wipe() },
}

// expectEverywhere checks the folders of a leader and its follower, which it stops.
func expectEverywhere(leader, follower *node, want ...string) {
	leader.t.Helper()
	leader.awaitInSync(follower)
	for _, n := range []*node{leader, follower} {
		single := n.alone()
		single.expectLabels("events", want...)
		single.expectLabels("jobs", want...)
	}
}

func TestLeaderThatStartsWithLessMendsItself(t *testing.T) {
	t.Parallel()
	for name, lose := range losses {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := newPair(t).start()
			earlier := fill(p.leader)
			p.leader.kill()
			lose(p.leader, earlier)
			expectEverywhere(p.leader.start(), p.follower, confirmed...)
		})
	}
}

func TestLeaderServesWithoutItsFollowerAndIsMendedLater(t *testing.T) {
	t.Parallel()
	p := newPair(t).start()
	earlier := fill(p.leader)
	p.follower.kill()
	p.leader.kill()
	rollBack(p.leader, earlier)
	c := p.leader.start().dial()
	c.publish("events", 10, "alone")
	c.publish("jobs", 10, "alone")
	expectEverywhere(p.leader, p.follower.start(), slices.Concat(confirmed, []string{"alone"})...)
}

func TestElectedNodeThatStartsWithLessMendsItself(t *testing.T) {
	t.Parallel()
	for name, loserOf := range map[string]func(c *cluster, leader *node) *node{
		"it led":      func(_ *cluster, leader *node) *node { return leader },
		"it followed": func(c *cluster, leader *node) *node { return c.others(leader)[0] },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := newCluster(t, etcdtest.Options{}, "a", "b")
			leader := c.settle()
			fill(leader)
			loser := loserOf(c, leader)
			// Neither may notice that the other is gone. The leader goes first, or etcd
			// would find its request to drop the follower when it thaws.
			c.etcd.Members[0].Freeze()
			leader.kill()
			c.others(leader)[0].kill()
			c.etcd.Members[0].Thaw()
			must(t, os.RemoveAll(filepath.Join(loser.dir, "queues")))
			loser.launch()
			loser.awaitLog("msg=leading")
			leader = c.settle()
			leader.expectLabels("events", confirmed...)
			leader.expectLabels("jobs", confirmed...)
		})
	}
}
