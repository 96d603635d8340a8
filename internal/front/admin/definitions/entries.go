package definitions

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"runnel/internal/api"
	"runnel/internal/broker/access"
	"runnel/internal/broker/errs"
	"runnel/internal/broker/plan"
	"runnel/internal/broker/schema"
	"runnel/internal/broker/settings"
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
	im.fromLavinMQ = sections["lavinmq_version"] != nil
	im.exported = im.fromLavinMQ || sections["rabbit_version"] != nil || sections["rabbitmq_version"] != nil
	report := &im.report
	if im.VHost != "" {
		im.readOwnVHost(sections["metadata"])
	}
	each("vhosts", kindVHost, &report.VHosts, im.readVHost)
	each("users", kindUser, &report.Users, im.readUser)
	each("permissions", kindPermission, &report.Permissions, im.readPermission)
	each("topic_permissions", kindTopicPermission, &report.TopicPermissions, im.readTopicPermission)
	each("exchanges", convert.KindExchange, &report.Exchanges, im.readExchange)
	each("queues", convert.KindQueue, &report.Queues, im.readQueue)
	each("bindings", kindBinding, &report.Bindings, im.readBinding)
	each("policies", "policy", &report.Policies, im.readPolicy)
	each("parameters", "parameter", &report.Parameters, im.readParameter)
	each("global_parameters", parameterKind(""), &report.Parameters, im.readGlobalParameter)
	im.noteOtherSections(sections)
}

// placeGlobal names an entry that belongs to the whole broker.
func (im *importer) placeGlobal(e *entry, vhost, name string) error {
	e.name, e.vhost = name, vhost
	if im.VHost != "" {
		return plan.Skipped("an import into one vhost takes only what lives in a vhost")
	}
	return nil
}

func (im *importer) currentVHost(name string) (_ schema.VHost, exists bool) {
	if v, exists := im.broker.VHost(name); exists {
		return v.Info(), true
	}
	return schema.VHost{Name: name}, false
}

// readOwnVHost is for the file of one virtual host, which has that one's settings at the top.
func (im *importer) readOwnVHost(metadata json.RawMessage) {
	e := &entry{subject: subject{kind: kindVHost, name: im.VHost}, section: "metadata", counts: new(api.ImportCounts)}
	im.named[e.subject] = true
	im.noteProtection(e.subject, metadata)
	var own api.VHostSettings
	if len(metadata) <= maxEntryBytes {
		_ = json.Unmarshal(metadata, &own) // what is no object has no settings
	}
	im.addStep(e, func(draft *plan.Draft) (plan.Effect, error) {
		info, _ := im.currentVHost(im.VHost)
		if own.DefaultQueueType != "" {
			info.DefaultQueueType = convert.DefaultQueueType(own.DefaultQueueType)
		}
		if limits := im.vhostLimits[im.VHost]; limits != nil || im.prunes("parameters") {
			info.Limits = limits
		}
		return draft.VHost(info)
	})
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
	queueType := cmp.Or(given.DefaultQueueType, given.Metadata.DefaultQueueType)
	info := schema.VHost{
		Name: given.Name, Description: cmp.Or(given.Description, given.Metadata.Description), Tags: given.Tags,
		DefaultQueueType: convert.DefaultQueueType(queueType), Limits: im.readLimits(e.subject, given.Limits, access.VHostLimits),
	}
	if len(info.Tags) == 0 {
		info.Tags = given.Metadata.Tags
	}
	var raw struct{ Metadata json.RawMessage }
	_ = json.Unmarshal(item, &raw) // it was decoded above
	im.noteProtection(e.subject, raw.Metadata)
	im.addStep(e, func(draft *plan.Draft) (plan.Effect, error) {
		if limits := im.vhostLimits[info.Name]; limits != nil {
			info.Limits = limits
		}
		// An import leaves what the file does not speak of.
		current, _ := im.currentVHost(info.Name)
		if info.Limits == nil && !im.Apply {
			info.Limits = current.Limits
		}
		if queueType == "" && !im.Apply {
			info.DefaultQueueType = current.DefaultQueueType
		}
		return draft.VHost(info)
	})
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
	if given.PasswordHash != nil && strings.HasPrefix(*given.PasswordHash, "$2") {
		given.PasswordHash = nil
		im.unsupported(e.subject, `its password's hash is bcrypt, which cannot be checked here; set the password with "runnel users password"`)
	}
	if user, err = convert.ChangedUser(user, &given.UserSettings); err != nil {
		return err
	}
	if limits := im.readLimits(e.subject, given.Limits, access.UserLimits); limits != nil || im.Apply {
		user.Limits = limits
	}
	im.addStep(e, func(draft *plan.Draft) (plan.Effect, error) { return draft.User(user) })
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
		im.addStep(e, func(draft *plan.Draft) (plan.Effect, error) { return draft.Permission(p) })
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
		e.detail = label(convert.KindExchange, "", p.Exchange)
		im.topics[[...]string{p.User, p.VHost, p.Exchange}] = true
		im.addStep(e, func(draft *plan.Draft) (plan.Effect, error) { return draft.TopicPermission(p) })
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
	if given.Type == "mqtt" {
		return skippedMQTT
	}
	spec, err := convert.ExchangeSpec(given.Name, &given.ExchangeSettings)
	if err != nil {
		return err
	}
	im.addStep(e, func(draft *plan.Draft) (plan.Effect, error) {
		if im.aligns(unknown, len(given.Arguments)) {
			e.detail = strings.Join(draft.AlignExchange(e.vhost, spec), ", ")
		}
		effect, err := draft.Exchange(e.vhost, spec)
		if err == nil {
			im.noteIdle(e, "arguments", schema.IdleExchangeArguments(spec))
		}
		return im.withAligned(e, effect, err)
	})
	im.checkTargetLater(e, given.Arguments, settings.ArgAlternate)
	im.checkTargetLater(e, given.Arguments, settings.LavinAlternate)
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
		return plan.Skipped("an exclusive queue needs a connection")
	}
	given.Durable = cmp.Or(given.Durable, new(true))
	if queueType, _ := given.Arguments[settings.ArgQueueType].(string); strings.Contains(cmp.Or(queueType, given.Type), "mqtt") {
		return skippedMQTT
	}
	spec, err := convert.QueueSpec(given.Name, &given.QueueSettings)
	if err != nil {
		return err
	}
	im.addStep(e, func(draft *plan.Draft) (plan.Effect, error) {
		if im.aligns(unknown, len(given.Arguments)) {
			e.detail = strings.Join(draft.AlignQueue(e.vhost, spec), ", ")
		}
		effect, err := draft.Queue(e.vhost, spec)
		if err == nil {
			im.noteIdle(e, "arguments", settings.IdleArguments(spec.Arguments))
		}
		return im.withAligned(e, effect, err)
	})
	im.checkTargetLater(e, given.Arguments, "x-dead-letter-exchange")
	return nil
}

