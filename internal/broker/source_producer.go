package broker

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"runnel/internal/ranges"
)

const (
	// erasPrefix, an uplink's name, a space and a queue's key name an [eraRecord].
	erasPrefix = settingPrefix + "producers "
	maxEras    = 32
	// Sixteen of rand.Text's characters are 80 bits. Every forwarded message carries them.
	eraNameLength = 16
)

// eraRecord says under which x-producer-id an uplink sends each message of a queue.
//
// An ID must never have two messages at one offset, or the far side would drop the
// second as a repeat. But a data folder may be copied to other boxes, or put back
// from a backup, and each copy then uses the same offsets anew. So what arrives
// after each start of the broker has a new ID, and what was there keeps its own.
type eraRecord struct {
	Queue uint64 `json:"queue"`
	// Eras is never empty. The oldest comes first, and covers all that is before the second.
	Eras []era `json:"eras"`
}

// era is the messages that arrived between two starts.
type era struct {
	Name string `json:"name"`
	// Starts has the era's first offset in each of the queue's logs.
	Starts []int64 `json:"starts"`
}

func newEraName() string { return rand.Text()[:eraNameLength] }

func (q *Queue) erasKey(uplink string) string { return q.keyWith(erasPrefix + uplink + " ") }

// storedEras reports false if there is no sound record for this very queue. The
// caller holds definitionsMu, or is alone.
func (q *Queue) storedEras(uplink string) (record eraRecord, found bool) {
	err := json.Unmarshal(q.broker.definitions.Get(q.erasKey(uplink)), &record)
	lanes := len(q.contents.messageLogs())
	misfit := func(e era) bool { return len(e.Starts) != lanes }
	return record, err == nil && record.Queue == q.id && len(record.Eras) > 0 && !slices.ContainsFunc(record.Eras, misfit)
}

func (q *Queue) storeEras(uplink string, record eraRecord) error {
	encoded, _ := json.Marshal(record) // it has only strings and numbers
	if err := q.broker.repair(); err != nil {
		return err
	}
	return q.broker.definitions.Put(q.erasKey(uplink), encoded)
}

// beginEras starts an era for every uplink that has ever read a queue, even one
// that is not in the config today. It must come before any message arrives.
func (b *Broker) beginEras(queues []*Queue) {
	b.beginRuns(queues)
	for key := range b.definitions.All() {
		rest, isRecord := strings.CutPrefix(key, erasPrefix)
		if !isRecord {
			continue
		}
		uplink, _, _ := strings.Cut(rest, " ")
		at := slices.IndexFunc(queues, func(q *Queue) bool { return strings.HasSuffix(key, q.name) && q.erasKey(uplink) == key })
		if at < 0 {
			b.definitions.Forget(key)
		} else if q := queues[at]; q.fault == nil {
			q.beginEra(uplink)
		}
	}
}

func (q *Queue) beginEra(uplink string) {
	record, found := q.storedEras(uplink)
	if !found {
		return
	}
	next := era{Name: newEraName()}
	for _, log := range q.contents.messageLogs() {
		next.Starts = append(next.Starts, log.Stats().Next)
	}
	record.add(next, func(lane int, offsets ranges.Range) bool { return q.hasUnsent(uplink, lane, offsets) })
	// The last era then goes on, since sending may be what frees the disk.
	if err := q.storeEras(uplink, record); err != nil {
		q.logger().Warn("could not give an uplink a new producer ID, which matters only if this data folder is a copy", "uplink", uplink, "error", err)
	}
}

// hasUnsent reports whether an uplink may yet send some of a log's offsets.
func (q *Queue) hasUnsent(uplink string, lane int, offsets ranges.Range) bool {
	if s, isStream := q.contents.(*stream); isStream {
		bookmark, _ := s.tracker.file.Get(UplinkTagPrefix + uplink)
		return offsets.To > max(bookmark.Offset, s.log.Stats().Start)
	}
	c := q.contents.(*classic)
	c.mu.Lock()
	defer c.mu.Unlock()
	return countWithin(&c.live, ranges.Range{From: idOf(lane, offsets.From), To: idOf(lane, offsets.To)}) > 0
}

// add appends an era. Older ones stay while there is room, even if they are sent,
// so that the far side still knows their messages should the bookmark be lost.
func (r *eraRecord) add(next era, hasUnsent func(lane int, offsets ranges.Range) bool) {
	r.Eras = append(r.Eras, next)
	isFinished := func(i int) bool {
		for lane, from := range r.Eras[i].Starts {
			if hasUnsent(lane, ranges.Range{From: from, To: r.Eras[i+1].Starts[lane]}) {
				return false
			}
		}
		return true
	}
	last := len(r.Eras) - 1
	wasEmpty := slices.Equal(r.Eras[last-1].Starts, next.Starts)
	if !wasEmpty && len(r.Eras) <= maxEras {
		return
	}
	for i := 0; i < last && !wasEmpty; i++ {
		if isFinished(i) {
			r.Eras = slices.Delete(r.Eras, i, i+1)
			clear(r.Eras[0].Starts)
			return
		}
	}
	// The new era takes over the last one, which is empty or waits behind all the others.
	for lane, from := range r.Eras[last-1].Starts {
		next.Starts[lane] = min(next.Starts[lane], from)
	}
	r.Eras = append(r.Eras[:last-1], next)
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
	inLane := p[id>>offsetBits]
	for _, producer := range slices.Backward(inLane[1:]) {
		if id&offsetMask >= producer.from {
			return producer.text
		}
	}
	return inLane[0].text
}

// producerIDs returns those of an uplink: NAME/ERA, and then /pPRIORITY unless that
// is zero. The caller holds sources.mu.
func (q *Queue) producerIDs(uplink string) (producerIDs, error) {
	eras, err := q.eras(uplink)
	if err != nil {
		return nil, err
	}
	ids := make(producerIDs, len(eras[0].Starts))
	for lane := range ids {
		var suffix string
		if priority := q.settings.maxPriority - int64(lane); priority > 0 {
			suffix = fmt.Sprintf("/p%d", priority)
		}
		for _, e := range eras {
			ids[lane] = append(ids[lane], producerID{uplink + "/" + e.Name + suffix, e.Starts[lane]})
		}
	}
	return ids, nil
}

// eras returns an uplink's, and begins the first if there is none.
func (q *Queue) eras(uplink string) ([]era, error) {
	b := q.broker
	first := era{Name: newEraName(), Starts: make([]int64, len(q.contents.messageLogs()))}
	if !q.stored() {
		if b.sources.transientEra == "" {
			b.sources.transientEra = first.Name
		}
		first.Name = fmt.Sprintf("%s-%d", b.sources.transientEra, q.id&^transientID)
		return []era{first}, nil
	}
	b.definitionsMu.Lock()
	defer b.definitionsMu.Unlock()
	record, found := q.storedEras(uplink)
	if !found {
		record = eraRecord{Queue: q.id, Eras: []era{first}}
		if err := q.storeEras(uplink, record); err != nil {
			return nil, b.storageError("store an uplink's producer ID", err)
		}
	}
	return record.Eras, nil
}

// forgetEras makes all of a queue's messages new to the far side of an uplink.
func (q *Queue) forgetEras(uplink string) error {
	b := q.broker
	b.definitionsMu.Lock()
	defer b.definitionsMu.Unlock()
	if err := b.definitions.Delete(q.erasKey(uplink)); err != nil {
		return b.storageError("move an uplink's bookmark back", err)
	}
	return nil
}
