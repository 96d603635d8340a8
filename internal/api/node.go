package api

// The routes that monitoring tools ask for. Each takes GET.
const (
	RouteNodeMemory Route = "/api/nodes/{node}/memory" // → NodeMemory

	// RouteHealthChecks is followed by the name of a check, and its values.
	RouteHealthChecks  Route = "/api/health/checks/"           // → Check
	RouteOldNodeCheck  Route = "/api/healthchecks/node"        // → Check
	RouteFeatureFlags  Route = "/api/feature-flags"            // → []
	RouteDeprecated    Route = "/api/deprecated-features"      // → []DeprecatedFeature
	RouteDeprecatedUse Route = "/api/deprecated-features/used" // → []DeprecatedFeature

	RouteFederationLinks   Route = "/api/federation-links"         // → []
	RouteFederationLinksIn Route = "/api/federation-links/{vhost}" // → []
)

// Node is the process, as RabbitMQ's monitoring tools ask for it.
type Node struct {
	Name         string `json:"name"`
	Type         string `json:"type"`
	Running      bool   `json:"running"`
	BeingDrained bool   `json:"being_drained"`
	OSPid        string `json:"os_pid"`
	UptimeMillis int64  `json:"uptime"`
	Processors   int    `json:"processors"`
	// RunQueue counts the goroutines that wait for a processor.
	RunQueue int64 `json:"run_queue"`
	// ErlangProcesses is how many it may run, which rabbitmqadmin insists on knowing: none.
	ErlangProcesses int      `json:"proc_total"`
	Collections     int64    `json:"gc_num"`
	CollectedBytes  int64    `json:"gc_bytes_reclaimed"`
	Descriptors     int      `json:"fd_used,omitempty"`
	MaxDescriptors  int64    `json:"fd_total"`
	Connections     int      `json:"sockets_used"`
	MaxConnections  int      `json:"sockets_total"`
	MemUsed         int64    `json:"mem_used"`
	MemLimit        int64    `json:"mem_limit"`
	MemAlarm        bool     `json:"mem_alarm"`
	DiskFree        int64    `json:"disk_free"`
	DiskFreeLimit   int64    `json:"disk_free_limit"`
	DiskFreeAlarm   bool     `json:"disk_free_alarm"`
	RatesMode       string   `json:"rates_mode"`
	Plugins         []string `json:"enabled_plugins"`
	Partitions      []string `json:"partitions"`
}

// NodeMemory has the totals of RabbitMQ's report, whose other fields are parts of Erlang.
type NodeMemory struct {
	Memory struct {
		Strategy string `json:"strategy"`
		Total    struct {
			Resident  int64 `json:"rss"`
			Allocated int64 `json:"allocated"`
		} `json:"total"`
	} `json:"memory"`
}

// Check is the outcome of a health check. Its Status is "ok", or "failed" with a Reason.
type Check struct {
	Status string          `json:"status"`
	Reason string          `json:"reason,omitempty"`
	Alarms []ResourceAlarm `json:"alarms,omitempty"`
	// These are for the checks of listeners: what was asked for and found, and what there is.
	Port      int      `json:"port,omitempty"`
	Ports     []int    `json:"ports,omitempty"`
	Protocols []string `json:"protocols,omitempty"`
}

// ResourceAlarm says what a node is short of: "disk", or "replication" for copies.
type ResourceAlarm struct {
	Node     string `json:"node"`
	Resource string `json:"resource"`
}

// DeprecatedFeature is something that works here, and that RabbitMQ means to remove.
type DeprecatedFeature struct {
	Name        string `json:"name"`
	Description string `json:"desc"`
	Phase       string `json:"deprecation_phase"`
	URL         string `json:"doc_url"`
	ProvidedBy  string `json:"provided_by"`
}
