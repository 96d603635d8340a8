package admin

import (
	"slices"

	"runnel/internal/api"
	"runnel/internal/broker/access"
)

func describeTopicPermission(p *access.TopicPermission) api.TopicPermission {
	return api.TopicPermission(*p)
}

func replyTopicPermissions(r *request, permissions []access.TopicPermission) error {
	return replyList(r, permissions, func(p *access.TopicPermission) string { return p.User }, describeTopicPermission)
}

// listTopicPermissions lists all, or those of the user or the virtual host in the path.
func (h *Handler) listTopicPermissions(r *request) error {
	named, err := r.namedScope()
	if err != nil {
		return err
	}
	return replyTopicPermissions(r, slices.DeleteFunc(r.Directory.TopicPermissions(), func(p access.TopicPermission) bool { return !named(p.User, p.VHost) }))
}

// namedTopicPermissions returns those of the path's user in its virtual host, for its exchange if it has one.
func (r *request) namedTopicPermissions() ([]access.TopicPermission, error) {
	user, vhost, exchange := r.PathValue("user"), r.PathValue("vhost"), r.PathValue("name")
	permissions := slices.DeleteFunc(r.Directory.TopicPermissionsOf(user, vhost), func(p access.TopicPermission) bool {
		return exchange != "" && p.Exchange != exchange
	})
	switch {
	case len(permissions) > 0:
		return permissions, nil
	case exchange != "":
		return nil, notFound("user %.255q has no topic permission for exchange %.255q in vhost %.255q", user, exchange, vhost)
	}
	return nil, notFound("user %.255q has no topic permission in vhost %.255q", user, vhost)
}

func (h *Handler) getTopicPermissions(r *request) error {
	permissions, err := r.namedTopicPermissions()
	if err != nil {
		return err
	}
	return replyTopicPermissions(r, permissions)
}

// topicPatterns are a topic permission's fields, of which none may be left out.
type topicPatterns struct {
	Exchange *string `json:"exchange"`
	Write    *string `json:"write"`
	Read     *string `json:"read"`
}

func (p topicPatterns) permission(user, vhost string) (access.TopicPermission, error) {
	if p.Exchange == nil || p.Write == nil || p.Read == nil {
		return access.TopicPermission{}, badRequest(`exchange, write and read must all be given; ".*" allows every routing key and "" none`)
	}
	return access.TopicPermission{User: user, VHost: vhost, Exchange: *p.Exchange, Write: *p.Write, Read: *p.Read}, nil
}

func (h *Handler) putTopicPermission(r *request) error {
	var given topicPatterns
	if err := r.decode(&given); err != nil {
		return err
	}
	if exchange := r.PathValue("name"); exchange != "" {
		if given.Exchange != nil && *given.Exchange != exchange {
			return badRequest("the path names the exchange %.255q, and the body %.255q", exchange, *given.Exchange)
		}
		given.Exchange = &exchange
	}
	p, err := given.permission(r.PathValue("user"), r.PathValue("vhost"))
	if err != nil {
		return err
	}
	return r.replyPut(r.Broker.PutTopicPermission(p))
}

func (h *Handler) deleteTopicPermissions(r *request) error {
	permissions, err := r.namedTopicPermissions()
	if err != nil {
		return err
	}
	for _, p := range permissions {
		if err := r.Broker.DeleteTopicPermission(p.User, p.VHost, p.Exchange); err != nil {
			return err
		}
	}
	return r.replyDone(nil)
}
