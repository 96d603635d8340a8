package admin

import (
	"net/http"
	"slices"

	"runnel/internal/api"
	"runnel/internal/broker/access"
)

func describeUser(user *access.User) api.User {
	algorithm, hash := user.Password.Export()
	return api.User{Name: user.Name, PasswordHash: hash, HashingAlgorithm: algorithm, Tags: user.Tags}
}

func describePermission(p *access.Permission) api.Permission { return api.Permission(*p) }

func (h *Handler) whoami(r *request) error {
	return r.reply(api.Whoami{Name: r.user.Name, Tags: r.user.Tags})
}

func (h *Handler) listUsers(r *request) error {
	return replyList(r, r.Directory.Users(), func(u *access.User) string { return u.Name }, describeUser)
}

func (r *request) namedUser() (access.User, error) {
	user, exists := r.Directory.User(r.PathValue("user"))
	if !exists {
		return user, notFound("no user %.255q", r.PathValue("user"))
	}
	return user, nil
}

func (h *Handler) getUser(r *request) error {
	user, err := r.namedUser()
	if err != nil {
		return err
	}
	return r.replyOne(describeUser(&user))
}

func (h *Handler) putUser(r *request) error {
	var settings api.UserSettings
	if err := r.decode(&settings); err != nil {
		return err
	}
	q := r.query()
	ifAbsent, ifExists := q.flag("if-absent") || r.Header.Get("If-None-Match") == "*", q.flag("if-exists")
	if q.err != nil {
		return q.err
	}
	// Two changes to one user must not undo each other.
	h.userChangeMu.Lock()
	defer h.userChangeMu.Unlock()
	user, missing := r.namedUser()
	switch {
	case missing != nil && ifExists:
		return missing
	case missing == nil && ifAbsent:
		return failure(http.StatusConflict, "user %q exists already", user.Name)
	}
	user.Name = r.PathValue("user")
	user, err := changedUser(user, &settings)
	if err != nil {
		return err
	}
	return r.replyPut(r.Broker.PutUser(user))
}

// changedUser keeps a slow hash that already fits the password, so that nothing has to be written.
func changedUser(user access.User, settings *api.UserSettings) (_ access.User, err error) {
	if settings.Tags != nil {
		user.Tags = settings.Tags
	}
	hasPassword := settings.Password != nil && *settings.Password != ""
	hasHash := settings.PasswordHash != nil && *settings.PasswordHash != ""
	switch {
	case hasPassword && hasHash:
		err = badRequest("give password or password_hash, not both")
	case hasHash:
		user.Password, err = access.ImportHash(settings.HashingAlgorithm, *settings.PasswordHash)
	case hasPassword && (user.Password.Portable() || !user.Password.Matches(*settings.Password)):
		user.Password, err = access.HashPassword(*settings.Password)
	case !hasPassword && (settings.Password != nil || settings.PasswordHash != nil):
		user.Password = access.Hash{}
	}
	return user, err
}

func (h *Handler) deleteUser(r *request) error {
	h.userChangeMu.Lock()
	defer h.userChangeMu.Unlock()
	return r.replyDone(r.Broker.DeleteUser(r.PathValue("user")))
}

// namedScope returns a test for what belongs to the user or the virtual host in the path, if it has one.
func (r *request) namedScope() (named func(user, vhost string) bool, err error) {
	user, vhost := r.PathValue("user"), r.PathValue("vhost")
	if user != "" {
		_, err = r.namedUser()
	} else if vhost != "" {
		_, err = r.vhost()
	}
	return func(u, v string) bool { return (user == "" || u == user) && (vhost == "" || v == vhost) }, err
}

func (h *Handler) listPermissions(r *request) error {
	named, err := r.namedScope()
	if err != nil {
		return err
	}
	permissions := slices.DeleteFunc(r.Directory.Permissions(), func(p access.Permission) bool { return !named(p.User, p.VHost) })
	return replyList(r, permissions, func(p *access.Permission) string { return p.User }, describePermission)
}

func (r *request) namedPermission() (access.Permission, error) {
	p, exists := r.Directory.Permission(r.PathValue("user"), r.PathValue("vhost"))
	if !exists {
		return p, notFound("user %.255q has no permission in vhost %.255q", r.PathValue("user"), r.PathValue("vhost"))
	}
	return p, nil
}

func (h *Handler) getPermission(r *request) error {
	p, err := r.namedPermission()
	if err != nil {
		return err
	}
	return r.replyOne(describePermission(&p))
}

// patterns are a permission's, of which none may be left out.
type patterns struct {
	Configure *string `json:"configure"`
	Write     *string `json:"write"`
	Read      *string `json:"read"`
}

func (p patterns) permission(user, vhost string) (access.Permission, error) {
	if p.Configure == nil || p.Write == nil || p.Read == nil {
		return access.Permission{}, badRequest(`configure, write and read must all be given; ".*" allows every name and "" none`)
	}
	return access.Permission{User: user, VHost: vhost, Configure: *p.Configure, Write: *p.Write, Read: *p.Read}, nil
}

func (h *Handler) putPermission(r *request) error {
	var given patterns
	if err := r.decode(&given); err != nil {
		return err
	}
	p, err := given.permission(r.PathValue("user"), r.PathValue("vhost"))
	if err != nil {
		return err
	}
	return r.replyPut(r.Broker.PutPermission(p))
}

func (h *Handler) deletePermission(r *request) error {
	p, err := r.namedPermission()
	if err != nil {
		return err
	}
	return r.replyDone(r.Broker.DeletePermission(p.User, p.VHost))
}
