package uplink

import (
	"encoding/json"
	"slices"
	"sort"

	"runnel/internal/broker/queue"
	"runnel/internal/config"
	"runnel/internal/ranges"
	"runnel/internal/storage/definitions"
)

// The far side knows only the highest offset that it has had from each producer. So a message
// that may have been sent must keep its producer, and no producer may pass over a message that
// it is still to send. That decides who sends the offsets that live_first sets aside:
//
//   - Those that arrived while the source was open have surely not been sent. They move to the
//     epoch's second producer, which serves for any number of outages.
//   - Those that were there before may have been. They keep their producers, and newer
//     messages get a new epoch.
//
// A stretch is stored before anything beyond it is sent.

// backlogSuffix makes the name of an epoch's second producer.
const backlogSuffix = "/backlog"

// stretch is the offsets from From up to To, which were set aside.
type stretch struct {
	From int64 `json:"from"`
	To   int64 `json:"to"`
	// Producer is an epoch's name, with or without backlogSuffix.
	Producer string `json:"producer"`
}

// stretches rise, and do not overlap.
type stretches []stretch

// after returns those that end after an offset.
func (s stretches) after(offset int64) stretches {
	return s[sort.Search(len(s), func(i int) bool { return s[i].To > offset }):]
}

// holding returns the stretch that an offset lies in, or nil.
func (s stretches) holding(offset int64) *stretch {
	if rest := s.after(offset); len(rest) > 0 && rest[0].From <= offset {
		return &rest[0]
	}
	return nil
}

func (s stretches) offsets() (all ranges.Set) {
	for _, aside := range s {
		all.Add(ranges.Range{From: aside.From, To: aside.To})
	}
	return all
}

// asideTo is the end of the last that was ever set aside, or zero.
func (r *epochRecord) asideTo() int64 {
	if len(r.Backlog) == 0 {
		return r.Done
	}
	return r.Backlog[len(r.Backlog)-1].To
}

// clip leaves out what lies beyond the end of the stream, where new messages will come.
func (r *epochRecord) clip(next int64) {
	r.Done = min(r.Done, next)
	for n := len(r.Backlog); n > 0 && r.Backlog[n-1].To > next; n = len(r.Backlog) {
		r.Backlog[n-1].To = next
		if r.Backlog[n-1].From >= next {
			r.Backlog = r.Backlog[:n-1]
		}
	}
}

// withoutFinished returns a record that shares nothing which changes, without the stretches below confirmedTo.
func (r *epochRecord) withoutFinished(confirmedTo int64) epochRecord {
	left := r.Backlog.after(confirmedTo)
	kept := epochRecord{Queue: r.Queue, Epochs: slices.Clone(r.Epochs), Backlog: slices.Clone(left), Done: r.Done}
	if finished := len(r.Backlog) - len(left); finished > 0 {
		kept.Done = r.Backlog[finished-1].To
	}
	return kept
}

// setAside moves offsets from asideTo or later to the backlog. None from unsentFrom on has been sent,
// and they reach at least that far.
func (r *epochRecord) setAside(offsets ranges.Range, unsentFrom int64) {
	if offsets.From < unsentFrom {
		if r.Epochs[len(r.Epochs)-1].Starts[0] < unsentFrom {
			r.Epochs = append(r.Epochs, epoch{Name: newEpochName(), Starts: []int64{unsentFrom}})
		}
		for i, e := range r.Epochs[:len(r.Epochs)-1] {
			// After a loss at the end of the stream, a later epoch may start lower than the next.
			to := unsentFrom
			for _, later := range r.Epochs[i+1:] {
				to = min(to, later.Starts[0])
			}
			r.addStretch(stretch{offsets.From, to, e.Name})
			offsets.From = max(offsets.From, to)
		}
	}
	r.addStretch(stretch{offsets.From, offsets.To, r.Epochs[len(r.Epochs)-1].Name + backlogSuffix})

	// Stretches name their producers, so the epochs that lie wholly in them can go.
	aside, kept := r.Backlog.offsets(), r.Epochs[:1:1]
	for i := 1; i < len(r.Epochs); i++ {
		if i == len(r.Epochs)-1 || !aside.HasAll(ranges.Range{From: r.Epochs[i].Starts[0], To: r.Epochs[i+1].Starts[0]}) {
			kept = append(kept, r.Epochs[i])
		}
	}
	r.Epochs = kept
	for len(r.Epochs) > maxEpochs && r.Epochs[1].Starts[0] <= r.Done {
		r.Epochs = r.Epochs[1:]
		r.Epochs[0].Starts = []int64{0}
	}
}

func (r *epochRecord) addStretch(added stretch) {
	switch n := len(r.Backlog); {
	case added.From >= added.To:
	case n > 0 && r.Backlog[n-1].To == added.From && r.Backlog[n-1].Producer == added.Producer:
		r.Backlog[n-1].To = added.To
	default:
		r.Backlog = append(r.Backlog, added)
	}
}

// liveFrom is the offset below which an uplink has nothing to send but its backlog.
func (q *Queue) liveFrom(uplink string, record *epochRecord) int64 {
	lowest, _ := q.Parts.BookmarkFile.Get(queue.UplinkTagPrefix + uplink)
	live, _ := q.Parts.BookmarkFile.Get(liveTag(uplink))
	return max(lowest.Offset, live.Offset, record.Done, 1)
}

// PrepareBackup changes the definitions of a backup, if forward has live_first and reads this stream.
// The uplink may later set aside what is unsent now, and then pass it. Restored as they are, those
// messages would be taken for repeats. The caller holds the lock of the definitions.
func (s *Sources) PrepareBackup(all []definitions.Change, q *Queue, forward *config.Forward) {
	if !forward.LiveFirst || forward.VHost != q.Env.VHost || forward.Queue != q.Name() || q.Parts.BookmarkFile == nil {
		return
	}
	record, found := s.storedEpochs(q, forward.Name)
	if !found {
		return
	}
	from := max(q.liveFrom(forward.Name, &record), record.asideTo())
	record.setAside(ranges.Range{From: from, To: queue.MaxOffset}, record.Epochs[len(record.Epochs)-1].Starts[0])
	key := q.epochsKey(forward.Name)
	for i := range all {
		if all[i].Key == key {
			all[i].Value, _ = json.Marshal(record) // it has only strings and numbers
		}
	}
}

// deleteLiveBookmark is always safe: the uplink then sends again from its own, and the far side drops the repeats.
func (q *Queue) deleteLiveBookmark(uplink string) error {
	if q.Parts.BookmarkFile == nil {
		return nil
	}
	if _, exists := q.Parts.BookmarkFile.Get(liveTag(uplink)); !exists {
		return nil
	}
	return q.Parts.Bookmarks.DeleteBookmark(liveTag(uplink))
}
