package cluster

import (
	"net/http"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"runnel/internal/api"
)

func TestEverythingDurableIsReplicated(t *testing.T) {
	t.Parallel()
	for name, prepare := range map[string]func(p pair){
		"as it happens":     func(p pair) { p.start() },
		"to a new follower": func(p pair) { p.leader.start() },
		"after an absence":  func(p pair) { p.start().follower.stop() },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := newPair(t)
			prepare(p)
			changeEverything(p.leader)
			p.start()
			// Nobody waits for an acknowledgement, but a later confirm covers it.
			p.leader.dial().publish("events", 10, "last")
			want := p.leader.contents()
			eventually(t, "the follower to lack nothing", func() bool {
				followers := p.leader.replication().Followers
				return len(followers) == 1 && followers[0].InSync && followers[0].LagBytes == 0
			})
			p.leader.kill()
			p.follower.kill()
			expectEqual(t, "the follower's folder", p.follower.follow("").start().contents(), want)
			expectEverythingWorks(p.follower)
		})
	}
}

func changeEverything(n *node) {
	t, password := n.t, "her password"
	n.put(api.RouteVHost.Path("site"), api.VHostSettings{Description: "a site"})
	for _, user := range []string{"ada", "gone"} {
		n.put(api.RouteUser.Path(user), api.UserSettings{Password: &password})
	}
	must(t, n.request(http.MethodDelete, api.RouteUser.Path("gone"), nil, nil))
	n.put(api.RoutePermission.Path("site", "ada"), api.Permission{Configure: ".*", Write: ".*", Read: ".*"})
	n.put(api.RouteTopicPermissionsOf.Path("site", "ada"), api.TopicPermission{Exchange: "amq.topic", Write: "^{username}"})
	dialURL(t, "amqp://ada:her%20password@"+n.amqpAddr+"/site").declare("hers", nil).publish("hers", 10, "hers")

	c := n.dial().declareStream("events").declareStream("purged").declareStream("again").declareStream("once")
	c.declare("jobs", nil).declare("emptied", nil).declare("ranked", amqp.Table{"x-max-priority": 3})
	c.declare("short", amqp.Table{"x-queue-type": "stream", "x-max-length": 10, "x-stream-max-segment-size-bytes": 64 << 10})
	must(t, c.ExchangeDeclare("sensors", "topic", true, false, false, false, nil))
	must(t, c.QueueBind("jobs", "boiler.#", "sensors", false, nil))
	for _, queue := range []string{"events", "purged", "again", "jobs", "emptied"} {
		c.publish(queue, 100, labels("m", 1, 20)...)
	}
	c.publish("events", 1<<20, "large")
	for priority, label := range labels("p", 0, 3) {
		confirm, err := c.PublishWithDeferredConfirm("", "ranked", false, false,
			amqp.Publishing{DeliveryMode: amqp.Persistent, Priority: uint8(priority), Body: body(label, 10)})
		must(t, err)
		c.expectConfirmed(confirm)
	}
	publishSequences(c, 1, 5)
	n.dial().settle("events", "reader", labels("m", 1, 7)...)
	n.dial().settle("events", "forgotten", "m1")
	must(t, n.request(http.MethodDelete, api.RouteBookmark.Path("/", "events", "forgotten"), nil, nil))
	n.dial().settle("jobs", "", labels("m", 1, 12)...)
	n.dial().settle("ranked", "", "p3")
	for _, queue := range []string{"purged", "emptied"} {
		_, err := c.QueuePurge(queue, false)
		must(t, err)
	}
	_, err := c.QueueDelete("again", false, false, false)
	must(t, err)
	c.declareStream("again").publish("again", 10, "anew")
	for _, label := range labels("m", 1, 100) {
		c.publish("short", 10<<10, label)
	}
	eventually(t, "retention", func() bool { return get[api.Queue](n, api.RouteQueue.Path("/", "short")).Messages < 20 })
	age := "7D"
	must(t, n.request(http.MethodPatch, api.RouteRetention.Path("/", "events"), api.RetentionChange{MaxAge: &age}, nil))
	for name, priority := range map[string]int64{"cap": 0, "gone": 1} {
		n.put(api.RoutePolicy.Path("/", name), api.PolicySettings{Pattern: new("^emptied$"), Priority: priority, Definition: api.Table{"max-length": 1 + priority}})
	}
	must(t, n.request(http.MethodDelete, api.RoutePolicy.Path("/", "gone"), nil, nil))
	n.put(api.RouteVHostLimit.Path("site", "max-queues"), api.Limit{Value: "1"})
}

func publishSequences(c *client, first, last int) {
	c.t.Helper()
	for i, label := range labels("m", first, last) {
		confirm, err := c.send("once", label, 10, fromProducer("meter", first+i))
		must(c.t, err)
		c.expectConfirmed(confirm)
	}
}

func expectEverythingWorks(n *node) {
	dialURL(n.t, "amqp://ada:her%20password@"+n.amqpAddr+"/site").settle("hers", "", "hers")
	n.dial().settle("events", "reader", "m8")
	n.expectLabels("jobs", labels("m", 13, 20)...)
	n.expectLabels("ranked", "p2", "p1", "p0")
	n.expectLabels("again", "anew")
	n.expectLabels("emptied")
	c := n.dial()
	c.publish("emptied", 10, "dropped", "kept")
	n.expectLabels("emptied", "kept")
	if limits := get[[]api.LimitsOf](n, api.RouteVHostLimits.Path()); len(limits) != 1 {
		n.t.Errorf("the limits are %v", limits)
	}
	publishSequences(c, 3, 7)
	n.expectLabels("once", labels("m", 1, 7)...)
	c.publish("purged", 10, "next")
	if got := n.read("purged"); len(got) != 1 || got[0].offset <= 20 {
		n.t.Fatalf("after a purge of 20 messages the stream holds %v", got)
	}
}
