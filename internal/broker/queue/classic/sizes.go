package classic

import (
	"runnel/internal/broker/queue"
	"runnel/internal/ranges"
)

// sizes sums the bodies of the ready messages, for a queue with a limit on that.
// store.mu guards it.
//
// Memory holds no size for each message, so one that leaves ready stays in the sum
// until its consumer has read it. It is read for its size alone only if no consumer
// wants it, or if the queue would otherwise seem too long.
type sizes struct {
	// bytes covers ready and unmeasured, which has messages that have left ready.
	bytes      int64
	unmeasured ranges.Set
	// stale says that bytes may count messages that could not be read.
	stale bool
	// lost holds those that were found to be gone, which make it stale only once.
	lost  ranges.Set
	meter queue.Cursor
	spans spans
}

func newSizes(levels queue.Levels) *sizes {
	return &sizes{meter: queue.Cursor{Levels: levels}, spans: spans{growing: make(map[int]span)}}
}

// span is consecutive messages, and the size of their bodies.
type span struct {
	ranges.Range
	bytes int64
}

func (s span) readCost() int64 { return s.bytes + s.Len()*readOverheadBytes }

// addSizes counts messages that have been appended, and are ready.
func (s *store) addSizes(added span) {
	s.sizes.bytes += added.bytes
	s.noteSpan(added)
}

// sizeUp counts messages that are ready again.
func (s *store) sizeUp(ids ranges.Range) {
	z, from := s.sizes, ids.From
	for counted := range z.unmeasured.Within(ids) {
		z.bytes += s.measure(ranges.Range{From: from, To: counted.From}, false)
		from = counted.To
	}
	z.bytes += s.measure(ranges.Range{From: from, To: ids.To}, false)
	z.unmeasured.Remove(ids)
}

// left notes messages that are no longer ready.
func (z *sizes) left(ids ranges.Range, noneReady bool) {
	if noneReady {
		z.bytes, z.stale = 0, false
		z.unmeasured.Remove(ranges.Everything)
	} else {
		z.unmeasured.Add(ids)
	}
}

// learn takes sizes from somebody who has read the messages anyway.
func (z *sizes) learn(read span) {
	if read.Len() > 0 && z.unmeasured.HasAll(read.Range) {
		z.unmeasured.Remove(read.Range)
		z.bytes -= read.bytes
	}
}

// sizeDown takes the unmeasured messages among ids out of the sum.
func (s *store) sizeDown(ids ranges.Range) {
	z := s.sizes
	for run := range z.unmeasured.Within(ids) {
		z.bytes -= s.measure(run, false)
	}
	z.unmeasured.Remove(ids)
}

// readyBytes makes the sum exact, and returns it.
func (s *store) readyBytes() int64 {
	s.sizeDown(ranges.Everything)
	if s.sizes.stale {
		s.sizeReady(false)
	}
	return s.sizes.bytes
}

// sizeReady makes the sum anew, while none is unmeasured.
func (s *store) sizeReady(starting bool) {
	z := s.sizes
	z.bytes = 0
	for ids := range s.ready.All() {
		z.bytes += s.measure(ids, starting)
	}
	z.stale = false
}

// measure returns the size of the messages' bodies. It reads those that are in no
// whole span, and with makeSpans set, makes spans of them.
func (s *store) measure(ids ranges.Range, makeSpans bool) (bytes int64) {
	z := s.sizes
	defer z.meter.Release()
	for id := ids.From; id < ids.To; {
		if known := z.spans.at(id); known.From == id && known.To <= ids.To {
			bytes, id = bytes+known.bytes, known.To
			continue
		}
		entry, next, err := z.meter.Fetch(id)
		if err != nil {
			z.stale = true
			s.env.ReportFailure("read messages", err)
			break
		}
		switch read := (ranges.Range{From: id, To: next}); {
		case entry != nil:
			bytes += int64(entry.BodyBytes)
			if makeSpans {
				s.noteSpan(span{read, int64(entry.BodyBytes)})
			}
		case !z.lost.HasAll(read):
			z.stale = true
			z.lost.Add(read)
			z.spans.forget(read)
		}
		id = next
	}
	return bytes
}
