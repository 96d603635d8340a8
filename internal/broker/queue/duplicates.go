package queue

import (
	"runnel/internal/broker/dedup"
	"runnel/internal/broker/message"
	"runnel/internal/storage/seglog"
)

// sieve is a round's part in de-duplication by header.
type sieve struct {
	// locked says that the round holds Shared.cachesMu, which it does from its first message with
	// such a header until it is flushed. So no round meets a message that another has yet to write.
	locked bool
	// The rest is about the message in hand: the queues that are to get it, its entry in the
	// cache of each, and that in the exchange's. An entry may be nil.
	queues   []*Queue
	entries  []*dedup.Entry
	exchange *dedup.Entry
}

// claim is an entry that waits to hear how a record of a batch has fared.
type claim struct {
	record int
	entry  *dedup.Entry
}

// CacheBytes is the memory that its de-duplication may take.
func (q *Queue) CacheBytes() int64 { return q.seen.Bytes() }

// beginSifting reports whether a message must be sifted. It comes before the message gets a tag.
// A dead letter never is, or a retry would be dropped on its way back.
func (w *Batcher) beginSifting(m *message.Message, queues []*Queue) (needed bool) {
	if m.Died || len(queues) == 0 {
		return false
	}
	needed = w.prepareCache(m.Cache, m)
	for _, q := range queues {
		needed = w.prepareCache(q.seen, m) || needed
	}
	return needed
}

func (w *Batcher) prepareCache(cache *dedup.Cache, m *message.Message) (applies bool) {
	id, applies := cache.Identify(m.Header)
	if !applies {
		return false
	}
	if r := w.round; !r.sieve.locked {
		// The turn comes first, since its holders may be waiting for the lock. It also makes Yield flush.
		if !r.large {
			w.turns <- struct{}{}
			r.large = true
		}
		w.shared.cachesMu.Lock()
		r.sieve.locked = true
	}
	_, now := w.shared.Clock.Now()
	if original := cache.Find(id, now); original != nil && original.Unwritten() {
		w.write()
	}
	return true
}

// sift returns the queues to which a message is new.
func (w *Batcher) sift(m *message.Message, queues []*Queue, from *sender) []*Queue {
	s := &w.round.sieve
	s.queues, s.entries = s.queues[:0], s.entries[:0]
	var repeated bool
	if s.exchange, repeated = w.lookUp(m.Cache, m, from); repeated {
		return nil
	}
	for _, q := range queues {
		entry, repeated := w.lookUp(q.seen, m, from)
		if !repeated {
			s.queues, s.entries = append(s.queues, q), append(s.entries, entry)
			continue
		}
		q.Env.traffic.repeats.Add(1)
		if s.exchange != nil {
			s.exchange.DependOn(entry)
		}
	}
	return s.queues
}

// lookUp returns a message's new entry, or the original's. The confirm of a duplicate then waits for that.
func (w *Batcher) lookUp(cache *dedup.Cache, m *message.Message, from *sender) (entry *dedup.Entry, repeated bool) {
	id, applies := cache.Identify(m.Header)
	if !applies {
		return nil, false
	}
	_, now := w.shared.Clock.Now()
	if entry = cache.Find(id, now); entry == nil {
		return cache.Add(id, now), false
	}
	w.shared.Counters.Traffic.repeats.Add(1)
	if from.confirms != nil && (w.syncs || w.deadLetters) {
		for _, commit := range entry.Commits() {
			from.confirms.add(from.firstTag, 1, commit)
		}
	}
	return entry, true
}

// claimNext is for the record that is added next, for the nth of the sieve's queues.
func (b *Batch) claimNext(s *sieve, n int) {
	for _, entry := range [...]*dedup.Entry{s.exchange, s.entries[n]} {
		if entry != nil {
			entry.Expect()
			b.claims = append(b.claims, claim{len(b.records), entry})
		}
	}
}

// answerClaims says that the next count records are taken. Any before them that have had no answer were not.
func (b *Batch) answerClaims(count int, commit *seglog.Commit) {
	for len(b.claims) > 0 && b.claims[0].record < b.nextRecord+count {
		b.claims[0].entry.Written(b.claims[0].record >= b.nextRecord, commit)
		b.claims = b.claims[1:]
	}
}

// failClaims ends a write.
func (b *Batch) failClaims() {
	for _, c := range b.claims {
		c.entry.Written(false, nil)
	}
}
