package inbox

import (
	"encoding/json"

	"runnel/internal/broker"
	"runnel/internal/broker/feed"
	"runnel/internal/config"
)

const stateKind = "pull"

// Position is how far a link has pulled a stream. It is saved only after the messages
// before it, and may lag: the queues here know a runnel's messages by their numbers.
type Position struct {
	// Queue is the far one.
	Queue string `json:"queue"`
	// Runs is for a runnel's stream, and Last for another broker's.
	Runs feed.Place `json:"runs,omitempty"`
	Last *Landmark  `json:"last,omitempty"`
}

// Landmark is the last message that was read. A stream that has another at its offset has been made anew.
type Landmark struct {
	// Offset is below 0 if the stream is to be read from its oldest message.
	Offset int64  `json:"offset"`
	Sum    uint32 `json:"sum"`
}

// LoadPosition returns an empty one if the link has not read that queue yet.
func LoadPosition(b *broker.Broker, entry *config.Forward) Position {
	var p Position
	if json.Unmarshal(b.LinkState(stateKind, entry.Name), &p) != nil || p.Queue != entry.Queue {
		return Position{Queue: entry.Queue}
	}
	return p
}

// Save stores the position durably.
func (p *Position) Save(b *broker.Broker, entry *config.Forward) error {
	encoded, _ := json.Marshal(p) // it has only strings and numbers
	return b.SetLinkState(stateKind, entry.Name, encoded)
}
