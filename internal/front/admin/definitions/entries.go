package definitions

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"runnel/internal/api"
	"runnel/internal/broker"
	"runnel/internal/broker/access"
	"runnel/internal/broker/errs"
	"runnel/internal/broker/queue"
	"runnel/internal/front/admin/convert"
)

var knownSections = [...]string{
	"vhosts", "users", "permissions", "exchanges", "queues", "bindings",
	"policies", "parameters", "global_parameters", "topic_permissions",
}

// read turns the file into steps, in an order in which each finds what it names.
func (im *importer) read(sections map[string]json.RawMessage) {
	each := func(section, kind string, counts *api.ImportCounts, read func(*entry, []byte) error) {
		im.eachEntry(sections[section], entry{subject: subject{kind: kind}, section: section, counts: counts}, read)
		delete(sections, section)
	}
	// The file of one virtual host has that one's settings at the top.
	var own api.VHostSettings
	if metadata := sections["metadata"]; im.VHost != "" && len(metadata) <= maxEntryBytes && json.Unmarshal(metadata, &own) == nil {
		im.queueTypes[im.VHost] = own.DefaultQueueType
	}
	if im.VHost != "" {
		im.noteProtection(subject{kind: "vhost", name: im.VHost}, sections["metadata"])
	}
	report, uncounted := &im.report, new(api.ImportCounts)
	each("vhosts", "vhost", &report.VHosts, im.readVHost)
	each("users", "user", &report.Users, im.readUser)
	each("permissions", "permission", &report.Permissions, im.readPermission)
	each("topic_permissions", "topic permission", &report.TopicPermissions, im.readTopicPermission)
	each("exchanges", "exchange", &report.Exchanges, im.readExchange)
	each("queues", "queue", &report.Queues, im.readQueue)
	each("bindings", "binding", &report.Bindings, im.readBinding)
	each("policies", "policy", uncounted, readUnsupported)
	each("parameters", "parameter", uncounted, readUnsupported)
	each("global_parameters", "global parameter", uncounted, readUnsupported)
	im.noteOtherSections(sections)
}

// placeGlobal names an entry that belongs to the whole broker.
func (im *importer) placeGlobal(e *entry, vhost, name string) error {
	e.name, e.vhost = name, vhost
	if im.VHost != "" {
		return broker.Skipped("an import into one vhost takes only queues, exchanges and bindings")
	}
	return nil
}

func (im *importer) readVHost(e *entry, item []byte) error {
	var given struct {
		api.VHostDefinition
		Limits json.RawMessage `json:"limits"`
	}
	err := convert.DecodeJSON(item, &given)
	err = cmp.Or(err, im.placeGlobal(e, "", given.Name))
	if err != nil {
		return err
	}
	info := broker.VHostInfo{Name: given.Name, Description: cmp.Or(given.Description, given.Metadata.Description), Tags: given.Tags}
	if len(info.Tags) == 0 {
		info.Tags = given.Metadata.Tags
	}
	im.queueTypes[info.Name] = cmp.Or(given.DefaultQueueType, given.Metadata.DefaultQueueType)
	if queueType := im.queueTypes[info.Name]; !convert.IsClassic(queueType) {
		im.unsupported(e.subject, fmt.Sprintf("default_queue_type %.40q applies to this file's queues only; clients must give x-queue-type", queueType))
	}
	var raw struct{ Metadata json.RawMessage }
	_ = json.Unmarshal(item, &raw) // it was decoded above
	im.noteProtection(e.subject, raw.Metadata)
	im.noteLimits(e.subject, given.Limits)
	im.addStep(e, func(plan *broker.Import) (broker.Effect, error) { return plan.VHost(info) })
	return nil
}

func (im *importer) readUser(e *entry, item []byte) error {
	var given struct {
		Name string `json:"name"`
		api.UserSettings
		Limits json.RawMessage `json:"limits"`
	}
	unknown, err := decodeEntry(item, &given)
	err = cmp.Or(err, im.placeGlobal(e, "", given.Name))
	if err != nil {
		return err
	}
	im.noteUnknown(e, unknown)
	var user access.User
	if im.broker != nil {
		user, _ = im.broker.Access().User(given.Name)
	}
	// A user has only the tags that the file gives, and LavinMQ writes null for no password.
	user.Name, user.Tags = given.Name, nil
	if hash, listed := fieldsOf(item)["password_hash"]; listed && hash == nil && given.Password == nil {
		given.PasswordHash = new("")
	}
	if user, err = convert.ChangedUser(user, &given.UserSettings); err != nil {
		return err
	}
	im.noteLimits(e.subject, given.Limits)
	im.addStep(e, func(plan *broker.Import) (broker.Effect, error) { return plan.User(user) })
	return nil
}

func (im *importer) readPermission(e *entry, item []byte) error {
	var given struct {
		User  string `json:"user"`
		VHost string `json:"vhost"`
		convert.Patterns
	}
	err := convert.DecodeJSON(item, &given)
	err = cmp.Or(err, im.placeGlobal(e, given.VHost, given.User))
	if err != nil {
		return err
	}
	p, err := given.Permission(given.User, given.VHost)
	if err == nil {
		im.addStep(e, func(plan *broker.Import) (broker.Effect, error) { return plan.Permission(p) })
	}
	return err
}

func (im *importer) readTopicPermission(e *entry, item []byte) error {
	var given struct {
		User  string `json:"user"`
		VHost string `json:"vhost"`
		convert.TopicPatterns
	}
	err := convert.DecodeJSON(item, &given)
	err = cmp.Or(err, im.placeGlobal(e, given.VHost, given.User))
	if err != nil {
		return err
	}
	p, err := given.Permission(given.User, given.VHost)
	if err == nil {
		im.addStep(e, func(plan *broker.Import) (broker.Effect, error) { return plan.TopicPermission(p) })
	}
	return err
}

