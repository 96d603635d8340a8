package queue

import (
	"slices"
	"sync"

	"runnel/internal/broker/message"
	"runnel/internal/broker/settings"
	"runnel/internal/config"
)

const (
	// maxRoundRecords bounds the memory of a batcher whose messages fan out.
	maxRoundRecords = 1 << 14
	// A round of more than smallRoundRecords, with each queue counting as queueRecords, takes
	// a turn. There is one for each largeRoundBytes of the broker's memory.
	smallRoundRecords, queueRecords = 512, 4
	largeRoundBytes, maxLargeRounds = 16 << 20, 1024
)

// Turns bounds how many batchers have a large round at once. The zero value is ready for use.
type Turns struct {
	once  sync.Once
	taken chan struct{}
}

func (t *Turns) get(limits *config.Limits) chan struct{} {
	t.once.Do(func() { t.taken = make(chan struct{}, limits.AtOnce(largeRoundBytes, maxLargeRounds)) })
	return t.taken
}

// Batcher gathers the messages of one read, so that each queue gets them in one
// write. It is for one goroutine at a time, and holds no memory while it is empty.
type Batcher struct {
	shared *Shared
	turns  chan struct{}
	// syncs says that confirms wait for a sync at all.
	syncs bool
	// deadLetters says that no client has just sent the messages. Their confirms always wait for a sync.
	deadLetters bool
	sender      uint64
	round       *round
}

// SetSender names whom all its messages are from, for a [Store] that cares.
func (w *Batcher) SetSender(sender uint64) { w.sender = sender }

// round is what a batcher has gathered.
type round struct {
	// batches[:used] are in use, and the rest keep their memory for later.
	batches   []*Batch
	used      int
	last      *Batch
	byAddress map[address]*Batch
	records   int
	// large says that the round has outgrown smallRoundRecords at some time, and keeps that memory.
	// Whoever uses it holds a turn.
	large bool
	// confirming holds the channels with messages here.
	confirming []*Confirms
	wakes      []wake
	// lone says that Flush may sync the only message itself.
	lone bool
	lost error
	// unconfirmed is the latest producer on a channel without confirms.
	unconfirmed *producer
	sieve       sieve
	// These count what was added since the last write.
	taken      Traffic
	unroutable int64
}

var rounds = sync.Pool{New: func() any { return &round{byAddress: make(map[address]*Batch)} }}

// NewBatcher returns one for clients' messages, or else for dead letters.
func NewBatcher(shared *Shared, turns *Turns, deadLetters bool) Batcher {
	return Batcher{shared: shared, turns: turns.get(&shared.Config.Limits), syncs: shared.Config.Storage.Sync == config.SyncAlways, deadLetters: deadLetters}
}

// Add takes a message for the given queues, which may be none. Its bytes are borrowed
// until Flush. If confirms is not nil, the message gets its next tag. returned says
// that it goes back to its publisher.
func (w *Batcher) Add(m *message.Message, queues []*Queue, confirms *Confirms, returned bool) {
	if w.round == nil {
		w.round = w.newRound()
	}
	r := w.round
	if r.records >= maxRoundRecords {
		w.write()
	} else if !r.large && r.records+queueRecords*(r.used+len(queues)) > smallRoundRecords {
		w.turns <- struct{}{}
		r.large = true
	}
	sifted := m.Cache != nil
	for _, q := range queues {
		sifted = sifted || q.seen != nil
	}
	sifted = sifted && w.beginSifting(m, queues)
	r.taken.Published++
	r.taken.PublishedBytes += int64(len(m.Body))
	if len(queues) == 0 && !m.Looped {
		r.unroutable++
	}
	from := sender{confirms: confirms, count: 1}
	if confirms != nil {
		if !confirms.inRound {
			confirms.inRound = true
			r.confirming = append(r.confirming, confirms)
		}
		confirms.published++
		from.firstTag = confirms.published
	}
	var ids identities
	var sequence int64
	identified := m.HasProducer || m.Number != nil
	if identified && !w.identify(m, confirms, returned, &ids) {
		confirms.add(from.firstTag, 1, nil)
		return
	}
	if sifted {
		queues = w.sift(m, queues, &from)
	}
	for i, q := range queues {
		resolved := q.Settings()
		to := address{q, resolved.LevelFor(m.Priority)}
		b := r.last
		if b == nil || b.address != to {
			b = r.batchFor(to)
		}
		if confirms != nil {
			from.synced = q.Env.Stored() && (w.deadLetters || w.syncs && (m.Persistent || resolved.Type != settings.TypeClassic || resolved.Delays))
		}
		if identified {
			from.producer, sequence = ids.in(q, m)
		}
		if sifted {
			b.claimNext(&r.sieve, i)
		}
		b.add(m, &from, sequence)
	}
	r.records += len(queues)
}

// newRound never waits: without a free turn it leaves a large round to the garbage collector.
func (w *Batcher) newRound() *round {
	r := rounds.Get().(*round)
	if !r.large {
		return r
	}
	select {
	case w.turns <- struct{}{}:
		return r
	default:
		return rounds.New().(*round)
	}
}

