// Package definitions imports and exports definitions in RabbitMQ's JSON. Whether a
// definition fits the broker is for [broker.Import] to say.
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
	"runnel/internal/broker/queue"
	"runnel/internal/front/admin/convert"
)

// Export describes the virtual hosts, and the users of directory. With no directory it is
// the file of one virtual host, whose entries do not name it.
func Export(vhosts []*broker.VHost, directory *access.Directory, version string) *api.Definitions {
	none := []json.RawMessage{}
	e := exporter{single: directory == nil, file: api.Definitions{
		RabbitVersion: convert.RabbitVersion, RabbitMQVersion: convert.RabbitVersion, ProductName: "runnel", ProductVersion: version,
		Queues: []api.QueueDefinition{}, Exchanges: []api.ExchangeDefinition{}, Bindings: []api.Binding{}, Parameters: none, Policies: none,
	}}
	if !e.single {
		e.file.GlobalParameters = none
		e.addAccess(directory, vhosts)
	}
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
			arguments[queue.ArgQueueType] = info.Type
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