// decodeEntry also names, in quotes, the first field that into has no place for.
func decodeEntry(item []byte, into any) (unknown string, err error) {
	strict := json.NewDecoder(bytes.NewReader(item))
	strict.DisallowUnknownFields()
	if err = strict.Decode(into); err == nil {
		return "", nil
	}
	return strings.TrimPrefix(err.Error(), "json: unknown field "), convert.DecodeJSON(item, into)
}

// noteUnknown keeps a misspelt "durable" from passing in silence.
func (im *importer) noteUnknown(e *entry, field string) {
	if field != "" {
		im.unsupported(e.subject, fmt.Sprintf("the field %.80s is not known, and was ignored", field))
	}
}

// place names an entry that lives in a virtual host.
func (im *importer) place(e *entry, vhost, name string) error {
	e.name, e.vhost = name, cmp.Or(im.VHost, vhost)
	if e.vhost == "" {
		return errors.New("it names no vhost; import the file of one vhost into a vhost (/api/definitions/VHOST)")
	}
	return nil
}

func (im *importer) readExchange(e *entry, item []byte) error {
	var given api.ExchangeDefinition
	given.Durable = true // unless the file says otherwise, as in RabbitMQ
	unknown, err := decodeEntry(item, &given)
	err = cmp.Or(err, im.place(e, given.VHost, given.Name))
	if err != nil {
		return err
	}
	im.noteUnknown(e, unknown)
	spec, err := convert.ExchangeSpec(given.Name, &given.ExchangeSettings)
	if err != nil {
		return err
	}
	im.addStep(e, func(plan *broker.Import) (broker.Effect, error) {
		effect, err := plan.Exchange(e.vhost, spec)
		if err == nil {
			im.noteIdle(e, broker.IdleExchangeArguments(spec.Arguments))
		}
		return effect, err
	})
	im.checkTargetLater(e, given.Arguments, "alternate-exchange")
	return nil
}

func (im *importer) readQueue(e *entry, item []byte) error {
	var given struct {
		api.QueueDefinition
		Exclusive bool `json:"exclusive"`
	}
	unknown, err := decodeEntry(item, &given)
	err = cmp.Or(err, im.place(e, given.VHost, given.Name))
	if err != nil {
		return err
	}
	im.noteUnknown(e, unknown)
	if given.Exclusive {
		return broker.Skipped("an exclusive queue needs a connection")
	}
	given.Durable = cmp.Or(given.Durable, new(true))
	if given.Arguments[queue.ArgQueueType] == nil {
		given.Type = cmp.Or(given.Type, im.queueTypes[e.vhost])
	}
	spec, err := convert.QueueSpec(given.Name, &given.QueueSettings)
	if err != nil {
		return err
	}
	im.addStep(e, func(plan *broker.Import) (broker.Effect, error) {
		effect, err := plan.Queue(e.vhost, spec)
		if err == nil {
			im.noteIdle(e, queue.IdleArguments(spec.Arguments))
		}
		return effect, err
	})
	im.checkTargetLater(e, given.Arguments, "x-dead-letter-exchange")
	return nil
}

func (im *importer) noteIdle(e *entry, arguments []string) {
	if len(arguments) > 0 {
		im.unsupported(e.subject, "these arguments are kept, but have no effect: "+strings.Join(arguments, ", "))
	}
}

func (im *importer) readBinding(e *entry, item []byte) error {
	var given api.Binding
	unknown, err := decodeEntry(item, &given)
	err = cmp.Or(err, im.place(e, given.VHost, given.Source+" -> "+given.Destination))
	if err != nil {
		return err
	}
	im.noteUnknown(e, unknown)
	if given.DestinationType != convert.KindQueue && given.DestinationType != convert.KindExchange {
		return fmt.Errorf(`destination_type is %.40q; it must be "queue" or "exchange"`, given.DestinationType)
	}
	binding, err := convert.NewBinding(given.Source, given.Destination, given.DestinationType == convert.KindExchange,
		&api.BindingSettings{RoutingKey: given.RoutingKey, Arguments: given.Arguments})
	if err != nil {
		return err
	}
	im.encodingsIn(e.vhost).Reuse(binding)
	ends := [...]subject{{convert.KindExchange, e.vhost, given.Source}, {given.DestinationType, e.vhost, given.Destination}}
	im.addStep(e, func(plan *broker.Import) (broker.Effect, error) {
		effect, err := plan.Bind(e.vhost, binding)
		if errs.Is(err, errs.NotFound) {
			// Publishers to its source would be confirmed, and their messages dropped.
			if binding.ToExchange && im.lacksExchange(e.vhost, given.Destination) && !im.lacksExchange(e.vhost, given.Source) {
				return 0, broker.Unsafe(label(convert.KindExchange, "", given.Destination) + " was not imported, so messages for it are dropped")
			}
			for _, side := range ends {
				// RabbitMQ's files leave out its own exchanges, but not the bindings from them.
				if im.leftOut[side] || strings.HasPrefix(side.name, "amq.rabbitmq.") {
					return 0, broker.Skipped(label(side.kind, "", side.name) + " was not imported")
				}
			}
		}
		return effect, err
	})
	return nil
}

func (im *importer) encodingsIn(vhost string) convert.BindingEncodings {
	if im.broker == nil {
		return nil
	}
	v, exists := im.broker.VHost(vhost)
	if exists && im.encodings[vhost] == nil {
		im.encodings[vhost] = convert.EncodingsOf(v)
	}
	return im.encodings[vhost]
}
