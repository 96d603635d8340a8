package mqttstore

import (
	"cmp"
	"encoding/binary"

	"runnel/internal/broker/mqttstore/journal"
	"runnel/internal/broker/mqttstore/terms"
	"runnel/internal/storage/seglog"
)

// The bits of a delivery's flags, above its QoS.
const (
	originShift              = 2
	sentRetain, sentReleased = 1 << 4, 1 << 5
)

// log notes a change for the next save. Like those below, it needs mu.
func (s *session) log(o journal.Op, numbers ...int64) {
	if s.stored {
		s.changes = s.changes.With(o, numbers...)
	}
}

func (s *session) logPresence() { s.log(journal.OpPresence, s.expiry, s.leftAt) }

func (s *session) logSubscription(sub *subscription) {
	if s.stored {
		s.changes = s.changes.With(journal.OpSubscribe, int64(sub.slot), int64(sub.Options()), int64(sub.ID), sub.Since, sub.StoredUntil).WithText(sub.Filter)
		s.logProgress(sub)
	}
}

func (s *session) logProgress(sub *subscription) {
	if sub.Kind == terms.Replaying {
		s.log(journal.OpProgress, int64(sub.slot), sub.replay.next, int64(sub.replay.streamID))
	} else {
		s.log(journal.OpProgress, int64(sub.slot), sub.retained.From, sub.retained.Len())
	}
}

// logSent notes the deliveries from a place in the list on, in runs.
func (s *session) logSent(from int) {
	if !s.stored {
		return
	}
	for list := s.inFlight.List[from:]; len(list) > 0; {
		first, count := &list[0], 1
		flags := flagsOf(first)
		for ; count < len(list); count++ {
			next := &list[count]
			if int(next.ID) != int(first.ID)+count || next.Message != first.Message+int64(count) || next.Sub != first.Sub || flagsOf(next) != flags {
				break
			}
		}
		var slot int64
		if first.Sub != nil {
			slot = int64(first.Sub.slot)
		}
		if !first.Returnable() {
			s.log(journal.OpSent, flags, slot, int64(first.ID), first.Message, int64(count))
		}
		list = list[count:]
	}
}

func flagsOf(d *delivery) int64 {
	flags := int64(d.QoS) | int64(d.Origin)<<originShift
	if d.Retain {
		flags |= sentRetain
	}
	if d.Released {
		flags |= sentReleased
	}
	return flags
}

// logWhole replaces a session's changes with all of it. The caller holds its mu.
func (s *Store) logWhole(of *session) {
	of.changes = of.changes[:0].With(journal.OpBegin, int64(of.lastSlot)).WithText(of.clientID).WithText(of.user)
	of.logPresence()
	for _, sub := range of.subscriptions {
		of.logSubscription(sub)
	}
	of.logSent(0)
	for id, r := range of.receipts {
		of.log(journal.OpReceipt, int64(id), r.number)
	}
	s.messages.appendMu.Lock()
	defer s.messages.appendMu.Unlock()
	of.backlog.Lock()
	defer of.backlog.Unlock()
	of.changes = of.changes.WithBacklog(&of.backlog, s.messages.dispatched.Load())
}

// write writes a session's changes as they are. The caller holds its mu, as for save.
func (s *Store) write(of *session) (*seglog.Commit, error) {
	// What a group has finished comes first. Were only the session's part to survive, another member would get it again.
	var few [2]seglog.Record
	records := few[:0]
	for i, run := range of.finished {
		if i == 0 || of.finished[i-1].group != run.group {
			records = append(records, seglog.Record{Exchange: journal.KindGroup, Key: []byte(run.group.filter)})
		}
		last := &records[len(records)-1]
		last.Body = journal.Changes(last.Body).With(journal.OpFinished, run.ids.From, run.ids.Len())
	}
	if len(of.changes) > 0 {
		binary.LittleEndian.PutUint64(of.key[:], of.backlog.Serial)
		records = append(records, seglog.Record{Exchange: journal.KindSession, Key: of.key[:], Body: of.changes})
	}
	commit, err := s.journal.Write(records...)
	clear(of.finished)
	of.finished, of.changes = of.finished[:0], of.changes[:0]
	if cap(of.changes) > maxKeptChangeBytes {
		of.changes = nil
	}
	return commit, err
}

const maxKeptChangeBytes = 4 << 10

// save writes what has changed in a session, and returns the commit that covers all of it so far.
func (s *Store) save(of *session) (*seglog.Commit, error) {
	for {
		// A change must not follow one that is lost.
		if _, err := journal.ResultOf(of.commit); err != nil {
			s.journal.Settle(nil)
		}
		failures := s.journal.Failures.Load()
		groupErr := s.saveStaleGroups(of, failures)
		if of.stored && of.savedAt != failures {
			s.logWhole(of)
		}
		if len(of.changes)+len(of.finished) == 0 {
			return of.commit, groupErr
		}
		commit, err := s.write(of)
		of.savedAt, of.commit, err = failures, commit, cmp.Or(err, groupErr)
		if err != nil || s.journal.Failures.Load() == failures {
			return commit, err
		}
	}
}

// saveStaleGroups writes those of a session's groups whose records cannot be counted on, since its own depend on them.
func (s *Store) saveStaleGroups(of *session, failures int64) (err error) {
	for _, sub := range of.others {
		if err == nil && sub.Kind == terms.Shared && sub.member.group.savedAt.Load() != failures {
			_, err = s.saveGroup(sub.member.group, false)
		}
	}
	return err
}

// saveGroup writes a group whole, if it is stored or is to be from now on.
func (s *Store) saveGroup(g *group, store bool) (*seglog.Commit, error) {
	s.messages.appendMu.Lock()
	defer s.messages.appendMu.Unlock()
	g.backlog.Lock()
	defer g.backlog.Unlock()
	g.stored = g.stored || store
	g.savedAt.Store(s.journal.Failures.Load())
	if !g.stored {
		return nil, nil
	}
	whole := journal.Changes(nil).With(journal.OpBegin, int64(g.backlog.Serial)).WithBacklog(&g.backlog, s.messages.dispatched.Load())
	return s.journal.Write(seglog.Record{Exchange: journal.KindGroup, Key: []byte(g.filter), Body: whole})
}
