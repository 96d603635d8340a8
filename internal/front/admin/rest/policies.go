package rest

import (
	"slices"

	"runnel/internal/api"
	"runnel/internal/broker/policy"
	"runnel/internal/front/admin/convert"
	"runnel/internal/front/admin/view"
	"runnel/internal/front/admin/web"
)

// policyKind has the handlers of policies or, if true, of operator policies.
type policyKind bool

const policies, operatorPolicies policyKind = false, true

// PermitPolicies refuses a caller that may change neither policies nor parameters, in the virtual host of the path if it has one.
func PermitPolicies(r *web.Request) error {
	vhost := r.PathValue("vhost")
	_, permitted := r.Directory.Permission(r.User.Name, vhost)
	switch {
	case r.IsAdministrator():
	case !slices.Contains(r.User.Tags, "policymaker"):
		return web.Forbidden("user '%s' may not do this; it needs the tag administrator or policymaker", r.User.Name)
	case vhost != "" && !permitted: // the tag monitoring shows it every virtual host
		return web.Forbidden("user '%s' has no permission in vhost %.255q", r.User.Name, vhost)
	}
	return nil
}

func (k policyKind) list(r *web.Request) error {
	found, err := view.FindPolicies(r, bool(k))
	if err != nil {
		return err
	}
	return web.ReplyList(r, found, func(p *api.Policy) string { return p.Name }, func(p *api.Policy) *api.Policy { return p })
}

func (k policyKind) get(r *web.Request) error {
	v, err := r.VHost()
	if err != nil {
		return err
	}
	named := policy.Spec{Operator: bool(k), VHost: v.Name(), Name: r.PathValue("name")}
	p := r.Broker.Policies().Policy(named.Operator, named.VHost, named.Name)
	if p == nil {
		return web.NotFound("no %s", &named)
	}
	return r.ReplyOne(convert.DescribePolicy(p))
}

func (k policyKind) put(r *web.Request) error {
	if err := PermitPolicies(r); err != nil {
		return err
	}
	v, err := r.VHost()
	var settings api.PolicySettings
	if err == nil {
		err = r.Decode(&settings)
	}
	if err != nil {
		return err
	}
	spec, err := convert.PolicySpec(bool(k), v.Name(), r.PathValue("name"), &settings)
	if err != nil {
		return err
	}
	p, err := policy.New(spec)
	if err != nil {
		return err
	}
	created, err := r.Broker.PutPolicy(p)
	if err == nil {
		r.Node.Logger.Info("set a policy", "kind", p.Kind(), "vhost", p.VHost, "name", p.Name, "user", r.User.Name, "without_effect", p.IdleKeys())
	}
	return r.ReplyPut(created, err)
}

func (k policyKind) delete(r *web.Request) error {
	named := policy.Spec{Operator: bool(k), VHost: r.PathValue("vhost"), Name: r.PathValue("name")}
	err := PermitPolicies(r)
	if err == nil {
		err = r.Broker.DeletePolicy(named.Operator, named.VHost, named.Name)
	}
	if err == nil {
		r.Node.Logger.Info("deleted a policy", "kind", named.Kind(), "vhost", named.VHost, "name", named.Name, "user", r.User.Name)
	}
	return r.ReplyDone(err)
}
