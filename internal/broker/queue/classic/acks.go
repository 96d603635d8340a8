package classic

import (
	"encoding/binary"
	"errors"
	"io"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"runnel/internal/broker/queue"
	"runnel/internal/ranges"
	"runnel/internal/storage/datadir"
	"runnel/internal/storage/seglog"
	"runnel/internal/storage/vfs"
)

// The Key of a record in the log of acknowledgements says what it is. Its Body
// is ranges of IDs, each as the distance from the one before and a length.
const (
	// recordFinished holds messages that will not be delivered again.
	recordFinished = "f"
	// recordDelivering says that any message may have been delivered from here on.
	recordDelivering = "d"
	// recordStopped takes that back at a clean stop: only the messages in it, and
	// in the recordRedelivered records after it, have been.
	recordStopped     = "s"
	recordRedelivered = "r"

	// These differ: they have a first ID, a length and a number for each run. That is
	// the size of a span, or how often the messages have been requeued.
	recordSpans   = "b"
	recordReturns = "c"

	// recordDead has a kind for each reason why its messages are to be dead-lettered.
	recordDead = "0123"

	// A start reads the whole log, so it is compacted while it is small.
	maxAckSegmentBytes = 256 << 10
	rangesPerRecord    = 2048
)

// A snapshot may span segments, and the last commit speaks only for the last.
var errSnapshotInDoubt = errors.New("a sync of the acknowledgements failed")

// ackChanges is what has become of some messages.
type ackChanges struct {
	finished ranges.Set
	dead     deadIDs
	spans    []span
	returns  ranges.Map[int64]
}

func (a *ackChanges) empty() bool {
	return a.finished.Len()+a.dead.count()+a.returns.Len() == 0 && len(a.spans) == 0
}

func (a *ackChanges) appendRecords(records []seglog.Record) []seglog.Record {
	for reason := range a.dead {
		records = appendRecords(records, recordDead[reason:reason+1], a.dead[reason].Runs())
	}
	records = appendReturnRecords(records, &a.returns)
	return appendRecords(appendSpanRecords(records, a.spans), recordFinished, a.finished.Runs())
}

// ackLog is what a durable classic queue knows besides its messages. Losing any
// of it only makes messages come again.
type ackLog struct {
	log *seglog.Log
	// delivering says that the log's last word is recordDelivering.
	delivering atomic.Bool
	// behind says that records were lost or could not be written, so only a snapshot makes the log true.
	behind atomic.Bool

	// mu is held through a write. It comes before the store's own locks.
	mu   sync.Mutex
	last *seglog.Commit
	// compactedBytes is the size of the log after its last compaction.
	compactedBytes int64
}

func (s *store) ackSegmentBytes() int64 {
	return min(s.env.Disk.SegmentSize(), maxAckSegmentBytes)
}

// replayAcks takes the finished messages out of live, and finds the redelivered ones.
func (s *store) replayAcks(onDamage func(seglog.Damage)) error {
	var replayed, incomplete bool
	log, err := s.env.OpenLog(datadir.AcksFolder, seglog.LogOptions{
		SegmentBytes: s.ackSegmentBytes(), ReadUnsynced: true, InPlace: true,
		OnDamage: func(damage seglog.Damage) {
			lost := damage.FirstOffset > 0
			if lost && !damage.Torn {
				damage.Cause += ", so acknowledged messages may be delivered again"
			}
			damage.FirstOffset, damage.NextOffset = 0, 0
			onDamage(damage)
			// Nothing reads the log later, so this is a failed sync.
			if replayed {
				s.fallBehind()
			} else {
				incomplete = incomplete || lost
			}
		},
	})
	if err != nil {
		return err
	}
	s.acks = &ackLog{log: log}
	reader := log.NewReader(1, nil)
	defer reader.Close()
	reached := make([]int64, s.env.Settings().Levels())
	for {
		entry, err := reader.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return err
		}
		if entry != nil {
			s.replayAck(&entry.Record, reached)
		}
	}
	replayed = true
	if s.sizes != nil {
		s.sizes.spans.keepWithin(&s.live)
	}
	if incomplete {
		s.fallBehind()
	}
	// What is missing may have said that a message was delivered.
	if s.delays == nil && (incomplete || s.acks.delivering.Load()) {
		s.redelivered = s.live.Clone()
	}
	for run := range s.returns.Within(ranges.Everything) {
		s.redelivered.Add(run.Range)
	}
	// An offset that is known here must not be given to a new message.
	for level, offset := range reached {
		log := s.Log(level)
		if log == nil && offset > 1 {
			if log, err = s.openLog(level); err != nil {
				return err
			}
		}
		if log != nil {
			s.env.ReportFailure("skip past acknowledged offsets", log.SkipTo(offset))
		}
	}
	return nil
}

