package cluster

import (
	"context"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"runnel/internal/bench/load"
	"runnel/test/support/etcdtest"
	"runnel/test/support/testenv"
)

func reportPauses(b *testing.B, pauses []time.Duration) {
	slices.Sort(pauses)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(pauses[len(pauses)/2].Seconds(), "median-s")
	b.ReportMetric(pauses[len(pauses)-1].Seconds(), "worst-s")
}

// untilConfirmed publishes through a node, reconnecting at once, until one message is confirmed.
func untilConfirmed(b *testing.B, n *node) {
	eventually(b, "a confirm through "+n.name, func() bool {
		ctx, cancel := context.WithTimeout(b.Context(), testenv.Patience)
		defer cancel()
		c, err := connect(ctx, n.url())
		if err != nil {
			return false
		}
		confirm, err := c.send(eventStream, "probe", 16, nil)
		return err == nil && confirm.Wait()
	})
}

// BenchmarkFailover measures, under load, the time from a fault of the leader to
// the first confirm through a follower's address.
func BenchmarkFailover(b *testing.B) {
	// As when one box that runs both loses power. etcd's next leader extends every lease.
	freezeBoth := func(n *node, m *etcdtest.Member) {
		n.freeze()
		m.Freeze()
	}
	for _, f := range []struct {
		name      string
		cause     func(leader *node, etcdLeader *etcdtest.Member)
		etcdFlags []string
	}{
		{"killed", func(n *node, _ *etcdtest.Member) { n.kill() }, nil},
		{"frozen", func(n *node, _ *etcdtest.Member) { n.freeze() }, nil},
		{"stopped", func(n *node, _ *etcdtest.Member) { n.stop() }, nil},
		{"restarted", func(n *node, _ *etcdtest.Member) {
			n.kill()
			n.launch()
		}, nil},
		{"frozen-with-etcd-leader", freezeBoth, nil},
		{"frozen-with-quick-etcd-leader", freezeBoth, []string{"--election-timeout", "300", "--heartbeat-interval", "50"}},
	} {
		b.Run(f.name, func(b *testing.B) {
			c := newCluster(b, etcdtest.Options{Members: 3, Flags: f.etcdFlags}, "a", "b", "c")
			c.settle()
			background := startTraffic(c.nodes...)
			var pauses []time.Duration
			for b.Loop() {
				leader := c.settle()
				c.etcd.AwaitReady()
				background.awaitEveryClient()
				etcdLeader := c.etcd.Leader()
				time.Sleep(rand.N(time.Second)) // to meet every phase of the lease
				began := time.Now()
				f.cause(leader, etcdLeader)
				untilConfirmed(b, c.others(leader)[0])
				pauses = append(pauses, time.Since(began))
			}
			reportPauses(b, pauses)
		})
	}
}

// BenchmarkFrozenFollower measures how long a frozen follower holds up a confirm.
func BenchmarkFrozenFollower(b *testing.B) {
	p := newPair(b).start()
	p.leader.dial().declareStream(eventStream)
	var pauses []time.Duration
	for b.Loop() {
		p.follower.freeze()
		began := time.Now()
		untilConfirmed(b, p.leader)
		pauses = append(pauses, time.Since(began))
		p.follower.thaw()
		p.leader.awaitInSync(p.follower)
	}
	reportPauses(b, pauses)
}

// BenchmarkPublish compares confirmed 16-byte publishes to a single broker and to
// a leader with one follower. They take turns, and share this machine and its disk.
func BenchmarkPublish(b *testing.B) {
	const messages = 5_000_000
	single, leader := newBroker(b, "single").start(), newNode(b, "leader").start()
	follower := newNode(b, "follower").follow(leader.replicationAddr).start()
	rate := func(n *node) float64 {
		result, err := load.Run(b.Context(), load.Target{URL: n.url()}, "publish-16", messages)
		must(b, err)
		return float64(result.Operations) / result.Elapsed.Seconds()
	}
	var alone, replicated []float64
	for b.Loop() {
		leader.awaitInSync(follower)
		alone, replicated = append(alone, rate(single)), append(replicated, rate(leader))
		if !leader.countsOn(follower) {
			b.Fatal("the follower fell out of sync, so the leader did not wait for it")
		}
	}
	slices.Sort(alone)
	slices.Sort(replicated)
	middle := len(alone) / 2
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(alone[middle], "alone-msg/s")
	b.ReportMetric(replicated[middle], "replicated-msg/s")
	b.ReportMetric(replicated[middle]/alone[middle], "ratio")
}
