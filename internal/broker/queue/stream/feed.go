package stream

import (
	"runnel/internal/broker/queue"
	"runnel/internal/ranges"
)

// feedConsumer reads a stream for a broker that pulls it.
type feedConsumer struct{ *consumer }

func (s *store) Feed(options *queue.ConsumeOptions) (queue.FeedConsumer, error) {
	options.Tracked, options.KeepsOwnPlace = true, true
	c, err := s.newConsumer(options)
	if err != nil {
		return nil, err
	}
	c.tracking.answered = true // it is no script, though a cut may come before its first acknowledgement
	return feedConsumer{c}, nil
}

func (f feedConsumer) Progress() (next, lag int64) {
	next = f.position()
	if unread, found := f.requeued.Min(); found {
		next = min(next, unread)
	}
	return next, f.store.log.CountFrom(next)
}

func (f feedConsumer) Unread(offset int64) {
	f.Settle(ranges.Range{From: offset, To: offset + 1}, queue.Requeued)
}

// Bundle takes in what the filter has left out, so all that is in flight is a few ranges.
func (f feedConsumer) Bundle(offsets *ranges.Set) {
	span := offsets.First()
	for run := range offsets.All() {
		span.To = run.To
	}
	*offsets = *ranges.Of(span)
	f.tracking.unsettled.Add(span)
}

func (f feedConsumer) ConfirmBundle(offsets *ranges.Set, count int64) {
	f.NoteSettled(count, queue.Acked)
	f.tracking.unsettled.Subtract(offsets)
}