func (s *store) replayAck(record *seglog.Record, reached []int64) {
	kind := string(record.Key)
	switch kind {
	case recordSpans:
		s.replaySpans(record.Body, reached)
		return
	case recordReturns:
		s.replayReturns(record.Body, reached)
		return
	case recordDelivering, recordStopped:
		s.acks.delivering.Store(kind == recordDelivering)
		s.redelivered = ranges.Set{}
	}
	for _, ids := range decodeRanges(record.Body) {
		level := queue.LevelOf(ids.From)
		if level >= len(reached) || queue.LevelOf(ids.To) != level {
			continue
		}
		switch reason := strings.Index(recordDead, kind); {
		case kind == recordRedelivered:
			s.redelivered.Add(ids)
		case kind == recordFinished:
			s.live.Remove(ids)
			s.losses.absent.Remove(ids)
			s.redelivered.Remove(ids)
			s.returns.Remove(ids)
			for reason := range s.dead {
				s.dead[reason].Remove(ids)
			}
		case len(kind) == 1 && reason >= 0:
			s.dead[reason].Add(ids)
		}
		reached[level] = max(reached[level], queue.OffsetOf(ids.To))
	}
}

func decodeRanges(body []byte) (runs []ranges.Range) {
	const limit = 1 << 62
	for end := uint64(0); ; {
		distance, n := binary.Uvarint(body)
		length, m := binary.Uvarint(body[max(n, 0):])
		if n <= 0 || m <= 0 || distance > limit || length > limit || end+distance+length > limit {
			return runs
		}
		runs = append(runs, ranges.Range{From: int64(end + distance), To: int64(end + distance + length)})
		end, body = end+distance+length, body[n+m:]
	}
}

// appendRecords appends records of one kind that hold the runs.
func appendRecords(records []seglog.Record, kind string, runs []ranges.Range) []seglog.Record {
	for some := range slices.Chunk(runs, rangesPerRecord) {
		var body []byte
		var end int64
		for _, ids := range some {
			body = binary.AppendUvarint(binary.AppendUvarint(body, uint64(ids.From-end)), uint64(ids.Len()))
			end = ids.To
		}
		records = append(records, seglog.Record{Key: []byte(kind), Body: body})
	}
	return records
}

// write appends records and returns the offset of the first. The caller holds mu.
func (a *ackLog) write(records ...seglog.Record) (first int64, err error) {
	for len(records) > 0 {
		receipt, err := a.log.Append(records)
		if err != nil {
			return 0, err
		}
		if first == 0 {
			first = receipt.First
		}
		a.last, records = receipt.Commit, records[receipt.Count:]
	}
	return first, nil
}

// fallBehind has each tick try a snapshot, until one is durable.
func (s *store) fallBehind() {
	s.acks.behind.Store(true)
	s.env.TickSoon()
}

// logFinished writes the messages finished since the last call. They are synced
// within the store's interval.
func (s *store) logFinished() {
	if s.acks == nil {
		return
	}
	s.mu.Lock()
	empty := s.unlogged.empty()
	s.mu.Unlock()
	if empty {
		return
	}
	s.acks.mu.Lock()
	defer s.acks.mu.Unlock()
	s.env.ReportFailure("record acknowledgements", s.writeFinished())
}

