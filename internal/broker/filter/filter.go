package filter

import "runnel/amqp"

// Filter is a consumer's filter. It never changes, so it is safe for concurrent
// use. A nil Filter matches every message.
type Filter struct {
	lists      []valueSet // none is empty; at most one if anyOf
	headers    []headerCondition
	places     []place
	negated    []*Filter // each is a condition, met by what it does not match
	anyOf      bool      // one condition is enough
	unfiltered bool
}

// Match reports whether a message with these headers passes. It does not allocate.
func (f *Filter) Match(headers amqp.Table) bool {
	if f == nil {
		return true
	}
	if f.unfiltered || len(f.lists) > 0 {
		values, _ := headers.Lookup(valuesHeader)
		if f.unfiltered && values.Kind() == amqp.KindVoid {
			return true
		}
		// Here and below: one success settles "any", and one failure settles "all".
		for _, list := range f.lists {
			if list.meets(values) == f.anyOf {
				return f.anyOf
			}
		}
	}
	for i := range f.headers {
		if f.headers[i].metBy(headers) == f.anyOf {
			return f.anyOf
		}
	}
	for _, negated := range f.negated {
		if negated.Match(headers) != f.anyOf {
			return f.anyOf
		}
	}
	if len(f.places) > 0 {
		at, ok := locate(headers)
		if !ok {
			return false
		}
		for _, p := range f.places {
			if p.contains(at) == f.anyOf {
				return f.anyOf
			}
		}
	}
	return !f.anyOf
}

// Needs tells the log which blocks it may skip. If ok, a message can match only
// when [Values] gives one of values for it or, if unfiltered, gives none at all.
// values may be empty, is sorted, and belongs to the caller.
func (f *Filter) Needs() (values [][]byte, unfiltered, ok bool) {
	if f == nil {
		return nil, false, false
	}
	if f.anyOf && len(f.headers)+len(f.places)+len(f.negated) > 0 || !f.anyOf && len(f.lists) == 0 {
		return nil, false, false
	}
	// When every list must be met any one will do, and the shortest skips most.
	var shortest valueSet
	for _, list := range f.lists {
		if shortest == nil || len(list) < len(shortest) {
			shortest = list
		}
	}
	return shortest.sorted(), f.unfiltered, true
}
