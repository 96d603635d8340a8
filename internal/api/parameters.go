package api

// The routes of parameters. A shovel is a parameter of the component "shovel".
const (
	RouteParameters       Route = "/api/parameters"                            // GET → []Parameter
	RouteParametersOf     Route = "/api/parameters/{component}"                // GET → []Parameter
	RouteParametersIn     Route = "/api/parameters/{component}/{vhost}"        // GET → []Parameter
	RouteParameter        Route = "/api/parameters/{component}/{vhost}/{name}" // GET → Parameter; PUT {"value"}; DELETE
	RouteGlobalParameters Route = "/api/global-parameters"                     // GET → []GlobalParameter
	RouteGlobalParameter  Route = "/api/global-parameters/{name}"              // GET → GlobalParameter; PUT {"value"}; DELETE

	RouteShovels       Route = "/api/shovels"                              // GET → []Shovel
	RouteShovelsIn     Route = "/api/shovels/{vhost}"                      // GET → []Shovel
	RouteShovel        Route = "/api/shovels/vhost/{vhost}/{name}"         // GET → Shovel; DELETE
	RouteShovelRestart Route = "/api/shovels/vhost/{vhost}/{name}/restart" // DELETE
)

// Shovel is what a shovel is doing. It holds no login.
type Shovel struct {
	Name  string `json:"name"`
	VHost string `json:"vhost"`
	Node  string `json:"node"`
	Type  string `json:"type"`
	// State is "starting", "running" or "terminated", since Timestamp. Reason says why no messages move.
	State         string `json:"state"`
	BlockedStatus string `json:"blocked_status,omitempty"`
	Timestamp     string `json:"timestamp"`
	Reason        string `json:"reason,omitempty"`
	// Link is its name among the uplinks.
	Link      string `json:"link"`
	Forwarded int64  `json:"forwarded"`
	// Ignored names the settings that it runs without.
	Ignored []string `json:"ignored,omitempty"`

	SourceURI      string  `json:"src_uri"`
	SourceProtocol string  `json:"src_protocol"`
	SourceQueue    string  `json:"src_queue,omitempty"`
	SourceExchange *string `json:"src_exchange,omitempty"`
	SourceKey      *string `json:"src_exchange_key,omitempty"`

	DestinationURI      string  `json:"dest_uri"`
	DestinationProtocol string  `json:"dest_protocol"`
	DestinationQueue    string  `json:"dest_queue,omitempty"`
	DestinationExchange *string `json:"dest_exchange,omitempty"`
	DestinationKey      *string `json:"dest_exchange_key,omitempty"`
}