// writeFinished needs acks.mu, so that what has left unlogged is written for its next holder.
func (s *store) writeFinished() error {
	s.mu.Lock()
	news := s.unlogged
	s.unlogged = ackChanges{}
	s.mu.Unlock()
	_, err := s.acks.write(news.appendRecords(nil)...)
	if err != nil {
		s.fallBehind()
	}
	return err
}

// syncAcks makes all that is finished durable.
func (s *store) syncAcks() error {
	a := s.acks
	a.mu.Lock()
	defer a.mu.Unlock()
	if err := s.writeFinished(); err == nil && a.last != nil {
		_ = a.last.Wait() // a failure sets behind
	}
	if a.behind.Load() {
		return s.writeSnapshot()
	}
	return nil
}

// logDelivering notes, once, that a crash would leave messages in doubt.
func (s *store) logDelivering() {
	a := s.acks
	if a.delivering.Load() {
		return
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.delivering.Load() {
		return
	}
	if _, err := a.write(seglog.Record{Key: []byte(recordDelivering)}); err != nil {
		s.env.ReportFailure("record the start of deliveries", err)
		s.fallBehind()
	}
	// Until now, other consumers must wait too.
	a.delivering.Store(true)
}

// logStop records exactly which messages were delivered and came back.
func (s *store) logStop() error {
	a := s.acks
	a.mu.Lock()
	defer a.mu.Unlock()
	err := s.writeFinished()
	if a.behind.Load() {
		err = s.writeSnapshot()
	}
	if err != nil || !a.delivering.Load() {
		return err
	}
	s.mu.Lock()
	delivered := s.live.Clone()
	delivered.Subtract(&s.ready)
	delivered.Merge(&s.redelivered)
	s.mu.Unlock()
	_, err = a.write(appendRecords([]seglog.Record{{Key: []byte(recordStopped)}}, recordRedelivered, delivered.Runs())...)
	return err
}

// compactAcks writes a snapshot if the log has grown or is behind.
func (s *store) compactAcks() error {
	a := s.acks
	a.mu.Lock()
	defer a.mu.Unlock()
	if !a.behind.Load() && a.log.Stats().Bytes < 2*max(s.ackSegmentBytes(), a.compactedBytes) {
		return nil
	}
	return s.writeSnapshot()
}

// allFinished returns all that is neither live nor absent.
func (s *store) allFinished() (finished ranges.Set) {
	s.appendMu.Lock()
	defer s.appendMu.Unlock()
	s.mu.Lock()
	defer s.mu.Unlock()
	for level := range s.env.Settings().Levels() {
		rest := ranges.Range{From: queue.IDOf(level, 1), To: queue.IDOf(level, s.nextOffset(level))}
		for ids := range s.live.Within(rest) {
			finished.Add(ranges.Range{From: rest.From, To: ids.From})
			rest.From = ids.To
		}
		finished.Add(rest)
	}
	for ids := range s.losses.absent.All() {
		finished.Remove(ids)
	}
	return finished
}

// writeSnapshot replaces the log by the whole state. The caller holds
// acks.mu, which keeps later records after the snapshot, where they are kept.
func (s *store) writeSnapshot() error {
	a := s.acks
	all := ackChanges{finished: s.allFinished()}
	s.mu.Lock()
	all.returns = s.returns.Clone()
	for reason := range s.dead {
		all.dead[reason] = s.dead[reason].Clone()
	}
	if s.sizes != nil {
		all.spans = s.sizes.spans.list()
	}
	s.mu.Unlock()
	a.behind.Store(false)
	first, err := a.write(all.appendRecords([]seglog.Record{{Key: []byte(recordDelivering)}})...)
	a.delivering.Store(true)
	if err == nil {
		err = a.last.Wait()
	}
	if err == nil && a.behind.Load() {
		err = errSnapshotInDoubt
	}
	if err != nil {
		s.fallBehind()
		if vfs.IsFull(err) && s.holdsNothing() {
			return nil // no message is left that could come again
		}
		return err
	}
	err = a.log.DropIf(func(_, next int64) bool { return next <= first })
	a.compactedBytes = a.log.Stats().Bytes
	return err
}
