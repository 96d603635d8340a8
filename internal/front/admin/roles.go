package admin

import (
	"slices"

	"runnel/internal/broker"
	"runnel/internal/broker/access"
)

// needs says whom a route serves.
type needs uint8

const (
	// public needs no login.
	public needs = 1 << iota
	// viewer is a user with any of the tags for HTTP.
	viewer
	// operator may change things, within its permissions.
	operator
	monitor
	administrator
	socketOnly
	// onFollower adds that the route works without a broker.
	onFollower
)

func (r *request) isAdministrator() bool { return r.user.Role() == access.RoleAdministrator }

func (r *request) seesEverything() bool { return r.user.Role() >= access.RoleMonitoring }

// isManager reports whether the user has one of RabbitMQ's tags for working in one's own virtual hosts.
func (r *request) isManager() bool {
	return slices.Contains(r.user.Tags, "management") || slices.Contains(r.user.Tags, "policymaker")
}

func (r *request) checkRole(n needs) error {
	var tags string
	switch {
	case n&socketOnly != 0 && !r.onSocket:
		return forbidden("this route is served only on the broker's Unix socket")
	case !r.seesEverything() && !r.isManager():
		// A challenge lets a browser ask for another user.
		return r.challenge("user '" + r.user.Name + "' may use only AMQP; HTTP needs the tag administrator, monitoring or management")
	case n&administrator != 0 && !r.isAdministrator():
		tags = "administrator"
	case n&monitor != 0 && !r.seesEverything():
		tags = "administrator or monitoring"
	case n&operator != 0 && !r.isAdministrator() && !r.isManager():
		tags = "administrator or management"
	default:
		return nil
	}
	return forbidden("user '%s' may not do this; it needs the tag %s", r.user.Name, tags)
}

func (r *request) seesVHost(name string) bool {
	if r.seesEverything() {
		return true
	}
	_, permitted := r.Directory.Permission(r.user.Name, name)
	return permitted
}

// vhost returns the virtual host in the path.
func (r *request) vhost() (*broker.VHost, error) {
	name := r.PathValue("vhost")
	if !r.seesVHost(name) {
		return nil, forbidden("user '%s' has no permission in vhost %.255q", r.user.Name, name)
	}
	if v, exists := r.Broker.VHost(name); exists {
		return v, nil
	}
	return nil, notFound("no vhost %.255q", name)
}

// vhosts returns the virtual host in the path or, if there is none, all that the caller may see.
func (r *request) vhosts() ([]*broker.VHost, error) {
	if r.PathValue("vhost") != "" {
		v, err := r.vhost()
		return []*broker.VHost{v}, err
	}
	return slices.DeleteFunc(r.Broker.VHosts(), func(v *broker.VHost) bool { return !r.seesVHost(v.Name()) }), nil
}

// listed returns a test for the names of the virtual hosts that vhosts returns.
func (r *request) listed() (func(vhost string) bool, error) {
	if r.PathValue("vhost") == "" {
		return r.seesVHost, nil
	}
	v, err := r.vhost()
	return func(vhost string) bool { return vhost == v.Name() }, err
}

// inSession runs work with the caller's permissions in the path's virtual host.
// An administrator needs none, being able to grant itself any.
func (r *request) inSession(work func(*broker.VHost, *broker.Session) error) error {
	v, err := r.vhost()
	if err != nil {
		return err
	}
	session := v.NewAdministratorSession(r.user.Name)
	if !r.isAdministrator() {
		if session, err = r.Broker.Connect(r.user.Name, v.Name(), nil); err != nil {
			return forbidden("%s", explain(err).Reason)
		}
	}
	defer session.Close()
	return work(v, session)
}

// permitQueue checks a right to the queue in the path.
func (r *request) permitQueue(right access.Right) error {
	vhost, queue := r.PathValue("vhost"), r.PathValue("queue")
	if r.isAdministrator() || r.Directory.Guard(r.user.Name, vhost).Allows(right, queue) {
		return nil
	}
	return forbidden("%s access to queue %.255q in vhost %.255q refused for user '%s'", right, queue, vhost, r.user.Name)
}
