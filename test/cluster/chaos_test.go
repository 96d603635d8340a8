package cluster

import (
	"flag"
	"math/rand/v2"
	"testing"
	"time"

	"runnel/test/support/etcdtest"
)

var (
	rounds = flag.Int("rounds", 8, "how many faults TestChaos causes")
	seed   = flag.Uint64("seed", 1, "the seed for the order of those faults")
)

// scene is a cluster at the start of a round, with the victims that were drawn for it.
type scene struct {
	*cluster
	load             *traffic
	leader, follower *node
	member           *etcdtest.Member
	random           *rand.Rand
	// settled says that every node was in sync.
	settled bool
}

// pause is part of a fault's shape. No check depends on its length.
func (s scene) pause(most time.Duration) { time.Sleep(time.Duration(s.random.Int64N(int64(most)))) }

// killOnceAhead kills a leader that has confirmed what the follower lacks. For
// longer than a lease, that follower is then the only node that could take over.
func (s scene) killOnceAhead() {
	if s.settled {
		s.load.awaitConfirms()
	} else {
		s.pause(6 * time.Second)
	}
	for _, n := range s.others(s.follower) {
		s.cutFromEtcd(n)
	}
	s.leader.kill()
	time.Sleep(4500 * time.Millisecond)
	s.network.Mend()
}

type fault struct {
	name string
	// survivable says that a settled cluster confirms again without being healed.
	survivable bool
	cause      func(scene)
}

var faults = []fault{
	{"kill the leader", true, func(s scene) { s.leader.kill() }},
	{"stop the leader", true, func(s scene) { s.leader.stop() }},
	{"restart the leader", true, func(s scene) {
		s.leader.kill()
		s.leader.launch()
	}},
	{"freeze the leader", true, func(s scene) { s.leader.freeze() }},
	{"isolate the leader", true, func(s scene) { s.network.Isolate(s.leader.name) }},
	{"cut the leader from etcd", true, func(s scene) {
		s.cutFromEtcd(s.leader)
		if s.settled {
			s.awaitSuccessor(s.leader)
		}
	}},
	{"cut the leader from its followers", true, func(s scene) { s.cutFromOthers(s.leader) }},
	{"cut the leader from its followers, then kill it", false, func(s scene) {
		s.cutFromOthers(s.leader)
		s.killOnceAhead()
	}},
	{"kill the leader, then its successor", false, func(s scene) {
		s.leader.kill()
		if s.settled {
			successor := s.awaitSuccessor(s.leader)
			s.pause(200 * time.Millisecond)
			successor.kill()
			s.leader.launch()
		}
	}},
	{"kill a follower", true, func(s scene) { s.follower.kill() }},
	{"freeze a follower", true, func(s scene) { s.follower.freeze() }},
	{"isolate a follower", true, func(s scene) { s.network.Isolate(s.follower.name) }},
	{"replace a follower's disk", true, func(s scene) {
		if s.settled { // or it might hold the only copy
			s.follower.wipe()
			s.follower.launch()
		}
	}},
	{"let a follower fall behind, then kill the leader", true, func(s scene) {
		s.network.Cut(s.leader.name, s.follower.name)
		s.killOnceAhead()
	}},
	{"kill the leader and a follower", true, func(s scene) {
		s.leader.kill()
		s.follower.kill()
	}},
	{"kill a member of etcd", true, func(s scene) { s.member.Kill() }},
	{"freeze a member of etcd", true, func(s scene) { s.member.Freeze() }},
	{"isolate a member of etcd", true, func(s scene) { s.network.Isolate(s.member.Name) }},
	{"leave the leader with one member of etcd", true, func(s scene) {
		s.cutFromOthers(s.leader)
		for _, other := range s.etcd.Members {
			if other != s.member {
				s.network.Cut(other.Name, s.member.Name)
				s.network.Cut(other.Name, s.leader.name)
			}
		}
	}},
	{"freeze etcd and a follower", false, func(s scene) {
		for _, member := range s.etcd.Members {
			member.Freeze()
		}
		s.follower.freeze()
	}},
	{"kill etcd", false, func(s scene) {
		for _, member := range s.etcd.Members {
			member.Kill()
		}
	}},
	{"kill everything", false, func(s scene) {
		for _, n := range s.nodes {
			n.kill()
		}
		for _, member := range s.etcd.Members {
			member.Kill()
		}
	}},
}

// TestChaos goes through the faults in shuffled order, again and again. Some are
// healed early, and some rounds begin before the cluster has recovered. The seed
// fixes the order; the timing is the machine's.
func TestChaos(t *testing.T) {
	t.Parallel()
	c := newCluster(t, etcdtest.Options{Members: 3, Network: etcdtest.NewNetwork(t)}, "a", "b", "c")
	for _, n := range c.nodes {
		n.set("storage.segment_size", "256KiB").set("storage.compress_after", "2s")
	}
	leader, settled := c.settle(), true
	load := startTraffic(c.nodes...)
	load.awaitEveryClient()

	order := rand.New(rand.NewPCG(*seed, 0))
	var deck []int
	for round := 1; round <= *rounds; round++ {
		if len(deck) == 0 {
			deck = order.Perm(len(faults))
		}
		f, random := faults[deck[0]], rand.New(rand.NewPCG(*seed, uint64(round)))
		deck = deck[1:]
		s := scene{c, load, leader, c.others(leader)[random.IntN(2)], c.etcd.Members[random.IntN(3)], random, settled}
		healEarly, settleAfter := random.IntN(4) == 0, random.IntN(4) != 0
		t.Logf("%s round %d: %s (leader %s, follower %s, %s)", time.Now().Format(time.StampMilli), round, f.name, leader.name, s.follower.name, s.member.Name)

		f.cause(s)
		if f.survivable && settled && !healEarly {
			load.awaitConfirms()
			s.pause(time.Second)
		} else {
			s.pause(6 * time.Second)
		}
		c.heal()
		settled = settleAfter
		if settled {
			c.etcd.AwaitReady()
			load.awaitEveryClient()
			leader = c.settle()
		} else {
			s.pause(time.Second)
			if now := c.leader(); now != nil {
				leader = now
			}
		}
	}
	c.settle()
	load.awaitEveryClient()
	load.finish(c.settle())

	// Without etcd nobody takes over while the nodes are stopped and compared.
	leader = c.settle()
	for _, n := range c.others(leader) {
		c.cutFromEtcd(n)
	}
	expectSameFolders(leader, c.others(leader)...)
}
