package cluster

import (
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"runnel/internal/api"
	"runnel/test/support/testenv"
)

// failOver kills the leader once the follower lacks nothing, and has the follower lead.
func (p pair) failOver() *node {
	p.leader.t.Helper()
	// Nobody waits for a bookmark, but a declare covers it.
	p.leader.dial().declare("barrier", nil)
	p.leader.kill()
	p.follower.kill()
	return p.follower.follow("").start()
}

func TestWhatACloseSettledComesBackAfterAFailover(t *testing.T) {
	t.Parallel()
	p := newPair(t).start()
	p.leader.dial().declareStream("events").publish("events", 10, "a", "b")
	script, err := amqp.DialConfig(p.leader.url(), amqp.Config{Properties: amqp.Table{"product": "amqp-client.js"}})
	must(t, err)
	channel, err := script.Channel()
	must(t, err)
	deliveries, err := channel.Consume("events", "reader", false, false, false, false, amqp.Table{"x-stream-automatic-offset-tracking": true})
	must(t, err)
	testenv.Receive(t, "a", deliveries)
	testenv.Receive(t, "b", deliveries)
	must(t, script.Close())

	leader := p.failOver()
	leader.dial().publish("events", 10, "c")
	leader.dial().settle("events", "reader", "c", "a", "b")
}

func TestDeadLettersOfADeletedQueueSurviveAFailover(t *testing.T) {
	t.Parallel()
	p := newPair(t).start()
	c := p.leader.dial().declare("full", amqp.Table{"x-max-length": 1, "x-overflow": "reject-publish"})
	c.declare("delay", amqp.Table{"x-message-ttl": 0, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "full"})
	c.publish("full", 10, "blocker")
	c.publish("delay", 10, "a", "b")
	_, err := c.QueueDelete("delay", false, false, false)
	must(t, err)
	c.declare("delay", nil).publish("delay", 10, "namesake")

	leader := p.failOver()
	leader.dial().settle("full", "", "blocker", "a", "b")
	leader.expectLabels("delay", "namesake")
}

func TestDeadLettersOutlastTheirQueueWhileCopiesAreLacking(t *testing.T) {
	t.Parallel()
	p := newPair(t)
	p.leader.set("replication.min_copies", "2").launch()
	p.follower.start()
	p.leader.awaitInSync(p.follower)
	c := p.leader.dial().declare("work", nil)
	c.declare("delay", amqp.Table{"x-expires": 1000, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "work"})
	deliveries := c.consume("delay", "holder")
	sent := labels("m", 1, 20)
	c.publish("delay", 10, sent...)
	var last amqp.Delivery
	for _, label := range sent {
		last = testenv.Receive(t, label, deliveries)
	}
	p.follower.stop()
	p.leader.awaitLog("going on without a follower")
	must(t, last.Nack(true, false))
	must(t, c.Cancel("holder", false))
	p.leader.awaitLog("a deleted queue keeps its dead letters")
	if held := get[api.Status](p.leader, api.RouteStatus.Path()).Totals.DeadLetters; held != 20 {
		t.Errorf("%d dead letters are shown as held, want 20", held)
	}
	p.follower.start()
	p.leader.dial().settle("work", "", sent...)
}
