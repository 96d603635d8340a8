package classic

import (
	"encoding/binary"

	"runnel/internal/broker/args"
	"runnel/internal/broker/settings"
	"runnel/internal/ranges"
	"runnel/internal/storage/seglog"
)

func (s *store) countsReturns() bool {
	resolved := s.env.Settings()
	return resolved.DeliveryLimit != args.Unset || resolved.Type == settings.TypeQuorum
}

// countReturns counts one more for each message, and returns those that are past the limit.
func (s *store) countReturns(back *ranges.Set) (spent ranges.Set) {
	limit := s.env.Settings().ReturnLimit()
	if limit == 0 {
		return back.Clone()
	}
	for ids := range back.All() {
		for ids.Len() > 0 {
			alike, count := s.returnsOf(ids)
			s.returns.Put(alike, count+1)
			if s.acks != nil {
				s.unlogged.returns.Put(alike, count+1)
				s.env.TickSoon()
			}
			if limit != args.Unset && count+1 > limit {
				spent.Add(alike)
			}
			ids.From = alike.To
		}
	}
	return spent
}

// returnsOf returns how often the first of some messages was requeued, and those from it on that were as often.
func (s *store) returnsOf(ids ranges.Range) (alike ranges.Range, count int64) {
	switch run := s.returns.First(ids.From); {
	case run.Len() == 0:
		return ids, 0
	case run.From > ids.From:
		return ranges.Range{From: ids.From, To: min(ids.To, run.From)}, 0
	default:
		return ranges.Range{From: ids.From, To: min(ids.To, run.To)}, run.Value
	}
}

func appendReturnRecords(records []seglog.Record, returns *ranges.Map[int64]) []seglog.Record {
	if returns.Len() == 0 {
		return records
	}
	written := 0
	for run := range returns.Within(ranges.Everything) {
		if written%rangesPerRecord == 0 {
			records = append(records, seglog.Record{Key: []byte(recordReturns)})
		}
		body := &records[len(records)-1].Body
		for _, field := range [...]int64{run.From, run.Len(), run.Value} {
			*body = binary.AppendUvarint(*body, uint64(field))
		}
		written++
	}
	return records
}

// replayReturns takes the counts of live messages only.
func (s *store) replayReturns(body []byte, reached []int64) {
	eachMeasured(body, reached, func(ids ranges.Range, count int64) {
		for live := range s.live.Within(ids) {
			s.returns.Put(live, count)
		}
	})
}
