package cluster

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"runnel/internal/api"
)

// ledger is what the clients were told.
type ledger struct {
	mu       sync.Mutex
	confirms map[string][]string // labels, by queue
	offsets  map[int64]string    // the label that each offset was delivered with
	readers  map[string]*reader
	done     map[string]bool // jobs that were delivered
	queues   map[string]bool // whether each must exist or must not
	faults   []string
}

// reader is a tracked consumer, over all its connections.
type reader struct {
	seen   map[int64]bool
	newest int64
}

func newLedger() *ledger {
	return &ledger{
		confirms: map[string][]string{}, offsets: map[int64]string{}, readers: map[string]*reader{},
		done: map[string]bool{}, queues: map[string]bool{},
	}
}

func (b *ledger) update(change func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	change()
}

func (b *ledger) fault(format string, args ...any) {
	b.faults = append(b.faults, fmt.Sprintf(format, args...))
}

func (b *ledger) confirmed(queue, label string) {
	b.update(func() { b.confirms[queue] = append(b.confirms[queue], label) })
}

func (b *ledger) worked(label string)               { b.update(func() { b.done[label] = true }) }
func (b *ledger) defined(queue string, exists bool) { b.update(func() { b.queues[queue] = exists }) }
func (b *ledger) undecided(queue string)            { b.update(func() { delete(b.queues, queue) }) }

// delivered takes the offset that came before on the same connection, or 0.
func (b *ledger) delivered(tag string, e entry, previous int64) {
	b.update(func() {
		if known, seen := b.offsets[e.offset]; seen && known != e.label {
			b.fault("offset %d names two messages: %s, and for %s %s", e.offset, known, tag, e.label)
		}
		if e.offset <= previous {
			b.fault("%s got offset %d after %d", tag, e.offset, previous)
		}
		b.offsets[e.offset] = e.label
		if b.readers[tag] == nil {
			b.readers[tag] = &reader{seen: map[int64]bool{}}
		}
		r := b.readers[tag]
		r.seen[e.offset], r.newest = true, max(r.newest, e.offset)
	})
}

func (b *ledger) reached(tag string) (offset int64) {
	b.update(func() {
		if r := b.readers[tag]; r != nil {
			offset = r.newest
		}
	})
	return offset
}

func (b *ledger) newestOffset() (offset int64) {
	b.update(func() {
		for _, r := range b.readers {
			offset = max(offset, r.newest)
		}
	})
	return offset
}

func (b *ledger) expectNoFaults(t testing.TB) {
	t.Helper()
	var faults []string
	b.update(func() { faults = slices.Clone(b.faults) })
	if len(faults) > 0 {
		slices.Sort(faults)
		t.Fatalf("%d promises were broken:\n%s", len(faults), strings.Join(faults[:min(len(faults), 30)], "\n"))
	}
}

// audit compares the ledger with what a node serves, once the clients have stopped.
// Every tracked consumer has reached the offset end.
func (b *ledger) audit(n *node, end int64) {
	n.t.Helper()
	var queues []string
	for _, queue := range get[[]api.Queue](n, api.RouteQueues.Path()) {
		queues = append(queues, queue.Name)
	}
	b.check(n.read(eventStream), n.read(onceStream), queues, end)
	b.expectNoFaults(n.t)
	n.t.Logf("confirmed and found: %d events, %d de-duplicated messages, %d jobs and %d definitions",
		len(b.confirms[eventStream]), len(b.confirms[onceStream]), len(b.confirms[jobQueue]), len(b.queues))
}

func (b *ledger) check(events, once []entry, queues []string, end int64) {
	b.checkConfirmed(eventStream, b.storedOnce(eventStream, events))
	b.checkConfirmed(onceStream, b.storedOnce(onceStream, once))
	b.checkConfirmed(jobQueue, b.done)
	b.checkDeliveries(events, end)
	sequences := map[string]int{}
	for _, e := range once {
		producer, sequence, _ := strings.Cut(e.label, ".")
		if sequences[producer]++; sequence != strconv.Itoa(sequences[producer]) {
			b.fault("%s holds %s where sequence %d belongs", onceStream, e.label, sequences[producer])
			break
		}
	}
	for queue, exists := range b.queues {
		if slices.Contains(queues, queue) != exists {
			b.fault("the last answered change of queue %s is lost (it should exist: %v)", queue, exists)
		}
	}
}

func (b *ledger) storedOnce(stream string, entries []entry) map[string]bool {
	stored := map[string]bool{}
	for _, e := range entries {
		if stored[e.label] || strings.HasPrefix(e.label, "damaged") {
			b.fault("%s holds %s twice or damaged, at offset %d", stream, e.label, e.offset)
		}
		stored[e.label] = true
	}
	return stored
}

func (b *ledger) checkConfirmed(queue string, found map[string]bool) {
	for _, label := range b.confirms[queue] {
		if !found[label] {
			b.fault("%s lost the confirmed message %s", queue, label)
		}
	}
}

func (b *ledger) checkDeliveries(events []entry, end int64) {
	stored := map[int64]string{}
	for _, e := range events {
		stored[e.offset] = e.label
		for tag, r := range b.readers {
			if e.offset <= end && !r.seen[e.offset] {
				b.fault("the consumer %s skipped offset %d", tag, e.offset)
			}
		}
	}
	for offset, label := range b.offsets {
		if stored[offset] != label {
			b.fault("offset %d was delivered as %s, and is now %q", offset, label, stored[offset])
		}
	}
}

func TestLedgerNoticesEachBrokenPromise(t *testing.T) {
	one, two := entry{1, "a.1"}, entry{2, "a.2"}
	for want, spoil := range map[string]func(*ledger){
		"":                          func(*ledger) {},
		"events lost the confirmed": func(b *ledger) { b.confirmed(eventStream, "a.3") },
		"once lost the confirmed":   func(b *ledger) { b.confirmed(onceStream, "a.3") },
		"jobs lost the confirmed":   func(b *ledger) { b.confirmed(jobQueue, "a.3") },
		"names two messages":        func(b *ledger) { b.delivered("reader", entry{2, "b.1"}, 0) },
		"got offset 1 after 2":      func(b *ledger) { b.delivered("reader", one, 2) },
		"hasty skipped offset 1":    func(b *ledger) { b.delivered("hasty", two, 0) },
		"was delivered as a.3":      func(b *ledger) { b.delivered("reader", entry{3, "a.3"}, 2) },
		"queue missing is lost":     func(b *ledger) { b.defined("missing", true) },
		"queue there is lost":       func(b *ledger) { b.defined("there", false) },
		"twice":                     func(b *ledger) { b.storedOnce(onceStream, []entry{one, one}) },
		"where sequence 1 belongs":  func(b *ledger) { b.check(nil, []entry{two}, nil, 0) },
	} {
		b := newLedger()
		b.confirmed(eventStream, one.label)
		b.delivered("reader", one, 0)
		b.delivered("reader", two, 1)
		spoil(b)
		b.check([]entry{one, two}, []entry{one, two}, []string{"there"}, 2)
		if got := strings.Join(b.faults, "\n"); !strings.Contains(got, want) || (want == "") != (got == "") {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
