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

type rangeConsumer struct{ uplinkConsumer }

func (s *store) ForwardRanges(options *queue.ConsumeOptions) (queue.RangeConsumer, error) {
	c, err := s.newConsumer(options)
	if err != nil {
		return nil, err
	}
	return rangeConsumer{uplinkConsumer{c}}, nil
}

func (r rangeConsumer) Confine(offsets ranges.Range) {
	if offsets.Len() > 0 {
		r.Pause()
		r.moveTo(offsets.From)
		r.Waker.Wake()
	}
	r.floor, r.end = offsets.From, offsets.To
	r.offset.Store(offsets.From)
}

func (r rangeConsumer) Next() *queue.Delivery {
	if r.AtEnd() && r.requeued.Len() == 0 {
		return nil
	}
	return r.consumer.Next()
}

func (r rangeConsumer) Position() int64 { return r.position() }
func (r rangeConsumer) AtEnd() bool     { return r.position() >= r.end }
func (r rangeConsumer) Ended() bool     { return r.ConsumerBase.Ended() }

func (r rangeConsumer) Unconfirmed() int64 {
	if lowest, found := r.tracking.unsettled.Min(); found {
		return lowest
	}
	return r.position()
}
