package page

import (
	"slices"
	"unicode/utf8"

	"runnel/internal/api"
	"runnel/internal/broker"
	"runnel/internal/broker/access"
	"runnel/internal/broker/queue"
	"runnel/internal/broker/schema"
	"runnel/internal/broker/settings"
	"runnel/internal/front/admin/web"
)

// borrowed are the API's routes that the page uses, and their paths here. A session
// opens no others, so it can neither read password hashes nor make a user.
var borrowed = map[api.Route]api.Route{
	api.RouteQueue:           "/page/queue",
	api.RouteQueueContents:   "/page/contents",
	api.RouteQueuePause:      "/page/pause",
	api.RouteQueueResume:     "/page/resume",
	api.RouteMessages:        "/page/messages",
	api.RouteRetention:       "/page/retention",
	api.RouteBookmark:        "/page/bookmark",
	api.RouteExchange:        "/page/exchange",
	api.RoutePublish:         "/page/publish",
	api.RouteBindingsBetween: "/page/bindings",
	api.RouteBinding:         "/page/binding",
	api.RoutePolicy:          "/page/policy",
	api.RouteOperatorPolicy:  "/page/operator-policy",
	api.RouteConnection:      "/page/connection",
	api.RouteSession:         "/page/mqtt-session",
}

func borrow(management []web.Route) (routes []web.Route) {
	for i := range management {
		to := &management[i]
		if path, used := borrowed[to.Path]; used && (to.Method != "GET" || to.Path == api.RouteMessages) {
			routes = append(routes, to.At(path))
		}
	}
	return routes
}

// offers are what the page lets a user try. They only spare it a refusal: the routes decide.
type offers map[string]bool

func (o offers) add(name string, allowed bool) {
	if allowed {
		o[name] = true
	}
}

// guardFor returns nil, which allows everything, for an administrator.
func guardFor(r *web.Request, vhost string) *access.Guard {
	if r.IsAdministrator() {
		return nil
	}
	return r.Directory.Guard(r.User.Name, vhost)
}

func userOffers(r *web.Request) offers {
	may := offers{}
	may.add("close_own", r.May(web.Operator))
	may.add("close_any", r.IsAdministrator())
	return may
}

// placesToCreate returns the virtual hosts in which the user may declare something.
func placesToCreate(r *web.Request) (names []string) {
	if !r.May(web.Operator) {
		return nil
	}
	vhosts, _ := r.VHosts() // with none in the path, none can be missing
	for _, v := range vhosts {
		if permission, _ := r.Directory.Permission(r.User.Name, v.Name()); r.IsAdministrator() || !slices.Contains([]string{"", "^$"}, permission.Configure) {
			names = append(names, v.Name())
		}
	}
	return names
}

func queueOffers(r *web.Request, q *queue.Info) offers {
	may, guard := offers{}, guardFor(r, q.VHost)
	shared := !q.Exclusive || r.IsAdministrator()
	configure, read := shared && guard.Allows(access.Configure, q.Name), shared && guard.Allows(access.Read, q.Name)
	open, isStream := q.Fault == "", q.Type == settings.TypeStream
	may.add("browse", open && read)
	if !r.May(web.Operator) {
		return may
	}
	may.add("delete", configure)
	if !open {
		return may
	}
	affectsAll := read && (configure || !isStream) // a stream's readers can keep nothing from each other
	may.add("pause", affectsAll)
	may.add("purge", affectsAll)
	may.add("retention", isStream && configure)
	may.add("bookmarks", isStream && read)
	may.add("bind", shared && guard.Allows(access.Write, q.Name))
	// JSON could not carry another name as the routing key.
	may.add("publish", guard.Allows(access.Write, api.DefaultExchange) && utf8.ValidString(q.Name))
	return may
}

func exchangeOffers(r *web.Request, vhost string, x *broker.ExchangeInfo) offers {
	may, guard := offers{}, guardFor(r, vhost)
	if r.May(web.Operator) {
		may.add("delete", !x.BuiltIn && guard.Allows(access.Configure, x.Name))
		may.add("publish", !x.Internal && guard.Allows(access.Write, access.ExchangeName(x.Name)))
		may.add("bind", x.Name != "" && guard.Allows(access.Read, x.Name))
	}
	return may
}

func bindingOffers(r *web.Request, vhost string, b *schema.Binding) offers {
	may, guard := offers{}, guardFor(r, vhost)
	may.add("unbind", r.May(web.Operator) && guard.Allows(access.Read, b.Source) && guard.Allows(access.Write, b.Destination) &&
		guard.AllowsTopic(access.Read, b.Source, []byte(b.RoutingKey)))
	return may
}
