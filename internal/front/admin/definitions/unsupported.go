package definitions

import (
	"encoding/json"
	"fmt"
	"maps"
	"strings"

	"runnel/internal/api"
	"runnel/internal/broker/plan"
	"runnel/internal/front/admin/convert"
	"runnel/internal/order"
)

// noteOtherSections reports the top-level fields that were not read. What is not a list only describes the file.
func (im *importer) noteOtherSections(sections map[string]json.RawMessage) {
	for _, name := range order.Keys(sections) {
		list, value := subject{kind: "list", name: name}, sections[name]
		switch {
		case name == "warnings" || name == "tags" || value[0] != '[' || convert.IsEmpty(value):
		case strings.Contains(strings.ToLower(name), "topic"):
			im.note(list, plan.Unsafe("no list of that name is known; if these are topic permissions, name it topic_permissions"))
		default:
			im.note(list, plan.Skipped("no list of that name is known"))
		}
	}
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
		im.note(e, plan.Unsafe("protected_from_deletion is not enforced, so an administrator can delete it"))
	}
}

// checkTargetLater reports dead letters, or unrouted messages, that are meant for an exchange that is left out.
func (im *importer) checkTargetLater(e *entry, arguments api.Table, argument string) {
	name, given := arguments[argument].(string)
	if !given {
		return
	}
	im.lastSteps = append(im.lastSteps, func(*plan.Draft) {
		if im.lacksExchange(e.vhost, name) && !im.leftOut[e.subject] {
			im.note(e.subject, plan.Unsafe(fmt.Sprintf("its %s %q was not imported", argument, name)))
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
