package classic

import (
	"runnel/internal/broker/args"
	"runnel/internal/broker/queue"
	"runnel/internal/ranges"
)

// Reconfigure applies new limits to the messages that are there.
func (s *store) Reconfigure() {
	s.mayHideHeaders.Store(true)
	s.beginSizing()
	s.mu.Lock()
	if !s.stopped {
		s.expiring = s.expiring || s.env.Settings().MessageTTLMillis != args.Unset
		s.checkedHeads = [2]int64{} // their time may be shorter now
		s.rebalance(false)
		if s.dead.count() > 0 {
			s.retryAll()
			s.wakeReaper()
		}
	}
	s.mu.Unlock()
	s.logFinished()
}

// beginSizing is for a queue that has just got a limit on its size. It reads the
// backlog without the lock, so that publishers and consumers go on meanwhile.
func (s *store) beginSizing() {
	s.mu.Lock()
	if s.sizes != nil || s.env.Settings().MaxLengthBytes == args.Unset {
		s.mu.Unlock()
		return
	}
	backlog := s.ready.Clone()
	s.mu.Unlock()
	measured := s.readSpans(&backlog)

	s.mu.Lock()
	defer s.mu.Unlock()
	if s.sizes != nil || s.stopped {
		return
	}
	s.sizes = newSizes(s)
	for _, known := range measured {
		s.endSpan(&known, 0)
	}
	s.sizeReady(false)
}

// readSpans leaves out what it cannot read.
func (s *store) readSpans(backlog *ranges.Set) (measured []span) {
	reader := queue.Cursor{Levels: s}
	defer reader.Close()
	wanted := s.env.Disk.SegmentSize() / spansPerSegment
	for ids := range backlog.All() {
		for id := ids.From; id < ids.To; {
			entry, next, err := reader.Fetch(id)
			if err != nil {
				return measured
			}
			if entry != nil {
				if last := len(measured) - 1; last < 0 || measured[last].To != id || measured[last].readCost() >= wanted {
					measured = append(measured, span{Range: ranges.Range{From: id}})
				}
				growing := &measured[len(measured)-1]
				growing.To, growing.bytes = next, growing.bytes+int64(entry.BodyBytes)
			}
			id = next
		}
	}
	return measured
}
