package broker

import (
	"strings"

	"runnel/amqp"
)

const argMatch = "x-match"

// headersRule is a binding of a headers exchange.
type headersRule struct {
	all bool
	// A void value asks only that the header be there.
	conditions []argument
}

func parseHeadersRule(b *binding) (headersRule, error) {
	arguments := amqp.Table(b.arguments)
	p := settingsParser{arguments: arguments}
	mode, withX := strings.CutSuffix(p.choice(argMatch, "all", "any", "all-with-x", "any-with-x"), "-with-x")
	rule := headersRule{all: mode == "all"}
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

type headersTable map[binding]headersRule

func (t headersTable) add(b *binding) {
	t[*b], _ = parseHeadersRule(b) // Bind has checked it
}

func (t headersTable) remove(b *binding) { delete(t, *b) }

func (t headersTable) match(r *router, _ []byte) {
	for b, rule := range t {
		if rule.matches(r.headers) {
			r.reach(b.destination)
		}
	}
}
