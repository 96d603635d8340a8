package filter

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"strings"

	"runnel/amqp"
)

// The arguments of basic.consume that make a filter.
const (
	filterArgument     = "x-stream-filter"
	unfilteredArgument = "x-stream-match-unfiltered"
	matchTypeArgument  = "x-filter-match-type"
)

var (
	errTooManyTerms = errors.New("too many terms")
	errTooDeep      = errors.New("nested too deep")
)

// Parse reads a filter from a consume's arguments, and returns nil if they ask
// for none. It keeps no reference to args. maxTerms bounds the values, header
// conditions, places and polygon points together. An error is short enough for
// a reply text.
func Parse(args amqp.Table, maxTerms int) (*Filter, error) {
	flag, _ := args.Lookup(unfilteredArgument)
	unfiltered, err := Flag(unfilteredArgument, flag)
	if err != nil {
		return nil, err
	}
	matchType, err := parseMatchType(args)
	if err != nil {
		return nil, err
	}
	p := parser{termsLeft: maxTerms, match: matchType, bare: valueSet{}}
	spec, _ := args.Lookup(filterArgument)
	switch err := p.readFilter(spec, 1); {
	case errors.Is(err, errTooManyTerms):
		return nil, refusal(filterArgument, spec, fmt.Sprintf("at most %d values, conditions and points (limits.max_filter_terms)", maxTerms))
	case errors.Is(err, errTooDeep):
		return nil, refusal(filterArgument, spec, fmt.Sprintf("at most %d levels of nesting", amqp.MaxTableDepth))
	case err != nil:
		return nil, err
	}
	return p.finish(unfiltered)
}

// Flag reads a boolean, or the string "true" or "false". Null, which is also
// what Lookup gives for an absent argument, is false.
func Flag(name string, v amqp.Value) (bool, error) {
	if b, ok := v.Bool(); ok || v.Kind() == amqp.KindVoid {
		return b, nil
	}
	if text, _ := v.Bytes(); string(text) == "true" || string(text) == "false" {
		return string(text) == "true", nil
	}
	return false, refusal(name, v, `a boolean, "true" or "false"`)
}

func refusal(name string, v amqp.Value, accepted string) error {
	return fmt.Errorf("%s is %s; want %s", name, v, accepted)
}

type matchType int

const (
	matchDefault matchType = iota
	matchAny
	matchAll
)

func parseMatchType(args amqp.Table) (matchType, error) {
	v, _ := args.Lookup(matchTypeArgument)
	text, _ := v.Bytes()
	switch {
	case v.Kind() == amqp.KindVoid:
		return matchDefault, nil
	case strings.EqualFold(string(text), "any"):
		return matchAny, nil
	case strings.EqualFold(string(text), "all"):
		return matchAll, nil
	}
	return 0, refusal(matchTypeArgument, v, `"any" or "all"`)
}

// A parser gathers the conditions of one x-stream-filter.
type parser struct {
	termsLeft int
	match     matchType
	bare      valueSet // the values outside any table
	sawString bool
	lists     []valueSet
	headers   []headerCondition
	places    []place
	negated   []*Filter
}

// finish returns nil if there are no conditions.
func (p *parser) finish(unfiltered bool) (*Filter, error) {
	if p.match != matchAny {
		if err := cmp.Or(checkHeadersAgree(p.headers), checkPlacesMeet(p.places)); err != nil {
			return nil, err
		}
	}
	p.addList(p.bare)
	return p.build(p.match, unfiltered), nil
}

func (p *parser) build(match matchType, unfiltered bool) *Filter {
	if len(p.lists)+len(p.headers)+len(p.places)+len(p.negated) == 0 {
		if p.sawString && unfiltered {
			return &Filter{anyOf: true, unfiltered: true} // any of nothing is never met
		}
		return nil
	}
	f := &Filter{lists: p.lists, headers: p.headers, places: p.places, negated: p.negated, anyOf: match == matchAny, unfiltered: unfiltered}
	if match == matchDefault || len(p.lists) == 0 {
		return f
	}
	union := valueSet{}
	for _, list := range p.lists {
		maps.Copy(union, list)
	}
	if match == matchAny {
		f.lists = []valueSet{union}
		return f
	}
	f.lists = nil
	for _, value := range union.sorted() {
		f.lists = append(f.lists, valueSet{string(value): {}})
	}
	return f
}

func (p *parser) countTerm() error {
	p.termsLeft--
	if p.termsLeft < 0 {
		return errTooManyTerms
	}
	return nil
}

func (p *parser) addList(list valueSet) {
	if len(list) > 0 {
		p.lists = append(p.lists, list)
	}
}

func (p *parser) readFilter(v amqp.Value, depth int) error {
	if depth > amqp.MaxTableDepth {
		return errTooDeep
	}
	switch v.Kind() {
	case amqp.KindVoid, amqp.KindString, amqp.KindBytes:
		return p.readValues(p.bare, v, depth)
	case amqp.KindArray:
		array, _ := v.Array()
		for item := range array.All() {
			if err := p.readFilter(item, depth+1); err != nil {
				return err
			}
		}
		return nil
	case amqp.KindTable:
		table, _ := v.Table()
		for name, entry := range table.All() {
			if err := p.readEntry(string(name), entry, depth+1); err != nil {
				return err
			}
		}
		return nil
	}
	name := filterArgument
	if depth > 1 {
		name = "an item of " + name
	}
	return refusal(name, v, "a string, a table or an array of those")
}

func (p *parser) readValues(into valueSet, v amqp.Value, depth int) error {
	if depth > amqp.MaxTableDepth {
		return errTooDeep
	}
	if array, ok := v.Array(); ok {
		for item := range array.All() {
			if err := p.readValues(into, item, depth+1); err != nil {
				return err
			}
		}
		return nil
	}
	list, ok := v.Bytes()
	if !ok && v.Kind() != amqp.KindVoid {
		return refusal("a value of "+filterArgument, v, "a string or an array of strings")
	}
	p.sawString = p.sawString || ok
	for value, rest := nextValue(list); value != nil; value, rest = nextValue(rest) {
		if err := p.countTerm(); err != nil {
			return err
		}
		into[string(value)] = struct{}{}
	}
	return nil
}

func (p *parser) readList(v amqp.Value, depth int) error {
	list := valueSet{}
	err := p.readValues(list, v, depth)
	p.addList(list)
	return err
}

func (p *parser) readEntry(name string, v amqp.Value, depth int) error {
	value, isScalar := scalarOf(v)
	switch {
	case name == filterArgument:
		return p.readLabels(v, depth)
	case name == unfilteredArgument || name == matchTypeArgument:
		return fmt.Errorf("%s is inside %s; it is an argument of its own", name, filterArgument)
	case isPlace(name, v):
		area, err := p.readPlace(name, v)
		p.places = append(p.places, area)
		return err
	case isScalar: // even for a header that has an operator's name
		p.headers = append(p.headers, headerCondition{name: name, scalar: value})
		return p.countTerm()
	case name == notOperator:
		return p.readNegation(v, depth, func(inner *parser) error { return inner.readFilter(v, depth) })
	}
	wanted, err := p.readOperators(name, v, depth)
	p.headers = append(p.headers, headerCondition{name: name, operators: wanted})
	return err
}

func conditionOn(header string) string {
	return fmt.Sprintf("%s %.32s", filterArgument, amqp.String(header))
}
