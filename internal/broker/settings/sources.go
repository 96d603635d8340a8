package settings

import (
	"cmp"
	"slices"
	"strings"

	"runnel/amqp"
	"runnel/internal/broker/args"
	"runnel/internal/broker/errs"
	"runnel/internal/config"
	"runnel/internal/order"
	"runnel/internal/units"
)

// Sources are all that has a say in a queue's settings.
type Sources struct {
	// Declared is from the client. Changed is from an operator and takes its place; a void value in it removes an argument.
	Declared, Changed amqp.Table
	// Policies rank against those as each argument's row says.
	Policies Policies
	// Defaults apply to a stream that has no such limit from the above.
	Defaults config.StreamDefaults
	// Awaited names more bookmarks that a stream retains for.
	Awaited []string
}

// ResolveQueue returns the settings that the sources make, or the first fault in the arguments.
// A policy is never at fault: a key that the queue cannot take is passed over.
func ResolveQueue(sources Sources) (*Queue, error) {
	s := &Queue{Arguments: args.Changed(sources.Declared, sources.Changed), sources: &sources}
	if err := s.parse(args.NewParser(s.Arguments)); err != nil {
		return nil, err
	}
	s.own = s
	if sources.Policies != (Policies{}) {
		s = s.withPolicies()
	}
	if s.IsStream() {
		s.Retention = s.retention(&sources)
	}
	return s, nil
}

// Sources returns what the settings were made from. They must not be modified.
func (s *Queue) Sources() *Sources { return s.sources }

// Policies returns those that match the queue.
func (s *Queue) Policies() Policies { return s.sources.Policies }

// withPolicies takes one key at a time, since an argument may be valid only with an earlier one.
func (s *Queue) withPolicies() *Queue {
	effective := s.Arguments
	for _, a := range arguments {
		offered, source := s.sources.Policies.Lookup(a.policyKey())
		if a.policy == noKey || !offered.Given() || a.treatmentIn(s) != applied || !a.yields(s, offered) {
			continue
		}
		table := args.Without(effective, a.name).With(a.name, offered.Value)
		next := &Queue{Arguments: s.Arguments, sources: s.sources, own: s.own}
		if next.parse(&args.Parser{Table: table}) == nil {
			next.fromPolicies = append(slices.Clip(s.fromPolicies), Origin{a.name, offered.Value, source})
			s, effective = next, table
		}
	}
	return s
}

// precedence says what counts if a queue has both an argument and its policy key. It is RabbitMQ's.
type precedence int

const (
	// noKey is for an argument that no policy can set.
	noKey precedence = iota
	lower
	argumentWins
	policyWins
	policyWinsIfQuorum
)

func (a *argument) policyKey() string { return strings.TrimPrefix(a.name, "x-") }

// yields reports whether a policy's value counts. In a stream it always does.
func (a *argument) yields(s *Queue, offered args.Arg) bool {
	own := args.Lookup(s.Arguments, a.name)
	return !own.Given() || s.IsStream() || a.policy == policyWins ||
		a.policy == policyWinsIfQuorum && s.Type == TypeQuorum || a.policy == lower && isLower(offered, own)
}

// isLower takes a negative number for no limit.
func isLower(a, b args.Arg) bool {
	x, _ := a.Number()
	y, _ := b.Number()
	return x >= 0 && (y < 0 || x < y)
}

// Policy is what a queue or an exchange knows of a policy that matches it. It never changes.
type Policy struct {
	Name       string
	Definition amqp.Table
}

// Policies are the two that may apply to a queue or an exchange. Either may be nil.
type Policies struct{ Regular, Operator *Policy }

func (p *Policy) lookup(key string) args.Arg {
	if p == nil {
		return args.Arg{Name: key}
	}
	return args.Lookup(p.Definition, key)
}

// Lookup returns a key's value, and names its policy. The operator's counts, unless it is the higher of two numbers.
func (p Policies) Lookup(key string) (_ args.Arg, source string) {
	regular, operators := p.Regular.lookup(key), p.Operator.lookup(key)
	switch {
	case operators.Given() && (regular.Value.Kind() != amqp.KindInt || !isLower(regular, operators)):
		return operators, "operator policy " + errs.Quote(p.Operator.Name)
	case regular.Given():
		return regular, "policy " + errs.Quote(p.Regular.Name)
	}
	return regular, ""
}

