package mqttstore

import (
	"cmp"
	"encoding/binary"
	"errors"
	"slices"
	"sync"
	"sync/atomic"

	"runnel/internal/broker/errs"
	"runnel/internal/broker/queue"
	"runnel/internal/config"
	"runnel/internal/mqtt/packet"
	"runnel/internal/storage/seglog"
)

// journal is the log of changes to sessions, groups and wills.
type journal struct {
	env    *queue.Env
	log    *seglog.Log
	keeper queue.Keeper
	// failures counts the writes and syncs that have failed. After one, no earlier record can be counted on.
	failures atomic.Int64
	// writtenBytes is what has been written since the last checkpoint began.
	writtenBytes atomic.Int64
	// number is the last that a message or a will has got. Each is written down, and a start goes on
	// from the log's next offset at least, so damage cannot bring one back into use.
	number atomic.Int64

	mu       sync.Mutex
	unsynced []*seglog.Commit
}

func (j *journal) init(q *queue.Queue) {
	j.env, j.log, j.keeper = q.Env, q.Parts.Logs[0], q.Parts.Keeper
}

func (j *journal) nextNumber() int64 { return j.number.Add(1) }

// write returns the commit to wait for, or nil if there is none or storage.sync does not wait.
func (j *journal) write(records ...seglog.Record) (commit *seglog.Commit, err error) {
	if len(records) == 0 {
		return nil, nil
	}
	defer j.env.TickSoon()
	for i := range records {
		records[i].Unlabelled = true
	}
	for len(records) > 0 {
		receipt, err := j.log.Append(records)
		if err != nil {
			j.env.ReportFailure("store MQTT sessions", err)
			j.failures.Add(1)
			return nil, err
		}
		for i := range records[:receipt.Count] {
			j.writtenBytes.Add(int64(sizeOf(&records[i]) + recordOverheadBytes))
		}
		records, commit = records[receipt.Count:], receipt.Commit
		j.settle(commit)
	}
	if j.env.Config.Storage.Sync != config.SyncAlways {
		return nil, nil
	}
	return commit, nil
}

// recordOverheadBytes is about what a record takes in a batch of its own.
const recordOverheadBytes = 24

// settle counts the failures among the commits, to which it adds one unless that is nil. It reports whether any is unfinished.
func (j *journal) settle(added *seglog.Commit) bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	if added != nil && !slices.Contains(j.unsynced, added) {
		j.unsynced = append(j.unsynced, added)
	}
	j.unsynced = slices.DeleteFunc(j.unsynced, func(c *seglog.Commit) bool {
		done, err := c.Result()
		if err != nil {
			j.failures.Add(1)
		}
		return done
	})
	return len(j.unsynced) > 0
}

// nobody is a waker for a sync that is wanted soon, and not waited for.
var nobody = make(signal)

func hurry(commit *seglog.Commit) {
	if commit != nil {
		commit.Notify(nobody)
	}
}

// storageFault describes a failure to a client, without the path. It passes on nil, and what is for a client already.
func storageFault(action string, err error) error {
	if _, told := errors.AsType[*packet.Error](err); told || err == nil {
		return err
	}
	return packet.ServerUnavailable.Errorf("could not %s: %v", action, errs.Cause(err))
}

// write writes a session's changes as they are. The caller holds its mu, as for save.
func (s *Store) write(of *session) (*seglog.Commit, error) {
	// What a group has finished comes first. Were only the session's part to survive, another member would get it again.
	var few [2]seglog.Record
	records := few[:0]
	for i, run := range of.finished {
		if i == 0 || of.finished[i-1].group != run.group {
			records = append(records, seglog.Record{Exchange: kindGroup, Key: []byte(run.group.filter)})
		}
		last := &records[len(records)-1]
		last.Body = changes(last.Body).with(opFinished, run.ids.From, run.ids.Len())
	}
	if len(of.changes) > 0 {
		binary.LittleEndian.PutUint64(of.key[:], of.backlog.serial)
		records = append(records, seglog.Record{Exchange: kindSession, Key: of.key[:], Body: of.changes})
	}
	commit, err := s.journal.write(records...)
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
		if _, err := resultOf(of.commit); err != nil {
			s.journal.settle(nil)
		}
		failures := s.journal.failures.Load()
		groupErr := s.saveStaleGroups(of, failures)
		if of.stored && of.savedAt != failures {
			s.logWhole(of)
		}
		if len(of.changes)+len(of.finished) == 0 {
			return of.commit, groupErr
		}
		commit, err := s.write(of)
		of.savedAt, of.commit, err = failures, commit, cmp.Or(err, groupErr)
		if err != nil || s.journal.failures.Load() == failures {
			return commit, err
		}
	}
}

// resultOf takes nil for a commit that has succeeded.
func resultOf(commit *seglog.Commit) (done bool, err error) {
	if commit == nil {
		return true, nil
	}
	return commit.Result()
}

// saveStaleGroups writes those of a session's groups whose records cannot be counted on, since its own depend on them.
func (s *Store) saveStaleGroups(of *session, failures int64) (err error) {
	for _, sub := range of.others {
		if err == nil && sub.kind == shared && sub.member.group.savedAt.Load() != failures {
			_, err = s.saveGroup(sub.member.group, false)
		}
	}
	return err
}

// saveGroup writes a group whole, if it is stored or is to be from now on.
func (s *Store) saveGroup(g *group, store bool) (*seglog.Commit, error) {
	s.messages.appendMu.Lock()
	defer s.messages.appendMu.Unlock()
	g.backlog.mu.Lock()
	defer g.backlog.mu.Unlock()
	g.stored = g.stored || store
	g.savedAt.Store(s.journal.failures.Load())
	if !g.stored {
		return nil, nil
	}
	whole := changes(nil).with(opBegin, int64(g.backlog.serial)).withBacklog(&g.backlog, s.messages.dispatched.Load())
	return s.journal.write(seglog.Record{Exchange: kindGroup, Key: []byte(g.filter), Body: whole})
}
