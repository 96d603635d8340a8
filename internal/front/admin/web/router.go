package web

import (
	"net/http"
	"net/url"
	"slices"
	"strings"

	"runnel/internal/api"
)

// HandlerFunc answers a request, or returns the error that the client is to get.
type HandlerFunc func(*Request) error

// Route is one method on one path.
type Route struct {
	Method string
	Path   api.Route
	Needs  Needs
	// ForPage says that a session of the page is a login here too.
	ForPage bool
	handle  HandlerFunc
}

// On returns a route. Routes are tried in order, so a fixed word comes before a {name} in the same place.
func On(method string, path api.Route, role Needs, handle HandlerFunc) Route {
	return Route{Method: method, Path: path, Needs: role, handle: handle}
}

// At returns the same route at a fixed path, with its names in the query.
// A browser cannot put a name such as ".." in a path.
func (r *Route) At(path api.Route) Route {
	pattern, handle := string(r.Path), r.handle
	return On(r.Method, path, r.Needs, func(request *Request) error {
		names := request.Query()
		for part := range strings.SplitSeq(pattern, "/") {
			if !strings.HasPrefix(part, "{") {
				continue
			}
			name := part[1 : len(part)-1]
			if names.Get(name) == "" { // to a handler, no name means all
				return BadRequest("%s must be given", name)
			}
			request.SetPathValue(name, names.Get(name))
			names.Del(name)
		}
		request.URL.RawQuery = names.Encode()
		return handle(request)
	})
}

// findRoute returns the first route that fits, and gives r its path values.
// http.ServeMux would not do: it takes %2F, the usual virtual host, for a final
// slash, and redirects names such as "..".
func findRoute(w http.ResponseWriter, r *http.Request, routes []Route) (*Route, error) {
	segments := splitPath(r.URL)
	method := r.Method
	if method == http.MethodHead {
		method = http.MethodGet
	}
	var allowed []string
	for i := range routes {
		candidate := &routes[i]
		if !candidate.match(segments, func(_, _ string) {}) {
			continue
		}
		if candidate.Method == method {
			candidate.match(segments, r.SetPathValue)
			return candidate, nil
		}
		allowed = append(allowed, candidate.Method)
	}
	if len(allowed) == 0 {
		return nil, NotFound("there is no route %.200q; a slash in a name, as in the virtual host \"/\", is written %%2F", r.URL.EscapedPath())
	}
	slices.Sort(allowed)
	methods := strings.Join(slices.Compact(allowed), ", ")
	w.Header().Set("Allow", methods)
	return nil, api.Errorf(http.StatusMethodNotAllowed, "this route takes %s, not %.20s", methods, r.Method)
}

// splitPath returns the unescaped segments, ignoring a final slash.
func splitPath(u *url.URL) []string {
	// EscapedPath would forget each %2F if the client had left any other byte unescaped.
	path := u.RawPath
	if path == "" {
		path = u.EscapedPath()
	}
	segments := strings.Split(strings.TrimSuffix(path, "/"), "/")
	for i, segment := range segments {
		segments[i], _ = url.PathUnescape(segment) // net/http has refused bad escapes
	}
	return segments
}

func (r *Route) match(segments []string, found func(name, value string)) bool {
	i := 0
	for part := range strings.SplitSeq(strings.TrimSuffix(string(r.Path), "/"), "/") {
		switch {
		case i == len(segments):
			return false
		case strings.HasPrefix(part, "{"):
			// To a handler, no name means all. Only an exchange can have none.
			if segments[i] == "" && part != "{exchange}" {
				return false
			}
			found(part[1:len(part)-1], segments[i])
		case part != segments[i]:
			return false
		}
		i++
	}
	return i == len(segments)
}
