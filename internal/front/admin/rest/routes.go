// Package rest has the handlers of the management API. A new route is a path in package api,
// a line in [Routes], and a handler in the file for its subject.
package rest

import (
	"slices"

	"runnel/internal/api"
	"runnel/internal/front/admin/web"
)

// Routes returns the API, in the order in which its routes are tried.
func Routes() []web.Route {
	users := new(userChanges)
	return slices.Concat(healthRoutes(), featureRoutes(), parameterRoutes(), []web.Route{
		web.On("GET", api.RouteStatus, web.Viewer|web.OnFollower, getStatus),
		web.On("GET", api.RouteWhoami, web.Viewer|web.OnFollower, whoami),
		web.On("GET", api.RouteClusterName, web.Viewer|web.OnFollower, clusterName),
		web.On("GET", api.RouteOverview, web.Viewer, getOverview),
		web.On("GET", api.RouteNodes, web.Monitor, listNodes),
		web.On("GET", api.RouteNode, web.Monitor, getNode),
		web.On("GET", api.RouteNodeMemory, web.Monitor, getNodeMemory),

		web.On("GET", api.RouteQueues, web.Viewer, listQueues),
		web.On("GET", api.RouteQueuesIn, web.Viewer, listQueues),
		web.On("GET", api.RouteQueue, web.Viewer, asRabbitMQ(getQueue)),
		web.On("PUT", api.RouteQueue, web.Operator, putQueue),
		web.On("DELETE", api.RouteQueue, web.Operator, deleteQueue),
		web.On("DELETE", api.RouteQueueContents, web.Operator, purgeQueue),
		web.On("PUT", api.RouteQueuePause, web.Operator, setPaused(true)),
		web.On("PUT", api.RouteQueueResume, web.Operator, setPaused(false)),
		web.On("POST", api.RouteQueueGet, web.Operator, getMessages),
		web.On("GET", api.RouteMessages, web.Viewer, browse),

		web.On("GET", api.RouteRetention, web.Viewer, getRetention),
		web.On("PATCH", api.RouteRetention, web.Operator, patchRetention),
		web.On("GET", api.RouteBookmarks, web.Viewer, listBookmarks),
		web.On("GET", api.RouteBookmarksIn, web.Viewer, listBookmarks),
		web.On("GET", api.RouteStreamBookmarks, web.Viewer, listStreamBookmarks),
		web.On("GET", api.RouteBookmark, web.Viewer, getBookmark),
		web.On("PUT", api.RouteBookmark, web.Operator, putBookmark),
		web.On("DELETE", api.RouteBookmark, web.Operator, deleteBookmark),

		web.On("GET", api.RouteExchanges, web.Viewer, listExchanges),
		web.On("GET", api.RouteExchangesIn, web.Viewer, listExchanges),
		web.On("GET", api.RouteExchange, web.Viewer, asRabbitMQ(getExchange)),
		web.On("PUT", api.RouteExchange, web.Operator, putExchange),
		web.On("DELETE", api.RouteExchange, web.Operator, deleteExchange),
		web.On("POST", api.RoutePublish, web.Operator, publish),
		web.On("POST", api.RouteIngest, web.Device|web.OnFollower, ingest),

		web.On("GET", api.RouteBindings, web.Viewer, listBindings),
		web.On("GET", api.RouteBindingsIn, web.Viewer, listBindings),
		web.On("GET", api.RouteQueueBindings, web.Viewer, listQueueBindings),
		web.On("GET", api.RouteBindingsFrom, web.Viewer, listBindingsFrom),
		web.On("GET", api.RouteBindingsTo, web.Viewer, listBindingsTo),
		web.On("GET", api.RouteBindingsBetween, web.Viewer, listBindingsBetween),
		web.On("POST", api.RouteBindingsBetween, web.Operator, postBinding),
		web.On("GET", api.RouteBinding, web.Viewer, getBinding),
		web.On("DELETE", api.RouteBinding, web.Operator, deleteBinding),

		web.On("GET", api.RouteConnections, web.Viewer, listConnections),
		web.On("GET", api.RouteVHostConnections, web.Viewer, listConnections),
		web.On("GET", api.RouteUserConnections, web.Viewer, listConnections),
		web.On("DELETE", api.RouteUserConnections, web.Operator, closeConnections),
		web.On("GET", api.RouteConnection, web.Viewer, getConnection),
		web.On("DELETE", api.RouteConnection, web.Operator, closeConnections),
		web.On("GET", api.RouteChannels, web.Viewer, listChannels),
		web.On("GET", api.RouteVHostChannels, web.Viewer, listChannels),
		web.On("GET", api.RouteConnectionChannels, web.Viewer, listChannels),
		web.On("GET", api.RouteChannel, web.Viewer, getChannel),
		web.On("GET", api.RouteConsumers, web.Viewer, listConsumers),
		web.On("GET", api.RouteConsumersIn, web.Viewer, listConsumers),

		web.On("GET", api.RouteSessions, web.Viewer, listSessions),
		web.On("GET", api.RouteSessionsIn, web.Viewer, listSessions),
		web.On("GET", api.RouteSession, web.Viewer, getSession),
		web.On("DELETE", api.RouteSession, web.Operator, deleteSession),
		web.On("GET", api.RouteRetainedIn, web.Viewer, listRetained),
		web.On("GET", api.RouteRetained, web.Viewer, getRetained),
		web.On("DELETE", api.RouteRetained, web.Operator, deleteRetained),

		web.On("GET", api.RouteVHosts, web.Viewer, listVHosts),
		web.On("GET", api.RouteVHost, web.Viewer, asRabbitMQ(getVHost)),
		web.On("PUT", api.RouteVHost, web.Administrator, users.putVHost),
		web.On("DELETE", api.RouteVHost, web.Administrator, deleteVHost),
		web.On("GET", api.RouteUsers, web.Administrator, listUsers),
		web.On("GET", api.RouteUser, web.Administrator, asRabbitMQ(getUser)),
		web.On("PUT", api.RouteUser, web.Administrator, users.putUser),
		web.On("DELETE", api.RouteUser, web.Administrator, users.deleteUser),
		web.On("GET", api.RoutePermissions, web.Administrator, listPermissions),
		web.On("GET", api.RouteUserPermissions, web.Administrator, listPermissions),
		web.On("GET", api.RouteVHostPermissions, web.Administrator, listPermissions),
		web.On("GET", api.RoutePermission, web.Administrator, asRabbitMQ(getPermission)),
		web.On("PUT", api.RoutePermission, web.Administrator, putPermission),
		web.On("DELETE", api.RoutePermission, web.Administrator, deletePermission),
		web.On("GET", api.RouteTopicPermissions, web.Administrator, listTopicPermissions),
		web.On("GET", api.RouteUserTopicPermissions, web.Administrator, listTopicPermissions),
		web.On("GET", api.RouteVHostTopicPermissions, web.Administrator, listTopicPermissions),
		web.On("GET", api.RouteTopicPermissionsOf, web.Administrator, asRabbitMQ(getTopicPermissions)),
		web.On("PUT", api.RouteTopicPermissionsOf, web.Administrator, putTopicPermission),
		web.On("DELETE", api.RouteTopicPermissionsOf, web.Administrator, deleteTopicPermissions),
		web.On("GET", api.RouteTopicPermission, web.Administrator, asRabbitMQ(getTopicPermissions)),
		web.On("PUT", api.RouteTopicPermission, web.Administrator, putTopicPermission),
		web.On("DELETE", api.RouteTopicPermission, web.Administrator, deleteTopicPermissions),

		web.On("GET", api.RoutePolicies, web.Viewer, policies.list),
		web.On("GET", api.RoutePoliciesIn, web.Viewer, policies.list),
		web.On("GET", api.RoutePolicy, web.Viewer, asRabbitMQ(policies.get)),
		web.On("PUT", api.RoutePolicy, web.Operator, policies.put),
		web.On("DELETE", api.RoutePolicy, web.Operator, policies.delete),
		web.On("GET", api.RouteOperatorPolicies, web.Viewer, operatorPolicies.list),
		web.On("GET", api.RouteOperatorPoliciesIn, web.Viewer, operatorPolicies.list),
		web.On("GET", api.RouteOperatorPolicy, web.Viewer, asRabbitMQ(operatorPolicies.get)),
		web.On("PUT", api.RouteOperatorPolicy, web.Administrator, operatorPolicies.put),
		web.On("DELETE", api.RouteOperatorPolicy, web.Administrator, operatorPolicies.delete),
		web.On("GET", api.RouteVHostLimits, web.Viewer, listVHostLimits),
		web.On("GET", api.RouteVHostLimitsOf, web.Viewer, listVHostLimits),
		web.On("PUT", api.RouteVHostLimit, web.Administrator, users.changeVHostLimit),
		web.On("DELETE", api.RouteVHostLimit, web.Administrator, users.changeVHostLimit),
		web.On("GET", api.RouteUserLimits, web.Administrator, listUserLimits),
		web.On("GET", api.RouteUserLimitsOf, web.Administrator, listUserLimits),
		web.On("PUT", api.RouteUserLimit, web.Administrator, users.changeUserLimit),
		web.On("DELETE", api.RouteUserLimit, web.Administrator, users.changeUserLimit),

		web.On("GET", api.RouteDefinitions, web.Administrator, exportDefinitions),
		web.On("POST", api.RouteDefinitions, web.Administrator, users.importDefinitions),
		web.On("GET", api.RouteDefinitionsIn, web.Administrator, exportDefinitions),
		web.On("POST", api.RouteDefinitionsIn, web.Administrator, users.importDefinitions),

		web.On("POST", api.RoutePromote, web.SocketOnly|web.OnFollower, promote),
		web.On("GET", api.RouteBackup, web.SocketOnly, backup),
	})
}
