package mqtt

import (
	"testing"
	"time"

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
