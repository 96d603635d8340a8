package admin

import (
	"net/url"
	"strconv"
)

// query reads a request's parameters, and keeps the first fault that it meets.
type query struct {
	url.Values
	err error
}

func (r *request) query() *query {
	values, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		// Dropping a parameter could turn a careful delete into a blind one.
		err = badRequest("the query is malformed: %v", err)
	}
	return &query{values, err}
}

// flag takes a parameter without a value for true.
func (q *query) flag(name string) bool {
	if q.Get(name) == "" {
		return q.Has(name)
	}
	set, err := strconv.ParseBool(q.Get(name))
	if err != nil {
		q.refuse(name, "true or false")
	}
	return set
}

func (q *query) number(name string, absent, highest int) int {
	if q.Get(name) == "" {
		return absent
	}
	n, err := strconv.Atoi(q.Get(name))
	if err != nil || n < 1 || n > highest {
		q.refuse(name, "a whole number from 1 to "+strconv.Itoa(highest))
	}
	return n
}

func (q *query) refuse(name, accepted string) {
	if q.err == nil {
		q.err = badRequest("%s is %.40q; it must be %s", name, q.Get(name), accepted)
	}
}
