// Package definitions imports and exports definitions in RabbitMQ's JSON. Whether a
// definition fits the broker is for [plan.Draft] to say.
package definitions

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"runnel/internal/api"
	"runnel/internal/broker"
	"runnel/internal/broker/access"
	"runnel/internal/broker/policy"
	"runnel/internal/broker/settings"
	"runnel/internal/front/admin/convert"
)

// Export describes the virtual hosts, and the users of directory. With no directory it is
// the file of one virtual host, whose entries do not name it.
func Export(vhosts []*broker.VHost, policies *policy.Set, directory *access.Directory, version string) *api.Definitions {
	e := exporter{single: directory == nil, file: api.Definitions{
		RabbitVersion: convert.RabbitVersion, RabbitMQVersion: convert.RabbitVersion, ProductName: "runnel", ProductVersion: version,
		Queues: []api.QueueDefinition{}, Exchanges: []api.ExchangeDefinition{}, Bindings: []api.Binding{}, Parameters: []api.Parameter{}, Policies: []api.Policy{},
	}}
	if !e.single {
		e.file.GlobalParameters = []api.GlobalParameter{}
		e.addAccess(directory, vhosts)
	} else if queueType := vhosts[0].Info().DefaultQueueType; queueType != "" {
		e.file.Metadata = &api.VHostSettings{DefaultQueueType: queueType}
	}
	e.addPolicies(policies, vhosts)
	for _, v := range vhosts {
		e.addTopology(v)
	}
	return &e.file
}

type exporter struct {
	file   api.Definitions
	single bool
}

func (e *exporter) warn(format string, args ...any) {
	if len(e.file.Warnings) < maxListed {
		e.file.Warnings = append(e.file.Warnings, fmt.Sprintf(format, args...))
	}
}

func (e *exporter) addAccess(directory *access.Directory, vhosts []*broker.VHost) {
	users := directory.Users()
	e.file.Users = convert.Map(users, convert.DescribeUser)
	e.file.Permissions = convert.Map(directory.Permissions(), convert.DescribePermission)
	e.file.TopicPermissions = convert.Map(directory.TopicPermissions(), convert.DescribeTopicPermission)
	e.file.VHosts = convert.Map(vhosts, func(v **broker.VHost) api.VHostDefinition {
		return api.VHostDefinition{Name: (*v).Name(), VHostSettings: convert.VHostSettings(*v), Metadata: convert.VHostSettings(*v)}
	})
	for _, user := range users {
		if !user.Password.Portable() {
			e.warn("user %q: RabbitMQ cannot check this hash, so set the password again there", user.Name)
		}
	}
}

// addPolicies lists operator policies and the limits of virtual hosts among the parameters, as RabbitMQ does.
func (e *exporter) addPolicies(set *policy.Set, vhosts []*broker.VHost) {
	// shown has, for each virtual host of the file, the name that its entries give.
	shown := make(map[string]string)
	add := func(vhost, component, name string, value json.RawMessage) {
		if as, included := shown[vhost]; included {
			e.file.Parameters = append(e.file.Parameters, api.Parameter{VHost: as, Component: component, Name: name, Value: value})
		}
	}
	for _, v := range vhosts {
		shown[v.Name()] = v.Name()
		if e.single {
			shown[v.Name()] = ""
		}
		if limits := v.Info().Limits; len(limits) > 0 {
			add(v.Name(), policy.ComponentVHostLimits, "limits", convert.MustMarshal(limits))
		}
	}
	for _, p := range set.List(false) {
		if as, included := shown[p.VHost]; included {
			e.file.Policies = append(e.file.Policies, api.Policy{VHost: as, Name: p.Name, PolicySettings: convert.DescribePolicy(p).PolicySettings})
		}
	}
	for _, p := range set.List(true) {
		add(p.VHost, policy.ComponentOperatorPolicy, p.Name, convert.MustMarshal(convert.DescribePolicy(p).PolicySettings))
	}
	for _, p := range set.Parameters() {
		if p.Global() && !e.single {
			e.file.GlobalParameters = append(e.file.GlobalParameters, api.GlobalParameter{Name: p.Name, Value: json.RawMessage(p.Value)})
		}
		add(p.VHost, p.Component, p.Name, json.RawMessage(p.Value))
	}
}

// canName reports whether JSON can hold the names. It would put U+FFFD in others, and so name something else.
func (e *exporter) canName(kind string, names ...string) bool {
	if slices.ContainsFunc(names, func(name string) bool { return !utf8.ValidString(name) }) {
		e.warn("%s %q is left out, since its name is not UTF-8", kind, strings.Join(names, " "))
		return false
	}
	return true
}

// addTopology leaves out what belongs to a connection, and each binding that would lack an end.
func (e *exporter) addTopology(v *broker.VHost) {
	vhost := v.Name()
	if e.single {
		vhost = ""
	}
	queues, exchanges := make(map[string]bool), make(map[string]bool)
	for _, name := range v.QueueNames() {
		q, err := v.Inspect(name)
		if err != nil {
			continue // it has just been deleted
		}
		if info := q.Info(); !info.Exclusive && !strings.HasPrefix(name, "amq.") && e.canName(convert.KindQueue, name) {
			queues[name] = true
			arguments := convert.TableToJSON(info.Arguments)
			// The importing broker may have another default.
			arguments[settings.ArgQueueType] = info.Type
			e.file.Queues = append(e.file.Queues, api.QueueDefinition{Name: name, VHost: vhost,
				QueueSettings: api.QueueSettings{Durable: new(info.Durable), AutoDelete: info.AutoDelete, Arguments: arguments}})
		}
	}
	for _, x := range v.Exchanges() {
		exchanges[x.Name] = e.canName(convert.KindExchange, x.Name)
		if exchanges[x.Name] && !x.BuiltIn {
			e.file.Exchanges = append(e.file.Exchanges, api.ExchangeDefinition{Name: x.Name, VHost: vhost,
				ExchangeSettings: api.ExchangeSettings{Type: x.Type, Durable: x.Durable, AutoDelete: x.AutoDelete, Internal: x.Internal, Arguments: convert.TableToJSON(x.Arguments)}})
		}
	}
	for _, b := range v.Bindings() {
		destinations := queues
		if b.ToExchange {
			destinations = exchanges
		}
		if exchanges[b.Source] && destinations[b.Destination] && e.canName("binding", b.Source, b.Destination, b.RoutingKey) {
			described := convert.DescribeBinding(vhost, &b)
			described.PropertiesKey = ""
			e.file.Bindings = append(e.file.Bindings, described)
		}
	}
}
