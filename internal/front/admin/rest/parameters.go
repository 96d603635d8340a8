package rest

import (
	"encoding/json"
	"net/http"

	"runnel/internal/api"
	"runnel/internal/broker/policy"
	"runnel/internal/config/shovel"
	"runnel/internal/front/admin/convert"
	"runnel/internal/front/admin/web"
)

// The global parameters that have a value until they are set.
const (
	clusterNameParameter = "cluster_name"
	clusterTagsParameter = "cluster_tags"
)

// parameterRoutes are for administrators, since a shovel holds passwords and acts with the broker's own rights.
func parameterRoutes() []web.Route {
	return []web.Route{
		web.On("GET", api.RouteParameters, web.Administrator, listParameters),
		web.On("GET", api.RouteParametersOf, web.Administrator, listParameters),
		web.On("GET", api.RouteParametersIn, web.Administrator, listParameters),
		web.On("GET", api.RouteParameter, web.Administrator, asRabbitMQ(getParameter)),
		web.On("PUT", api.RouteParameter, web.Administrator, putParameter),
		web.On("DELETE", api.RouteParameter, web.Administrator, deleteParameter),

		web.On("GET", api.RouteGlobalParameters, web.Administrator, listGlobalParameters),
		web.On("GET", api.RouteGlobalParameter, web.Administrator, asRabbitMQ(getGlobalParameter)),
		web.On("PUT", api.RouteGlobalParameter, web.Administrator, putGlobalParameter),
		web.On("DELETE", api.RouteGlobalParameter, web.Administrator, deleteParameter),
		web.On("PUT", api.RouteClusterName, web.Administrator, putClusterName),

		web.On("GET", api.RouteShovels, web.Viewer, listShovels),
		web.On("GET", api.RouteShovelsIn, web.Viewer, listShovels),
		web.On("GET", api.RouteShovel, web.Viewer, asRabbitMQ(getShovel)),
		web.On("DELETE", api.RouteShovel, web.Administrator, deleteShovel),
		web.On("DELETE", api.RouteShovelRestart, web.Administrator, restartShovel),
	}
}

func listParameters(r *web.Request) error {
	if _, err := r.VHosts(); err != nil {
		return err
	}
	component, vhost := r.PathValue("component"), r.PathValue("vhost")
	found := []api.Parameter{}
	for _, p := range r.Broker.Policies().Parameters() {
		if p.VHost != "" && (component == "" || p.Component == component) && (vhost == "" || p.VHost == vhost) {
			found = append(found, convert.DescribeParameter(p))
		}
	}
	return r.Reply(found)
}

func getParameter(r *web.Request) error {
	component, vhost, name := r.PathValue("component"), r.PathValue("vhost"), r.PathValue("name")
	p, exists := r.Broker.Policies().Parameter(vhost, component, name)
	if !exists {
		return web.NotFound("no %.40s %.255q in vhost %.255q", component, name, vhost)
	}
	return r.ReplyOne(convert.DescribeParameter(p))
}

// readParameter returns the one that the path names and the body gives.
func readParameter(r *web.Request) (p policy.Parameter, err error) {
	var given struct{ Value json.RawMessage }
	if err := r.Decode(&given); err != nil {
		return p, err
	}
	if given.Value == nil {
		return p, web.BadRequest("value must be given")
	}
	return policy.Parameter{
		VHost: r.PathValue("vhost"), Component: r.PathValue("component"), Name: r.PathValue("name"), Value: string(convert.MustMarshal(given.Value)),
	}, nil
}

func putParameter(r *web.Request) error {
	if component := r.PathValue("component"); component != shovel.Component {
		return web.BadRequest("there is no component %.40q; runnel has shovel, and [[forward]] in the config in place of federation", component)
	}
	p, err := readParameter(r)
	if err != nil {
		return err
	}
	parsed, err := shovel.Parse(p.VHost, p.Name, p.Value, r.Broker.Config())
	if err != nil {
		return web.BadRequest("the shovel: %v", err)
	}
	created, err := r.Broker.PutParameter(p)
	if err != nil || parsed.Unsupported == "" {
		return r.ReplyPut(created, err)
	}
	status := http.StatusOK // 204 could not say it
	if created {
		status = http.StatusCreated
	}
	return r.ReplyWith(status, map[string]string{"warning": "the shovel is stored, but does not run: " + parsed.Unsupported})
}

