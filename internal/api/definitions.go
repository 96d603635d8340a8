package api

// Definitions is RabbitMQ's file of everything that was declared. The file of
// one virtual host has no users, virtual hosts or permissions, and names no vhost.
type Definitions struct {
	RabbitVersion   string `json:"rabbit_version"`
	RabbitMQVersion string `json:"rabbitmq_version"`
	ProductName     string `json:"product_name"`
	ProductVersion  string `json:"product_version"`

	// Warnings say what the file cannot carry over.
	Warnings []string `json:"warnings,omitempty"`

	Users            []User               `json:"users,omitzero"`
	VHosts           []VHostDefinition    `json:"vhosts,omitzero"`
	Permissions      []Permission         `json:"permissions,omitzero"`
	TopicPermissions []TopicPermission    `json:"topic_permissions,omitzero"`
	Queues           []QueueDefinition    `json:"queues"`
	Exchanges        []ExchangeDefinition `json:"exchanges"`
	Bindings         []Binding            `json:"bindings"`

	GlobalParameters []GlobalParameter `json:"global_parameters,omitzero"`
	// Parameters include operator policies and the limits of virtual hosts.
	Parameters []Parameter `json:"parameters"`
	Policies   []Policy    `json:"policies"`
	// Metadata is in the file of one virtual host, if that has a default type of queue.
	Metadata *VHostSettings `json:"metadata,omitempty"`
}

// VHostDefinition is a virtual host. RabbitMQ's versions differ in where they put its settings.
type VHostDefinition struct {
	Name string `json:"name"`
	VHostSettings
	Metadata VHostSettings `json:"metadata"`
}

// QueueDefinition is a queue without its messages.
type QueueDefinition struct {
	Name  string `json:"name"`
	VHost string `json:"vhost,omitempty"`
	QueueSettings
}

// ExchangeDefinition is an exchange.
type ExchangeDefinition struct {
	Name  string `json:"name"`
	VHost string `json:"vhost,omitempty"`
	ExchangeSettings
}

// ImportReport says what an import did or, in a dry run, would do.
type ImportReport struct {
	DryRun           bool         `json:"dry_run"`
	Users            ImportCounts `json:"users"`
	VHosts           ImportCounts `json:"vhosts"`
	Permissions      ImportCounts `json:"permissions"`
	TopicPermissions ImportCounts `json:"topic_permissions"`
	Queues           ImportCounts `json:"queues"`
	Exchanges        ImportCounts `json:"exchanges"`
	Bindings         ImportCounts `json:"bindings"`
	Policies         ImportCounts `json:"policies"`
	Parameters       ImportCounts `json:"parameters"`
	// GuestDeleted says that the users of definitions_file have replaced the default one.
	GuestDeleted bool `json:"-"`
	// Unsupported lists what the file asks for and does not get.
	Unsupported []Unsupported `json:"unsupported"`

	// The rest is for ?apply. Changes are the first of ChangeCount, and Unapplied counts the differences that remain.
	Changes     []Change `json:"changes,omitempty"`
	ChangeCount int      `json:"change_count,omitempty"`
	Unapplied   int      `json:"unapplied,omitempty"`
}

// The actions of a Change.
const (
	ActionCreate = "create"
	ActionUpdate = "update"
	ActionDelete = "delete"
)

// Change is one step towards what a file says.
type Change struct {
	Action string `json:"action"`
	Kind   string `json:"kind"`
	VHost  string `json:"vhost,omitempty"`
	Name   string `json:"name"`
	Detail string `json:"detail,omitempty"`
}

// ImportCounts counts the entries of one kind by what became of them.
type ImportCounts struct {
	Created   int `json:"created"`
	Updated   int `json:"updated"`
	Unchanged int `json:"unchanged"`
	Skipped   int `json:"skipped"`
}

// Unsupported is an entry, or a part of one, that was left out.
type Unsupported struct {
	// Kind is a word such as "policy" or "exchange".
	Kind   string `json:"kind"`
	VHost  string `json:"vhost,omitempty"`
	Name   string `json:"name"`
	Reason string `json:"reason"`
	// Unsafe says that without it messages could be lost, or access be wider than the file says.
	Unsafe bool `json:"unsafe,omitempty"`
}
