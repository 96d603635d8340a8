package route

import (
	"bytes"
	"hash/maphash"
	"math"
	"slices"
	"strings"

	"runnel/amqp"
	"runnel/internal/broker/args"
)

const (
	argMatch = "x-match"
	// maxTriedRules is how many rules are quicker to try than to look up.
	maxTriedRules = 4
)

// headersTable matches the bindings whose arguments the message's headers meet.
// It tries only the rules that are indexed under one of those headers.
type headersTable[D comparable] struct {
	rules map[Binding[D]]*headersRule[D]
	// tried has the first few rules, and those that match every message. The rest are in index.
	tried bag[*headersRule[D]]
	index bags[uint64, indexedRule[D]]
}

// indexedRule is a rule under the key of one of its conditions.
type indexedRule[D comparable] struct {
	*headersRule[D]
	condition int
}

func newHeaders[D comparable]() Table[D] {
	return &headersTable[D]{rules: make(map[Binding[D]]*headersRule[D]), index: make(bags[uint64, indexedRule[D]])}
}

func (t *headersTable[D]) Check(b Binding[D]) error {
	_, err := parseHeadersRule(b)
	return err
}

func (t *headersTable[D]) Add(b Binding[D]) {
	rule, _ := parseHeadersRule(b) // it has passed Check
	t.rules[b] = rule
	switch {
	case len(t.tried.items) < maxTriedRules || rule.all && len(rule.conditions) == 0:
		rule.tried = true
		t.tried.add(rule)
	case rule.all:
		// Any one condition will do, so it takes the one that the fewest rules have taken.
		fewest := math.MaxInt
		for i, condition := range rule.conditions {
			if rivals := len(t.index[keyOf(condition)].items); rivals < fewest {
				fewest, rule.from, rule.to = rivals, i, i+1
			}
		}
	default:
		rule.to = len(rule.conditions)
	}
	for i := rule.from; i < rule.to; i++ {
		t.index.add(keyOf(rule.conditions[i]), indexedRule[D]{rule, i})
	}
}

func (t *headersTable[D]) Remove(b Binding[D]) {
	rule := t.rules[b]
	delete(t.rules, b)
	if rule.tried {
		t.tried.remove(rule)
	}
	for i := rule.from; i < rule.to; i++ {
		t.index.remove(keyOf(rule.conditions[i]), indexedRule[D]{rule, i})
	}
}

func (t *headersTable[D]) Match(m *Match[D]) {
	headers := m.Properties.Headers()
	for _, rule := range t.tried.items {
		if matches, _ := rule.matches(headers); matches {
			m.Found = append(m.Found, rule.destination)
		}
	}
	if len(t.index) == 0 {
		return
	}
	keys := m.headerKeys[:0]
	for name, value := range headers.All() {
		present := maphash.Bytes(headerSeed, name)
		for _, key := range [...]uint64{present, withValue(present, value)} {
			if len(t.index[key].items) > 0 {
				keys = append(keys, key)
			}
		}
	}
	slices.Sort(keys) // a message may repeat a header
	for _, key := range slices.Compact(keys) {
		for _, rule := range t.index[key].items {
			// A rule that several headers meet counts only under the first.
			if matches, by := rule.matches(headers); matches && (rule.all || by == rule.condition) {
				m.Found = append(m.Found, rule.destination)
			}
		}
	}
	m.headerKeys = keys
}

var headerSeed = maphash.MakeSeed()

// keyOf hashes a condition, so that a header which meets it has that key too.
func keyOf(condition args.Arg) uint64 {
	return withValue(maphash.String(headerSeed, condition.Name), condition.Value)
}

// withValue adds a value to a name's key, alike for values that are [amqp.Value.Equal].
// A void one adds nothing, and tables and arrays add only their kind.
func withValue(key uint64, value amqp.Value) uint64 {
	var bits uint64
	switch value.Kind() {
	case amqp.KindVoid:
		return key
	case amqp.KindBool:
		if set, _ := value.Bool(); set {
			bits = 1
		}
	case amqp.KindInt:
		n, _ := value.Int()
		bits = uint64(n)
	case amqp.KindTimestamp:
		seconds, _ := value.Timestamp()
		bits = uint64(seconds)
	case amqp.KindFloat, amqp.KindDecimal:
		if f, _ := value.Float(); f != 0 && !math.IsNaN(f) {
			bits = math.Float64bits(f)
		}
	default:
		text, _ := value.Bytes()
		bits = maphash.Bytes(headerSeed, text)
	}
	// The map hashes the key again, so it need only be distinct.
	return key*31 + bits + uint64(value.Kind())<<56
}

// headersRule is what one binding asks for.
type headersRule[D comparable] struct {
	destination D
	// A void value asks only that the header be there.
	conditions []args.Arg
	// The rule is indexed under conditions[from:to], unless it is tried for every message.
	from, to   int
	all, tried bool
}

func parseHeadersRule[D comparable](b Binding[D]) (*headersRule[D], error) {
	p := args.Parser{Table: amqp.Table(b.Arguments)}
	mode, withX := strings.CutSuffix(p.Choice(argMatch, "all", "any", "all-with-x", "any-with-x"), "-with-x")
	rule := &headersRule[D]{destination: b.Destination, all: mode == "all"}
	for name, value := range p.Table.All() {
		if string(name) != argMatch && (withX || !bytes.HasPrefix(name, []byte("x-"))) {
			rule.conditions = append(rule.conditions, args.Arg{Name: string(name), Value: value})
		}
	}
	return rule, p.Err
}

// matches also returns which condition decided that, if one did.
func (rule *headersRule[D]) matches(headers amqp.Table) (matches bool, by int) {
	for i, condition := range rule.conditions {
		value, present := headers.Lookup(condition.Name)
		met := present && (!condition.Given() || value.Equal(condition.Value))
		if met != rule.all {
			return met, i
		}
	}
	return rule.all, -1
}
