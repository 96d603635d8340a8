package classic

import (
	"runnel/internal/broker/args"
	"runnel/internal/broker/message"
	"runnel/internal/broker/queue"
	"runnel/internal/ranges"
	"runnel/internal/storage/seglog"
)

// The length limits of a classic queue count the messages that are ready.

// fitting returns how many of the records the queue accepts now.
func (s *store) fitting(records []seglog.Record) int {
	if s.env.Settings().Overflow == queue.DropHead {
		return len(records)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	count, bytes := s.ready.Len(), s.readyBytes
	for i := range records {
		count, bytes = count+1, bytes+int64(len(records[i].Body))
		if s.exceeds(count, bytes) {
			return i
		}
	}
	return len(records)
}

func (s *store) Refuses(count, bodyBytes int) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.env.Settings().Overflow != queue.DropHead && s.exceeds(s.ready.Len()+int64(count), s.readyBytes+int64(bodyBytes))
}

func (s *store) exceeds(count, bytes int64) bool {
	limits := s.env.Settings()
	return limits.MaxLength != args.Unset && count > limits.MaxLength || limits.MaxLengthBytes != args.Unset && bytes > limits.MaxLengthBytes
}

// dropOverflow drops the oldest messages of a queue that is too long. The caller holds mu.
func (s *store) dropOverflow() {
	for s.env.Settings().Overflow == queue.DropHead && s.ready.Len() > 0 && s.exceeds(s.ready.Len(), s.readyBytes) {
		surplus := int64(1)
		if s.env.Settings().MaxLength != args.Unset {
			surplus = max(surplus, s.ready.Len()-s.env.Settings().MaxLength)
		}
		ids := s.head(surplus)
		s.unready(ids)
		s.deadLetter(ids, message.MaxLength)
	}
}

// measure returns the size of the messages' bodies, if the queue has a limit on
// that. Reading them again keeps a long queue's sizes out of memory. The caller holds mu.
func (s *store) measure(ids ranges.Range) (bytes int64) {
	if s.env.Settings().MaxLengthBytes == args.Unset {
		return 0
	}
	defer s.meter.Release()
	for id := ids.From; id < ids.To; {
		entry, next, err := s.meter.Fetch(id)
		if err != nil {
			// The sum is put right when the queue next runs empty.
			s.env.ReportFailure("read messages", err)
			break
		}
		id = next
		if entry != nil {
			bytes += int64(entry.BodyBytes)
		}
	}
	return bytes
}

// Drained reports whether the queue has nothing left for consumers.
func (s *store) Drained() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.live.Len() == s.dead.count()
}
