package rest

import (
	"net/http"
	"slices"
	"sync"

	"runnel/internal/api"
	"runnel/internal/broker/access"
	"runnel/internal/front/admin/convert"
	"runnel/internal/front/admin/web"
)

func whoami(r *web.Request) error {
	return r.Reply(api.Whoami{Name: r.User.Name, Tags: r.User.Tags})
}

func listUsers(r *web.Request) error {
	return web.ReplyList(r, r.Directory.Users(), func(u *access.User) string { return u.Name }, convert.DescribeUser)
}

func namedUser(r *web.Request) (access.User, error) {
	user, exists := r.Directory.User(r.PathValue("user"))
	if !exists {
		return user, web.NotFound("no user %.255q", r.PathValue("user"))
	}
	return user, nil
}

var getUser = one(namedUser, plain(convert.DescribeUser))

// userChanges has the handlers that change users and virtual hosts, which must not undo each other.
type userChanges struct {
	// mu is held from reading one to storing it.
	mu sync.Mutex
}

func (u *userChanges) putUser(r *web.Request) error {
	var settings api.UserSettings
	if err := r.Decode(&settings); err != nil {
		return err
	}
	q := r.Query()
	ifAbsent, ifExists := q.Flag("if-absent") || r.Header.Get("If-None-Match") == "*", q.Flag("if-exists")
	if q.Err != nil {
		return q.Err
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	user, missing := namedUser(r)
	switch {
	case missing != nil && ifExists:
		return missing
	case missing == nil && ifAbsent:
		return api.Errorf(http.StatusConflict, "user %q exists already", user.Name)
	}
	user.Name = r.PathValue("user")
	user, err := convert.ChangedUser(user, &settings)
	if err != nil {
		return err
	}
	return r.ReplyPut(r.Broker.PutUser(user))
}

func (u *userChanges) deleteUser(r *web.Request) error {
	u.mu.Lock()
	defer u.mu.Unlock()
	return r.ReplyDone(r.Broker.DeleteUser(r.PathValue("user")))
}

// namedScope returns a test for what belongs to the user or the virtual host in the path, if it has one.
func namedScope(r *web.Request) (named func(user, vhost string) bool, err error) {
	user, vhost := r.PathValue("user"), r.PathValue("vhost")
	if user != "" {
		_, err = namedUser(r)
	} else if vhost != "" {
		_, err = r.VHost()
	}
	return func(u, v string) bool { return (user == "" || u == user) && (vhost == "" || v == vhost) }, err
}

func listPermissions(r *web.Request) error {
	named, err := namedScope(r)
	if err != nil {
		return err
	}
	permissions := slices.DeleteFunc(r.Directory.Permissions(), func(p access.Permission) bool { return !named(p.User, p.VHost) })
	return web.ReplyList(r, permissions, func(p *access.Permission) string { return p.User }, convert.DescribePermission)
}

func namedPermission(r *web.Request) (access.Permission, error) {
	p, exists := r.Directory.Permission(r.PathValue("user"), r.PathValue("vhost"))
	if !exists {
		return p, web.NotFound("user %.255q has no permission in vhost %.255q", r.PathValue("user"), r.PathValue("vhost"))
	}
	return p, nil
}

var getPermission = one(namedPermission, plain(convert.DescribePermission))

func putPermission(r *web.Request) error {
	var given convert.Patterns
	if err := r.Decode(&given); err != nil {
		return err
	}
	p, err := given.Permission(r.PathValue("user"), r.PathValue("vhost"))
	if err != nil {
		return err
	}
	return r.ReplyPut(r.Broker.PutPermission(p))
}

func deletePermission(r *web.Request) error {
	p, err := namedPermission(r)
	if err != nil {
		return err
	}
	return r.ReplyDone(r.Broker.DeletePermission(p.User, p.VHost))
}
