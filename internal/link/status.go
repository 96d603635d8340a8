package link

import "time"

// State is what an uplink is doing. The values appear in the API and in metrics.
type State string

const (
	// Waiting means that its queue is not declared, or cannot be read.
	Waiting State = "waiting"
	// Connecting means that an attempt is under way, and has yet to get a message through.
	Connecting State = "connecting"
	// Running means that it is connected, and sends what there is.
	Running State = "running"
	// Blocked means that the far side has told publishers to wait.
	Blocked State = "blocked"
	// Held means that the far side refuses a message, behind which the rest wait.
	Held State = "held"
	// Down means that the link failed, and is being tried again.
	Down State = "down"
)

// Status is a snapshot of one uplink. Its totals count from when the uplink started.
type Status struct {
	Name, VHost, Queue string
	// Direction is as in the config. Shovel says that the link was made at run time.
	Direction string
	Shovel    bool
	// URL is the one in use, or being tried. It has no password.
	URL string
	// Protocol is "batches", "amqp" or "mqtt", as of the last login.
	Protocol string
	State    State
	// Since is when State began.
	Since time.Time
	// LastError stays after a recovery. Unless State is Running or Connecting, it is the reason for State.
	LastError   string
	LastErrorAt time.Time
	// LastSuccess is the time of the last confirm, or zero.
	LastSuccess time.Time
	// Lag is how many of the queue's messages are not yet confirmed or filtered
	// out, and InFlight how many of those have been sent.
	Lag, InFlight int64
	// With LiveFirst, Lag is the sum of LiveLag and BacklogLag.
	LiveFirst           bool
	LiveLag, BacklogLag int64
	// SentBytes and ReceivedBytes are all that has crossed its sockets, with TLS and failed logins.
	SentBytes, ReceivedBytes int64
	// DeadLettered counts the refused messages that went to its dead-letter queue.
	DeadLettered int64
	// Forwarded counts confirmed messages, and ForwardedBytes their bodies.
	Forwarded, ForwardedBytes int64
	// Errors counts failed connections and refused messages.
	Errors int64
}