// Yield flushes if the batcher holds a turn that others may be waiting for.
func (w *Batcher) Yield() error {
	if w.round == nil || !w.round.large {
		return nil
	}
	return w.Flush()
}

// identity is a message's place among those of a producer, if that is not nil.
type identity struct {
	producer *producer
	sequence int64
}

// identities are those that a message has by its headers, and by its [message.Number].
type identities struct{ named, numbered identity }

// in returns the one that counts in a queue.
func (ids *identities) in(q *Queue, m *message.Message) (*producer, int64) {
	id := ids.numbered
	switch {
	case ids.named.producer == nil, q.Parts.Internal && !m.FromUplink:
	case id.producer == nil, q.IsStream():
		id = ids.named
	}
	return id.producer, id.sequence
}

// identify finds a message's producers, and reports whether the message may be stored.
func (w *Batcher) identify(m *message.Message, confirms *Confirms, returned bool, ids *identities) (admitted bool) {
	admitted = true
	if m.HasProducer {
		if id, sequence, ok := m.Producer(); ok {
			ids.named, admitted = w.admit(id, sequence, confirms)
		}
	}
	if n := m.Number; n != nil {
		var inOrder bool
		ids.numbered, inOrder = w.admit(n.Producer, n.Sequence, confirms)
		ids.numbered.producer.numbered, admitted = true, admitted && inOrder
	}
	for _, id := range [...]identity{ids.named, ids.numbered} {
		if id.producer != nil && (returned || !admitted) {
			id.producer.lost(id.sequence)
		}
	}
	return admitted
}

func (w *Batcher) admit(id []byte, sequence int64, confirms *Confirms) (as identity, admitted bool) {
	if r := w.round; confirms == nil {
		if r.unconfirmed == nil || !slices.Equal(r.unconfirmed.id, id) {
			r.unconfirmed = &producer{id: slices.Clone(id)}
		}
		return identity{r.unconfirmed, sequence}, true
	}
	from := confirms.producers.find(id)
	admitted = from.admit(sequence)
	if !admitted && w.shared.resendLog.Allow() {
		missing, _ := from.missing.Min()
		w.shared.Log.Warn("nacking a producer's messages until it resends those that were returned or nacked, or opens a new channel",
			"producer", string(id), "resend_from", missing)
	}
	return identity{from, sequence}, admitted
}

func (r *round) batchFor(to address) *Batch {
	b := r.byAddress[to]
	if b == nil {
		if r.used == len(r.batches) {
			r.batches = append(r.batches, new(Batch))
		}
		b = r.batches[r.used]
		r.used++
		b.address, r.byAddress[to] = to, b
		if at := r.used - 1; at > 0 && r.batches[at-1].queue.Parts.AppendsLast {
			r.batches[at-1], r.batches[at] = b, r.batches[at-1]
		}
	}
	r.last = b
	return b
}

// Pending reports whether anything was added since the last Flush.
func (w *Batcher) Pending() bool { return w.round != nil }

// ExpediteIfLone reports whether just one message is pending. Its publisher then
// probably waits for the confirm, so Flush may also do a quick sync.
func (w *Batcher) ExpediteIfLone() bool {
	if w.round == nil {
		return false
	}
	w.round.lone = w.round.taken.Published == 1
	return w.round.lone
}

// Flush writes the messages. Those that could not be written are nacked; if any of
// them had no confirms, that is the error.
func (w *Batcher) Flush() error {
	r := w.round
	if r == nil {
		return nil
	}
	w.write()
	lost := r.lost
	w.round, r.lost, r.lone = nil, nil, false
	if r.sieve.locked {
		r.sieve = sieve{}
		w.shared.cachesMu.Unlock()
	}
	if r.large {
		<-w.turns
	}
	rounds.Put(r)
	return lost
}

func (w *Batcher) write() {
	r := w.round
	if !w.deadLetters {
		w.shared.Counters.Traffic.add(&r.taken)
		addIfAny(&w.shared.Counters.Unroutable, r.unroutable)
	}
	r.taken, r.unroutable = Traffic{}, 0
	for _, b := range r.batches[:r.used] {
		b.from = w.sender
		if err := b.queue.append(b, w.deadLetters); err != nil {
			r.lost = err
		}
		w.shared.Disk.Spend(b.bytes)
		r.wakes = append(r.wakes, b.wakes...)
		b.failClaims()
		b.reset()
	}
	for _, confirms := range r.confirming {
		if r.lone {
			confirms.syncIfOnly()
		}
		confirms.endRound()
	}
	for _, next := range r.wakes {
		if w.syncs {
			next.commit.Notify(next.waker)
		} else {
			next.waker.Wake()
		}
	}
	clear(r.wakes)
	r.wakes = r.wakes[:0]
	clear(r.confirming)
	clear(r.byAddress)
	r.used, r.last, r.records, r.confirming = 0, nil, 0, r.confirming[:0]
}
