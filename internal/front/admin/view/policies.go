package view

import (
	"runnel/internal/api"
	"runnel/internal/front/admin/convert"
	"runnel/internal/front/admin/web"
)

// FindPolicies returns the policies, or the operator policies, in the virtual host of the path, or in all that the caller may see.
func FindPolicies(r *web.Request, operator bool) ([]api.Policy, error) {
	if _, err := r.VHosts(); err != nil {
		return nil, err
	}
	found, vhost := []api.Policy{}, r.PathValue("vhost")
	for _, p := range r.Broker.Policies().List(operator) {
		if (vhost == "" || p.VHost == vhost) && r.SeesVHost(p.VHost) {
			found = append(found, convert.DescribePolicy(p))
		}
	}
	return found, nil
}
