package rest

import (
	"runnel/internal/api"
	"runnel/internal/front/admin/web"
)

// featureRoutes answer what RabbitMQ's tools ask before an upgrade or a move.
func featureRoutes() []web.Route {
	return []web.Route{
		web.On("GET", api.RouteFeatureFlags, web.Viewer, listNone),
		web.On("GET", api.RouteFederationLinks, web.Viewer, listNone),
		web.On("GET", api.RouteFederationLinksIn, web.Viewer, listNone),
		web.On("GET", api.RouteDeprecated, web.Viewer, listDeprecated),
		web.On("GET", api.RouteDeprecatedUse, web.Monitor, listDeprecatedInUse),
	}
}

// listNone is for things that runnel does not have. Telegraf takes a 404 for a failed scrape.
func listNone(r *web.Request) error {
	if _, err := r.VHosts(); err != nil {
		return err
	}
	return r.Reply([]string{})
}

func deprecated(name, what string) api.DeprecatedFeature {
	return api.DeprecatedFeature{
		Name: name, Description: what + ": deprecated in RabbitMQ, and always allowed in runnel",
		Phase: "permitted_by_default", ProvidedBy: "runnel",
	}
}

func globalPrefetch() api.DeprecatedFeature {
	return deprecated("global_qos", "a prefetch for a whole channel")
}

func transientQueues() api.DeprecatedFeature {
	return deprecated("transient_nonexcl_queues", "queues that are neither durable nor exclusive")
}

func listDeprecated(r *web.Request) error {
	return r.Reply([]api.DeprecatedFeature{globalPrefetch(), transientQueues()})
}

func listDeprecatedInUse(r *web.Request) error {
	used := []api.DeprecatedFeature{}
	for _, c := range r.AMQP.Channels() {
		if c.GlobalPrefetch > 0 {
			used = append(used, globalPrefetch())
			break
		}
	}
	for _, q := range r.Broker.Queues() {
		if !q.Durable && !q.Exclusive {
			used = append(used, transientQueues())
			break
		}
	}
	return r.Reply(used)
}
