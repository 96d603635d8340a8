package policy

import (
	"cmp"
	"maps"
	"slices"

	"runnel/internal/broker/settings"
	"runnel/internal/order"
	"runnel/internal/storage/definitions"
)

// What an entry takes of the memory. Its text is kept as parsed and as stored, and is copied again for a list or an export.
const entryBytes, textFactor = 1 << 10, 6

// Set is all policies and parameters of a broker. It never changes, so it is safe for concurrent use. The zero value is empty.
type Set struct {
	// Both are by their keys among the stored definitions.
	policies   map[string]*Policy
	parameters map[string]Parameter
	// ranked has each virtual host's policies of both kinds, the one that wins first.
	ranked map[string][]*Policy
	bytes  int64
}

// Bytes returns about how much memory the entries take.
func (s *Set) Bytes() int64 { return s.bytes }

// Cost is the policy's part of [Set.Bytes], and 0 for nil.
func (p *Policy) Cost() int64 {
	if p == nil {
		return 0
	}
	return entryBytes + p.pattern.Cost + textFactor*int64(len(p.Name)+len(p.Definition))
}

// Cost is the parameter's part of [Set.Bytes], and 0 for the zero value.
func (p Parameter) Cost() int64 {
	if p.Name == "" {
		return 0
	}
	return entryBytes + textFactor*int64(len(p.Name)+len(p.Value))
}

// Policy returns nil if there is none of that name.
func (s *Set) Policy(operator bool, vhost, name string) *Policy {
	if p := s.policies[(&Spec{Operator: operator, VHost: vhost, Name: name}).Key()]; p != nil && p.VHost == vhost {
		return p
	}
	return nil
}

// List returns the policies or the operator policies, by virtual host and name.
func (s *Set) List(operator bool) (all []*Policy) {
	for _, p := range s.policies {
		if p.Operator == operator {
			all = append(all, p)
		}
	}
	order.Sort(all, func(a, b *Policy) int { return cmp.Or(cmp.Compare(a.VHost, b.VHost), cmp.Compare(a.Name, b.Name)) })
	return all
}

// Parameter returns one by its names.
func (s *Set) Parameter(vhost, component, name string) (Parameter, bool) {
	// A key holds each length in one byte, so names that are too long may spell another's.
	if p, ok := s.parameters[Parameter{VHost: vhost, Component: component, Name: name}.Key()]; ok && p.VHost == vhost && p.Component == component {
		return p, true
	}
	return Parameter{}, false
}

// Parameters returns all, by virtual host, component and name. Global ones come first.
func (s *Set) Parameters() (all []Parameter) {
	for _, p := range s.parameters {
		all = append(all, p)
	}
	order.Sort(all, func(a, b Parameter) int {
		return cmp.Or(cmp.Compare(a.VHost, b.VHost), cmp.Compare(a.Component, b.Component), cmp.Compare(a.Name, b.Name))
	})
	return all
}

// VHosts names, once or more, each virtual host that has an entry.
func (s *Set) VHosts() []string {
	names := slices.Collect(maps.Keys(s.ranked))
	for _, p := range s.parameters {
		if !p.Global() {
			names = append(names, p.VHost)
		}
	}
	return names
}

// ForQueue returns the policies that apply to a queue.
func (s *Set) ForQueue(vhost, name, queueType string) settings.Policies {
	return s.match(vhost, name, func(p *Policy) bool { return slices.Contains(p.types, queueType) })
}

// ForExchange returns those that apply to an exchange. None does to the default one.
func (s *Set) ForExchange(vhost, name string) settings.Policies {
	return s.match(vhost, name, func(p *Policy) bool { return name != "" && (p.ApplyTo == ToAll || p.ApplyTo == ToExchanges) })
}

func (s *Set) match(vhost, name string, suits func(*Policy) bool) (found settings.Policies) {
	for _, p := range s.ranked[vhost] {
		place := &found.Regular
		if p.Operator {
			place = &found.Operator
		}
		if *place == nil && suits(p) && p.Matches(name) {
			*place = &p.applied
		}
	}
	return found
}

// Edit gathers changes, of which it makes a new set. Its Set already shows them, except to ForQueue and ForExchange.
type Edit struct {
	Set
	// Changes are what the definitions store must be told.
	Changes []definitions.Change
	// ParametersChanged says that some are about those.
	ParametersChanged bool
	// touched has the policies that came or went, by virtual host.
	touched map[string][]*Policy
}

// Edit begins with no changes.
func (s *Set) Edit() *Edit {
	e := &Edit{Set: Set{policies: make(map[string]*Policy), parameters: make(map[string]Parameter), bytes: s.bytes}, touched: make(map[string][]*Policy)}
	maps.Copy(e.policies, s.policies)
	maps.Copy(e.parameters, s.parameters)
	return e
}

// Put adds or replaces a policy.
func (e *Edit) Put(p *Policy) {
	key := p.Key()
	if before := e.policies[key]; before != nil {
		e.drop(before)
	}
	e.policies[key], e.bytes = p, e.bytes+p.Cost()
	e.touched[p.VHost] = append(e.touched[p.VHost], p)
	e.Changes = append(e.Changes, definitions.Change{Key: key, Value: p.Encode()})
}

// Delete removes one of the set's policies.
func (e *Edit) Delete(p *Policy) {
	e.drop(p)
	e.Changes = append(e.Changes, definitions.Change{Key: p.Key(), Deleted: true})
}

func (e *Edit) drop(p *Policy) {
	delete(e.policies, p.Key())
	e.bytes -= p.Cost()
	e.touched[p.VHost] = append(e.touched[p.VHost], p)
}

// PutParameter adds or replaces a valid parameter.
func (e *Edit) PutParameter(p Parameter) {
	key := p.Key()
	e.bytes += p.Cost() - e.parameters[key].Cost()
	e.parameters[key], e.ParametersChanged = p, true
	e.Changes = append(e.Changes, definitions.Change{Key: key, Value: p.Encode()})
}

// DeleteParameter removes one of the set's parameters.
func (e *Edit) DeleteParameter(p Parameter) {
	delete(e.parameters, p.Key())
	e.bytes, e.ParametersChanged = e.bytes-p.Cost(), true
	e.Changes = append(e.Changes, definitions.Change{Key: p.Key(), Deleted: true})
}

// Affects reports whether the changes may give a queue or an exchange other policies.
func (e *Edit) Affects(vhost, name string) bool {
	const worthTrying = 16 // more would cost as much as matching it anew
	return len(e.touched[vhost]) > worthTrying || slices.ContainsFunc(e.touched[vhost], func(p *Policy) bool { return p.Matches(name) })
}

// Result returns the new set, after which the edit must take no more changes.
func (e *Edit) Result() *Set {
	s := e.Set
	s.ranked = make(map[string][]*Policy)
	for _, p := range s.policies {
		s.ranked[p.VHost] = append(s.ranked[p.VHost], p)
	}
	for _, policies := range s.ranked {
		// RabbitMQ leaves a tie to chance.
		order.Sort(policies, func(a, b *Policy) int {
			return cmp.Or(cmp.Compare(b.Priority, a.Priority), cmp.Compare(a.Name, b.Name))
		})
	}
	return &s
}
