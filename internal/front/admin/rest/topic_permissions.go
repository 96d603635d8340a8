package rest

import (
	"slices"

	"runnel/internal/broker/access"
	"runnel/internal/front/admin/convert"
	"runnel/internal/front/admin/web"
)

// listTopicPermissions lists all, or those of the user or the virtual host in the path.
func listTopicPermissions(r *web.Request) error {
	named, err := namedScope(r)
	if err != nil {
		return err
	}
	permissions := slices.DeleteFunc(r.Directory.TopicPermissions(), func(p access.TopicPermission) bool { return !named(p.User, p.VHost) })
	return web.ReplyList(r, permissions, func(p *access.TopicPermission) string { return p.User }, convert.DescribeTopicPermission)
}

// namedTopicPermissions returns those of the path's user in its virtual host, for its exchange if it has one.
func namedTopicPermissions(r *web.Request) ([]access.TopicPermission, error) {
	user, vhost, exchange := r.PathValue("user"), r.PathValue("vhost"), r.PathValue("name")
	permissions := slices.DeleteFunc(r.Directory.TopicPermissionsOf(user, vhost), func(p access.TopicPermission) bool {
		return exchange != "" && p.Exchange != exchange
	})
	switch {
	case len(permissions) > 0:
		return permissions, nil
	case exchange != "":
		return nil, web.NotFound("user %.255q has no topic permission for exchange %.255q in vhost %.255q", user, exchange, vhost)
	}
	return nil, web.NotFound("user %.255q has no topic permission in vhost %.255q", user, vhost)
}

var getTopicPermissions = list(namedTopicPermissions, func(p *access.TopicPermission) string { return p.User }, plain(convert.DescribeTopicPermission))

func putTopicPermission(r *web.Request) error {
	var given convert.TopicPatterns
	if err := r.Decode(&given); err != nil {
		return err
	}
	if exchange := r.PathValue("name"); exchange != "" {
		if given.Exchange != nil && *given.Exchange != exchange {
			return web.BadRequest("the path names the exchange %.255q, and the body %.255q", exchange, *given.Exchange)
		}
		given.Exchange = &exchange
	}
	p, err := given.Permission(r.PathValue("user"), r.PathValue("vhost"))
	if err != nil {
		return err
	}
	return r.ReplyPut(r.Broker.PutTopicPermission(p))
}

func deleteTopicPermissions(r *web.Request) error {
	permissions, err := namedTopicPermissions(r)
	if err != nil {
		return err
	}
	for _, p := range permissions {
		if err := r.Broker.DeleteTopicPermission(p.User, p.VHost, p.Exchange); err != nil {
			return err
		}
	}
	return r.ReplyDone(nil)
}
