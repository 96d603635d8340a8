package uplink

import (
	"crypto/rand"
	"encoding/json"
	"slices"
	"strings"

	"runnel/internal/broker/message"
	"runnel/internal/broker/queue"
	"runnel/internal/storage/definitions"
)

const (
	// originPrefix and a queue's key name its [originRecord].
	originPrefix = definitions.SettingPrefix + "origin "
	maxRuns      = 256
)

// originRecord lets a queue know its own messages when uplinks bring them back.
//
// No setting or stored ID can name the queue, since a copy of the data folder has
// them too. So each start of the broker draws a name for the messages that arrive
// from then on, and notes where those of the last start end. A name and an offset
// then stand for one message, and a copy knows only those that it was copied with.
//
// A record does not change once a queue has it.
type originRecord struct {
	Queue uint64 `json:"queue"`
	// Earlier has the oldest first, which covers all that is before it too.
	Earlier []originRun `json:"earlier"`
	Current string      `json:"current"`
	unsaved bool
}

// originRun is the messages that arrived between two starts.
type originRun struct {
	Name string `json:"name"`
	// Ends has the offset after the run's last message in each of the queue's logs.
	Ends []int64 `json:"ends"`
}

func newRunName() string { return rand.Text()[:message.HopNameLength] }

func (r *originRun) covers(id int64) bool {
	level := queue.LevelOf(id)
	return level < len(r.Ends) && queue.OffsetOf(id) < r.Ends[level]
}

// nameOf returns the name of the run in which a message arrived.
func (o *originRecord) nameOf(id int64) string {
	name := o.Current
	for i := len(o.Earlier) - 1; i >= 0 && o.Earlier[i].covers(id); i-- {
		name = o.Earlier[i].Name
	}
	return name
}

// knows reports whether a hop is one of this queue's.
func (o *originRecord) knows(h message.Hop) bool {
	return string(h.Name) == o.Current ||
		slices.ContainsFunc(o.Earlier, func(r originRun) bool { return string(h.Name) == r.Name && r.covers(h.ID) })
}

// next returns the record for a new start, at which the logs have these ends. It uses up o.
func (o *originRecord) next(ends []int64) *originRecord {
	earlier := o.Earlier
	for _, r := range earlier { // a log that has lost its end may use those offsets again
		for level := range min(len(r.Ends), len(ends)) {
			r.Ends[level] = min(r.Ends[level], ends[level])
		}
	}
	if n := len(earlier); n == 0 || !slices.Equal(ends, earlier[n-1].Ends) {
		earlier = append(earlier, originRun{o.Current, ends})
	}
	return &originRecord{Queue: o.Queue, Earlier: earlier[max(len(earlier)-maxRuns, 0):], Current: newRunName()}
}

// beginRuns renames the new messages of every queue that an uplink has ever read.
func (s *Sources) beginRuns(queues []*Queue) {
	for key, value := range s.definitions.Store.All() {
		if !strings.HasPrefix(key, originPrefix) {
			continue
		}
		var record originRecord
		unreadable := json.Unmarshal(value, &record) != nil
		at := slices.IndexFunc(queues, func(q *Queue) bool { return q.ID() == record.Queue && q.key(originPrefix) == key })
		if unreadable || at < 0 {
			s.definitions.Store.Forget(key)
		} else if q := queues[at]; q.Fault() == nil {
			s.storeOrigin(q, record.next(q.logEnds()))
		}
	}
}

// logEnds leaves out the offsets that recovery skips. If this folder is a copy of
// a running broker's, that one goes on to use them.
func (q *Queue) logEnds() (ends []int64) {
	for level := range q.Settings().Levels() {
		ends = append(ends, q.EndOffset(level)) // too low an end lets a message go round once more
	}
	return ends
}

// storeOrigin puts a record to use even if it cannot be stored, since sending may
// be what frees the disk. The caller holds the lock of the definitions, or is alone.
func (s *Sources) storeOrigin(q *Queue, record *originRecord) {
	stored := *record
	if q.Env.Stored() {
		encoded, _ := json.Marshal(record) // it has only strings and numbers
		err := s.definitions.Put(q.key(originPrefix), encoded)
		stored.unsaved = err != nil
		if err != nil && q.warnings.Allow() {
			q.Env.Logger().Warn("could not store the name by which the queue knows its messages in a loop of uplinks; trying again", "error", err)
		}
	}
	q.origin.Store(&stored)
}

// ensureOrigin gives a queue its first record, or tries again to store the one that it has.
func (s *Sources) ensureOrigin(q *Queue) {
	if record := q.origin.Load(); record != nil && (!record.unsaved || !q.retries.Allow()) {
		return
	}
	s.definitions.Lock()
	defer s.definitions.Unlock()
	record := q.origin.Load()
	if record == nil {
		record = &originRecord{Queue: q.ID(), Current: newRunName()}
	}
	s.storeOrigin(q, record)
}
