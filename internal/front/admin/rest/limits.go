package rest

import (
	"maps"
	"net/http"

	"runnel/internal/api"
	"runnel/internal/broker/access"
	"runnel/internal/front/admin/web"
)

func listVHostLimits(r *web.Request) error {
	vhosts, err := r.VHosts()
	if err != nil {
		return err
	}
	found := []api.LimitsOf{}
	for _, v := range vhosts {
		if limits := v.Info().Limits; len(limits) > 0 {
			found = append(found, api.LimitsOf{VHost: v.Name(), Value: api.NamedLimits(limits)})
		}
	}
	return r.Reply(found)
}

func listUserLimits(r *web.Request) error {
	users := r.Directory.Users()
	if r.PathValue("user") != "" {
		user, err := namedUser(r)
		if err != nil {
			return err
		}
		users = []access.User{user}
	}
	found := []api.LimitsOf{}
	for _, user := range users {
		if len(user.Limits) > 0 {
			found = append(found, api.LimitsOf{User: user.Name, Value: api.NamedLimits(user.Limits)})
		}
	}
	return r.Reply(found)
}

// limitChange reads a PUT or a DELETE of one limit, and returns what it makes of the others.
func limitChange(r *web.Request, known []string) (change func(access.Limits) access.Limits, err error) {
	name := r.PathValue("name")
	var value int64
	if r.Method == http.MethodPut {
		var given api.Limit
		if err := r.Decode(&given); err != nil {
			return nil, err
		}
		if value, err = given.Value.Int64(); err != nil {
			return nil, web.BadRequest("value must be a whole number; -1 is no limit")
		}
	}
	return func(others access.Limits) access.Limits {
		limits := access.Limits{}
		maps.Copy(limits, others)
		limits[name] = value
		if r.Method == http.MethodDelete {
			delete(limits, name)
		}
		return limits
	}, access.Limits{name: value}.Check(known)
}

func (u *userChanges) changeVHostLimit(r *web.Request) error {
	change, err := limitChange(r, access.VHostLimits)
	if err != nil {
		return err
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	v, err := r.VHost()
	if err == nil {
		info := v.Info()
		info.Limits = change(info.Limits)
		_, err = r.Broker.PutVHost(info)
	}
	return r.ReplyDone(err)
}

func (u *userChanges) changeUserLimit(r *web.Request) error {
	change, err := limitChange(r, access.UserLimits)
	if err != nil {
		return err
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	user, err := namedUser(r)
	if err == nil {
		user.Limits = change(user.Limits)
		_, err = r.Broker.PutUser(user)
	}
	return r.ReplyDone(err)
}
