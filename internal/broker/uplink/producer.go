package uplink

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"runnel/internal/broker/queue"
	"runnel/internal/ranges"
	"runnel/internal/storage/datadir"
	"runnel/internal/storage/definitions"
)

const (
	// epochsPrefix, an uplink's name, a space and a queue's key name an [epochRecord].
	epochsPrefix = definitions.SettingPrefix + "producers "
	maxEpochs    = 32
	// Sixteen of rand.Text's characters are 80 bits. Every forwarded message carries them.
	epochNameLength = 16
)

// epochRecord says under which x-producer-id an uplink sends each message of a queue.
//
// An ID must never have two messages at one offset, or the far side would drop the
// second as a repeat. But a data folder may be copied to other boxes, or put back
// from a backup, and each copy then uses the same offsets anew. So what arrives
// after each start of the broker has a new ID, and what was there keeps its own.
type epochRecord struct {
	Queue uint64 `json:"queue"`
	// Epochs is never empty. The oldest comes first, and covers all that is before the second.
	Epochs []epoch `json:"eras"`
	// Backlog is what live_first has set aside. Done is the end of the last stretch that has left it:
	// all below is confirmed, wherever a power cut leaves the bookmarks.
	Backlog stretches `json:"backlog,omitempty"`
	Done    int64     `json:"done,omitempty"`
}

// epoch is the messages that arrived between two starts.
type epoch struct {
	Name string `json:"name"`
	// Starts has the epoch's first offset in each of the queue's logs.
	Starts []int64 `json:"starts"`
}

func newEpochName() string { return rand.Text()[:epochNameLength] }

func (q *Queue) epochsKey(uplink string) string { return q.key(epochsPrefix + uplink + " ") }

// storedEpochs reports false if there is no sound record for this very queue. The
// caller holds the lock of the definitions, or is alone.
func (s *Sources) storedEpochs(q *Queue, uplink string) (record epochRecord, found bool) {
	err := json.Unmarshal(s.definitions.Store.Get(q.epochsKey(uplink)), &record)
	levels := q.Settings().Levels()
	// In format 1 a quorum queue had one log.
	for i := range record.Epochs {
		if e := &record.Epochs[i]; len(e.Starts) == 1 && q.Settings().HasHighLevel() {
			e.Starts = append(e.Starts, 1)
		}
	}
	if q.IsStream() && q.Fault() == nil {
		record.clip(q.NextOffset(0))
	}
	misfit := func(e epoch) bool { return len(e.Starts) != levels }
	return record, err == nil && record.Queue == q.ID() && len(record.Epochs) > 0 && !slices.ContainsFunc(record.Epochs, misfit)
}

func (s *Sources) storeEpochs(q *Queue, uplink string, record epochRecord) error {
	encoded, _ := json.Marshal(record) // it has only strings and numbers
	return s.definitions.Put(q.epochsKey(uplink), encoded)
}

// beginEpochs starts an epoch for every uplink that has ever read a queue, even one
// that is not in the config today.
func (s *Sources) beginEpochs(queues []*Queue) {
	for key := range s.definitions.Store.All() {
		rest, isRecord := strings.CutPrefix(key, epochsPrefix)
		if !isRecord {
			continue
		}
		uplink, _, _ := strings.Cut(rest, " ")
		at := slices.IndexFunc(queues, func(q *Queue) bool { return strings.HasSuffix(key, q.Name()) && q.epochsKey(uplink) == key })
		if at < 0 {
			s.definitions.Store.Forget(key)
		} else if q := queues[at]; q.Fault() == nil {
			s.beginEpoch(q, uplink)
		}
	}
}

func (s *Sources) beginEpoch(q *Queue, uplink string) {
	record, found := s.storedEpochs(q, uplink)
	if !found {
		return
	}
	next := epoch{Name: newEpochName()}
	for level := range q.Settings().Levels() {
		next.Starts = append(next.Starts, q.NextOffset(level))
	}
	aside := record.Backlog.offsets()
	record.add(next, func(level int, offsets ranges.Range) bool {
		if record.asideTo() > 0 { // stretches name their own producers
			offsets.From = max(offsets.From, q.liveFrom(uplink, &record))
			if offsets.Len() <= 0 || aside.HasAll(offsets) {
				return false
			}
		}
		return q.Parts.Forwarder.HasUnsent(queue.UplinkTagPrefix+uplink, level, offsets)
	})
	// The last epoch then goes on, since sending may be what frees the disk.
	if err := s.storeEpochs(q, uplink, record); err != nil {
		q.Env.Logger().Warn("could not give an uplink a new producer ID, which matters only if this data folder is a copy", "uplink", uplink, "error", err)
	}
}

