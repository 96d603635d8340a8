package broker

import (
	"slices"
	"strings"

	"runnel/amqp"
)

const argMatch = "x-match"

// headersRule is a binding of a headers exchange.
type headersRule struct {
	binding binding
	all     bool
	// A void value asks only that the header be there.
	conditions []argument
}

func parseHeadersRule(b *binding) (headersRule, error) {
	arguments := amqp.Table(b.arguments)
	p := settingsParser{arguments: arguments}
	mode, withX := strings.CutSuffix(p.choice(argMatch, "all", "any", "all-with-x", "any-with-x"), "-with-x")
	rule := headersRule{binding: *b, all: mode == "all"}
	for name, value := range arguments.All() {
		if name := string(name); name != argMatch && (withX || !strings.HasPrefix(name, "x-")) {
			rule.conditions = append(rule.conditions, argument{name, value})
		}
	}
	return rule, p.err
}

func (rule *headersRule) matches(headers amqp.Table) bool {
	for _, condition := range rule.conditions {
		value, present := headers.Lookup(condition.name)
		if met := present && (!condition.given() || value.Equal(condition.value)); met != rule.all {
			return met
		}
	}
	return rule.all
}

type headersTable struct {
	rules []headersRule
}

func (t *headersTable) add(b *binding) {
	rule, _ := parseHeadersRule(b) // Bind has checked it
	t.rules = append(t.rules, rule)
}

func (t *headersTable) remove(b *binding) {
	t.rules = slices.DeleteFunc(t.rules, func(rule headersRule) bool { return rule.binding == *b })
}

func (t *headersTable) match(r *router, _ []byte) {
	for i := range t.rules {
		if rule := &t.rules[i]; rule.matches(r.headers) {
			r.reach(rule.binding.destination)
		}
	}
}
