package cluster

import (
	"net/http"
	"testing"
	"time"

	"runnel/test/support/etcdtest"
	mq "runnel/test/support/mqtttest"
)

func listenForMQTT(nodes ...*node) {
	for _, n := range nodes {
		n.set("mqtt.addr", etcdtest.FreeAddr(n.t))
	}
}

func (n *node) mqtt(id string) mq.Options {
	return mq.Options{Addr: n.settings["mqtt.addr"], Version: mq.V5, ID: id, User: "guest", Password: "guest"}
}

func (n *node) mqttSession(id string) *mq.Client {
	n.t.Helper()
	return n.mqtt(id).Persistent(id).Connect(n.t)
}

func newMQTTPair(t *testing.T) pair {
	t.Parallel()
	p := newPair(t)
	listenForMQTT(p.leader, p.follower)
	return p
}

// swap kills the leader, and returns the pair with its roles swapped and the old leader down.
func (p pair) swap() pair {
	p.leader.t.Helper()
	p.leader.kill()
	p.follower.mustRun("promote")
	p.follower.awaitHealth(http.StatusOK)
	return pair{leader: p.follower, follower: p.leader.follow(p.follower.replicationAddr)}
}

func TestMQTTWorksThroughAFollower(t *testing.T) {
	p := newMQTTPair(t).start()
	near := p.leader.mqttSession("near").Subscribe("#", 2)
	for _, v := range []mq.Version{mq.V31, mq.V311, mq.V5} {
		far := p.follower.mqtt("far").In(v).WithWill("will", "gone").Connect(t).Subscribe("a", 2)
		for qos := range byte(3) {
			far.Put("a", qos, "m").Expect("m")
			near.Expect("m")
		}
		far.Drop()
		near.Expect("gone")
	}
	p.follower.mqttSession("near").ExpectPresent(true)
	near.ExpectClosed(mq.SessionTakenOver)
}

func TestMQTTStateSurvivesAFailover(t *testing.T) {
	p := newMQTTPair(t).start()
	p.leader.mqttSession("away").Subscribe("a", 1).Disconnect()
	p.leader.mqttSession("member").Subscribe("$share/group/a", 1).Disconnect()
	p.leader.mqttSession("watcher").Subscribe("will", 1).Disconnect()
	p.leader.mqttSession("ended").Disconnect()
	p.leader.mqtt("ended").Connect(t).Disconnect()
	p.leader.mqtt("sensor").WithWill("will", "gone").Connect(t).Put("a", 1, "before").Retain("b/kept", "retained").Retain("b/cleared", "old").Retain("b/cleared", "")

	p = p.swap()
	c := p.leader.mqttSession("ended").ExpectPresent(false).Put("a", 1, "after")
	p.leader.mqttSession("away").ExpectPresent(true).Expect("before after")
	p.leader.mqttSession("member").Expect("before after")
	p.leader.mqttSession("watcher").Expect("gone")
	c.Subscribe("b/+", 1).Expect("retained")
	c.ExpectNoMore()
}

func TestMQTTPromisesNothingBeforeTheFollowerHasIt(t *testing.T) {
	t.Parallel()
	for name, promise := range map[string]func(n *node, c *mq.Client){
		"PUBACK":             func(_ *node, c *mq.Client) { c.Put("kept", 1, "m") },
		"PUBREC":             func(_ *node, c *mq.Client) { c.Put("kept", 2, "m") },
		"a retained message": func(_ *node, c *mq.Client) { c.Retain("other", "m") },
		"SUBACK":             func(_ *node, c *mq.Client) { c.Subscribe("other", 1) },
		"CONNACK":            func(n *node, _ *mq.Client) { n.mqttSession("new") },
	} {
		t.Run(name, func(t *testing.T) {
			p := newMQTTPair(t).start()
			p.leader.mqttSession("away").Subscribe("kept", 2).Disconnect()
			c := p.leader.mqttSession("id")
			p.link.Cut()
			promise(p.leader, c)
			if p.leader.countsOn(p.follower) {
				t.Fatal("the leader did not wait for a follower that counts as in sync")
			}
		})
	}
}

func TestAFollowerThatWasAwayCatchesUpOnMQTT(t *testing.T) {
	p := newMQTTPair(t).start()
	p.leader.mqttSession("early").Subscribe("a", 1).Disconnect()
	p.follower.stop()
	p.leader.mqttSession("late").Subscribe("a", 1).Disconnect()
	p.leader.mqttSession("sensor").Put("a", 1, mq.Numbers(1, 300)).Retain("b", "retained")
	p.follower.start()
	p.leader.awaitInSync(p.follower)

	p = p.swap()
	p.leader.mqttSession("early").Expect(mq.Numbers(1, 300))
	p.leader.mqttSession("late").Expect(mq.Numbers(1, 300))
	p.leader.mqttSession("new").Subscribe("b", 1).Expect("retained")
}

func TestTooFewCopiesHoldBackPUBACK(t *testing.T) {
	p := newMQTTPair(t)
	p.leader.set("replication.min_copies", "2").launch()
	p.follower.launch()
	p.leader.awaitInSync(p.follower)
	p.leader.mqttSession("away").Subscribe("a", 1).Disconnect()
	publisher := p.leader.mqtt("sensor").ConnectRaw(t)
	p.follower.kill()
	p.leader.awaitDropped(p.follower)
	publisher.Publish(mq.Message{Topic: "a", Payload: "m", QoS: 1, ID: 1})
	if early, err := publisher.ReadWithin(200 * time.Millisecond); err == nil {
		t.Fatalf("got %v with one copy", early)
	}
	p.follower.launch()
	publisher.ExpectAck(mq.PUBACK, 1)
	p.leader.mqttSession("away").Expect("m")
}

func TestQoS2IsExactlyOnceThroughPromotions(t *testing.T) {
	p := newMQTTPair(t).start()
	traffic := mq.NewExactlyOnce(t, p.leader.mqtt(""), 1)
	for round := range 4 {
		traffic.Run([]*node{p.leader, p.follower}[round%2].mqtt(""))
		p = p.swap()
		traffic.Cut()
		p.follower.start()
		p.leader.awaitInSync(p.follower)
	}
	traffic.Finish(p.follower.mqtt(""))
}

func TestQoS2IsExactlyOnceThroughAnElection(t *testing.T) {
	t.Parallel()
	c := newCluster(t, etcdtest.Options{}, "a", "b", "c")
	listenForMQTT(c.nodes...)
	old := c.settle()
	traffic := mq.NewExactlyOnce(t, old.mqtt(""), 2)
	traffic.Run(c.others(old)[0].mqtt(""))
	old.kill()
	traffic.Cut()
	c.awaitSuccessor(old)
	traffic.Finish(c.others(c.settle())[0].mqtt(""))
}
