package route

import (
	"bytes"
	"strings"

	"runnel/amqp"
	"runnel/internal/broker/args"
)

const argMatch = "x-match"

// headersTable matches the bindings whose arguments the message's headers meet.
type headersTable[D comparable] map[Binding[D]]headersRule

func newHeaders[D comparable]() Table[D] { return make(headersTable[D]) }

func (t headersTable[D]) Check(b Binding[D]) error {
	_, err := parseHeadersRule(amqp.Table(b.Arguments))
	return err
}

func (t headersTable[D]) Add(b Binding[D]) {
	t[b], _ = parseHeadersRule(amqp.Table(b.Arguments)) // it has passed Check
}

func (t headersTable[D]) Remove(b Binding[D]) { delete(t, b) }

func (t headersTable[D]) Match(m *Match[D]) {
	for b, rule := range t {
		if rule.matches(m.Headers) {
			m.Found = append(m.Found, b.Destination)
		}
	}
}

// headersRule is what one binding asks for.
type headersRule struct {
	all bool
	// A void value asks only that the header be there.
	conditions []args.Arg
}

func parseHeadersRule(arguments amqp.Table) (headersRule, error) {
	p := args.Parser{Table: arguments}
	mode, withX := strings.CutSuffix(p.Choice(argMatch, "all", "any", "all-with-x", "any-with-x"), "-with-x")
	rule := headersRule{all: mode == "all"}
	for name, value := range arguments.All() {
		if string(name) != argMatch && (withX || !bytes.HasPrefix(name, []byte("x-"))) {
			rule.conditions = append(rule.conditions, args.Arg{Name: string(name), Value: value})
		}
	}
	return rule, p.Err
}

func (rule *headersRule) matches(headers amqp.Table) bool {
	for _, condition := range rule.conditions {
		value, present := headers.Lookup(condition.Name)
		met := present && (!condition.Given() || value.Equal(condition.Value))
		if met != rule.all {
			return met
		}
	}
	return rule.all
}
