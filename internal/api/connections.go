package api

// Connection is a client of any protocol. Its name is "PEER -> LOCAL".
type Connection struct {
	Name string `json:"name"`
	// UserProvidedName is the client property connection_name.
	UserProvidedName string `json:"user_provided_name,omitempty"`
	// ClientID is an MQTT client's.
	ClientID string `json:"client_id,omitempty"`
	Node     string `json:"node"`
	VHost    string `json:"vhost"`
	User     string `json:"user"`
	// State is "running" or "blocked".
	State            string `json:"state"`
	Type             string `json:"type"`
	Protocol         string `json:"protocol"`
	AuthMechanism    string `json:"auth_mechanism"`
	Host             string `json:"host"`
	Port             int    `json:"port"`
	PeerHost         string `json:"peer_host"`
	PeerPort         int    `json:"peer_port"`
	SSL              bool   `json:"ssl"`
	WebSocket        bool   `json:"websocket"`
	Channels         int    `json:"channels"`
	ChannelMax       int    `json:"channel_max"`
	FrameMax         int    `json:"frame_max"`
	HeartbeatSeconds int    `json:"timeout"`
	// ConnectedAt is in milliseconds since the Unix epoch.
	ConnectedAt      int64 `json:"connected_at"`
	ClientProperties Table `json:"client_properties"`
	RecvOct          int64 `json:"recv_oct"`
	RecvOctDetails   Rate  `json:"recv_oct_details"`
	SendOct          int64 `json:"send_oct"`
	SendOctDetails   Rate  `json:"send_oct_details"`
}

// Channel is a channel of a connection. Its name is "CONNECTION (NUMBER)".
type Channel struct {
	Name                   string            `json:"name"`
	Number                 int               `json:"number"`
	Node                   string            `json:"node"`
	VHost                  string            `json:"vhost"`
	User                   string            `json:"user"`
	State                  string            `json:"state"`
	ConnectionDetails      ConnectionDetails `json:"connection_details"`
	Confirm                bool              `json:"confirm"`
	Transactional          bool              `json:"transactional"`
	ConsumerCount          int               `json:"consumer_count"`
	PrefetchCount          int               `json:"prefetch_count"`
	GlobalPrefetchCount    int               `json:"global_prefetch_count"`
	MessagesUnacknowledged int64             `json:"messages_unacknowledged"`
	MessagesUnconfirmed    int64             `json:"messages_unconfirmed"`
}

// ConnectionDetails names a channel's connection.
type ConnectionDetails struct {
	Name     string `json:"name"`
	PeerHost string `json:"peer_host"`
	PeerPort int    `json:"peer_port"`
}

// Consumer is a client's subscription.
type Consumer struct {
	ConsumerTag    string         `json:"consumer_tag"`
	Queue          QueueName      `json:"queue"`
	ChannelDetails ChannelDetails `json:"channel_details"`
	AckRequired    bool           `json:"ack_required"`
	Exclusive      bool           `json:"exclusive"`
	PrefetchCount  int            `json:"prefetch_count"`
	// TimeoutMillis is how long a delivery may stay unacknowledged, or 0 for ever.
	TimeoutMillis int64 `json:"consumer_timeout"`
	// Active is false for one that waits behind a single active consumer.
	Active         bool   `json:"active"`
	ActivityStatus string `json:"activity_status"`
	Arguments      Table  `json:"arguments"`
	Unacknowledged int64  `json:"messages_unacknowledged"`
	Waiting
	Stream *ConsumerPosition `json:"stream,omitempty"`
}

// ConsumerPosition is where a consumer reads in a stream.
type ConsumerPosition struct {
	// Offset is that of the next message for it, and Lag how many lie from there on.
	Offset int64 `json:"offset"`
	Lag    int64 `json:"lag"`
	// Tracked says that its tag names a bookmark.
	Tracked bool `json:"tracked"`
}

// QueueName names a queue in its virtual host.
type QueueName struct {
	Name  string `json:"name"`
	VHost string `json:"vhost"`
}

// ChannelDetails names a consumer's channel.
type ChannelDetails struct {
	Name           string `json:"name"`
	Number         int    `json:"number"`
	ConnectionName string `json:"connection_name"`
	Node           string `json:"node"`
	User           string `json:"user"`
	PeerHost       string `json:"peer_host"`
	PeerPort       int    `json:"peer_port"`
}
