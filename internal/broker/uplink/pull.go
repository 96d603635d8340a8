package uplink

import (
	"iter"
	"math"

	"runnel/internal/broker/errs"
	"runnel/internal/broker/queue"
	"runnel/internal/storage/definitions"
)

const statePrefix = definitions.SettingPrefix + "link "

// StateKey names, among the definitions, what one kind of link remembers.
func StateKey(kind, link string) string { return statePrefix + kind + " " + link }

// Runs are the names that a queue has drawn for its messages, one for each start of
// the broker. A name and an ID stand for one message on any copy of the data folder.
// They do not change while the queue is open.
type Runs struct{ record *originRecord }

// Runs fails if a stream's names might not outlive the broker. Those who pull
// it keep their places by them.
func (s *Sources) Runs(q *Queue) (Runs, error) {
	s.ensureOrigin(q)
	record := q.origin.Load()
	if record.unsaved && q.IsStream() {
		return Runs{}, errs.Invalid.Errorf("%s cannot be pulled until its broker can write to its disk again", q)
	}
	return Runs{record}, nil
}

// Current names the messages that arrive now.
func (r Runs) Current() string { return r.record.Current }

// NameOf names the run in which a message arrived.
func (r Runs) NameOf(id int64) string { return r.record.nameOf(id) }

// Ends yields each of a stream's runs and the offset after it, oldest first. The current one has no end.
func (r Runs) Ends() iter.Seq2[string, int64] {
	return func(yield func(string, int64) bool) {
		for _, run := range r.record.Earlier {
			if len(run.Ends) > 0 && !yield(run.Name, run.Ends[0]) {
				return
			}
		}
		yield(r.record.Current, math.MaxInt64)
	}
}

// Intake is one pull's part of the memory for large messages that are not stored yet.
// That is apart from the sources' own: a pull that waits for the disk must not hold up
// the uplink that would free it. It is for one goroutine at a time.
type Intake struct {
	room  *room
	limit int64
	claim claim
}

// NewIntake returns one that holds nothing. All of them together may hold limit bytes.
func (s *Sources) NewIntake(waker queue.Waker, limit int64) *Intake {
	return &Intake{room: &s.incoming, limit: limit, claim: claim{waker: waker}}
}

// Take reports false if it must be called again once the waker is told. The intake must hold nothing.
func (i *Intake) Take(bytes int64) bool { return i.room.take(&i.claim, min(bytes, i.limit), i.limit) }

// Release gives up what it holds, or its place in the line.
func (i *Intake) Release() { i.room.release(&i.claim) }
