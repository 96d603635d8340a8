package broker

import (
	"crypto/rand"
	"fmt"
	"strconv"
)

const (
	// originKey holds a random ID of the data folder, which followers share and backups omit.
	originKey = "setting origin"
	// replaysKey and an uplink's name hold how often its bookmark was moved back.
	replaysKey = "setting replays "
	// Sixteen of rand.Text's characters are 80 bits. Every forwarded message carries them.
	originLength = 16
)

// producerIDs returns the x-producer-id under which an uplink sends each of the
// queue's logs: NAME/ORIGIN/QUEUE, then /rREPLAYS and /pPRIORITY unless zero.
// One ID never has two messages at one offset. The caller holds sources.mu.
func (q *Queue) producerIDs(uplink string) ([]string, error) {
	b := q.broker
	b.definitionsMu.Lock()
	defer b.definitionsMu.Unlock()
	origin := string(b.definitions.Get(originKey))
	// A transient queue's ID and offsets start again with the broker, so its origin does too.
	if origin == "" || !q.stored() {
		origin = rand.Text()[:originLength]
		if q.stored() {
			if err := b.definitions.Put(originKey, []byte(origin)); err != nil {
				return nil, b.storageError("store the data folder's ID", err)
			}
		}
	}
	id := fmt.Sprintf("%s/%s/%d", uplink, origin, q.id&^transientID)
	if replays := string(b.definitions.Get(replaysKey + uplink)); replays != "" {
		id += "/r" + replays
	}
	var ids []string
	for priority := q.settings.maxPriority; priority > 0; priority-- {
		ids = append(ids, fmt.Sprintf("%s/p%d", id, priority))
	}
	return append(ids, id), nil
}

func (b *Broker) countReplay(uplink string) error {
	b.definitionsMu.Lock()
	defer b.definitionsMu.Unlock()
	replays, _ := strconv.ParseInt(string(b.definitions.Get(replaysKey+uplink)), 10, 64) // none is 0
	if err := b.definitions.Put(replaysKey+uplink, strconv.AppendInt(nil, replays+1, 10)); err != nil {
		return b.storageError("move an uplink's bookmark back", err)
	}
	return nil
}
