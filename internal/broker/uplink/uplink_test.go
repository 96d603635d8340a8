package uplink

import (
	"testing"

	"runnel/amqp"
	"runnel/internal/broker/message"
)

func withPath(hops ...message.Hop) amqp.Table {
	var path []byte
	for _, h := range hops {
		path = h.AppendTo(path)
	}
	return amqp.Table(nil).With(message.PathHeader, amqp.String(string(path)))
}

func newArrivals() *arrivals { return &arrivals{young: make(map[arrivalSource][]arrivalWay)} }

func TestOnlyAnotherWaysCopyIsDropped(t *testing.T) {
	a, source, relay := newArrivals(), message.Hop{Name: []byte("AAAAAAAAAA"), ID: 7}, message.Hop{Name: []byte("BBBBBBBBBB"), ID: 1}
	direct, relayed := withPath(source), withPath(source, relay)
	if !a.claim(direct) || a.claim(relayed) || !a.claim(direct) {
		t.Error("want the first way to be able to send again, and no other")
	}
	if !a.claim(relayed.With("x-last-death-queue", amqp.String("q"))) {
		t.Error("a dead letter was taken for the message that it was")
	}
	if allocations := testing.AllocsPerRun(10, func() { a.claim(direct) }); allocations > 0 {
		t.Errorf("an arrival takes %v allocations", allocations)
	}
}

func TestArrivalsAreBoundedButOutlastInterleavedMessages(t *testing.T) {
	const count = 10 * maxArrivalRanges
	name, relay := []byte("AAAAAAAAAA"), message.Hop{Name: []byte("BBBBBBBBBB")}
	for skipped, remembersFirst := range map[int64]bool{1: true, 0: false} {
		a := newArrivals()
		for i := range int64(count) {
			a.claim(withPath(message.Hop{Name: name, ID: 2 * i, Skipped: skipped}))
		}
		if a.claim(withPath(message.Hop{Name: name, ID: 2 * (count - maxArrivalRanges)}, relay)) {
			t.Error("a recent message is forgotten")
		}
		if a.claim(withPath(message.Hop{Name: name}, relay)) == remembersFirst {
			t.Errorf("with %d skipped, want the first message remembered: %v", skipped, remembersFirst)
		}
	}
}

func TestAQueueForgetsOffsetsThatItsLogHasLost(t *testing.T) {
	first := &originRecord{Current: newRunName()}
	name := []byte(first.Current)
	restored := first.next([]int64{100}).next([]int64{50})
	if restored.nameOf(49) != string(name) || restored.nameOf(50) != restored.Current ||
		!restored.knows(message.Hop{Name: name, ID: 49}) || restored.knows(message.Hop{Name: name, ID: 50}) {
		t.Errorf("got %+v", restored)
	}
	for end := range int64(2 * maxRuns) {
		restored = restored.next([]int64{100 + end})
	}
	if len(restored.Earlier) != maxRuns || !restored.knows(message.Hop{Name: []byte(restored.nameOf(1)), ID: 1}) {
		t.Errorf("got %d runs", len(restored.Earlier))
	}
}
