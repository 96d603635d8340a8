package classic

import (
	"runnel/internal/broker/queue"
	"runnel/internal/ranges"
)

// feedConsumer reads a classic queue for a broker that pulls it.
type feedConsumer struct{ *uplinkConsumer }

func (s *store) Feed(options *queue.ConsumeOptions) (queue.FeedConsumer, error) {
	f := feedConsumer{&uplinkConsumer{consumer: s.newConsumer(options)}}
	if err := s.addConsumer(f.consumer, options.Exclusive); err != nil {
		return nil, err
	}
	return f, nil
}

func (f feedConsumer) Progress() (next, lag int64) {
	s := f.store
	s.mu.Lock()
	defer s.mu.Unlock()
	lag = s.ready.Len()
	for _, list := range [...][]assignment{f.sending, f.assigned} {
		for _, a := range list {
			lag += a.Len()
		}
	}
	return 0, lag
}

func (f feedConsumer) Unread(id int64) { f.PutBack(ranges.Of(ranges.Range{From: id, To: id + 1})) }

func (f feedConsumer) Bundle(*ranges.Set) {}

func (f feedConsumer) ConfirmBundle(ids *ranges.Set, _ int64) {
	for run := range ids.All() {
		f.Settle(run, queue.Acked)
	}
}

// Abandon does not count towards x-delivery-limit: a bad link is no fault of the messages.
func (f feedConsumer) Abandon() {
	unsettled := f.unsettled.Clone()
	f.PutBack(&unsettled)
	f.consumer.Abandon()
}

func (f feedConsumer) Close(clean bool) {
	f.Abandon()
	f.consumer.Close(clean)
}
