package classic

import (
	"errors"
	"sync"
	"sync/atomic"

	"runnel/internal/broker/args"
	"runnel/internal/broker/errs"
	"runnel/internal/broker/message"
	"runnel/internal/broker/queue"
	"runnel/internal/broker/settings"
	"runnel/internal/ranges"
	"runnel/internal/storage/seglog"
)

// store is all the parts of one queue.
type store struct {
	env *queue.Env
	levels
	// acks is nil if the queue does not outlive the broker.
	acks *ackLog
	// mayHideHeaders says that messages may be from when the queue had a dead-letter exchange.
	mayHideHeaders atomic.Bool

	// appendMu is held from an append until its IDs are in live.
	appendMu sync.Mutex
	// appended says that there was an append since the last tick.
	appended bool

	mu sync.Mutex
	// live holds every message that is not finished, and ready those of them
	// that no consumer has.
	live, ready ranges.Set
	// sizes is nil unless the queue limits, or has limited, the size of the ready messages.
	sizes *sizes
	// redelivered holds the live messages that may have been delivered before.
	redelivered ranges.Set
	// returns counts the requeues of the messages that have had any, if the queue keeps count.
	returns ranges.Map[int64]
	// unlogged holds what acks has not been told of.
	unlogged ackChanges
	losses   losses
	dispatcher
	reaper
	// delays is nil unless it is the queue of a delayed exchange, and started is for those only.
	delays  *delays
	started bool
}

// Open is the [queue.Opener] of this kind.
func Open(env *queue.Env, onDamage func(seglog.Damage)) (queue.Parts, error) {
	s := &store{env: env}
	s.abandoned, s.onDamage, s.hasHighLevel = make(chan struct{}), onDamage, env.Settings().HasHighLevel()
	s.open.Store(new([]queue.Level))
	if env.Settings().Delays {
		s.delays = new(delays)
	}
	if err := s.recover(onDamage); err != nil {
		return queue.Parts{}, errors.Join(err, s.closeLogs())
	}
	parts := queue.Parts{Store: s, Repairer: s, Forwarder: s, Levels: s, Backlog: s, Reaper: s}
	if s.acks != nil {
		parts.AckLog = s.acks.log
	}
	return parts, nil
}

func (s *store) recover(onDamage func(seglog.Damage)) error {
	resolved := s.env.Settings()
	if err := s.openStored(); err != nil {
		return err
	}
	if resolved.MaxLengthBytes != args.Unset {
		s.sizes = newSizes(s)
	}
	if s.env.Stored() {
		s.presumeAbsent()
		if err := s.replayAcks(onDamage); err != nil {
			return err
		}
		s.boundAbsent()
	}
	if s.delays != nil {
		s.dead = deadIDs{} // the schedule finds them again, in order
		return nil
	}
	waiting := s.live.Clone()
	for reason := range s.dead {
		s.dead[reason] = s.dead[reason].Common(&waiting) // some may be gone through damage
		s.untried[reason] = s.dead[reason].Clone()
		waiting.Subtract(&s.dead[reason])
	}
	s.ready = waiting
	s.mayHideHeaders.Store(s.live.Len() > 0)
	if s.sizes != nil {
		s.sizeReady(true)
	}
	return s.fitLevels()
}

func (s *store) Start() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.delays != nil {
		s.startDelays()
	} else {
		// Any stored message may have a time to live of its own.
		s.expiring = s.env.Settings().MessageTTLMillis != args.Unset || s.live.Len() > 0
	}
	s.rebalance(false)
	if s.dead.count() > 0 {
		s.wakeReaper()
	}
	if open := s.OpenLogs(); len(open) > 1 || open[0].Log.Stats().Segments > 0 {
		s.env.TickSoon()
	}
}

func (s *store) Append(b *queue.Batch) error {
	defer s.logFinished()
	s.appendMu.Lock()
	defer s.appendMu.Unlock()
	s.appended = true
	log, err := s.logFor(b)
	if err == nil && s.delays != nil {
		err = s.admitDelayed(len(b.Waiting()))
	}
	if err != nil {
		return refuse(b, err)
	}
	for len(b.Waiting()) > 0 {
		fitting := s.fitting(b.Waiting())
		if fitting == 0 && (s.env.Settings().Overflow != settings.RejectPublishDLX || !s.env.Settings().DeadExchange.Given) {
			b.Rejected()
			continue
		}
		run, _ := b.NumberedRun()
		records := b.Waiting()[:min(max(fitting, 1), run)]
		receipt, err := b.AppendRun(log, records)
		if err != nil {
			return err
		}
		if receipt.Repeat {
			b.Repeated(receipt.Count, receipt.Commit)
			continue
		}
		first := queue.IDOf(b.Level(), receipt.First)
		s.enqueue(ranges.Range{From: first, To: first + int64(receipt.Count)}, records, b.Expires(), fitting > 0)
		if fitting > 0 {
			b.Stored(receipt.Count, receipt.Commit)
		} else {
			b.Rejected()
		}
	}
	return nil
}

