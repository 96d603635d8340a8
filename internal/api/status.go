package api

import "time"

// Status is what a node says of itself. A follower has no disk, totals or uplinks to show.
type Status struct {
	Version       string    `json:"version"`
	Node          string    `json:"node"`
	Time          time.Time `json:"time"`
	UptimeSeconds int64     `json:"uptime_seconds"`
	DataDir       string    `json:"data_dir"`
	// Healthy is what /healthz says, and Problem why it is false.
	Healthy     bool       `json:"healthy"`
	Problem     string     `json:"problem,omitempty"`
	MemoryBytes int64      `json:"memory_bytes"`
	Limits      Limits     `json:"limits"`
	Runtime     Runtime    `json:"runtime"`
	Listeners   []Listener `json:"listeners"`
	Disk        Disk       `json:"disk,omitzero"`
	Alarms      []Alarm    `json:"alarms"`
	Damage      []Damage   `json:"damage"`
	Totals      Totals     `json:"totals"`
	// MQTT is nil until a client has used it.
	MQTT        *MQTT        `json:"mqtt,omitempty"`
	Uplinks     []Uplink     `json:"uplinks"`
	Replication *Replication `json:"replication,omitempty"`
}

// Limits are those in force of the ones that follow the memory, named as in the config.
type Limits struct {
	Memory           int64 `json:"memory"`
	MaxMessageSize   int64 `json:"max_message_size"`
	MaxIncomingBytes int64 `json:"max_incoming_bytes"`
	MaxConnections   int   `json:"max_connections"`
	MaxConsumers     int   `json:"max_consumers"`
	MaxQueues        int   `json:"max_queues"`
	MaxExchanges     int   `json:"max_exchanges"`
	MaxBindings      int   `json:"max_bindings"`
	MaxUsers         int   `json:"max_users"`
	MaxVHosts        int   `json:"max_vhosts"`
}

// Listener is an open port. Its protocol is amqp, amqp/ssl, mqtt, mqtt/ssl, ws, wss, http or https.
type Listener struct {
	Node      string `json:"node"`
	Protocol  string `json:"protocol"`
	IPAddress string `json:"ip_address"`
	Port      int    `json:"port"`
}

// Disk describes the data folder and its file system.
type Disk struct {
	UsedBytes    int64 `json:"used_bytes"`
	FreeBytes    int64 `json:"free_bytes"`
	TotalBytes   int64 `json:"total_bytes"`
	ReserveBytes int64 `json:"reserve_bytes"`
	// BudgetBytes is 0 if there is no budget.
	BudgetBytes int64 `json:"budget_bytes"`
}

// Alarm is a reason for which publishers are blocked.
type Alarm struct {
	Reason string    `json:"reason"`
	Since  time.Time `json:"since,omitzero"`
}

// Damage is what has been found wrong since the start, in one queue's files or,
// without a Queue, elsewhere.
type Damage struct {
	VHost  string `json:"vhost"`
	Queue  string `json:"queue"`
	Count  int64  `json:"count"`
	Detail string `json:"detail"`
}

// Totals adds up all that the caller may see.
type Totals struct {
	ObjectTotals
	MessageCounts
	// Streams are among the queues.
	Streams int `json:"streams"`
	// These count since the start.
	Published      int64 `json:"published"`
	PublishedBytes int64 `json:"published_bytes"`
	Delivered      int64 `json:"delivered"`
	DeliveredBytes int64 `json:"delivered_bytes"`
	Acknowledged   int64 `json:"acknowledged"`
	// DroppedUnread counts messages that retention took before a bookmark had passed them.
	DroppedUnread int64 `json:"dropped_unread"`
	// UplinkLoops counts messages that were not stored, since a loop of uplinks had brought them again.
	UplinkLoops int64 `json:"uplink_loops"`
	// These count the dead letters that were dropped as loops, or for want of a route.
	LoopedDeadLetters     int64 `json:"looped_dead_letters"`
	UnroutableDeadLetters int64 `json:"unroutable_dead_letters"`
}

