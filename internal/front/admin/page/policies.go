package page

import (
	"runnel/internal/api"
	"runnel/internal/front/admin/rest"
	"runnel/internal/front/admin/view"
	"runnel/internal/front/admin/web"
)

type shownPolicy struct {
	api.Policy
	ID       string `json:"id"`
	Operator bool   `json:"operator"`
	May      offers `json:"may"`
}

func fillPolicies(s *snapshot, r *web.Request, l listing) {
	// With no virtual host in the path, none can be missing.
	regular, _ := view.FindPolicies(r, false)
	operator, _ := view.FindPolicies(r, true)
	vhosts, _ := r.VHosts()
	at := func(i int) *api.Policy {
		if i < len(regular) {
			return &regular[i]
		}
		return &operator[i-len(regular)]
	}
	rank := func(i int) int64 {
		if !l.matches(at(i).Name) {
			return unmatched
		}
		return 0
	}
	s.Policies = pageOf(len(regular)+len(operator), l, rank, func(i int) shownPolicy {
		p := at(i)
		shown := shownPolicy{*p, idOf("vhost", p.VHost, "name", p.Name), i >= len(regular), offers{}}
		shown.May.add("change", r.IsAdministrator() || !shown.Operator && mayMakePolicies(r, p.VHost))
		return shown
	})
	for _, v := range vhosts {
		if mayMakePolicies(r, v.Name()) {
			s.CreateIn = append(s.CreateIn, v.Name())
		}
	}
}

func mayMakePolicies(r *web.Request, vhost string) bool {
	r.SetPathValue("vhost", vhost)
	return rest.PermitPolicies(r) == nil
}
