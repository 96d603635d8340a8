package admin

import (
	"slices"

	"runnel/internal/api"
)

func allRoutes() []route {
	return slices.Concat(apiRoutes, metricsRoutes, pageRoutes)
}

// apiRoutes are tried in order, so a fixed word comes before a {name} in the same place.
var apiRoutes = []route{
	{"GET", api.RouteHealthz, public | onFollower, (*Handler).healthz},
	{"GET", api.RouteStatus, viewer | onFollower, (*Handler).getStatus},
	{"GET", api.RouteWhoami, viewer | onFollower, (*Handler).whoami},
	{"GET", api.RouteHealthCheck, viewer | onFollower, (*Handler).healthCheck},
	{"GET", api.RouteClusterName, viewer | onFollower, (*Handler).clusterName},
	{"GET", api.RouteAliveness, viewer, (*Handler).aliveness},
	{"GET", api.RouteOverview, viewer, (*Handler).overview},
	{"GET", api.RouteNodes, monitor, (*Handler).listNodes},
	{"GET", api.RouteNode, monitor, (*Handler).getNode},

	{"GET", api.RouteQueues, viewer, (*Handler).listQueues},
	{"GET", api.RouteQueuesIn, viewer, (*Handler).listQueues},
	{"GET", api.RouteQueue, viewer, (*Handler).getQueue},
	{"PUT", api.RouteQueue, operator, (*Handler).putQueue},
	{"DELETE", api.RouteQueue, operator, (*Handler).deleteQueue},
	{"DELETE", api.RouteQueueContents, operator, (*Handler).purgeQueue},
	{"POST", api.RouteQueueGet, operator, (*Handler).getMessages},
	{"GET", api.RouteMessages, viewer, (*Handler).browse},

	{"GET", api.RouteRetention, viewer, (*Handler).getRetention},
	{"PATCH", api.RouteRetention, operator, (*Handler).patchRetention},
	{"GET", api.RouteBookmarks, viewer, (*Handler).listBookmarks},
	{"GET", api.RouteBookmarksIn, viewer, (*Handler).listBookmarks},
	{"GET", api.RouteStreamBookmarks, viewer, (*Handler).listStreamBookmarks},
	{"GET", api.RouteBookmark, viewer, (*Handler).getBookmark},
	{"PUT", api.RouteBookmark, operator, (*Handler).putBookmark},
	{"DELETE", api.RouteBookmark, operator, (*Handler).deleteBookmark},

	{"GET", api.RouteExchanges, viewer, (*Handler).listExchanges},
	{"GET", api.RouteExchangesIn, viewer, (*Handler).listExchanges},
	{"GET", api.RouteExchange, viewer, (*Handler).getExchange},
	{"PUT", api.RouteExchange, operator, (*Handler).putExchange},
	{"DELETE", api.RouteExchange, operator, (*Handler).deleteExchange},
	{"POST", api.RoutePublish, operator, (*Handler).publish},

	{"GET", api.RouteBindings, viewer, (*Handler).listBindings},
	{"GET", api.RouteBindingsIn, viewer, (*Handler).listBindings},
	{"GET", api.RouteQueueBindings, viewer, (*Handler).listQueueBindings},
	{"GET", api.RouteBindingsFrom, viewer, (*Handler).listBindingsFrom},
	{"GET", api.RouteBindingsTo, viewer, (*Handler).listBindingsTo},
	{"GET", api.RouteBindingsBetween, viewer, (*Handler).listBindingsBetween},
	{"POST", api.RouteBindingsBetween, operator, (*Handler).postBinding},
	{"GET", api.RouteBinding, viewer, (*Handler).getBinding},
	{"DELETE", api.RouteBinding, operator, (*Handler).deleteBinding},

	{"GET", api.RouteConnections, viewer, (*Handler).listConnections},
	{"GET", api.RouteVHostConnections, viewer, (*Handler).listConnections},
	{"GET", api.RouteUserConnections, viewer, (*Handler).listConnections},
	{"DELETE", api.RouteUserConnections, operator, (*Handler).closeConnections},
	{"GET", api.RouteConnection, viewer, (*Handler).getConnection},
	{"DELETE", api.RouteConnection, operator, (*Handler).closeConnections},
	{"GET", api.RouteChannels, viewer, (*Handler).listChannels},
	{"GET", api.RouteVHostChannels, viewer, (*Handler).listChannels},
	{"GET", api.RouteConnectionChannels, viewer, (*Handler).listChannels},
	{"GET", api.RouteChannel, viewer, (*Handler).getChannel},
	{"GET", api.RouteConsumers, viewer, (*Handler).listConsumers},
	{"GET", api.RouteConsumersIn, viewer, (*Handler).listConsumers},

	{"GET", api.RouteVHosts, viewer, (*Handler).listVHosts},
	{"GET", api.RouteVHost, viewer, (*Handler).getVHost},
	{"PUT", api.RouteVHost, administrator, (*Handler).putVHost},
	{"DELETE", api.RouteVHost, administrator, (*Handler).deleteVHost},
	{"GET", api.RouteUsers, administrator, (*Handler).listUsers},
	{"GET", api.RouteUser, administrator, (*Handler).getUser},
	{"PUT", api.RouteUser, administrator, (*Handler).putUser},
	{"DELETE", api.RouteUser, administrator, (*Handler).deleteUser},
	{"GET", api.RoutePermissions, administrator, (*Handler).listPermissions},
	{"GET", api.RouteUserPermissions, administrator, (*Handler).listPermissions},
	{"GET", api.RouteVHostPermissions, administrator, (*Handler).listPermissions},
	{"GET", api.RoutePermission, administrator, (*Handler).getPermission},
	{"PUT", api.RoutePermission, administrator, (*Handler).putPermission},
	{"DELETE", api.RoutePermission, administrator, (*Handler).deletePermission},
	{"GET", api.RouteTopicPermissions, administrator, (*Handler).listTopicPermissions},
	{"GET", api.RouteUserTopicPermissions, administrator, (*Handler).listTopicPermissions},
	{"GET", api.RouteVHostTopicPermissions, administrator, (*Handler).listTopicPermissions},
	{"GET", api.RouteTopicPermissionsOf, administrator, (*Handler).getTopicPermissions},
	{"PUT", api.RouteTopicPermissionsOf, administrator, (*Handler).putTopicPermission},
	{"DELETE", api.RouteTopicPermissionsOf, administrator, (*Handler).deleteTopicPermissions},
	{"GET", api.RouteTopicPermission, administrator, (*Handler).getTopicPermissions},
	{"PUT", api.RouteTopicPermission, administrator, (*Handler).putTopicPermission},
	{"DELETE", api.RouteTopicPermission, administrator, (*Handler).deleteTopicPermissions},

	{"GET", api.RouteDefinitions, administrator, (*Handler).exportDefinitions},
	{"POST", api.RouteDefinitions, administrator, (*Handler).importDefinitions},
	{"GET", api.RouteDefinitionsIn, administrator, (*Handler).exportDefinitions},
	{"POST", api.RouteDefinitionsIn, administrator, (*Handler).importDefinitions},

	{"POST", api.RoutePromote, socketOnly | onFollower, (*Handler).promote},
	{"GET", api.RouteBackup, socketOnly, (*Handler).backup},
}
