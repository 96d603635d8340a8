package web

import (
	"net/url"
	"slices"
	"strconv"
	"strings"

	"runnel/internal/order"
)

// Query reads a request's parameters, and keeps the first fault that it meets.
type Query struct {
	url.Values
	Err error
}

func (r *Request) Query() *Query {
	values, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		// Dropping a parameter could turn a careful delete into a blind one.
		err = BadRequest("the query is malformed: %v", err)
	}
	return &Query{values, err}
}

// Flag takes a parameter without a value for true.
func (q *Query) Flag(name string) bool {
	if q.Get(name) == "" {
		return q.Has(name)
	}
	set, err := strconv.ParseBool(q.Get(name))
	if err != nil {
		q.refuse(name, "true or false")
	}
	return set
}

func (q *Query) Number(name string, absent, highest int) int {
	if q.Get(name) == "" {
		return absent
	}
	n, err := strconv.Atoi(q.Get(name))
	if err != nil || n < 1 || n > highest {
		q.refuse(name, "a whole number from 1 to "+strconv.Itoa(highest))
	}
	return n
}

func (q *Query) refuse(name, accepted string) {
	if q.Err == nil {
		q.Err = BadRequest("%s is %.40q; it must be %s", name, q.Get(name), accepted)
	}
}

// Only refuses other parameters than these, since a misspelt one would have the request do something else.
func (q *Query) Only(names ...string) {
	for _, given := range order.Keys(q.Values) {
		if q.Err == nil && !slices.Contains(names, given) {
			q.Err = BadRequest("there is no parameter %.40q; this route takes %s", given, strings.Join(names, ", "))
		}
	}
}
