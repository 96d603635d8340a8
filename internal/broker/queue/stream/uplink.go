package stream

import (
	"runnel/internal/broker/queue"
	"runnel/internal/ranges"
)

// uplinkConsumer forwards a stream, whose messages are always in sequence.
type uplinkConsumer struct{ *consumer }

func (s *store) Forward(options *queue.ConsumeOptions) (queue.UplinkConsumer, error) {
	c, err := s.newConsumer(options)
	if err != nil {
		return nil, err
	}
	return uplinkConsumer{c}, nil
}

func (s *store) HasUnsent(tag string, _ int, offsets ranges.Range) bool {
	bookmark, _ := s.tracker.file.Get(tag)
	return offsets.To > max(bookmark.Offset, s.first())
}

func (u uplinkConsumer) MayRead(*ranges.Set) bool       { return true }
func (u uplinkConsumer) Number(int64, *ranges.Set) bool { return true }
func (u uplinkConsumer) Confirm(offsets ranges.Range)   { u.Settle(offsets, queue.Acked) }

func (u uplinkConsumer) PutBack(unconfirmed *ranges.Set) {
	for offsets := range unconfirmed.All() {
		u.Settle(offsets, queue.Requeued)
	}
}

func (u uplinkConsumer) Lag() queue.Lag {
	bookmark, _ := u.store.tracker.file.Get(u.Tag)
	return queue.Lag{Messages: u.store.log.CountFrom(bookmark.Offset), Bookmark: bookmark.Offset}
}
