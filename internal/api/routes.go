// Package api is the vocabulary of runnel's HTTP interface: its routes, its JSON
// and a client for the Unix socket. Where RabbitMQ's management API has a route,
// the path and the field names are RabbitMQ's.
package api

import (
	"net/url"
	"strings"
)

// Route is a path in which each {name} stands for one escaped segment.
type Route string

// The routes. A comment gives each method with what it sends and, after the arrow, gets.
const (
	RouteHealthz Route = "/healthz" // GET → text

	RouteStatus      Route = "/api/status"                 // GET → Status
	RouteOverview    Route = "/api/overview"               // GET → Overview
	RouteWhoami      Route = "/api/whoami"                 // GET → Whoami
	RouteClusterName Route = "/api/cluster-name"           // GET → {"name"}; PUT {"name"}
	RouteNodes       Route = "/api/nodes"                  // GET → []Node
	RouteNode        Route = "/api/nodes/{node}"           // GET → Node
	RouteAliveness   Route = "/api/aliveness-test/{vhost}" // GET → {"status"}

	RouteQueues        Route = "/api/queues"                          // GET → []Queue
	RouteQueuesIn      Route = "/api/queues/{vhost}"                  // GET → []Queue
	RouteQueue         Route = "/api/queues/{vhost}/{queue}"          // GET → Queue; PUT QueueSettings; DELETE ?if-empty ?if-unused
	RouteQueuePause    Route = "/api/queues/{vhost}/{queue}/pause"    // PUT
	RouteQueueResume   Route = "/api/queues/{vhost}/{queue}/resume"   // PUT
	RouteQueueContents Route = "/api/queues/{vhost}/{queue}/contents" // DELETE
	RouteQueueBindings Route = "/api/queues/{vhost}/{queue}/bindings" // GET → []Binding
	RouteQueueGet      Route = "/api/queues/{vhost}/{queue}/get"      // POST Get → []Message
	// RouteMessages takes offset, time, filter, match, unfiltered, count and truncate in its query.
	RouteMessages        Route = "/api/queues/{vhost}/{queue}/messages"             // GET → Messages
	RouteRetention       Route = "/api/queues/{vhost}/{queue}/retention"            // GET → Retention; PATCH RetentionChange → Retention
	RouteStreamBookmarks Route = "/api/queues/{vhost}/{queue}/bookmarks"            // GET → []Bookmark
	RouteBookmark        Route = "/api/queues/{vhost}/{queue}/bookmarks/{bookmark}" // GET → Bookmark; PUT BookmarkSettings → Bookmark; DELETE
	RouteBookmarks       Route = "/api/bookmarks"                                   // GET → []Bookmark
	RouteBookmarksIn     Route = "/api/bookmarks/{vhost}"                           // GET → []Bookmark

	RouteExchanges    Route = "/api/exchanges"                                         // GET → []Exchange
	RouteExchangesIn  Route = "/api/exchanges/{vhost}"                                 // GET → []Exchange
	RouteExchange     Route = "/api/exchanges/{vhost}/{exchange}"                      // GET → Exchange; PUT ExchangeSettings; DELETE ?if-unused
	RoutePublish      Route = "/api/exchanges/{vhost}/{exchange}/publish"              // POST Publish → Published
	RouteBindingsFrom Route = "/api/exchanges/{vhost}/{exchange}/bindings/source"      // GET → []Binding
	RouteBindingsTo   Route = "/api/exchanges/{vhost}/{exchange}/bindings/destination" // GET → []Binding

	// RouteIngest takes a message as it is, or JSON lines.
	RouteIngest Route = "/api/publish/{vhost}/{exchange}/{key}" // POST ?lines ?mandatory → Ingested

	RouteBindings   Route = "/api/bindings"         // GET → []Binding
	RouteBindingsIn Route = "/api/bindings/{vhost}" // GET → []Binding
	// In these two, kind is q for a queue or e for an exchange, and key is a PropertiesKey.
	RouteBindingsBetween Route = "/api/bindings/{vhost}/e/{exchange}/{kind}/{destination}"       // GET → []Binding; POST BindingSettings
	RouteBinding         Route = "/api/bindings/{vhost}/e/{exchange}/{kind}/{destination}/{key}" // GET → Binding; DELETE

	RouteConnections        Route = "/api/connections"                       // GET → []Connection
	RouteConnection         Route = "/api/connections/{connection}"          // GET → Connection; DELETE ?reason
	RouteConnectionChannels Route = "/api/connections/{connection}/channels" // GET → []Channel
	RouteUserConnections    Route = "/api/connections/username/{user}"       // GET → []Connection; DELETE ?reason
	RouteChannels           Route = "/api/channels"                          // GET → []Channel
	RouteChannel            Route = "/api/channels/{channel}"                // GET → Channel
	RouteConsumers          Route = "/api/consumers"                         // GET → []Consumer
	RouteConsumersIn        Route = "/api/consumers/{vhost}"                 // GET → []Consumer

	RouteVHosts           Route = "/api/vhosts"                     // GET → []VHost
	RouteVHost            Route = "/api/vhosts/{vhost}"             // GET → VHost; PUT VHostSettings; DELETE
	RouteVHostPermissions Route = "/api/vhosts/{vhost}/permissions" // GET → []Permission
	RouteVHostConnections Route = "/api/vhosts/{vhost}/connections" // GET → []Connection
	RouteVHostChannels    Route = "/api/vhosts/{vhost}/channels"    // GET → []Channel

	RouteUsers           Route = "/api/users"                      // GET → []User
	RouteUser            Route = "/api/users/{user}"               // GET → User; PUT UserSettings; DELETE
	RouteUserPermissions Route = "/api/users/{user}/permissions"   // GET → []Permission
	RoutePermissions     Route = "/api/permissions"                // GET → []Permission
	RoutePermission      Route = "/api/permissions/{vhost}/{user}" // GET → Permission; PUT Permission; DELETE

	RouteTopicPermissions      Route = "/api/topic-permissions"                       // GET → []TopicPermission
	RouteUserTopicPermissions  Route = "/api/users/{user}/topic-permissions"          // GET → []TopicPermission
	RouteVHostTopicPermissions Route = "/api/vhosts/{vhost}/topic-permissions"        // GET → []TopicPermission
	RouteTopicPermissionsOf    Route = "/api/topic-permissions/{vhost}/{user}"        // GET → []TopicPermission; PUT TopicPermission; DELETE
	RouteTopicPermission       Route = "/api/topic-permissions/{vhost}/{user}/{name}" // the same, for the exchange of that name

	RouteDefinitions   Route = "/api/definitions"         // GET → Definitions; POST Definitions ?dry-run ?strict ?force ?apply ?prune ?delete-messages → ImportReport
	RouteDefinitionsIn Route = "/api/definitions/{vhost}" // the same, for one virtual host

	// These two are served only on the Unix socket.
	RoutePromote Route = "/api/promote" // POST ?force → Replication
	RouteBackup  Route = "/api/backup"  // GET → an archive of any size
)

// DefaultExchange stands, in a path, for the exchange with no name.
const DefaultExchange = "amq.default"

// Path puts names in the place of the route's {names}, in order.
func (r Route) Path(names ...string) string {
	segments := strings.Split(string(r), "/")
	for i, segment := range segments {
		if strings.HasPrefix(segment, "{") {
			segments[i], names = escapeSegment(names[0]), names[1:]
		}
	}
	return strings.Join(segments, "/")
}

func escapeSegment(name string) string {
	if name == "." || name == ".." {
		return strings.Repeat("%2E", len(name))
	}
	return url.PathEscape(name)
}
