package cluster

import (
	"errors"
	"flag"
	"fmt"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"runnel/internal/api"
	"runnel/test/support/testenv"
)

var frozenFor = flag.Duration("frozen-for", 0, "how long a follower stays frozen once it has left the in-sync set")

// BenchmarkFrozenFollower measures how long the confirms wait.
func TestFrozenFollowerLeavesAndCatchesUp(t *testing.T) {
	t.Parallel()
	p := newPair(t).start()
	load := startTraffic(p.leader)
	load.awaitConfirms()
	p.follower.freeze()
	load.awaitConfirms()
	if p.leader.countsOn(p.follower) {
		t.Fatal("messages were confirmed without a follower that counts as in sync")
	}
	p.leader.awaitLog("level=warn.*" + p.follower.name)
	for i, thawAt := 0, time.Now().Add(*frozenFor); i < 10 || time.Now().Before(thawAt); i++ {
		load.awaitConfirms()
	}
	p.follower.thaw()
	p.leader.awaitInSync(p.follower)
	load.awaitConfirms()
	load.finish(p.leader)
	expectSameFolders(p.leader, p.follower)
}

func TestNothingIsPromisedBeforeTheFollowerHasIt(t *testing.T) {
	t.Parallel()
	for name, promise := range map[string]func(c *client){
		"a confirm":            func(c *client) { c.publish("events", 10, "m") },
		"a confirm of a queue": func(c *client) { c.publish("jobs", 10, "m") },
		"a declaration":        func(c *client) { c.declare("new", nil) },
		"a delivery": func(c *client) {
			_, err := c.send("events", "m", 10, nil)
			must(c.t, err)
			testenv.Receive(c.t, "the delivery", c.consume("events", ""))
		},
		"a commit": func(c *client) {
			channel, err := c.conn.Channel()
			must(c.t, err)
			must(c.t, channel.Tx())
			must(c.t, channel.Publish("", "jobs", false, false, amqp.Publishing{DeliveryMode: amqp.Persistent}))
			must(c.t, channel.TxCommit())
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := newPair(t).start()
			c := p.leader.dial().declareStream("events").declare("jobs", nil)
			p.link.Cut()
			promise(c)
			if p.leader.countsOn(p.follower) {
				t.Fatal("the leader did not wait for a follower that counts as in sync")
			}
		})
	}
}

func startPairThatNeedsBothCopies(t *testing.T) pair {
	t.Helper()
	p := newPair(t)
	p.leader.set("replication.min_copies", "2").launch()
	p.follower.launch()
	p.leader.awaitInSync(p.follower)
	return p
}

func TestTooFewCopiesBlockPublishers(t *testing.T) {
	t.Parallel()
	p := startPairThatNeedsBothCopies(t)
	var want []string
	for i, lose := range []func(){p.follower.freeze, p.follower.kill} {
		c := p.leader.dial().declareStream("events")
		notices := c.conn.NotifyBlocked(make(chan amqp.Blocking, 8))
		lose()
		// One is on its way while the follower still counts, and one comes after.
		early, err := c.send("events", fmt.Sprint("early", i), 10, nil)
		must(t, err)
		p.leader.awaitDropped(p.follower)
		late, err := c.send("events", fmt.Sprint("late", i), 10, nil)
		must(t, err)
		if notice := testenv.Receive(t, "connection.blocked", notices); !notice.Active || notice.Reason == "" {
			t.Fatalf("got %+v", notice)
		}
		if alarms := get[api.Status](p.leader, api.RouteStatus.Path()).Alarms; len(alarms) == 0 {
			t.Error("the status shows no alarm")
		}
		select {
		case <-early.Done():
			t.Fatalf("a message with one copy was answered (ack: %v)", early.Acked())
		case <-late.Done():
			t.Fatalf("a message with one copy was answered (ack: %v)", late.Acked())
		case <-time.After(time.Second): // too short a wait could only hide a fault
		}
		p.follower.thaw()
		p.follower.launch()
		c.expectConfirmed(early, late)
		if notice := testenv.Receive(t, "connection.unblocked", notices); notice.Active {
			t.Fatalf("got %+v", notice)
		}
		want = append(want, fmt.Sprint("early", i), fmt.Sprint("late", i))
	}
	p.leader.kill()
	p.follower.alone().expectLabels("events", want...)
}

func TestStalledFollowerDoesNotGrowTheLeader(t *testing.T) {
	t.Parallel()
	const message, batch = 64 << 10, 64
	p := newPair(t)
	p.leader.set("storage.segment_size", "")
	c := p.start().leader.dial().declareStream("events")
	memoryAfter := func(bytes int) int64 {
		for range bytes / (message * batch) {
			c.publish("events", message, labels("m", 1, batch)...)
		}
		return get[api.Status](p.leader, api.RouteStatus.Path()).MemoryBytes
	}
	before := memoryAfter(32 << 20)
	p.follower.freeze()
	if after := memoryAfter(128 << 20); before <= 0 || after-before > 64<<20 {
		t.Fatalf("128 MiB that the follower lacks took the leader from %d to %d MiB", before>>20, after>>20)
	}
}

func TestCommitCutShortByAStopClosesTheConnection(t *testing.T) {
	t.Parallel()
	p := startPairThatNeedsBothCopies(t)
	c := p.leader.dial().declareStream("events")
	tx, err := c.conn.Channel()
	must(t, err)
	must(t, tx.Tx())
	must(t, tx.Publish("", "events", false, false, amqp.Publishing{}))
	must(t, tx.Qos(1, 0, false)) // the broker has read the publish once it answers this
	p.follower.kill()
	committed := make(chan error, 1)
	go func() { committed <- tx.TxCommit() }()
	eventually(t, "the message to be written", func() bool {
		return get[api.Queue](p.leader, api.RouteQueue.Path("/", "events")).Messages == 1
	})
	p.leader.stop()
	if refusal, ok := errors.AsType[*amqp.Error](testenv.Receive(t, "the commit's answer", committed)); !ok || refusal.Code != amqp.ConnectionForced {
		t.Fatalf("got %v", refusal)
	}
}
