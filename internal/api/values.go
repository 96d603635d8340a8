package api

import (
	"bytes"
	"encoding/json"
	"errors"
	"strings"
)

// Error is the body of every failed request.
type Error struct {
	// Status is the HTTP status.
	Status int `json:"-"`
	// Kind is a word for programs, such as "not_found"; Reason is for people.
	Kind   string `json:"error"`
	Reason string `json:"reason"`
	// Detail has the sentence where Kind and Reason are RabbitMQ's fixed words.
	Detail string `json:"detail,omitempty"`
	// Problems lists each fault of a definitions file that was refused.
	Problems []string `json:"problems,omitempty"`
	// Published and FailedLines say what became of a batch that failed while it was being stored.
	Published   *int        `json:"published,omitempty"`
	FailedLines []LineRange `json:"failed_lines,omitempty"`
}

func (e *Error) Error() string { return e.Reason }

// Table is an AMQP table as JSON. A decoded number is a json.Number, so that no digit is lost.
type Table map[string]any

// MarshalJSON writes a nil table as {}.
func (t Table) MarshalJSON() ([]byte, error) {
	if t == nil {
		return []byte("{}"), nil
	}
	return json.Marshal(map[string]any(t))
}

// UnmarshalJSON also takes [], which is how Erlang and PHP write an empty table.
func (t *Table) UnmarshalJSON(data []byte) error {
	decoder := json.NewDecoder(bytes.NewReader(data))
	if data[0] == '[' && len(bytes.TrimSpace(data[1:len(data)-1])) == 0 {
		*t = nil
		return nil
	}
	decoder.UseNumber()
	return decoder.Decode((*map[string]any)(t))
}

// Tags is a list of words, which may also be given as one string with commas.
type Tags []string

// MarshalJSON writes no tags as [].
func (t Tags) MarshalJSON() ([]byte, error) {
	return json.Marshal(append([]string{}, t...))
}

// UnmarshalJSON leaves t nil only for null.
func (t *Tags) UnmarshalJSON(data []byte) error {
	if string(data) == "null" {
		return nil
	}
	var words []string
	var joined string
	if json.Unmarshal(data, &joined) == nil {
		words = strings.Split(joined, ",")
	} else if json.Unmarshal(data, &words) != nil {
		return errors.New("tags must be a list of strings, or one string with commas")
	}
	*t = Tags{}
	for _, word := range words {
		word = strings.TrimSpace(word)
		if word != "" {
			*t = append(*t, word)
		}
	}
	return nil
}

// Flag is true or false, which rabbitmqadmin sends as a string.
type Flag bool

// UnmarshalJSON takes the word with or without quotes.
func (f *Flag) UnmarshalJSON(data []byte) error {
	if word := bytes.Trim(data, `"`); string(word) == "true" || string(word) == "false" {
		data = word
	}
	return json.Unmarshal(data, (*bool)(f))
}

// Trend is how a number of messages moves. The broker keeps no history, so its one sample is the present.
type Trend struct {
	Rate
	Samples []Sample `json:"samples"`
}

// Sample is a value at a time, in milliseconds since the Unix epoch.
type Sample struct {
	Sample    int64 `json:"sample"`
	Timestamp int64 `json:"timestamp"`
}

// Trends go with MessageCounts when a request has lengths_age.
type Trends struct {
	MessagesTrend       *Trend `json:"messages_details,omitempty"`
	ReadyTrend          *Trend `json:"messages_ready_details,omitempty"`
	UnacknowledgedTrend *Trend `json:"messages_unacknowledged_details,omitempty"`
}

// Rate is how fast a counter has risen, each second, since it was last asked for.
type Rate struct {
	Rate float64 `json:"rate"`
}

// MessageStats counts messages since the broker started.
type MessageStats struct {
	Publish           int64 `json:"publish"`
	PublishDetails    Rate  `json:"publish_details"`
	DeliverGet        int64 `json:"deliver_get"`
	DeliverGetDetails Rate  `json:"deliver_get_details"`
	Ack               int64 `json:"ack"`
	AckDetails        Rate  `json:"ack_details"`
	Redeliver         int64 `json:"redeliver"`
	RedeliverDetails  Rate  `json:"redeliver_details"`
}

// MessageCounts counts the messages that are held now.
type MessageCounts struct {
	Messages               int64 `json:"messages"`
	MessagesReady          int64 `json:"messages_ready"`
	MessagesUnacknowledged int64 `json:"messages_unacknowledged"`
	// DeadLetters have died, and are not yet in their next queue. The name is RabbitMQ's.
	DeadLetters int64 `json:"messages_dlx"`
}

// Page is the answer of any list that is asked for with ?page=N.
type Page[T any] struct {
	Items         []T `json:"items"`
	Page          int `json:"page"`
	PageCount     int `json:"page_count"`
	PageSize      int `json:"page_size"`
	ItemCount     int `json:"item_count"`
	FilteredCount int `json:"filtered_count"`
	TotalCount    int `json:"total_count"`
}
