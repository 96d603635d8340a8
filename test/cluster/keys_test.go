package cluster

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"runnel/test/support/etcdtest"
	"runnel/test/support/testenv"
)

// setKeys publishes a message for each word, whose first letter is its key.
func (c *client) setKeys(size int, words string) {
	c.t.Helper()
	for word := range strings.FieldsSeq(words) {
		confirm, err := c.PublishWithDeferredConfirm("amq.fanout", word[:1], false, false, amqp.Publishing{Body: []byte(word + strings.Repeat(" ", size))})
		must(c.t, err)
		c.expectConfirmed(confirm)
	}
}

func (n *node) declareValues(arguments amqp.Table) *client {
	n.t.Helper()
	arguments["x-queue-type"], arguments["x-stream-max-segment-size-bytes"] = "stream", 4096
	c := n.dial().declare("values", arguments)
	must(n.t, c.QueueBind("values", "", "amq.fanout", false, nil))
	return c
}

func (n *node) expectCurrent(words string) {
	n.t.Helper()
	deliveries, err := n.dial().Consume("values", "", true, false, false, false, amqp.Table{"x-stream-offset": "current", "x-stream-stop-at-end": true})
	must(n.t, err)
	var got []string
	for d := range deliveries {
		got = append(got, strings.TrimSpace(string(d.Body)))
	}
	expectEqual(n.t, "the current values", got, strings.Fields(words))
}

func (n *node) firstSegments() []string {
	paths, err := filepath.Glob(filepath.Join(n.dir, "queues", "*", "00000000000000000001.seg"))
	must(n.t, err)
	return paths
}

func (n *node) awaitFirstSegmentDropped() {
	n.t.Helper()
	testenv.Eventually(n.t, "the first segment to go", func() bool { return len(n.firstSegments()) == 0 })
}

func TestCurrentValuesSurviveAFailover(t *testing.T) {
	t.Parallel()
	c := newCluster(t, etcdtest.Options{}, "a", "b")
	leader := c.settle()
	client := leader.declareValues(amqp.Table{"x-max-length": 4})
	client.setKeys(10, "a1 b1 a2")
	leader.mustRun("streams", "retention", "values", "--keep-last")
	client.setKeys(3000, "x1 x2 x3 x4 x5 x6 x7")
	c.others(leader)[0].awaitFirstSegmentDropped()
	leader.kill()
	successor := c.awaitSuccessor(leader)
	successor.expectCurrent("b1 a2 x7")
	successor.dial().setKeys(3000, "b2 x8")
	leader.launch()
	c.settle()
	leader.alone().expectCurrent("a2 b2 x8")
}

func TestALeaderGetsItsKeptMessagesBackFromAFollower(t *testing.T) {
	t.Parallel()
	p := newPair(t).start()
	p.leader.declareValues(amqp.Table{"x-stream-keep-last": true, "x-max-length": 1}).setKeys(3000, "a1 b1 a2 x1 x2 x3")
	p.follower.awaitFirstSegmentDropped()
	p.leader.stop()
	copies, err := filepath.Glob(filepath.Join(p.leader.dir, "queues", "*", "keys"))
	must(t, err)
	must(t, os.RemoveAll(copies[0]))
	p.leader.start().awaitInSync(p.follower)
	p.leader.expectCurrent("b1 a2 x3")
}

func TestAMendedMessageIsCurrentAgainThoughItsStretchWasCarried(t *testing.T) {
	t.Parallel()
	p := newPair(t).start()
	c := p.leader.declareValues(amqp.Table{"x-stream-keep-last": true})
	c.setKeys(3000, "a1 x1")
	p.follower.stop()
	p.leader.stop()
	must(t, os.Remove(p.leader.firstSegments()[0]))
	// Once it has been found, the loss holds up no carrying after the next start.
	p.leader.start().stop()
	p.leader.start().dial().setKeys(3000, "x2 x3 x4 x5 x6 x7 x8 x9 x10 x11 x12")
	testenv.Eventually(t, "an early carry", func() bool {
		copies, _ := filepath.Glob(filepath.Join(p.leader.dir, "queues", "*", "keys", "*.seg"))
		return len(copies) > 0
	})
	p.leader.expectCurrent("x12")
	p.leader.awaitInSync(p.follower.start())
	p.leader.expectCurrent("a1 x12")
}

func TestAPurgeTakesAFollowersKeptMessagesToo(t *testing.T) {
	t.Parallel()
	for name, away := range map[string]bool{"it is in sync": false, "it is away": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := newPair(t).start()
			c := p.leader.declareValues(amqp.Table{"x-stream-keep-last": true, "x-max-length": 1})
			c.setKeys(3000, "a1 b1 a2 x1 x2 x3")
			p.follower.awaitFirstSegmentDropped()
			if away {
				p.follower.stop()
			}
			_, err := c.QueuePurge("values", false)
			must(t, err)
			if away {
				p.leader.awaitInSync(p.follower.start())
			}
			successor := p.failOver()
			successor.expectCurrent("")
			successor.dial().setKeys(3000, "b2 x4 x5 x6")
			successor.expectCurrent("b2 x6")
		})
	}
}