// deleteParameter also deletes a global one, whose path has no vhost and no component.
func deleteParameter(r *web.Request) error {
	return r.ReplyDone(r.Broker.DeleteParameter(r.PathValue("vhost"), r.PathValue("component"), r.PathValue("name")))
}

// nameOfCluster is the node's name unless another is set. A follower has not read its parameters.
func nameOfCluster(r *web.Request) string {
	name := r.Node.Name
	if r.Broker != nil {
		if p, set := r.Broker.Policies().Parameter("", "", clusterNameParameter); set {
			_ = json.Unmarshal([]byte(p.Value), &name) // an import may have given something else
		}
	}
	return name
}

func clusterName(r *web.Request) error { return r.Reply(map[string]string{"name": nameOfCluster(r)}) }

func putClusterName(r *web.Request) error {
	var given struct{ Name string }
	if err := r.Decode(&given); err != nil {
		return err
	}
	if given.Name == "" {
		return web.BadRequest("name must be given")
	}
	if err := convert.CheckName("the cluster's name", given.Name); err != nil {
		return err
	}
	_, err := r.Broker.PutParameter(policy.Parameter{Name: clusterNameParameter, Value: string(convert.MustMarshal(given.Name))})
	return r.ReplyDone(err)
}

func globalParameters(r *web.Request) []api.GlobalParameter {
	all := []api.GlobalParameter{
		{Name: clusterNameParameter, Value: convert.MustMarshal(nameOfCluster(r))}, {Name: clusterTagsParameter, Value: json.RawMessage("[]")},
	}
	for _, p := range r.Broker.Policies().Parameters() {
		switch {
		case p.VHost != "" || p.Name == clusterNameParameter:
		case p.Name == clusterTagsParameter:
			all[1].Value = json.RawMessage(p.Value)
		default:
			all = append(all, api.GlobalParameter{Name: p.Name, Value: json.RawMessage(p.Value)})
		}
	}
	return all
}

func listGlobalParameters(r *web.Request) error { return r.Reply(globalParameters(r)) }

func getGlobalParameter(r *web.Request) error {
	for _, p := range globalParameters(r) {
		if p.Name == r.PathValue("name") {
			return r.ReplyOne(p)
		}
	}
	return web.NotFound("no global parameter %.255q", r.PathValue("name"))
}

func putGlobalParameter(r *web.Request) error {
	p, err := readParameter(r)
	if err != nil {
		return err
	}
	if p.Name == clusterNameParameter && p.Value[0] != '"' {
		return web.BadRequest("the value of %s must be a string", clusterNameParameter)
	}
	return r.ReplyPut(r.Broker.PutParameter(p))
}

// findShovels returns those that the path names, or all that the caller may see.
func findShovels(r *web.Request) ([]api.Shovel, error) {
	if _, err := r.VHosts(); err != nil {
		return nil, err
	}
	vhost, name := r.PathValue("vhost"), r.PathValue("name")
	found := []api.Shovel{}
	for _, s := range r.Shovels.Describe() {
		if r.SeesVHost(s.VHost) && (vhost == "" || s.VHost == vhost) && (name == "" || s.Name == name) {
			s.Node = r.Node.Name
			found = append(found, s)
		}
	}
	if name != "" && len(found) == 0 {
		return nil, web.NotFound("no shovel %.255q in vhost %.255q", name, vhost)
	}
	return found, nil
}

func listShovels(r *web.Request) error {
	found, err := findShovels(r)
	if err != nil {
		return err
	}
	return r.Reply(found)
}

func getShovel(r *web.Request) error {
	found, err := findShovels(r)
	if err != nil {
		return err
	}
	return r.ReplyOne(found[0])
}

func deleteShovel(r *web.Request) error {
	return r.ReplyDone(r.Broker.DeleteParameter(r.PathValue("vhost"), shovel.Component, r.PathValue("name")))
}

func restartShovel(r *web.Request) error {
	found, err := findShovels(r)
	if err == nil {
		r.Shovels.Restart(found[0].VHost, found[0].Name)
	}
	return r.ReplyDone(err)
}
