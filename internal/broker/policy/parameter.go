package policy

import (
	"cmp"
	"encoding/json"
	"strings"

	"runnel/internal/broker/access"
	"runnel/internal/broker/errs"
)

// The components under which RabbitMQ lists what has a place of its own here.
const (
	ComponentPolicy         = "policy"
	ComponentOperatorPolicy = "operator_policy"
	ComponentVHostLimits    = "vhost-limits"
)

const maxValueBytes = 64 << 10

// Parameter is a runtime parameter, which the broker only keeps. A global one has no VHost and no Component.
type Parameter struct {
	VHost, Component, Name string
	// Value is JSON. It may hold a password.
	Value string
}

// Global reports whether it belongs to no virtual host.
func (p Parameter) Global() bool { return p.VHost == "" && p.Component == "" }

// Validate says what keeps a parameter from being stored.
func (p Parameter) Validate() error {
	switch {
	case p.Component == ComponentPolicy || p.Component == ComponentOperatorPolicy || p.Component == ComponentVHostLimits:
		return errs.Invalid.Errorf("the component %s has routes of its own: /api/policies, /api/operator-policies and /api/vhost-limits", p.Component)
	case len(p.Value) > maxValueBytes:
		return errs.Invalid.Errorf("the value takes %d bytes; the limit is %d", len(p.Value), maxValueBytes)
	case !json.Valid([]byte(p.Value)):
		return errs.Invalid.Errorf("the value is missing, or is not JSON")
	case p.Global():
		return access.CheckName("a parameter's name", p.Name)
	}
	return cmp.Or(access.CheckName("a parameter's name", p.Name), access.CheckName("a component", p.Component), access.CheckName("a vhost's name", p.VHost))
}

// Equal reports whether two parameters of one name have the same value, however it is laid out.
func (p Parameter) Equal(other Parameter) bool { return canonical(p.Value) == canonical(other.Value) }

func canonical(text string) string {
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	var value any
	if decoder.Decode(&value) != nil {
		return text
	}
	sorted, _ := json.Marshal(value) // it came from JSON
	return string(sorted)
}

// String leaves out the value.
func (p Parameter) String() string {
	if p.Global() {
		return "global parameter " + errs.Quote(p.Name)
	}
	return errs.Describe(errs.Quote(p.Component)+" parameter", p.Name, p.VHost)
}
