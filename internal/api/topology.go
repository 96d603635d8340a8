package api

// QueueSettings declares a queue. Type, if given, stands for the argument x-queue-type.
type QueueSettings struct {
	Type string `json:"type,omitempty"`
	// Durable, if left out, is true only for a stream or a quorum queue.
	Durable    *bool `json:"durable,omitempty"`
	AutoDelete bool  `json:"auto_delete"`
	Arguments  Table `json:"arguments"`
}

// Queue is a classic queue, a quorum queue or a stream.
type Queue struct {
	Name       string `json:"name"`
	VHost      string `json:"vhost"`
	Type       string `json:"type"`
	Durable    bool   `json:"durable"`
	AutoDelete bool   `json:"auto_delete"`
	Exclusive  bool   `json:"exclusive"`
	Arguments  Table  `json:"arguments"`
	Node       string `json:"node"`
	AppliedPolicies
	// State is "running", "paused", or "down" with the cause in Problem.
	State   string `json:"state"`
	Problem string `json:"problem,omitempty"`
	MessageCounts
	Trends
	DiskBytes    int64        `json:"disk_bytes"`
	Consumers    int          `json:"consumers"`
	MessageStats MessageStats `json:"message_stats"`
	Stream       *Stream      `json:"stream,omitempty"`
	// DeadLettersHeld is why its dead letters are not moving.
	DeadLettersHeld string `json:"dead_letters_held,omitempty"`
	// These are given only when one queue is asked for.
	Settings        []Setting  `json:"settings,omitzero"`
	ConsumerDetails []Consumer `json:"consumer_details,omitzero"`
}

// ExchangeSettings declares an exchange.
type ExchangeSettings struct {
	Type       string `json:"type"`
	Durable    bool   `json:"durable"`
	AutoDelete bool   `json:"auto_delete"`
	Internal   bool   `json:"internal"`
	Arguments  Table  `json:"arguments"`
}

// Exchange routes messages.
type Exchange struct {
	Name       string `json:"name"`
	VHost      string `json:"vhost"`
	Type       string `json:"type"`
	Durable    bool   `json:"durable"`
	AutoDelete bool   `json:"auto_delete"`
	Internal   bool   `json:"internal"`
	Arguments  Table  `json:"arguments"`
	AppliedPolicies
	// Delayed is what a delayed exchange holds, and DelayedHeld why some that are due cannot leave.
	Delayed     *int64 `json:"messages_delayed,omitempty"`
	DelayedHeld string `json:"delayed_held,omitempty"`
}

// BindingSettings is what a binding has besides its ends.
type BindingSettings struct {
	RoutingKey string `json:"routing_key"`
	Arguments  Table  `json:"arguments"`
}

// Binding leads from an exchange to a "queue" or an "exchange".
type Binding struct {
	Source          string `json:"source"`
	VHost           string `json:"vhost,omitempty"`
	Destination     string `json:"destination"`
	DestinationType string `json:"destination_type"`
	RoutingKey      string `json:"routing_key"`
	Arguments       Table  `json:"arguments"`
	// PropertiesKey tells it from the other bindings between its ends.
	PropertiesKey string `json:"properties_key,omitempty"`
}
