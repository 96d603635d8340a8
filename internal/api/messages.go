package api

import (
	"bytes"
	"encoding/json"
	"time"
)

// The encodings of a payload.
const (
	EncodingString = "string"
	EncodingBase64 = "base64"
)

// Properties are a message's AMQP properties.
type Properties struct {
	ContentType     string `json:"content_type,omitempty"`
	ContentEncoding string `json:"content_encoding,omitempty"`
	Headers         Table  `json:"headers,omitempty"`
	DeliveryMode    uint8  `json:"delivery_mode,omitempty"`
	Priority        uint8  `json:"priority,omitempty"`
	CorrelationID   string `json:"correlation_id,omitempty"`
	ReplyTo         string `json:"reply_to,omitempty"`
	Expiration      string `json:"expiration,omitempty"`
	MessageID       string `json:"message_id,omitempty"`
	Timestamp       int64  `json:"timestamp,omitempty"`
	Type            string `json:"type,omitempty"`
	UserID          string `json:"user_id,omitempty"`
	AppID           string `json:"app_id,omitempty"`
	ClusterID       string `json:"cluster_id,omitempty"`
}

// Publish is a message for an exchange.
type Publish struct {
	RoutingKey      string     `json:"routing_key"`
	Properties      Properties `json:"properties"`
	Payload         string     `json:"payload"`
	PayloadEncoding string     `json:"payload_encoding"`
}

// Published says whether a message reached any queue.
type Published struct {
	Routed bool `json:"routed"`
}

// Ingested says how many messages were taken, and whether they reached any queue.
type Ingested struct {
	Published int  `json:"published"`
	Routed    bool `json:"routed"`
}

// LineRange is some lines of a request, counted from 1.
type LineRange struct {
	First int `json:"first"`
	Last  int `json:"last"`
}

// Get takes messages from a classic queue.
type Get struct {
	Count Count `json:"count"`
	// AckMode is ack_requeue_true, ack_requeue_false, reject_requeue_true or reject_requeue_false.
	AckMode string `json:"ackmode"`
	// Encoding is "auto" or "base64".
	Encoding string `json:"encoding"`
	Truncate Count  `json:"truncate,omitempty"`
}

// Count is a whole number, which RabbitMQ's own tools send as a string.
type Count int64

// UnmarshalJSON takes the number with or without quotes.
func (c *Count) UnmarshalJSON(data []byte) error {
	return json.Unmarshal(bytes.Trim(data, `"`), (*int64)(c))
}

// Message is a message that was taken or browsed.
type Message struct {
	// Offset and Time, the time of arrival, are given when browsing.
	Offset      int64      `json:"offset,omitempty"`
	Time        time.Time  `json:"time,omitzero"`
	Exchange    string     `json:"exchange"`
	RoutingKey  string     `json:"routing_key"`
	Redelivered bool       `json:"redelivered"`
	Properties  Properties `json:"properties"`
	// MessageCount is how many a Get left in the queue.
	MessageCount int64 `json:"message_count"`
	// PayloadBytes is the whole body's size, even if Payload is cut short.
	PayloadBytes    int64  `json:"payload_bytes"`
	Payload         string `json:"payload"`
	PayloadEncoding string `json:"payload_encoding"`
	Truncated       bool   `json:"truncated,omitempty"`
}

// Messages is one step of browsing. A search gives up after a while, so a step
// may be empty although End is false: go on from NextOffset.
type Messages struct {
	Messages   []Message `json:"messages"`
	NextOffset int64     `json:"next_offset"`
	End        bool      `json:"end"`
}
