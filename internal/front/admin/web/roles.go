package web

import (
	"slices"

	"runnel/internal/broker"
	"runnel/internal/broker/access"
	"runnel/internal/front/admin/convert"
)

// Needs says whom a route serves.
type Needs uint8

const (
	// Public needs no login.
	Public Needs = 1 << iota
	// Device is any user, whose permissions the route checks.
	Device
	// Viewer is a user with any of the tags for HTTP.
	Viewer
	// Operator may change things, within its permissions.
	Operator
	Monitor
	Administrator
	SocketOnly
	// OnFollower adds that the route works without a broker.
	OnFollower
)

func (r *Request) IsAdministrator() bool { return r.User.Role() == access.RoleAdministrator }

func (r *Request) SeesEverything() bool { return r.User.Role() >= access.RoleMonitoring }

// isManager reports whether the user has one of RabbitMQ's tags for working in one's own virtual hosts.
func (r *Request) isManager() bool {
	return slices.Contains(r.User.Tags, "management") || slices.Contains(r.User.Tags, "policymaker")
}

func (r *Request) checkRole(n Needs) error {
	var tags string
	switch {
	case n&SocketOnly != 0 && !r.OnSocket:
		return Forbidden("this route is served only on the broker's Unix socket")
	case n&Device != 0:
		return nil
	case !r.SeesEverything() && !r.isManager():
		// A challenge lets a browser ask for another user.
		return r.challenge("user '" + r.User.Name + "' may only publish over HTTP; the rest needs the tag administrator, monitoring or management")
	case n&Administrator != 0 && !r.IsAdministrator():
		tags = "administrator"
	case n&Monitor != 0 && !r.SeesEverything():
		tags = "administrator or monitoring"
	case n&Operator != 0 && !r.IsAdministrator() && !r.isManager():
		tags = "administrator or management"
	default:
		return nil
	}
	return Forbidden("user '%s' may not do this; it needs the tag %s", r.User.Name, tags)
}

func (r *Request) SeesVHost(name string) bool {
	if r.SeesEverything() {
		return true
	}
	_, permitted := r.Directory.Permission(r.User.Name, name)
	return permitted
}

// VHost returns the virtual host in the path.
func (r *Request) VHost() (*broker.VHost, error) {
	name := r.PathValue("vhost")
	if !r.SeesVHost(name) {
		return nil, Forbidden("user '%s' has no permission in vhost %.255q", r.User.Name, name)
	}
	if v, exists := r.Broker.VHost(name); exists {
		return v, nil
	}
	return nil, NotFound("no vhost %.255q", name)
}

// VHosts returns the virtual host in the path or, if there is none, all that the caller may see.
func (r *Request) VHosts() ([]*broker.VHost, error) {
	if r.PathValue("vhost") != "" {
		v, err := r.VHost()
		return []*broker.VHost{v}, err
	}
	return slices.DeleteFunc(r.Broker.VHosts(), func(v *broker.VHost) bool { return !r.SeesVHost(v.Name()) }), nil
}

// InVHosts returns the items that lie in the virtual hosts of [Request.VHosts].
func InVHosts[T any](r *Request, all func() []T, vhostOf func(*T) string) ([]T, error) {
	if r.PathValue("vhost") == "" {
		return convert.Filter(all(), func(item *T) bool { return r.SeesVHost(vhostOf(item)) }), nil
	}
	v, err := r.VHost()
	if err != nil {
		return nil, err
	}
	return convert.Filter(all(), func(item *T) bool { return vhostOf(item) == v.Name() }), nil
}

// InSession runs work with the caller's permissions in the path's virtual host.
// An administrator needs none, being able to grant itself any.
func (r *Request) InSession(work func(*broker.VHost, *broker.Session) error) error {
	v, err := r.VHost()
	if err != nil {
		return err
	}
	session := v.NewAdministratorSession(r.User.Name)
	if !r.IsAdministrator() {
		if session, err = r.Broker.Connect(r.User.Name, v.Name(), nil); err != nil {
			return Forbidden("%s", Explain(err).Reason)
		}
	}
	defer session.Close()
	return work(v, session)
}

// PermitQueue checks a right to the queue in the path.
func (r *Request) PermitQueue(right access.Right) error {
	vhost, queue := r.PathValue("vhost"), r.PathValue("queue")
	if r.IsAdministrator() || r.Directory.Guard(r.User.Name, vhost).Allows(right, queue) {
		return nil
	}
	return Forbidden("%s access to queue %.255q in vhost %.255q refused for user '%s'", right, queue, vhost, r.User.Name)
}
