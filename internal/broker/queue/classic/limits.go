package classic

import (
	"runnel/internal/broker/args"
	"runnel/internal/broker/message"
	"runnel/internal/broker/settings"
	"runnel/internal/storage/seglog"
)

// The length limits of a classic queue count the messages that are ready.

// fitting returns how many of the records the queue accepts now.
func (s *store) fitting(records []seglog.Record) int {
	limits := s.env.Settings()
	if limits.Overflow == settings.DropHead {
		return len(records)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	var bytes int64
	for i := range records {
		bytes += int64(len(records[i].Body))
		if s.exceeds(limits, int64(i+1), bytes) {
			return i
		}
	}
	return len(records)
}

func (s *store) Refuses(count, bodyBytes int) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	limits := s.env.Settings()
	return limits.Overflow != settings.DropHead && s.exceeds(limits, int64(count), int64(bodyBytes))
}

// exceeds reports whether so many more ready messages would pass a limit. The caller holds mu.
func (s *store) exceeds(limits *settings.Queue, count, bytes int64) bool {
	if limits.MaxLength != args.Unset && s.ready.Len()+count > limits.MaxLength {
		return true
	}
	room := limits.MaxLengthBytes - bytes
	return s.sizes != nil && limits.MaxLengthBytes != args.Unset && s.sizes.bytes > room && s.readyBytes() > room
}

// dropOverflow drops the oldest messages of a queue that is too long. The caller holds mu.
func (s *store) dropOverflow() {
	for limits := s.env.Settings(); limits.Overflow == settings.DropHead && s.ready.Len() > 0 && s.exceeds(limits, 0, 0); {
		surplus := int64(1)
		if limits.MaxLength != args.Unset {
			surplus = max(surplus, s.ready.Len()-limits.MaxLength)
		}
		// A limit that has just been lowered may be gigabytes away, which need not be read.
		if s.sizes != nil && limits.MaxLengthBytes != args.Unset {
			first := s.head(1).From
			if known := s.sizes.spans.at(first); known.From == first && s.readyBytes()-known.bytes > limits.MaxLengthBytes {
				surplus = max(surplus, known.Len())
			}
		}
		ids := s.head(surplus)
		s.advance(ids)
		s.deadLetter(ids, message.MaxLength)
	}
}

// Drained reports whether the queue has nothing left for consumers.
func (s *store) Drained() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.live.Len() == s.dead.count()
}
