package api

import (
	"encoding/json"
	"time"
)

// Stream is what a stream has beyond other queues.
type Stream struct {
	// FirstOffset is the oldest message's, and NextOffset the one that the next will get.
	FirstOffset int64     `json:"first_offset"`
	NextOffset  int64     `json:"next_offset"`
	OldestTime  time.Time `json:"oldest_time,omitzero"`
	NewestTime  time.Time `json:"newest_time,omitzero"`
	Segments    int       `json:"segments"`
	Retention   Retention `json:"retention"`
	// DroppedUnread counts messages that went before a bookmark had passed them. At a start,
	// it begins with what the bookmark furthest behind has missed.
	DroppedUnread int64 `json:"dropped_unread"`
	// Keys counts the routing keys whose last messages it keeps.
	Keys int64 `json:"keys,omitempty"`
}

// Retention holds the limits in force, the config's defaults included. Null is no limit.
type Retention struct {
	// MaxAge is spelled as in x-max-age, such as "7D".
	MaxAge         *string `json:"max_age"`
	MaxLength      *int64  `json:"max_length"`
	MaxLengthBytes *int64  `json:"max_length_bytes"`
	// RetainFor names the bookmarks whose unread messages outlast the limits.
	RetainFor Tags `json:"retain_for"`
	// KeepLast says that the newest message of each routing key outlasts them too.
	KeepLast bool `json:"keep_last,omitempty"`
}

// RetentionChange changes the limits that it gives and leaves the rest. An empty
// age, a zero or an empty list removes the stream's own limit.
type RetentionChange struct {
	MaxAge         *string `json:"max_age,omitempty"`
	MaxLength      *int64  `json:"max_length,omitempty"`
	MaxLengthBytes *int64  `json:"max_length_bytes,omitempty"`
	RetainFor      Tags    `json:"retain_for,omitzero"`
	KeepLast       *bool   `json:"keep_last,omitempty"`
}

// Bookmark is where a tracked consumer, present or not, is in a stream.
type Bookmark struct {
	VHost  string `json:"vhost"`
	Stream string `json:"stream"`
	Name   string `json:"name"`
	// Offset is where it resumes, and Lag how many messages lie from there on.
	Offset int64 `json:"offset"`
	Lag    int64 `json:"lag"`
	// Missed counts the messages from Offset on that retention or a purge has taken.
	Missed int64 `json:"missed"`
	// Consumers is how many use it now.
	Consumers int `json:"consumers"`
	// Retained says that retention waits for it.
	Retained bool `json:"retained"`
	Waiting
}

// Waiting says why a reader is not getting messages: in a word, and in a sentence.
type Waiting struct {
	State  string `json:"state"`
	Reason string `json:"reason"`
}

// BookmarkSettings moves or makes a bookmark. It has one of its fields.
type BookmarkSettings struct {
	// Offset is "first", "last", "next", a number (negative from the end) or an age such as "1h".
	Offset Position  `json:"offset,omitempty"`
	Time   time.Time `json:"time,omitzero"`
}

// Position is a place in a stream. JSON may give it as a string or a number.
type Position string

// UnmarshalJSON leaves it to the broker to judge the text.
func (p *Position) UnmarshalJSON(data []byte) error {
	if data[0] == '"' || data[0] == 'n' {
		return json.Unmarshal(data, (*string)(p))
	}
	*p = Position(data)
	return nil
}