// add appends an epoch. Older ones stay while there is room, even if they are sent,
// so that the far side still knows their messages should the bookmark be lost.
func (r *epochRecord) add(next epoch, hasUnsent func(level int, offsets ranges.Range) bool) {
	r.Epochs = append(r.Epochs, next)
	isFinished := func(i int) bool {
		for level, from := range r.Epochs[i].Starts {
			if hasUnsent(level, ranges.Range{From: from, To: r.Epochs[i+1].Starts[level]}) {
				return false
			}
		}
		return true
	}
	last := len(r.Epochs) - 1
	wasEmpty := slices.Equal(r.Epochs[last-1].Starts, next.Starts)
	if !wasEmpty && len(r.Epochs) <= maxEpochs {
		return
	}
	for i := 0; i < last && !wasEmpty; i++ {
		if isFinished(i) {
			r.Epochs = slices.Delete(r.Epochs, i, i+1)
			clear(r.Epochs[0].Starts)
			return
		}
	}
	// The new epoch takes over the last one, which is empty or waits behind all the others.
	for level, from := range r.Epochs[last-1].Starts {
		next.Starts[level] = min(next.Starts[level], from)
	}
	r.Epochs = append(r.Epochs[:last-1], next)
}

// producerIDs has, for each of a queue's logs, its IDs from the oldest on.
type producerIDs [][]producerID

type producerID struct {
	text string
	// from is the offset of its first message.
	from int64
}

// of returns the x-producer-id of a message.
func (p producerIDs) of(id int64) string {
	inLevel := p[queue.LevelOf(id)]
	for _, producer := range slices.Backward(inLevel[1:]) {
		if queue.OffsetOf(id) >= producer.from {
			return producer.text
		}
	}
	return inLevel[0].text
}

// producerIDs returns those of an uplink: NAME/EPOCH, and then /pPRIORITY unless that is zero.
func (q *Queue) producerIDs(uplink string, epochs []epoch) producerIDs {
	ids := make(producerIDs, len(epochs[0].Starts))
	for level := range ids {
		var suffix string
		if priority := q.Settings().PriorityOf(level); priority > 0 {
			suffix = fmt.Sprintf("/p%d", priority)
		}
		for _, e := range epochs {
			ids[level] = append(ids[level], producerID{uplink + "/" + e.Name + suffix, e.Starts[level]})
		}
	}
	return ids
}

// epochs returns an uplink's record, and begins the first epoch if there is none. The caller holds mu.
func (s *Sources) epochs(q *Queue, uplink string) (epochRecord, error) {
	first := epoch{Name: newEpochName(), Starts: make([]int64, q.Settings().Levels())}
	if !q.Env.Stored() {
		if s.transientEpoch == "" {
			s.transientEpoch = first.Name
		}
		first.Name = fmt.Sprintf("%s-%d", s.transientEpoch, q.ID()&^datadir.TransientID)
		return epochRecord{Epochs: []epoch{first}}, nil
	}
	s.definitions.Lock()
	record, found := s.storedEpochs(q, uplink)
	s.definitions.Unlock()
	if found {
		return record, nil
	}
	// Without the record, nothing says what that bookmark has passed over.
	if err := q.deleteLiveBookmark(uplink); err != nil {
		return record, err
	}
	s.definitions.Lock()
	defer s.definitions.Unlock()
	record = epochRecord{Queue: q.ID(), Epochs: []epoch{first}}
	if err := s.storeEpochs(q, uplink, record); err != nil {
		return record, q.Env.StorageError("store an uplink's producer ID", err)
	}
	return record, nil
}

// forgetEpochs makes all of a queue's messages new to the far side of an uplink.
func (s *Sources) forgetEpochs(q *Queue, uplink string) error {
	s.definitions.Lock()
	defer s.definitions.Unlock()
	if err := s.definitions.Store.Delete(q.epochsKey(uplink)); err != nil {
		return q.Env.StorageError("move an uplink's bookmark back", err)
	}
	return nil
}
