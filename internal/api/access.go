package api

// VHostSettings makes or changes a virtual host.
type VHostSettings struct {
	Description      string `json:"description"`
	Tags             Tags   `json:"tags"`
	DefaultQueueType string `json:"default_queue_type,omitempty"`
}

// VHost is a virtual host.
type VHost struct {
	Name string `json:"name"`
	VHostSettings
	MessageCounts
	// Tracing is always false, and ClusterState has the one node that serves it.
	Tracing      bool              `json:"tracing"`
	ClusterState map[string]string `json:"cluster_state"`
}

// UserSettings makes or changes a user. What is left out stays as it is; an
// empty password or hash means that no password is accepted.
type UserSettings struct {
	Password         *string `json:"password,omitempty"`
	PasswordHash     *string `json:"password_hash,omitempty"`
	HashingAlgorithm string  `json:"hashing_algorithm,omitempty"`
	Tags             Tags    `json:"tags,omitzero"`
}

// User is somebody who may log in.
type User struct {
	Name             string      `json:"name"`
	PasswordHash     string      `json:"password_hash"`
	HashingAlgorithm string      `json:"hashing_algorithm"`
	Tags             Tags        `json:"tags"`
	Limits           NamedLimits `json:"limits,omitempty"`
}

// Whoami is the caller.
type Whoami struct {
	Name string `json:"name"`
	Tags Tags   `json:"tags"`
}

// Permission holds the patterns of the names that a user may use in a virtual host.
type Permission struct {
	User      string `json:"user"`
	VHost     string `json:"vhost"`
	Configure string `json:"configure"`
	Write     string `json:"write"`
	Read      string `json:"read"`
}

// TopicPermission holds the patterns of the routing keys that a user may use on a topic exchange.
type TopicPermission struct {
	User     string `json:"user"`
	VHost    string `json:"vhost"`
	Exchange string `json:"exchange"`
	Write    string `json:"write"`
	Read     string `json:"read"`
}