// Definition merges the two.
func (p Policies) Definition() (merged amqp.Table) {
	for _, each := range [...]*Policy{p.Regular, p.Operator} {
		if each == nil {
			continue
		}
		for key := range each.Definition.All() {
			if _, present := merged.Lookup(string(key)); !present {
				found, _ := p.Lookup(string(key))
				merged = merged.With(found.Name, found.Value)
			}
		}
	}
	return merged
}

// PolicyKeys returns, in order, the keys by which a policy sets a queue's arguments.
func PolicyKeys() (keys []string) {
	for _, name := range namesWhere(func(a *argument) bool { return a.policy != noKey }) {
		keys = append(keys, strings.TrimPrefix(name, "x-"))
	}
	return keys
}

// CheckPolicy judges the values of those of [PolicyKeys] that a definition has.
func CheckPolicy(definition amqp.Table) error {
	// The queue may have the exchange that a dead-letter key needs.
	p, s := args.NewParser(definition), &Queue{}
	for _, a := range arguments {
		if a.policy != noKey {
			a.parse(p, a.policyKey(), s)
			s.DeadExchange.Given = true
		}
	}
	return p.Err
}

// Origin is a setting that is in force, by its argument's name, and where it came from.
type Origin struct {
	Name   string
	Value  amqp.Value
	Source string
}

// PolicyOver returns the policy that sets an argument, or "".
func (s *Queue) PolicyOver(name string) string {
	for _, origin := range s.fromPolicies {
		if origin.Name == name {
			return origin.Source
		}
	}
	return ""
}

// Origins lists all that was set, by name. x-stream-retain-for may come twice, since uplinks add to it.
func (s *Queue) Origins() []Origin {
	origins := slices.Clone(s.fromPolicies)
	add := func(name string, value amqp.Value, source string) {
		if !slices.ContainsFunc(origins, func(o Origin) bool { return o.Name == name }) {
			origins = append(origins, Origin{name, value, source})
		}
	}
	idle := IdleArguments(s.Arguments)
	for key, value := range s.Arguments.All() {
		switch name := string(key); {
		case value.Kind() == amqp.KindVoid:
		case slices.Contains(idle, name):
			add(name, value, "declared, with no effect")
		case s.Changed(name):
			add(name, value, "changed by an operator")
		default:
			add(name, value, "declared")
		}
	}
	if limit := s.ReturnLimit(); limit != s.DeliveryLimit {
		add(ArgDeliveryLimit, amqp.Int64(limit), "the default with a dead-letter exchange")
	}
	if s.IsStream() {
		const source = "[[streams.defaults]]"
		d := &s.sources.Defaults
		if d.MaxAge > 0 {
			add(ArgMaxAge, amqp.String(units.FormatAge(d.MaxAge)), source)
		}
		if d.MaxLength > 0 {
			add(ArgMaxLength, amqp.Int64(d.MaxLength), source)
		}
		if d.MaxLengthBytes > 0 {
			add(ArgMaxLengthBytes, amqp.Int64(d.MaxLengthBytes), source)
		}
		if len(d.RetainFor) > 0 {
			add(ArgRetainFor, amqp.String(strings.Join(d.RetainFor, ",")), source)
		}
		if awaited := s.sources.Awaited; len(awaited) > 0 {
			origins = append(origins, Origin{ArgRetainFor, amqp.String(strings.Join(awaited, ",")), "keep_unsent in [[forward]]"})
		}
	}
	order.Stable(origins, func(a, b Origin) int { return cmp.Compare(a.Name, b.Name) })
	return origins
}

// ChangesFor returns the operator's changes with which a queue of the same type has the
// arguments that are wanted, as far as they can change in place. It also describes each new one.
func (s *Queue) ChangesFor(wanted *Queue) (changes amqp.Table, described []string) {
	changes = s.sources.Changed
	for _, a := range arguments {
		has, wants := args.Lookup(s.Arguments, a.name).Value, args.Lookup(wanted.Arguments, a.name).Value
		inPlace := a.changeable || a.policy != noKey && !a.atOpen
		if !inPlace || has.Equal(wants) || a.same != nil && a.same(s.own, wanted.own) {
			continue
		}
		changes, described = args.Without(changes, a.name), append(described, args.DescribeChange(a.name, has, wants))
		// A start must know that keep-last was on, to drop its copies.
		if !wants.Equal(args.Lookup(s.sources.Declared, a.name).Value) || a.name == ArgKeepLast {
			changes = changes.With(a.name, wants)
		}
	}
	return changes, described
}
