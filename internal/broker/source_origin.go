package broker

import (
	"crypto/rand"
	"encoding/json"
	"slices"
	"strings"
)

const (
	// originPrefix and a queue's key name its [originRecord].
	originPrefix = settingPrefix + "origin "
	maxRuns      = 256
	// Ten of rand.Text's characters are 50 bits. Every forwarded message carries them.
	runNameLength = 10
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

func newRunName() string { return rand.Text()[:runNameLength] }

func (r *originRun) covers(id int64) bool {
	lane := int(id >> offsetBits)
	return lane < len(r.Ends) && id&offsetMask < r.Ends[lane]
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
func (o *originRecord) knows(h hop) bool {
	return string(h.name) == o.Current ||
		slices.ContainsFunc(o.Earlier, func(r originRun) bool { return string(h.name) == r.Name && r.covers(h.id) })
}

// next returns the record for a new start, at which the logs have these ends. It uses up o.
func (o *originRecord) next(ends []int64) *originRecord {
	earlier := o.Earlier
	for _, r := range earlier { // a log that has lost its end may use those offsets again
		for lane := range min(len(r.Ends), len(ends)) {
			r.Ends[lane] = min(r.Ends[lane], ends[lane])
		}
	}
	if n := len(earlier); n == 0 || !slices.Equal(ends, earlier[n-1].Ends) {
		earlier = append(earlier, originRun{o.Current, ends})
	}
	return &originRecord{Queue: o.Queue, Earlier: earlier[max(len(earlier)-maxRuns, 0):], Current: newRunName()}
}

// beginRuns renames the new messages of every queue that an uplink has ever read.
// It must come before any message arrives.
func (b *Broker) beginRuns(queues []*Queue) {
	for key, value := range b.definitions.All() {
		if !strings.HasPrefix(key, originPrefix) {
			continue
		}
		var record originRecord
		unreadable := json.Unmarshal(value, &record) != nil
		at := slices.IndexFunc(queues, func(q *Queue) bool { return q.id == record.Queue && q.keyWith(originPrefix) == key })
		if unreadable || at < 0 {
			b.definitions.Forget(key)
		} else if q := queues[at]; q.fault == nil {
			q.storeOrigin(record.next(q.logEnds()))
		}
	}
}

// logEnds leaves out the offsets that recovery skips. If this folder is a copy of
// a running broker's, that one goes on to use them.
func (q *Queue) logEnds() (ends []int64) {
	for _, log := range q.contents.messageLogs() {
		end := log.Stats().Start
		_ = log.Extents(func(_, next int64) { end = next }) // too low an end lets a message go round once more
		ends = append(ends, end)
	}
	return ends
}

// storeOrigin puts a record to use even if it cannot be stored, since sending may
// be what frees the disk. The caller holds definitionsMu, or is alone.
func (q *Queue) storeOrigin(record *originRecord) {
	stored := *record
	if q.stored() {
		encoded, _ := json.Marshal(record) // it has only strings and numbers
		err := q.broker.repair()
		if err == nil {
			err = q.broker.definitions.Put(q.keyWith(originPrefix), encoded)
		}
		stored.unsaved = err != nil
		if err != nil && q.failures.allow() {
			q.logger().Warn("could not store the name by which the queue knows its messages in a loop of uplinks; trying again", "error", err)
		}
	}
	q.loops.origin.Store(&stored)
}

// ensureOrigin gives a queue its first record, or tries again to store the one that it has.
func (q *Queue) ensureOrigin() {
	if record := q.loops.origin.Load(); record != nil && (!record.unsaved || !q.loops.retries.allow()) {
		return
	}
	q.broker.definitionsMu.Lock()
	defer q.broker.definitionsMu.Unlock()
	record := q.loops.origin.Load()
	if record == nil {
		record = &originRecord{Queue: q.id, Current: newRunName()}
	}
	q.storeOrigin(record)
}
