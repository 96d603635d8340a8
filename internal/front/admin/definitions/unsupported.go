package definitions

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"runnel/internal/api"
	"runnel/internal/broker"
	"runnel/internal/front/admin/convert"
)

// noteOtherSections reports the top-level fields that were not read. What is not a list only describes the file.
func (im *importer) noteOtherSections(sections map[string]json.RawMessage) {
	for _, name := range slices.Sorted(maps.Keys(sections)) {
		list, value := subject{kind: "list", name: name}, sections[name]
		switch {
		case name == "warnings" || name == "tags" || value[0] != '[' || convert.IsEmpty(value):
		case strings.Contains(strings.ToLower(name), "topic"):
			im.note(list, broker.Unsafe("no list of that name is known; if these are topic permissions, name it topic_permissions"))
		default:
			im.note(list, broker.Skipped("no list of that name is known"))
		}
	}
}

// noteLimits reports the limits of a user or a virtual host.
func (im *importer) noteLimits(e subject, limits json.RawMessage) {
	if !convert.IsEmpty(limits) {
		im.note(e, whyNoLimits(limits))
	}
}

// whyNoLimits tells a quota from a limit of 0, which is how RabbitMQ shuts a user or a virtual host.
func whyNoLimits(limits json.RawMessage) error {
	fields := fieldsOf(limits)
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		if fields[name] == float64(0) {
			return broker.Unsafe(fmt.Sprintf("%.40s is 0, but limits are not enforced; narrow the permissions instead", name))
		}
	}
	return broker.Skipped("its limits are not enforced; the config's [limits] apply to the whole broker")
}

// fieldsOf reads an object, or the list of objects that some versions of RabbitMQ write for one.
func fieldsOf(value json.RawMessage) map[string]any {
	fields := make(map[string]any)
	var parts []map[string]any
	if json.Unmarshal(value, &parts) != nil {
		_ = json.Unmarshal(value, &fields) // anything else has no fields
	}
	for _, part := range parts {
		maps.Copy(fields, part)
	}
	return fields
}

// noteProtection reports a virtual host whose metadata forbids deleting it.
func (im *importer) noteProtection(e subject, metadata json.RawMessage) {
	if fieldsOf(metadata)["protected_from_deletion"] == true {
		im.note(e, broker.Unsafe("protected_from_deletion is not enforced, so an administrator can delete it"))
	}
}

// checkTargetLater reports dead letters, or unrouted messages, that are meant for an exchange that is left out.
func (im *importer) checkTargetLater(e *entry, arguments api.Table, argument string) {
	name, given := arguments[argument].(string)
	if !given {
		return
	}
	im.lastSteps = append(im.lastSteps, func(*broker.Import) {
		if im.lacksExchange(e.vhost, name) && !im.leftOut[e.subject] {
			im.note(e.subject, broker.Unsafe(fmt.Sprintf("its %s %q was not imported", argument, name)))
		}
	})
}

func (im *importer) lacksExchange(vhost, name string) bool {
	if !im.leftOut[subject{convert.KindExchange, vhost, name}] {
		return false
	}
	v, exists := im.broker.VHost(vhost)
	if exists {
		_, exists = v.Exchange(name)
	}
	return !exists
}

// readUnsupported names an entry for the report. It never shows a value, which may hold a password.
func readUnsupported(e *entry, item []byte) error {
	var given struct {
		Name, VHost, Component string
		Definition, Value      json.RawMessage
	}
	_ = json.Unmarshal(item, &given) // whatever names it is enough
	e.name, e.vhost = given.Name, given.VHost
	value := fieldsOf(given.Value)
	switch {
	case e.kind == "global parameter" && slices.Contains([]string{"internal_cluster_id", "cluster_name", "cluster_tags", "imported_definition_hash_value"}, e.name):
		return nil // RabbitMQ's own bookkeeping
	case e.kind == "policy":
		return whyNoPolicy(fieldsOf(given.Definition))
	case given.Component == "operator_policy":
		definition, _ := value["definition"].(map[string]any)
		return whyNoPolicy(definition)
	case given.Component == "shovel" && value["src-exchange"] != nil:
		return broker.Unsafe("there are no shovels, so nothing keeps the messages of its src-exchange; bind a queue to that, and use [[forward]] in the config")
	case given.Component == "shovel" || strings.HasPrefix(given.Component, "federation"):
		return broker.Skipped("there are no shovels and no federation; use [[forward]] in the config")
	case given.Component == "vhost-limits":
		return whyNoLimits(given.Value)
	}
	return broker.Skipped("there are no runtime parameters")
}

// whyNoPolicy tells the keys that save messages from those that only drop them sooner.
func whyNoPolicy(definition map[string]any) error {
	const unsafe = "there are no policies, so messages that its %s would save are lost; give each %s the argument %s"
	overflow, _ := definition["overflow"].(string)
	switch {
	case definition["dead-letter-exchange"] != nil:
		return broker.Unsafe(fmt.Sprintf(unsafe, "dead-letter-exchange", convert.KindQueue, "x-dead-letter-exchange"))
	case definition["alternate-exchange"] != nil:
		return broker.Unsafe(fmt.Sprintf(unsafe, "alternate-exchange", convert.KindExchange, "alternate-exchange"))
	case cmp.Or(overflow, "drop-head") != "drop-head":
		return broker.Unsafe(fmt.Sprintf(unsafe, "overflow", convert.KindQueue, "x-overflow"))
	}
	return broker.Skipped("there are no policies; use queue arguments, or [[streams.defaults]] in the config")
}
