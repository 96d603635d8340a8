package seglog

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"slices"

	"runnel/internal/ranges"
)

const (
	defaultMaxProducers = 1024
	// maxProducers bounds a manifest entry, which may list them all.
	maxProducers = 1 << 16
	// fewProducers are listed whole in each entry, so that damage to another costs none of them.
	fewProducers = 32
)

// ErrOutOfOrder reports records that were not written because earlier ones of
// their producer were lost.
var ErrOutOfOrder = errors.New("seglog: earlier records of the producer were lost")

// Producer says where the records of [Log.AppendFrom] come from.
type Producer struct {
	ID []byte
	// Sequences has a number for each record. None may be negative.
	Sequences []int64
	// After, if not nil, is the commit of the producer's previous records in this
	// log. If those are lost, writing these would make a resend look like a repeat.
	After *Commit
}

// AppendFrom is [Log.Append] without repeats. A record is a repeat if its number
// is not above the highest that the log has stored for the producer, even if
// that record is long gone. The receipt covers either new records or repeats.
func (l *Log) AppendFrom(producer Producer, records []Record) (Receipt, error) {
	if len(producer.Sequences) != len(records) {
		return Receipt{}, fmt.Errorf("seglog: %d sequence numbers for %d records", len(producer.Sequences), len(records))
	}
	if len(records) == 0 {
		return Receipt{}, nil
	}
	if producer.Sequences[0] < 0 {
		return Receipt{}, fmt.Errorf("seglog: sequence number %d is negative", producer.Sequences[0])
	}
	hash := sha256.Sum256(producer.ID)
	return l.append(&origin{key: producerKey(hash[:]), sequences: producer.Sequences, after: producer.After}, records)
}

// producerKey stands for an ID of any length.
type producerKey [16]byte

// origin is the producer of one append.
type origin struct {
	key       producerKey
	sequences []int64
	after     *Commit
}

// rising returns how many of the first n numbers rise.
func (o *origin) rising(n int) int {
	for i := 1; i < n; i++ {
		if o.sequences[i] <= o.sequences[i-1] {
			return i
		}
	}
	return n
}

// producers is what a log knows of its producers. Log.writeMu guards it.
type producers struct {
	marks marks
	// unsynced can take back the marks of records that may yet be lost, oldest first.
	unsynced []markChange
	// pruned is its length after it was last pruned.
	pruned int
	// oldest is what is left of the marks as they were last sorted. Those that have risen since are passed over.
	oldest []markAge
	// version rises with each change. replaced is the last at which a mark may have
	// fallen, and the manifest has all changes up to saved.
	version, replaced, saved int64
}

func (p *producers) raise(key producerKey, latest mark) {
	if known, ok := p.marks[key]; !ok || known.next < latest.next {
		p.version++
		latest.version = p.version
		p.marks.raise(key, latest)
	}
}

// raiseAll takes in marks of any age.
func (p *producers) raiseAll(others marks, limit int) {
	for key, latest := range others {
		p.raise(key, latest)
	}
	p.marks.trim(limit)
	p.oldest = nil
}

func (p *producers) replace(all marks) {
	*p = producers{marks: all, version: p.version + 1, replaced: p.version + 1, saved: p.saved}
}

// takeFrom gives a mirror the producers of its original.
func (p *producers) takeFrom(state *logState) {
	if state.remembered == 0 {
		p.replace(state.marks)
		return
	}
	for key, latest := range state.marks {
		p.raise(key, latest)
	}
	for len(p.marks) > state.remembered {
		p.forgetOldest()
	}
}

// keepChanges leaves out of a state the marks that are as they were at a version, if that will do.
func (p *producers) keepChanges(state *logState, version int64) {
	if version < p.replaced || len(state.marks) <= fewProducers {
		return
	}
	changed := make(marks)
	for key, latest := range state.marks {
		if latest.version > version {
			changed[key] = latest
		}
	}
	state.marks, state.remembered = changed, len(state.marks)
}

// syncedVersion is the last whose changes are all synced, as of settleMarks.
func (p *producers) syncedVersion() int64 {
	if len(p.unsynced) > 0 {
		return p.unsynced[0].version
	}
	return p.version
}

// forgetOldest drops one mark. A sort serves for as many calls, or rises, as there are marks.
func (p *producers) forgetOldest() {
	for len(p.marks) > 0 {
		if len(p.oldest) == 0 {
			p.oldest = p.marks.byAge()
		}
		old := p.oldest[0]
		p.oldest = p.oldest[1:]
		if latest, known := p.marks[old.key]; known && latest.next == old.next {
			delete(p.marks, old.key)
			return
		}
	}
}

type markChange struct {
	key    producerKey
	before mark // zero for a new producer
	// first is the offset of the first record that the change stands for, and version the one before it.
	first, version int64
}

// repeats returns a receipt for the repeats at the front of an append, if any.
func (l *Log) repeats(from *origin) (receipt Receipt, found bool) {
	known, ok := l.producers.marks[from.key]
	if !ok || from.sequences[0] > known.sequence {
		return Receipt{}, false
	}
	count := slices.IndexFunc(from.sequences, func(sequence int64) bool { return sequence > known.sequence || sequence < 0 })
	if count < 0 {
		count = len(from.sequences)
	}
	if known.commit == nil {
		known.commit = &Commit{log: l}
		known.commit.done.Store(true)
		l.producers.marks[from.key] = known
	}
	return Receipt{Count: count, Repeat: true, Commit: known.commit}, true
}

// noteMark raises a producer's mark to what was just written, from offset first on.
func (l *Log) noteMark(key producerKey, latest mark, first int64) {
	p := &l.producers
	l.settleMarks()
	before, known := p.marks[key]
	if before.commit != latest.commit {
		p.unsynced = append(p.unsynced, markChange{key: key, before: before, first: first, version: p.version})
	}
	if !known && len(p.marks) >= l.roomForProducers() {
		p.forgetOldest()
	}
	p.raise(key, latest)
	l.countProducers(len(p.marks))
	if len(p.unsynced) > 2*max(p.pruned, len(p.marks), fewProducers) {
		p.pruneUnsynced()
	}
}

// pruneUnsynced drops the changes to marks that have been forgotten since, which need no taking back.
func (p *producers) pruneUnsynced() {
	var kept []markChange
	begun := make(map[producerKey]bool)
	for _, change := range slices.Backward(p.unsynced) {
		if _, known := p.marks[change.key]; known && !begun[change.key] {
			kept, begun[change.key] = append(kept, change), change.before.next == 0
		}
	}
	slices.Reverse(kept)
	p.unsynced, p.pruned = kept, len(kept)
}

// settleMarks forgets how to take back the marks of synced records.
func (l *Log) settleMarks() {
	l.mu.Lock()
	synced := l.synced.next
	l.mu.Unlock()
	changes, settled := l.producers.unsynced, 0
	for settled < len(changes) && changes[settled].first < synced {
		settled++
	}
	if settled > 0 {
		l.producers.unsynced = ranges.Splice(changes, 0, settled, nil)
	}
}

// syncedMarks returns the marks as the synced records have them. A mark that
// outlived its record would make the resend of that record look like a repeat.
func (l *Log) syncedMarks() marks {
	p := &l.producers
	l.settleMarks()
	if len(p.unsynced) == 0 {
		return p.marks
	}
	synced := maps.Clone(p.marks)
	for _, change := range slices.Backward(p.unsynced) {
		if _, kept := synced[change.key]; kept && change.before.next != 0 {
			synced[change.key] = change.before
		} else {
			delete(synced, change.key)
		}
	}
	return synced
}
