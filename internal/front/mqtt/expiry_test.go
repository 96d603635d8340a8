package mqtt

import (
	"strconv"
	"testing"
	"time"

	"runnel/internal/broker/mqttstore"
	"runnel/internal/config"
	"runnel/internal/mqtt/packet"
)

// The tests of the built binary cannot set its clock.
func TestARetainedIntervalOnlyFallsThoughTheClockIsSetBack(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	m := atLeastOnce("t", "kept")
	m.Retain, m.Properties = true, none.WithNumber(packet.MessageExpiry, 10)
	r.connect(packet.Connect{}).publish(m)
	left := uint32(10)
	for _, step := range []time.Duration{0, -time.Hour} {
		r.clock.Advance(3 * time.Second)
		r.stop()
		r.clock.Reboot(0)
		r.clock.StepWall(step)
		r.start()
		c := r.connect(packet.Connect{})
		c.subscribe("t", 1)
		now := c.receive("kept").Properties.Number(packet.MessageExpiry, 0)
		if now == 0 || now >= left {
			t.Fatalf("with the clock moved by %v the interval went from %d to %d", step, left, now)
		}
		left = now
	}
	r.clock.Advance(5 * time.Second)
	c := r.connect(packet.Connect{})
	c.subscribe("t", 1)
	c.subscribe("marker", 1)
	r.connect(packet.Connect{}).publish(atLeastOnce("marker", "marker"))
	c.receive("marker")
}

func retainedFor(seconds uint32, name string) packet.Publish {
	m := atLeastOnce(name, name)
	m.Retain, m.Properties = true, none.WithNumber(packet.MessageExpiry, seconds)
	return m
}

func TestExpiredRetainedMessagesGiveBackTheirKeys(t *testing.T) {
	t.Parallel()
	const brief = 600
	r := newRig(t, func(c *config.Config) { c.Limits.MaxKeys = brief + 2 })
	messages := []packet.Publish{retainedFor(1000, "long")}
	for i := range brief {
		messages = append(messages, retainedFor(10, strconv.Itoa(i)))
	}
	c := r.connect(packet.Connect{})
	c.publish(append(messages, retainedFor(10, "renewed"), retainedFor(100_000, "renewed"))...)
	r.clock.Advance(time.Minute)
	r.eventually("the brief ones to go", func() bool { return r.totals().Retained == 2 })
	c.publish(retainedFor(100_000, "new"))
	r.cutPower()
	r.clock.Advance(time.Hour)
	r.eventually("one from before the start to go", func() bool { return r.totals().Retained == 2 })
	c = r.connect(packet.Connect{})
	c.subscribe("#", 1)
	c.receive("renewed")
	c.receive("new")
}

func TestATopicThatIsSetWhileItsOldMessageIsSweptKeepsTheNewOne(t *testing.T) {
	t.Parallel()
	const topics = 20_000
	r := newRig(t)
	c := r.connect(packet.Connect{})
	set := func(seconds uint32, from, to int) {
		var messages []packet.Publish
		for i := from; i < to; i++ {
			messages = append(messages, retainedFor(seconds, strconv.Itoa(i)))
		}
		c.publish(messages...)
	}
	for i := 0; i < topics; i += 1000 {
		set(10, i, i+1000)
	}
	r.clock.Advance(time.Minute)
	r.eventually("the sweep to begin", func() bool { return r.totals().Retained < topics })
	for i := topics; i > 0; i -= 1000 {
		set(1000, i-1000, i)
	}
	var count int
	must(t, r.vhost().MQTT().EachRetained("", 0, func(mqttstore.RetainedInfo) bool { count++; return true }))
	if count != topics {
		t.Errorf("%d of %d topics have their new messages", count, topics)
	}
}
