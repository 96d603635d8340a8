package broker

import (
	"testing"

	"runnel/amqp"
)

func withPath(hops ...hop) amqp.Table {
	var path []byte
	for _, h := range hops {
		path = h.appendTo(path)
	}
	return amqp.Table(nil).With(PathHeader, amqp.String(string(path)))
}

func newArrivals() *arrivals { return &arrivals{young: make(map[arrivalSource][]arrivalWay)} }

func TestWhatIsNoHopIsPassedOver(t *testing.T) {
	first, last, count := endsOf([]byte("x  AAAAAAAAAA AAAAAAAAAA:zz-3 BBBBBBBBBB?1 BBBBBBBBBB:-1 BBBBBBBBBB:1-x! BBBBBBBBBB:zzzzzzzzzzzzzz CCCCCCCCCC.a"))
	if got := string(last.appendTo(first.appendTo(nil))); count != 2 || got != "AAAAAAAAAA:zz-3 CCCCCCCCCC.a" {
		t.Errorf("got %d hops, with the ends %q", count, got)
	}
}

func TestOnlyAnotherWaysCopyIsDropped(t *testing.T) {
	a, source, relay := newArrivals(), hop{name: []byte("AAAAAAAAAA"), id: 7}, hop{name: []byte("BBBBBBBBBB"), id: 1}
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
	name, relay := []byte("AAAAAAAAAA"), hop{name: []byte("BBBBBBBBBB")}
	for skipped, remembersFirst := range map[int64]bool{1: true, 0: false} {
		a := newArrivals()
		for i := range int64(count) {
			a.claim(withPath(hop{name: name, id: 2 * i, skipped: skipped}))
		}
		if a.claim(withPath(hop{name: name, id: 2 * (count - maxArrivalRanges)}, relay)) {
			t.Error("a recent message is forgotten")
		}
		if a.claim(withPath(hop{name: name}, relay)) == remembersFirst {
			t.Errorf("with %d skipped, want the first message remembered: %v", skipped, remembersFirst)
		}
	}
}

func TestAQueueForgetsOffsetsThatItsLogHasLost(t *testing.T) {
	first := &originRecord{Current: newRunName()}
	name := []byte(first.Current)
	restored := first.next([]int64{100}).next([]int64{50})
	if restored.nameOf(49) != string(name) || restored.nameOf(50) != restored.Current ||
		!restored.knows(hop{name: name, id: 49}) || restored.knows(hop{name: name, id: 50}) {
		t.Errorf("got %+v", restored)
	}
	for end := range int64(2 * maxRuns) {
		restored = restored.next([]int64{100 + end})
	}
	if len(restored.Earlier) != maxRuns || !restored.knows(hop{name: []byte(restored.nameOf(1)), id: 1}) {
		t.Errorf("got %d runs", len(restored.Earlier))
	}
}