// Uplink is the state of one [[forward]].
type Uplink struct {
	Name  string `json:"name"`
	VHost string `json:"vhost"`
	Queue string `json:"queue"`
	// Direction is "push", or "pull" if Queue is the far side's.
	Direction string `json:"direction"`
	// Shovel says that it was made at run time, and is not in the config.
	Shovel bool `json:"shovel"`
	// URL is the one in use, or being tried. It has no password.
	URL string `json:"url"`
	// Protocol is "batches", "amqp" or "mqtt", as of the last login.
	Protocol string `json:"protocol,omitempty"`
	State    string `json:"state"`
	// Since is when State began.
	Since time.Time `json:"since,omitzero"`
	// Errors counts failed connections and refused messages.
	Errors int64 `json:"errors"`
	// Lag is how many messages the far side has yet to confirm.
	Lag int64 `json:"lag"`
	// With LiveFirst, Lag is the sum of these two.
	LiveFirst  bool  `json:"live_first"`
	LiveLag    int64 `json:"live_lag"`
	BacklogLag int64 `json:"backlog_lag"`
	// SentBytes and ReceivedBytes are all that has crossed its sockets.
	SentBytes      int64     `json:"sent_bytes"`
	ReceivedBytes  int64     `json:"received_bytes"`
	DeadLettered   int64     `json:"dead_lettered"`
	InFlight       int64     `json:"in_flight"`
	Forwarded      int64     `json:"forwarded"`
	ForwardedBytes int64     `json:"forwarded_bytes"`
	LastSuccess    time.Time `json:"last_success,omitzero"`
	LastError      string    `json:"last_error,omitempty"`
	LastErrorAt    time.Time `json:"last_error_at,omitzero"`
}

// The roles of a node that replicates.
const (
	RoleLeader   = "leader"
	RoleFollower = "follower"
)

// Replication is a node's place in its cluster.
type Replication struct {
	Name  string `json:"name"`
	Role  string `json:"role"`
	Epoch uint64 `json:"epoch"`
	// Leader is empty while there is none.
	Leader string `json:"leader"`
	// InSync says that this node has every confirmed message.
	InSync bool `json:"in_sync"`
	// LagBytes and LastError are a follower's own.
	LagBytes  int64      `json:"lag_bytes"`
	LastError string     `json:"last_error,omitempty"`
	MinCopies int        `json:"min_copies"`
	Followers []Follower `json:"followers"`
}

// Follower is a follower as its leader sees it.
type Follower struct {
	Name     string `json:"name"`
	Address  string `json:"address"`
	State    string `json:"state"`
	InSync   bool   `json:"in_sync"`
	LagBytes int64  `json:"lag_bytes"`
	// LagSeconds is how long the oldest change that it lacks has waited.
	LagSeconds float64 `json:"lag_seconds"`
}

// Overview is RabbitMQ's summary.
type Overview struct {
	ProductName       string         `json:"product_name"`
	ProductVersion    string         `json:"product_version"`
	ManagementVersion string         `json:"management_version"`
	RabbitMQVersion   string         `json:"rabbitmq_version"`
	ClusterName       string         `json:"cluster_name"`
	Node              string         `json:"node"`
	RatesMode         string         `json:"rates_mode"`
	ExchangeTypes     []ExchangeType `json:"exchange_types"`
	MessageStats      MessageStats   `json:"message_stats"`
	QueueTotals       MessageCounts  `json:"queue_totals"`
	ObjectTotals      ObjectTotals   `json:"object_totals"`
	Listeners         []Listener     `json:"listeners"`
}

// ExchangeType is a way of routing.
type ExchangeType struct {
	Name    string `json:"name"`
	Enabled bool   `json:"enabled"`
}

// ObjectTotals counts what exists.
type ObjectTotals struct {
	Connections int `json:"connections"`
	Channels    int `json:"channels"`
	Consumers   int `json:"consumers"`
	Queues      int `json:"queues"`
	Exchanges   int `json:"exchanges"`
}

// Runtime shows a leak long before the resident size does.
type Runtime struct {
	Goroutines int64 `json:"goroutines"`
	// LiveHeapBytes is what the last garbage collection found in use, and 0 before the first.
	LiveHeapBytes int64 `json:"live_heap_bytes"`
}
