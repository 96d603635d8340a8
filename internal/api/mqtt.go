package api

import (
	"crypto/sha256"
	"fmt"
	"strings"
	"time"
)

// The routes for what MQTT keeps. Its connections are among all others.
const (
	RouteSessions   Route = "/api/mqtt/sessions"                  // GET → []Session
	RouteSessionsIn Route = "/api/mqtt/sessions/{vhost}"          // GET → []Session
	RouteSession    Route = "/api/mqtt/sessions/{vhost}/{client}" // GET → Session; DELETE

	RouteRetainedIn Route = "/api/mqtt/retained/{vhost}"         // GET ?filter ?count ?after → RetainedPage
	RouteRetained   Route = "/api/mqtt/retained/{vhost}/{topic}" // GET → Retained; DELETE
)

// MaxRetainedPage is the most that RouteRetainedIn gives at once.
const MaxRetainedPage = 1000

const maxShownClientID = 256

// ShownClientID cuts a long ID short, and adds a digest, so that it fits a table or
// a URL and still names one session.
func ShownClientID(id string) string {
	if len(id) <= maxShownClientID {
		return id
	}
	digest := sha256.Sum256([]byte(id))
	return fmt.Sprintf("%s...%x", strings.ToValidUTF8(id[:maxShownClientID], ""), digest[:16])
}

// MQTT adds up the sessions that the caller may see. The rest is for those who see everything.
type MQTT struct {
	Sessions      int `json:"sessions"`
	Connected     int `json:"connected"`
	Subscriptions int `json:"subscriptions"`
	// Backlog counts a message once for each session, or shared subscription, that waits for it.
	Backlog int64 `json:"backlog"`

	Retained  int64     `json:"retained"`
	DiskBytes int64     `json:"disk_bytes"`
	Dropped   MQTTDrops `json:"dropped"`
}

// MQTTDrops counts the deliveries that were not made since the start, by cause.
type MQTTDrops struct {
	Slow      int64 `json:"slow"`
	Expired   int64 `json:"expired"`
	TooLarge  int64 `json:"too_large"`
	Forbidden int64 `json:"forbidden"`
	DiskFull  int64 `json:"disk_full"`
}

// Session is an MQTT session, with or without its client.
type Session struct {
	VHost    string `json:"vhost"`
	ClientID string `json:"client_id"`
	User     string `json:"user"`
	// Connection is the name of its client's, if that is Connected. Otherwise it has been absent for AbsentSeconds.
	Connected     bool   `json:"connected"`
	Connection    string `json:"connection,omitempty"`
	AbsentSeconds int64  `json:"absent_seconds"`
	// ExpirySeconds is how long it outlives a connection, or nil for no end.
	ExpirySeconds *int64 `json:"expiry_seconds"`

	// Backlog waits to be sent, and InFlight to be acknowledged. BacklogBytes is an estimate.
	Backlog      int64 `json:"backlog"`
	BacklogBytes int64 `json:"backlog_bytes"`
	InFlight     int   `json:"in_flight"`
	Dropped      int64 `json:"dropped"`
	// In a list, Subscriptions has only the first few of SubscriptionCount.
	SubscriptionCount int            `json:"subscription_count"`
	Subscriptions     []Subscription `json:"subscriptions"`
}

// Subscription is one filter of a session.
type Subscription struct {
	Filter string `json:"filter"`
	QoS    byte   `json:"qos"`
	// SharedBacklog waits for any member of a shared subscription.
	SharedBacklog int64 `json:"shared_backlog,omitempty"`
}

// Retained is a topic's retained message.
type Retained struct {
	VHost      string     `json:"vhost"`
	Topic      string     `json:"topic"`
	QoS        byte       `json:"qos"`
	Time       time.Time  `json:"time,omitzero"`
	Properties Properties `json:"properties"`
	// Payload has only the start of PayloadBytes if it is Truncated.
	PayloadBytes    int64  `json:"payload_bytes"`
	Payload         string `json:"payload"`
	PayloadEncoding string `json:"payload_encoding"`
	Truncated       bool   `json:"truncated,omitempty"`
}

// RetainedPage is some retained messages, oldest first. Unless it is the End, the next starts After it.
type RetainedPage struct {
	Messages []Retained `json:"messages"`
	After    int64      `json:"after"`
	End      bool       `json:"end"`
}