const skippedMQTT plan.Skipped = "it belongs to another broker's MQTT sessions, which clients make anew as they connect"

// aligns reports whether an entry's arguments replace those in force. A misspelt "arguments" must not remove them all.
func (im *importer) aligns(unknownField string, arguments int) bool {
	return im.Apply && (unknownField == "" || arguments > 0)
}

// withAligned counts a change in place, which is made even if another difference remains.
func (im *importer) withAligned(e *entry, effect plan.Effect, err error) (plan.Effect, error) {
	if e.detail == "" {
		return effect, err
	}
	if err != nil {
		im.change(api.ActionUpdate, e.subject, e.detail)
	}
	return plan.Updated, err
}

func (im *importer) noteIdle(e *entry, what string, names []string) {
	if len(names) > 0 {
		im.remark(e.subject, plan.Skipped("these "+what+" are kept, but have no effect: "+strings.Join(names, ", ")))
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
	if im.Apply {
		e.detail, im.bindings[nameOfBinding(e.vhost, binding)] = describeBinding(binding), true
	}
	im.addStep(e, func(draft *plan.Draft) (plan.Effect, error) {
		effect, err := draft.Bind(e.vhost, binding)
		// An unknown field may be the key or the arguments, misspelt.
		if err != nil || unknown != "" && given.RoutingKey == "" {
			im.lacksBinding[ends[1]] = true
		}
		if errs.Is(err, errs.NotFound) {
			// Publishers to its source would be confirmed, and their messages dropped.
			if binding.ToExchange && im.lacksExchange(e.vhost, given.Destination) && !im.lacksExchange(e.vhost, given.Source) {
				return 0, plan.Unsafe(label(convert.KindExchange, "", given.Destination) + " was not imported, so messages for it are dropped")
			}
			for _, side := range ends {
				// RabbitMQ's files leave out its own exchanges, but not the bindings from them.
				if im.leftOut[side] || strings.HasPrefix(side.name, "amq.rabbitmq.") {
					return 0, plan.Skipped(label(side.kind, "", side.name) + " was not imported")
				}
			}
			if im.exported && im.hasVHost(e.vhost) {
				return 0, plan.Skipped(err.Error() + "; exports leave out internal exchanges and exclusive queues, but not their bindings")
			}
		}
		return effect, err
	})
	return nil
}

func (im *importer) hasVHost(name string) bool {
	_, exists := im.broker.VHost(name)
	return exists || im.named[subject{kind: kindVHost, name: name}]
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
