package policy

import (
	"bytes"
	"cmp"
	"slices"
	"strings"

	"runnel/amqp"
	"runnel/internal/broker/access"
	"runnel/internal/broker/args"
	"runnel/internal/broker/errs"
	"runnel/internal/broker/settings"
)

// The values of apply-to.
const (
	ToAll       = "all"
	ToExchanges = "exchanges"
	ToQueues    = "queues"
	ToClassic   = "classic_queues"
	ToQuorum    = "quorum_queues"
	ToStreams   = "streams"
)

// DialectLavinMQ marks a policy that matches queues as in LavinMQ: whatever its keys,
// and with no difference between classic and quorum queues.
const DialectLavinMQ = "lavinmq"

var (
	targets      = []string{ToAll, ToExchanges, ToQueues, ToClassic, ToQuorum, ToStreams}
	targetOfType = map[string]string{settings.TypeClassic: ToClassic, settings.TypeQuorum: ToQuorum, settings.TypeStream: ToStreams}
)

// Spec describes a policy.
type Spec struct {
	// Operator makes it an operator policy. Those have names of their own.
	Operator    bool
	VHost, Name string
	// Pattern is sought anywhere in a name.
	Pattern string
	// ApplyTo is ToAll if empty.
	ApplyTo    string
	Priority   int64
	Definition amqp.Table
	// Dialect is empty, or DialectLavinMQ.
	Dialect string
}

// Policy is a valid Spec. It never changes.
type Policy struct {
	Spec
	pattern access.Pattern
	// types are those of the queues that it may apply to.
	types   []string
	applied settings.Policy
}

// New says what is wrong with a spec, if anything.
func New(spec Spec) (*Policy, error) {
	spec.ApplyTo, spec.Definition = cmp.Or(spec.ApplyTo, ToAll), args.Sorted(spec.Definition)
	switch {
	case !slices.Contains(targets, spec.ApplyTo):
		return nil, errs.Invalid.Errorf("apply-to is %.40q; it must be one of %s", spec.ApplyTo, strings.Join(targets, ", "))
	case spec.Dialect != "" && spec.Dialect != DialectLavinMQ:
		return nil, errs.Invalid.Errorf("dialect is %.40q; it must be %q, or left out", spec.Dialect, DialectLavinMQ)
	}
	pattern, err := access.CompilePattern("policy's", spec.Pattern)
	if err := cmp.Or(access.CheckName("a policy's name", spec.Name), err, checkDefinition(spec.Definition, spec.Operator)); err != nil {
		return nil, err
	}
	p := &Policy{Spec: spec, pattern: pattern, applied: settings.Policy{Name: spec.Name, Definition: spec.Definition}}
	for queueType := range targetOfType {
		if p.suits(queueType) {
			p.types = append(p.types, queueType)
		}
	}
	return p, nil
}

// suits follows RabbitMQ, which passes over a whole policy for one key that a queue's type lacks.
// So a max-length for all queues cuts no stream short.
func (p *Policy) suits(queueType string) bool {
	named, general := p.ApplyTo == targetOfType[queueType], p.ApplyTo == ToAll || p.ApplyTo == ToQueues
	if p.Dialect == DialectLavinMQ {
		return general || named || queueType != settings.TypeStream && (p.ApplyTo == ToClassic || p.ApplyTo == ToQuorum)
	}
	for key := range p.Definition.All() {
		if slices.Contains(foreignKeys[queueType], string(key)) || !named && slices.Contains(keysIfNamed[queueType], string(key)) {
			return false
		}
	}
	return general || named
}

// Matches reports whether the pattern fits a name.
func (p *Policy) Matches(name string) bool { return p.pattern.Matches(name) }

// Equal reports whether two policies of one name are alike.
func (p *Policy) Equal(other *Policy) bool { return bytes.Equal(p.Encode(), other.Encode()) }

// Kind is "policy" or "operator policy".
func (s *Spec) Kind() string {
	if s.Operator {
		return "operator policy"
	}
	return "policy"
}

func (s *Spec) String() string { return errs.Describe(s.Kind(), s.Name, s.VHost) }
