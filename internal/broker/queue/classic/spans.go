package classic

import (
	"encoding/binary"
	"slices"

	"runnel/internal/broker/queue"
	"runnel/internal/ranges"
	"runnel/internal/storage/seglog"
)

const (
	// A span ends once it is worth a share of a segment to read. A start reads up to one at each end of a backlog.
	spansPerSegment = 8
	// One that is cut short, as by a crash, is kept if it has this share of that.
	shortSpanShare = 16
	// readOverheadBytes is what reading a message costs besides its body.
	readOverheadBytes = 32
)

// spans knows the sizes of long runs of live messages, so that they need not be read.
// The log of acknowledgements keeps them for the next start.
type spans struct {
	whole ranges.Map[span]
	// growing has the newest messages of each level.
	growing map[int]span
}

// at returns the span that holds a message, or else a later one, or an empty one.
func (p *spans) at(id int64) span { return p.whole.First(id).Value }

// forget drops the spans that hold any of the messages.
func (p *spans) forget(ids ranges.Range) {
	for next := p.at(ids.From); next.Len() > 0 && next.From < ids.To; next = p.at(ids.From) {
		p.whole.Remove(next.Range)
	}
}

func (p *spans) put(added span) {
	p.forget(added.Range)
	p.whole.Put(added.Range, added)
}

func (p *spans) list() (all []span) {
	for run := range p.whole.Within(ranges.Everything) {
		all = append(all, run.Value)
	}
	return all
}

// keepWithin drops the spans of which any message is finished or lost.
func (p *spans) keepWithin(live *ranges.Set) {
	for _, known := range p.list() {
		if !live.HasAll(known.Range) {
			p.whole.Remove(known.Range)
		}
	}
}

// noteSpan adds messages to the growing span of their level. The caller holds mu.
func (s *store) noteSpan(added span) {
	level, wanted := queue.LevelOf(added.From), s.env.Disk.SegmentSize()/spansPerSegment
	grown := s.sizes.spans.growing[level]
	if grown.To != added.From {
		s.endSpan(&grown, wanted/shortSpanShare)
		grown = span{Range: ranges.Range{From: added.From}}
	}
	grown.To, grown.bytes = added.To, grown.bytes+added.bytes
	s.endSpan(&grown, wanted)
	s.sizes.spans.growing[level] = grown
}

// endSpan empties a growing span that is large enough, and keeps it unless consumers have got to it.
func (s *store) endSpan(grown *span, leastBytes int64) {
	if grown.Len() == 0 || grown.readCost() < leastBytes {
		return
	}
	if s.ready.HasAll(grown.Range) {
		s.sizes.spans.put(*grown)
		if s.acks != nil {
			s.unlogged.spans = append(s.unlogged.spans, *grown)
		}
	}
	*grown = span{}
}

func appendSpanRecords(records []seglog.Record, all []span) []seglog.Record {
	for some := range slices.Chunk(all, rangesPerRecord) {
		var body []byte
		for _, known := range some {
			for _, field := range [...]int64{known.From, known.Len(), known.bytes} {
				body = binary.AppendUvarint(body, uint64(field))
			}
		}
		records = append(records, seglog.Record{Key: []byte(recordSpans), Body: body})
	}
	return records
}

func (s *store) replaySpans(body []byte, reached []int64) {
	if s.sizes != nil {
		eachMeasured(body, reached, func(ids ranges.Range, bytes int64) { s.sizes.spans.put(span{ids, bytes}) })
	}
}

// eachMeasured decodes runs of messages that each have a number, and notes how far they reach.
func eachMeasured(body []byte, reached []int64, visit func(ranges.Range, int64)) {
	for {
		var fields [3]int64
		for i := range fields {
			field, n := binary.Uvarint(body)
			if n <= 0 || field >= 1<<62 {
				return
			}
			fields[i], body = int64(field), body[n:]
		}
		ids := ranges.Range{From: fields[0], To: fields[0] + fields[1]}
		if level := queue.LevelOf(ids.From); level < len(reached) && queue.LevelOf(ids.To) == level {
			visit(ids, fields[2])
			reached[level] = max(reached[level], queue.OffsetOf(ids.To))
		}
	}
}
