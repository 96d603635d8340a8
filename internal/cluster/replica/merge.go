package replica

import (
	"bytes"
	"fmt"

	"runnel/internal/broker/schema"
	"runnel/internal/storage/definitions"
)

// merger works out which of a follower's definitions the leader has lost. It is a
// three-way merge, in which what the leader has changed since its start stands.
type merger struct {
	start  *baseline
	theirs map[string][]byte
	// newer says that the follower's are sound, and have changes that the start lacked.
	newer bool
	// served says that clients may have used the leader's since.
	served bool
}

// changes returns what to do to the leader's, and the new names of the lost queues that
// clients have declared again meanwhile.
func (m merger) changes(own map[string][]byte) (changes []definitions.Change, renamed []string) {
	ownQueues := make(map[uint64]string)
	for key, value := range own {
		id, isQueue := schema.DefinedQueue(key, value)
		_, kept := m.theirs[key]
		// A queue that was deleted and has come back may hold new messages by now.
		if !kept && key != identityKey && m.newer && m.unchanged(key, value) && (!isQueue || !m.served) {
			changes = append(changes, definitions.Change{Key: key, Deleted: true})
		} else if isQueue {
			ownQueues[id] = key
		}
	}
	for key, value := range m.theirs {
		id, isQueue := schema.DefinedQueue(key, value)
		ownKey, isOwn := ownQueues[id]
		current, missingQueue := own[key], isQueue && !isOwn
		atStart := m.start.Digests[digest([]byte(key))]
		changed := m.newer && digest(value) != atStart
		if missingQueue && m.served {
			changed = changed && id > m.start.Sequence // or it was deleted since
		}
		lost := changed || m.start.Damaged && atStart == 0
		switch {
		case !lost, key == identityKey, bytes.Equal(current, value), isQueue && isOwn && ownKey != key:
		case missingQueue && current != nil && (m.served || !m.unchanged(key, current)):
			if name, key, value, err := schema.RenamedQueue(value, fmt.Sprint(".recovered-", id)); err == nil {
				changes, renamed = append(changes, definitions.Change{Key: key, Value: value}), append(renamed, name)
			}
		case missingQueue, m.unchanged(key, current):
			changes = append(changes, definitions.Change{Key: key, Value: value})
		}
	}
	return changes, renamed
}

func (m merger) unchanged(key string, value []byte) bool {
	return m.start.Digests[digest([]byte(key))] == digest(value)
}
