package admin

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"mime"
	"mime/multipart"
	"slices"
	"strings"
	"unicode/utf8"

	"runnel/internal/api"
	"runnel/internal/broker"
)

func (h *Handler) exportDefinitions(r *request) error {
	vhosts, err := r.vhosts()
	if err == nil {
		err = r.acquireBulk()
	}
	if err != nil {
		return err
	}
	none := []json.RawMessage{}
	e := exporter{single: r.PathValue("vhost") != "", file: api.Definitions{
		RabbitVersion: rabbitVersion, RabbitMQVersion: rabbitVersion, ProductName: "runnel", ProductVersion: h.Version,
		Queues: []api.QueueDefinition{}, Exchanges: []api.ExchangeDefinition{}, Bindings: []api.Binding{}, Parameters: none, Policies: none,
	}}
	if !e.single {
		e.file.GlobalParameters = none
		e.addAccess(r, vhosts)
	}
	for _, v := range vhosts {
		e.addTopology(v)
	}
	return r.reply(&e.file)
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

func (e *exporter) addAccess(r *request, vhosts []*broker.VHost) {
	users := r.Directory.Users()
	e.file.Users = mapped(users, describeUser)
	e.file.Permissions = mapped(r.Directory.Permissions(), describePermission)
	e.file.TopicPermissions = mapped(r.Directory.TopicPermissions(), describeTopicPermission)
	e.file.VHosts = mapped(vhosts, func(v **broker.VHost) api.VHostDefinition {
		return api.VHostDefinition{Name: (*v).Name(), VHostSettings: vhostSettings(*v), Metadata: vhostSettings(*v)}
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
		if info := q.Info(); !info.Exclusive && !strings.HasPrefix(name, "amq.") && e.canName(kindQueue, name) {
			queues[name] = true
			arguments := toJSON(info.Arguments)
			// The importing broker may have another default.
			arguments[argQueueType] = info.Type
			e.file.Queues = append(e.file.Queues, api.QueueDefinition{Name: name, VHost: vhost,
				QueueSettings: api.QueueSettings{Durable: new(info.Durable), AutoDelete: info.AutoDelete, Arguments: arguments}})
		}
	}
	for _, x := range v.Exchanges() {
		if exchanges[x.Name] = e.canName(kindExchange, x.Name); exchanges[x.Name] && !x.BuiltIn {
			e.file.Exchanges = append(e.file.Exchanges, api.ExchangeDefinition{Name: x.Name, VHost: vhost,
				ExchangeSettings: api.ExchangeSettings{Type: x.Type, Durable: x.Durable, AutoDelete: x.AutoDelete, Internal: x.Internal, Arguments: toJSON(x.Arguments)}})
		}
	}
	for _, b := range v.Bindings() {
		destinations := queues
		if b.ToExchange {
			destinations = exchanges
		}
		if exchanges[b.Source] && destinations[b.Destination] && e.canName("binding", b.Source, b.Destination, b.RoutingKey) {
			described := describeBinding(&boundIn{vhost, b})
			described.PropertiesKey = ""
			e.file.Bindings = append(e.file.Bindings, described)
		}
	}
}

func (h *Handler) importDefinitions(r *request) error {
	q := r.query()
	options := ImportOptions{VHost: r.PathValue("vhost"), DryRun: q.flag("dry-run"), Strict: q.flag("strict"), Force: q.flag("force")}
	if q.err != nil {
		return q.err
	}
	if _, err := r.vhosts(); err != nil {
		return err
	}
	text, err := r.readBody(MaxDefinitionsBytes)
	if err == nil {
		text, err = uploadedFile(r.Header.Get("Content-Type"), text)
	}
	if err != nil {
		return err
	}
	h.userChangeMu.Lock()
	report, err := Import(r.Broker, text, options)
	h.userChangeMu.Unlock()
	if err != nil {
		return err
	}
	if !options.DryRun {
		LogImport(h.Logger, report)
	}
	return r.reply(report)
}

// uploadedFile takes the field "file" out of a form, as `curl -F file=@…` sends it. Any other body is the file.
func uploadedFile(contentType string, body []byte) ([]byte, error) {
	kind, parameters, _ := mime.ParseMediaType(contentType)
	if kind != "multipart/form-data" {
		return body, nil
	}
	for form := multipart.NewReader(bytes.NewReader(body), parameters["boundary"]); ; {
		part, err := form.NextPart()
		if err == nil && part.FormName() == "file" {
			if body, err = io.ReadAll(part); err == nil {
				return body, nil
			}
		}
		if err != nil {
			return nil, badRequest(`the form has no complete field named "file"`)
		}
	}
}