// refuse answers a batch that a limit keeps out, and returns any error that no nack tells of.
func refuse(b *queue.Batch, why error) error {
	told := errs.Is(why, errs.Invalid)
	for errs.Is(why, errs.Invalid) && len(b.Waiting()) > 0 {
		told = b.Refused(why) && told
	}
	if told {
		return nil
	}
	return why
}

// enqueue takes in messages that have been appended, or dead-letters them if they were not accepted.
func (s *store) enqueue(ids ranges.Range, records []seglog.Record, expires, accepted bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.live.Add(ids)
	if !accepted || s.deleted.Load() {
		s.deadLetter(ids, message.MaxLength)
		return
	}
	if s.delays != nil {
		s.delay(ids, records)
		return
	}
	fresh := s.ready.Len() == 0
	s.ready.Add(ids)
	if s.sizes != nil {
		added := span{Range: ids}
		for i := range ids.Len() {
			added.bytes += int64(len(records[i].Body))
		}
		s.addSizes(added)
	}
	s.expiring = s.expiring || expires
	s.rebalance(fresh)
}

// rebalance hands out what it can after a change, and applies the limits to
// the rest. With fresh set, all that is ready has only just arrived. The caller holds mu.
func (s *store) rebalance(fresh bool) {
	s.dispatch(fresh)
	s.dropOverflow()
	s.watchHead()
}

// makeReady and unready move messages into and out of ready. The caller holds mu.
func (s *store) makeReady(ids ranges.Range) {
	s.ready.Add(ids)
	if s.sizes != nil {
		s.sizeUp(ids)
	}
}

func (s *store) unready(ids ranges.Range) {
	s.ready.Remove(ids)
	if s.sizes != nil {
		s.sizes.left(ids, s.ready.Len() == 0)
	}
}

// finish forgets messages that are not ready. The caller holds mu, and then calls logFinished.
func (s *store) finish(ids ranges.Range) {
	if s.sizes != nil {
		s.sizeDown(ids) // while they can still be read
		s.sizes.spans.forget(ids)
	}
	s.live.Remove(ids)
	s.redelivered.Remove(ids)
	s.returns.Remove(ids)
	if s.acks != nil {
		s.noteFinished(ids)
	}
	s.env.TickSoon()
}

// requeue takes back messages that were delivered. The caller holds mu, and then rebalances.
func (s *store) requeue(back *ranges.Set) {
	var spent ranges.Set
	if s.countsReturns() {
		spent = s.countReturns(back)
	}
	s.redelivered.Merge(back)
	for ids := range back.All() {
		s.makeReady(ids)
	}
	for ids := range spent.All() {
		s.unready(ids)
		s.deadLetter(ids, message.DeliveryLimit)
	}
}

func (s *store) Count() int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.delays != nil {
		return s.live.Len()
	}
	return s.ready.Len()
}

func (s *store) Describe(info *queue.Info) {
	s.mu.Lock()
	defer s.mu.Unlock()
	// Unlike the consumers' own counts, this covers gets and cancelled consumers.
	info.Messages, info.Unacked = s.ready.Len(), s.live.Len()-s.ready.Len()-s.dead.count()
}

// Purge leaves the messages that consumers hold.
func (s *store) Purge() (int64, error) {
	purged := s.finishReady()
	// Freeing first makes room for the record on a full disk.
	err := errors.Join(s.dropFinished(true), s.freeClosed())
	if s.acks != nil {
		err = errors.Join(err, s.syncAcks())
	}
	return purged, err
}

func (s *store) finishReady() int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	ready := s.ready.Clone()
	s.unready(ranges.Everything)
	for ids := range ready.All() {
		s.finish(ids)
	}
	s.finishAbsent()
	return ready.Len()
}

func (s *store) Tick() {
	s.resumeReaping()
	s.env.ReportFailure("free finished segments", s.dropFinished(s.env.Disk.Full()))
	s.env.ReportFailure("close a priority's files", s.spareLevels())
	s.logFinished()
	if s.acks != nil {
		s.env.ReportFailure("compact the acknowledgements", s.compactAcks())
	}
	if s.deleted.Load() && s.Unsent().Count == 0 {
		if err := s.env.DeadLettersSent(); err != nil {
			s.env.TickSoon()
		}
	}
}

func (s *store) Close() error {
	var err error
	if s.acks != nil {
		err = s.logStop()
	}
	s.mu.Lock()
	if s.sizes != nil {
		s.sizes.meter.Close()
	}
	s.stopDelays()
	s.mu.Unlock()
	return errors.Join(err, s.closeLogs())
}
